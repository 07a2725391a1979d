"""Tests run in order on the node that nodes.toml gives their file. Files share one to save time."""

import contextlib
import os
import tomllib

import pytest

from framework.checkout import ROOT, from_make
from framework.embedded import EmbeddedNode

NODES = tomllib.loads((ROOT / "tests/appliance/nodes.toml").read_text())


@pytest.fixture(scope="session")
def boot(platform_kernel, lib, tmp_path_factory):
    @contextlib.contextmanager
    def boot(name, kernel=platform_kernel, **changes):
        root = os.environ.get("ZEROSIM_TEST_NODE") or from_make("node/root.squashfs")
        folder = tmp_path_factory.mktemp(name)
        node = EmbeddedNode(NODES[name] | changes, kernel, root, lib, folder)
        try:
            node.start()
            yield node
        finally:
            node.stop()

    return boot


def pytest_generate_tests(metafunc):
    if "node" in metafunc.fixturenames:
        test = metafunc.definition.path.stem.removeprefix("test_")
        (name,) = (name for name, spec in NODES.items() if test in spec["tests"])
        metafunc.parametrize("node", [name], indirect=True, scope="session")


@pytest.fixture(scope="session")
def node(request):
    if given := getattr(request.config, "given_node", None):
        context = contextlib.nullcontext(given)
    else:
        context = request.getfixturevalue("boot")(request.param)
    with context as node:
        yield node
        assert node.kernel_complaints() == []
