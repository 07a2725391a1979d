// SPDX-License-Identifier: GPL-2.0-only
/*
 * The init of a machine that measures virtual time.  It judges nothing: it
 * prints "@ arm.name value" lines for test_vtime.py, where the arm is "virtual"
 * or, as the control, "host".
 */
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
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

void work_ns(int64_t ns)
{
	int64_t end = host_ns() + ns;

	while (host_ns() < end)
		barrier();
}

void set_feature(const char *parameter, bool on)
{
	int folder = must(open("/sys/module/kvm/parameters", O_PATH));
	int file = must(openat(folder, parameter, O_WRONLY));

	must(write(file, on ? "1" : "0", 1));
	close(file);
	close(folder);
}

/* The kinds of event in the trace, if the kernel was booted with any turned on. */
static void report_trace(void)
{
	char *line = NULL, name[32], found[256] = "";
	size_t size;
	FILE *trace;

	if (mount("tracefs", "/sys/kernel/tracing", "tracefs", 0, NULL))
		return;

	trace = fopen("/sys/kernel/tracing/trace", "r");
	while (trace && getline(&line, &size, trace) > 0) {
		const char *event = strstr(line, "kvm_vtime_");

		if (event && sscanf(event, "%31[a-z_]", name) == 1 && !strstr(found, name)) {
			strcat(found, name);
			report(1, "traced.%s", name);
		}
	}
}

/* With several CPUs, QEMU can corrupt the first one's VM entries and exits. */
static void shun_first_cpu(void)
{
	cpu_set_t allowed;

	must(sched_getaffinity(0, sizeof(allowed), &allowed));
	CPU_CLR(0, &allowed);
	if (CPU_COUNT(&allowed))
		must(sched_setaffinity(0, sizeof(allowed), &allowed));
}

static void drain(void)
{
	tcdrain(STDOUT_FILENO);
}

static void power_off(void)
{
	drain();
	reboot(RB_POWER_OFF);
}

static void measure(bool virtual)
{
	arm = virtual ? "virtual" : "host";
	measure_clocks(virtual);
	measure_timers(virtual);
	measure_pit(virtual);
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

	/* Otherwise the panic that follows an error would cut its message short. */
	atexit(drain);
	must(mount("devtmpfs", "/dev", "devtmpfs", 0, NULL));
	must(mount("proc", "/proc", "proc", 0, NULL));
	must(mount("sysfs", "/sys", "sysfs", 0, NULL));
	kvm = must(open("/dev/kvm", O_RDWR | O_CLOEXEC));

	shun_first_cpu();

	/* Let the kernel finish calibrating its TSC. */
	sleep_ns(2 * SEC);

	measure(false);
	measure(true);
	measure_neighbour();
	measure_credit();
	measure_smp();
	measure_crowd();
	measure_idle();
	measure_clock_fd();
	report_trace();
	power_off();
	return 1;
}
