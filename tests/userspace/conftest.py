# SPDX-License-Identifier: GPL-2.0-only
"""Builds and runs the programs that hold kernel code in user space."""

import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def run_program(tmp_path_factory):
    """Run one of the Makefile's programs, built on first use. It must succeed."""
    out = tmp_path_factory.mktemp("userspace")

    def succeed(command, **options):
        result = subprocess.run(command, capture_output=True, cwd=out, check=False, **options)
        output = (result.stdout + result.stderr).decode(errors="replace")
        assert result.returncode == 0, f"{command} failed:\n{output[-4000:]}"
        return output

    def run(name, *args, **options):
        succeed(["make", "-C", Path(__file__).parent, f"OUT={out}", out / name])
        return succeed([out / name, *map(str, args)], timeout=600, **options)

    return run
