// SPDX-License-Identifier: GPL-2.0-only
/* Idle time that is skipped, and a wait for a slow device. */
#include <pthread.h>
#include <unistd.h>

#include "vtime.h"

#define HOUR		(3600 * SEC)
#define IO_TIMEOUT	(DELAY / 5)

static pthread_t device;
static int64_t seen;
/* A device that is far away is waited for asleep, and may say so. */
static bool is_far, says_busy;

static void guest_sleep_an_hour(void)
{
	uint64_t start = timer_start(DEADLINE, 0) + HOUR / MSEC * tsc_khz;

	halt_until(1);
	wrmsr(MSR_DEADLINE, start);
	halt_until(2);
	seen = to_ns(tick_tsc - start);
}

static void *serve_slowly(void *arg)
{
	struct kvm_msi msi = { .address_lo = 0xfee00000, .data = IPI_VECTOR };
	struct vm *vm = arg;

	must(ioctl(vm->clock, KVM_VTIME_SET_BUSY, says_busy));
	if (is_far)
		usleep(DELAY / USEC);
	else
		work_ns(DELAY);
	must(ioctl(vm->clock, KVM_VTIME_SET_BUSY, 0));
	must(ioctl(vm->fd, KVM_SIGNAL_MSI, &msi));
	return NULL;
}

static void host_doorbell(struct vm *vm)
{
	must(-pthread_create(&device, NULL, serve_slowly, vm));
}

static void guest_io(void)
{
	uint64_t start = timer_start(ONESHOT, IO_TIMEOUT);

	ipi_tsc = 0;
	asm volatile("cli");
	call_host(host_doorbell);
	while (!ipi_tsc)
		asm volatile("sti; hlt; cli" : : : "memory");
	wrmsr(MSR_TMICT, 0);
	seen = to_ns(ipi_tsc - start);
}

static void measure_io(int policy, const char *name)
{
	struct vm vm = vm_create(true);

	must(ioctl(vm.clock, KVM_VTIME_SET_IDLE, policy));
	vm_run(&vm, guest_io);
	pthread_join(device, NULL);

	report(seen, "io_ns.%s", name);
	report(ticks, "io_timeouts.%s", name);
	report(clock_status(vm.clock).held_ns, "io_held_ns.%s", name);
	vm_destroy(&vm);
}

void measure_idle(void)
{
	struct vm vm = vm_create(true);
	int64_t start = host_ns();

	must(ioctl(vm.clock, KVM_VTIME_SET_IDLE, KVM_VTIME_IDLE_SKIP));
	vm_run(&vm, guest_sleep_an_hour);
	report(host_ns() - start, "skipped_hour_host_ns");
	report(seen, "skipped_hour_late_ns");
	report(clock_status(vm.clock).skipped_ns, "skipped_ns");
	vm_destroy(&vm);

	measure_io(KVM_VTIME_IDLE_PACED, "paced");
	measure_io(KVM_VTIME_IDLE_SKIP, "skip");

	set_feature("vtime_hold_io", false);
	measure_io(KVM_VTIME_IDLE_PACED, "paced.off");
	measure_io(KVM_VTIME_IDLE_SKIP, "skip.off");
	set_feature("vtime_hold_io", true);

	is_far = true;
	measure_io(KVM_VTIME_IDLE_PACED, "far.off");
	says_busy = true;
	measure_io(KVM_VTIME_IDLE_PACED, "far");
}
