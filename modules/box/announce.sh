#!/usr/bin/env bash
# Shows this machine's addresses and its host key on every console, and again
# whenever the addresses change.
set -euo pipefail

# At this level, the kernel prints a message even if it was told to be quiet.
say() { echo "<3>0sim: $*" >/dev/kmsg; }

key=$(ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2)
shown=

# The first line stands for whatever has happened before ip listens.
{ (sleep 1 && echo) & ip monitor address; } | while read -r _; do
	addresses=$(ip -oneline address show scope global | sed -E 's|.* inet6? ([0-9a-f.:]+).*|\1|' | xargs)
	if [[ $addresses && $addresses != "$shown" ]]; then
		say "SSH is at $addresses, with the host key $key"
	fi
	shown=$addresses
done
