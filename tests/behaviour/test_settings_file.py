"""`0sim check`, and what the appliance's commands say on a machine that is not one."""

import json
import os

import pytest

from framework.checkout import ROOT


def check(zerosim, path):
    done = zerosim.call("check", path)
    assert done.stdout == b""
    return done.returncode, done.stderr.decode()


def test_the_example_in_the_manual_is_accepted_as_windows_would_save_it(zerosim):
    example = (ROOT / "docs/appliance.md").read_text().split("```toml\n")[1].split("```")[0]
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        (zerosim.cwd / "a.toml").write_text(example, encoding=encoding, newline="\r\n")
        assert check(zerosim, "a.toml") == (0, "")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"[targets.big]\nmemory = '1P'", 'a.toml: target "big": a target of 1P cannot work'),
        (b"\n\nmemory: 1T", "a.toml: line 3: "),
        (b"[targets.a]\nappend = '\xe9'", "is not in UTF-8; save the file in that"),
        (b"#" * (5 << 20), "a.toml: it is larger than 4M"),
        (b"a = " + b"[" * 100_000, "a.toml: line 1: "),
    ],
    ids=["value", "syntax", "encoding", "size", "depth"],
)
def test_a_mistake_is_named_briefly(zerosim, contents, message):
    (zerosim.cwd / "a.toml").write_bytes(contents)
    status, error = check(zerosim, "a.toml")
    assert (status, message in error, len(error) < 200) == (2, True, True), error


def test_a_file_that_is_missing_is_named(zerosim):
    status, error = check(zerosim, "absent.toml")
    assert (status, error.startswith("0sim: absent.toml: No such file")) == (2, True), error


def test_status_needs_no_appliance(zerosim):
    if os.path.exists("/run/zerosim/targets"):
        pytest.skip("this machine is an appliance")
    assert json.loads(zerosim.output("status", "--json"))["targets"] == []
