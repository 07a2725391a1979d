"""The embedded platform's root as a disk image that runs one script, with no systemd."""

import subprocess
import tarfile

INIT = """#!/bin/bash
export PATH=/usr/sbin:/usr/bin HOME=/tmp TMPDIR=/tmp
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t tmpfs run /run
mount -t tmpfs tmp /tmp
ln -s /proc/self/fd /dev/fd
cd /tmp
bash -e /job </dev/null 2>&1 | cat
stty -onlcr  # Waits until the console has sent everything.
poweroff -ff
"""


def build(folder, lib, job, files):
    """Boot it with `init=/init`. `files` maps paths in the image to files or folders to add."""
    for name, text in {"init": INIT, "job": job}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
        files = {**files, name: folder / name}

    archive, image = folder / "root.tar", folder / "root.squashfs"
    with archive.open("wb") as output:
        subprocess.run(["sqfs2tar", lib / "platform/root.squashfs"], stdout=output, check=True)
    with tarfile.open(archive, "a") as tar:
        for name, path in files.items():
            tar.add(path, name)
    with archive.open("rb") as source:
        subprocess.run(["tar2sqfs", "-q", "-c", "lz4", image], stdin=source, check=True)
    archive.unlink()
    return image
