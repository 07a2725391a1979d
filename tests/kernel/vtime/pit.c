// SPDX-License-Identifier: GPL-2.0-only
/* When the PIT ticks, by the guest's TSC. */
#include "vtime.h"

#define PIT_COUNTER	0x40
#define PIT_MODE	0x43
#define PIT_PERIODIC	0x34
#define PIT_OFF		0x3a
#define PIT_10MS	11932
#define LVT_MASKED	0x10000

static int64_t in_delay, third;

static void guest_pit(void)
{
	uint64_t start;

	wrmsr(MSR_LVT0, LVT_MASKED);
	ticks = 0;
	out_byte(PIT_MODE, PIT_PERIODIC);
	out_byte(PIT_COUNTER, PIT_10MS & 0xff);
	start = rdtsc();
	out_byte(PIT_COUNTER, PIT_10MS >> 8);

	call_host(host_delay);
	in_delay = ticks;

	/* It has to interrupt a guest that runs, as well as wake one that does not. */
	while (ticks < 2)
		barrier();
	halt_until(3);
	third = to_ns(tick_tsc - start);

	out_byte(PIT_MODE, PIT_OFF);
	out_byte(PIT_COUNTER, 0);
	out_byte(PIT_COUNTER, 0);
}

void measure_pit(bool virtual)
{
	struct kvm_irqchip ioapic = { .chip_id = KVM_IRQCHIP_IOAPIC };
	struct kvm_pit_config config = {};
	struct vm vm = vm_create(virtual);

	must(ioctl(vm.fd, KVM_CREATE_PIT2, &config));
	must(ioctl(vm.fd, KVM_GET_IRQCHIP, &ioapic));
	ioapic.chip.ioapic.redirtbl[0].bits = TIMER_VECTOR;
	must(ioctl(vm.fd, KVM_SET_IRQCHIP, &ioapic));

	vm_run(&vm, guest_pit);
	report(in_delay, "pit.ticks_in_delay");
	report(third, "pit.third_tick_ns");
	if (virtual) {
		struct kvm_vtime_status status;

		must(ioctl(vm.clock, KVM_VTIME_GET_STATUS, &status));
		report(status.peak_skew_ns, "pit.peak_skew_ns");
	}
	vm_destroy(&vm);
}
