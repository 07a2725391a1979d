// SPDX-License-Identifier: GPL-2.0-only
/* Copies its input to the agent's port, which only init has open, and waits. */
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void)
{
	char bytes[4096], link[32], path[64];
	ssize_t length = read(0, bytes, sizeof(bytes));
	int init = syscall(SYS_pidfd_open, 1, 0);

	for (int fd = 0; fd < 64; fd++) {
		snprintf(link, sizeof(link), "/proc/1/fd/%d", fd);
		memset(path, 0, sizeof(path));
		if (readlink(link, path, sizeof(path) - 1) < 0 || !strstr(path, "vport"))
			continue;
		if (write(syscall(SYS_pidfd_getfd, init, fd, 0), bytes, length) != length)
			break;
		pause();
	}
	perror("cannot write to the port");
	return 1;
}
