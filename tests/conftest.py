"""Where the things under test are. `make test` builds them first."""

import os
import re
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("framework")

from framework import apt, bare  # noqa: E402
from framework.checkout import BUILD, ROOT  # noqa: E402
from framework.zerosim import Zerosim  # noqa: E402


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Tests that share boots go to one worker: those of one node, or else of one file."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            # These share nothing, and would keep one worker busy long after the rest.
            if re.match(r"tests/(behaviour/test_(memory|budgets|large)|machines/)", nodeid):
                return nodeid
            node = re.fullmatch(r"tests/appliance/.*\[(\w+)\]", nodeid)
            return node[1] if node else super()._split_scope(nodeid)

    return Scheduling(config, log)


def built(variable, default):
    path = Path(os.environ.get(variable) or default)
    if not path.exists():
        pytest.fail(f"{path} is missing: run make, or set {variable}", pytrace=False)
    return path


def for_soak(variable, name, file=""):
    """Built only now, so that a part of the soak waits for no more than it needs."""
    if not os.environ.get(variable):
        subprocess.run(["make", "-sC", ROOT, f"soak-build-{name}"], check=True)
    return built(variable, BUILD / name / file)


@pytest.fixture(scope="session")
def platform_kernel():
    return built("ZEROSIM_TEST_KERNEL", BUILD / "lib/0sim/platform/bzImage")


@pytest.fixture(scope="session")
def debug_kernel():
    return for_soak("ZEROSIM_TEST_DEBUG_KERNEL", "debug", "bzImage")


@pytest.fixture(scope="session")
def careless_kernel():
    return for_soak("ZEROSIM_TEST_CARELESS_KERNEL", "careless", "bzImage")


@pytest.fixture(scope="session")
def distribution_kernel():
    return for_soak("ZEROSIM_TEST_DISTRIBUTION_KERNEL", "distribution", "bzImage")


@pytest.fixture(scope="session")
def unpatched_kernel():
    return for_soak("ZEROSIM_TEST_UNPATCHED_KERNEL", "unpatched", "bzImage")


@pytest.fixture(scope="session")
def prezero_kernel():
    return for_soak("ZEROSIM_TEST_PREZERO_KERNEL", "prezero", "bzImage")


@pytest.fixture(scope="session")
def selftests():
    return for_soak("ZEROSIM_TEST_SELFTESTS", "selftests")


@pytest.fixture(scope="session")
def timed(tmp_path_factory):
    """A program that times a task on each of a target's vCPUs."""
    program = tmp_path_factory.mktemp("many_vcpus") / "many_vcpus"
    source = ROOT / "tests/behaviour/many_vcpus.c"
    bare.compile_static([source], program, ["-D_GNU_SOURCE", "-pthread"])
    return program


@pytest.fixture(scope="session")
def debian_apt(tmp_path_factory):
    return apt.prepare(tmp_path_factory.mktemp("apt"))


@pytest.fixture(scope="session")
def program():
    return built("ZEROSIM_TEST_PROGRAM", BUILD / "bin/0sim")


@pytest.fixture(scope="session")
def lib(program):
    return (program.parent / "../lib/0sim").resolve()


@pytest.fixture
def zerosim(program, tmp_path):
    with Zerosim(program, tmp_path) as zerosim:
        yield zerosim
