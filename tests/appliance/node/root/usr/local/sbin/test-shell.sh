#!/bin/bash
# Each line in is a command, and each line out its status and output, in base64.
set -o pipefail
port=/dev/virtio-ports/test-shell
udevadm wait "$port"
exec <>"$port" >&0
echo ready
while read -r line; do
	output=$(bash -euo pipefail -c "$(base64 -d <<<"$line")" </dev/null | base64 -w0)
	echo "$? $output"
done
