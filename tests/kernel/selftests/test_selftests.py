"""Linux's own mm and zswap selftests, with the series and without it."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from framework.zerosim import Zerosim

pytestmark = pytest.mark.soak


def verdicts(program, folder, kernel, selftests, suite):
    """One for each program, and the totals of those that count their own cases."""
    folder.mkdir()
    with Zerosim(program, folder) as zerosim:
        run = zerosim.run(
            *("--ground-truth", "-m", "2G", "--kernel", kernel, "--scratch-disk", "2G"),
            *("--append", "quiet zswap.enabled=1"),
            *("--", Path(__file__).with_name("run.sh"), selftests / "mm", suite),
            timeout=3 * 3600,
        ).ok()
    output = run.stdout.decode(errors="replace")
    assert output.endswith("finished\n")
    assert not re.search("Call Trace|BUG", run.console)
    return re.findall(r"^(?:ok \d+|not ok \d+|# # Totals:) .*", output, re.M)


@pytest.mark.parametrize(("suite", "passes"), [("zswap", 7), ("mm", 50)])
def test_the_series_changes_no_result(
    program, tmp_path, distribution_kernel, unpatched_kernel, selftests, suite, passes
):
    kernels = {"ours": distribution_kernel, "unpatched": unpatched_kernel}
    with ThreadPoolExecutor() as pool:
        ours, unpatched = pool.map(
            lambda name: verdicts(program, tmp_path / name, kernels[name], selftests, suite),
            kernels,
        )
    print(*ours, sep="\n")
    assert ours == unpatched
    passed = [line for line in ours if line.startswith("ok") and "SKIP" not in line]
    assert len(passed) >= passes
    assert suite != "zswap" or any("test_zswapin" in line for line in passed)
