"""`--fail-if`, as `git bisect run` uses it."""

import subprocess

import pytest

MAKEFILE = """
arch/x86/boot/bzImage: work
	install -D '{kernel}' $@
"""
WORK = "int main(void) {{ for (volatile long i = 0; i < {steps}; i++); }}\n"
# Nothing here says 125: that has to come from 0sim.
STEP = """
git clean -fdxq
make -s
exec "$0" run --ground-truth -m 256M --append "quiet nolapic_timer" --kernel . \
    --out "$(mktemp -d)" --fail-if 'elapsed_ns > 50ms' -- 0sim-measure ./work
"""


@pytest.mark.soak
def test_a_regression_is_found_past_a_commit_that_does_not_build(zerosim):
    def git(*args):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *args]
        return subprocess.check_output(command, cwd=zerosim.cwd, env=zerosim.env, text=True)

    git("init", "--quiet")
    (zerosim.cwd / "Makefile").write_text(MAKEFILE.format(kernel=zerosim.quick_kernel))
    history = {"a": 1, "b": 2, "broken": ")", "d": 4, "slow": 20_000_000, "f": 20_000_001}
    for subject, steps in history.items():
        (zerosim.cwd / "work.c").write_text(WORK.format(steps=steps))
        git("add", ".")
        git("commit", "--quiet", "--message", subject)
    git("bisect", "start", "HEAD", "HEAD~5")
    git("bisect", "run", "sh", "-c", STEP, zerosim.program)
    notes = [line for line in git("bisect", "log").splitlines() if line.startswith("# ")]
    verdicts = {line.split(":")[0][2:]: line.split()[-1] for line in notes}
    assert (verdicts["skip"], verdicts["first bad commit"]) == ("broken", "slow")


def test_a_bad_condition_is_refused_before_a_boot(zerosim):
    assert "a time such as 1.5s" in zerosim.refusal("run", "--fail-if", "boot_ns > soon")
