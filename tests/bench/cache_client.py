"""Runs in a target: `fill COUNT` stores so many values in memcached, and `ask COUNT` finds them."""

import socket
import sys

VALUE = bytes(512 << 10)
ENDED = VALUE + b"\r\n"
BATCH = 256

task, count = sys.argv[1], int(sys.argv[2])
with socket.create_connection(("127.0.0.1", 11211)) as server, server.makefile("rb") as replies:
    for first in range(0, count, BATCH):
        keys = range(first, min(first + BATCH, count))
        if task == "fill":
            for key in keys:
                server.sendall(b"ms %d %d\r\n" % (key, len(VALUE)))
                server.sendall(ENDED)
        else:
            server.sendall(b"".join(b"mg %d s\r\n" % key for key in keys))
        expected = b"HD\r\n" if task == "fill" else b"HD s%d\r\n" % len(VALUE)
        assert all(replies.readline() == expected for _ in keys)
