"""A member profiles a target on an appliance."""

import pytest


@pytest.mark.soak
def test_a_profile_names_the_kernels_functions(node):
    run = "0sim run -m 256M --quiet --profile --out out --workload touch:size=64M >/dev/null"
    stacks = node.succeed(f"{run}; grep -F '[command]' out/profile.folded", user="alice")
    assert ";handle_mm_fault;" in stacks
