// SPDX-License-Identifier: GPL-2.0-only
/*
 * The init of a machine that measures virtual time.  It judges nothing: it
 * prints "@ arm.name value" lines for test_vtime.py, where the arm is "virtual"
 * or, as the control, "host".
 */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "vtime.h"

int kvm;
static const char *arm;

void report(int64_t value, const char *name, ...)
{
	va_list args;

	printf("@ %s.", arm);
	va_start(args, name);
	vprintf(name, args);
	va_end(args);
	printf(" %lld\n", (long long)value);

	/* Keep the UART's interrupts out of the next measurement. */
	fflush(stdout);
	tcdrain(STDOUT_FILENO);
}

int64_t host_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SEC + now.tv_nsec;
}

void sleep_ns(int64_t ns)
{
	struct timespec interval = { ns / SEC, ns % SEC };

	must(nanosleep(&interval, NULL));
}

static void power_off(void)
{
	tcdrain(STDOUT_FILENO);
	reboot(RB_POWER_OFF);
}

static void measure(bool virtual)
{
	arm = virtual ? "virtual" : "host";
	measure_clocks(virtual);
	measure_timers(virtual);
	measure_launch(virtual);
	measure_refusals(virtual);
}

int main(int argc, char **argv)
{
	if (getpid() != 1) {
		if (getppid() != 1 || argc != 2)
			errx(1, "this program runs only as the init of a test machine");
		arm = argv[1];
		kvm = must(open("/dev/kvm", O_RDWR));
		return run_halted_vm();
	}

	must(mount("devtmpfs", "/dev", "devtmpfs", 0, NULL));
	kvm = must(open("/dev/kvm", O_RDWR | O_CLOEXEC));

	/* Let the kernel finish calibrating its TSC. */
	sleep_ns(2 * SEC);

	measure(false);
	measure(true);
	measure_neighbour();
	measure_clock_fd();
	power_off();
	return 1;
}
