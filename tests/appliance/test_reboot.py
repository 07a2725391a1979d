"""A declared target that is saved when its appliance shuts down."""

import pytest


def lines(node):
    def printed():
        return node.succeed(f"cat {result}/stdout").splitlines()[:-1]

    result = node.wait_for_target("counter")["result"]
    return result, [line.split() for line in node.wait_for(printed)]


@pytest.mark.soak
def test_a_target_goes_on_after_a_reboot_but_not_after_a_restart(node):
    first, _ = lines(node)
    node.reboot()
    second, after = lines(node)
    mark, count = node.succeed(f"tail -n1 {first}/stdout").split()
    assert after[0] == [mark, str(int(count) + 1)]
    assert node.read_json(f"{second}/result.json")["from"]["path"].endswith("/.resumed")

    node.succeed("systemctl restart zerosim-target@counter")
    assert lines(node)[1][0][1] == "1"
    assert node.succeed("ls -A /var/lib/zerosim/counter | grep -v ^2 || true") == ""
