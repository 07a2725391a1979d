"""`0sim selftest` on an appliance that counts instructions."""

import re


def test_a_stop_of_qemu_is_hidden_and_the_host_clock_shows_it(node):
    report = node.succeed("0sim selftest", user="alice")
    print(report)
    added = dict(re.findall(r"^ok +(clock|control) .* added ([\d.]+) ms", report, re.MULTILINE))
    assert float(added["clock"]) < 50
    assert float(added["control"]) > 4900
    assert re.search(r"^ok +memory +256M came back intact", report, re.MULTILINE)
