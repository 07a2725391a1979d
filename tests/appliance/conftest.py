"""Each file here gets a fresh node, and its tests run on it in order."""

import contextlib
import tomllib

import pytest

from framework.checkout import BUILD, ROOT
from framework.embedded import EmbeddedNode

NODES = tomllib.loads((ROOT / "tests/appliance/nodes.toml").read_text())


@pytest.fixture(scope="session")
def boot(platform_kernel, lib, tmp_path_factory):
    @contextlib.contextmanager
    def boot(name, **changes):
        root, folder = BUILD / "node/root.squashfs", tmp_path_factory.mktemp(name)
        assert root.exists(), "run make node"
        node = EmbeddedNode(NODES[name] | changes, platform_kernel, root, lib, folder)
        try:
            node.start()
            yield node
        finally:
            node.stop()

    return boot


@pytest.fixture(scope="module")
def node(request):
    if given := getattr(request.config, "given_node", None):
        context = contextlib.nullcontext(given)
    else:
        test = request.path.stem.removeprefix("test_")
        (name,) = (name for name, spec in NODES.items() if test in spec["tests"])
        context = request.getfixturevalue("boot")(name)
    with context as node:
        yield node
        assert node.kernel_complaints() == []
