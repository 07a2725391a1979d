// SPDX-License-Identifier: GPL-2.0-only
/* When the local APIC timer fires, by the guest's TSC. */
#include "vtime.h"

/* KVM stretches shorter periods to this. */
#define MIN_PERIOD	(200 * USEC)

static const char * const mode_names[] = { "oneshot", "periodic", "deadline" };

/* The shortest are over before KVM has got back into the guest. */
static const int64_t intervals[] = {
	1, 10, 50, 100, 300, USEC, 3 * USEC, 10 * USEC, MIN_PERIOD, MSEC,
};

static enum timer_mode timer_mode;
static void (*wait_until)(int tick);
static int64_t earliest, latest, seen;

/* Returns a TSC from just before the timer started. */
uint64_t timer_start(enum timer_mode mode, int64_t ns)
{
	uint64_t start;

	wrmsr(MSR_LVTT, mode << 17 | TIMER_VECTOR);
	ticks = 0;
	start = rdtsc();

	if (mode == DEADLINE)
		wrmsr(MSR_DEADLINE, start + to_cycles(ns));
	else
		wrmsr(MSR_TMICT, ns);
	return start;
}

static void timer_stop(void)
{
	wrmsr(timer_mode == DEADLINE ? MSR_DEADLINE : MSR_TMICT, 0);
}

void halt_until(int tick)
{
	asm volatile("cli" : : : "memory");
	while (ticks < tick)
		asm volatile("sti; hlt; cli" : : : "memory");
	asm volatile("sti");
}

static void spin_until(int tick)
{
	while (ticks < tick)
		barrier();
}

static void host_short_delay(struct vm *vm)
{
	sleep_ns(2 * MSEC);
}

/* Alternate between working and being stalled for longer than any interval. */
static void stall_until(int tick)
{
	while (ticks < tick) {
		uint64_t end;

		call_host(host_short_delay);
		end = rdtsc() + to_cycles(50 * USEC);
		while (ticks < tick && rdtsc() < end)
			barrier();
	}
}

static void time_interval(int64_t ns)
{
	int last = timer_mode == PERIODIC ? 3 : 1;
	uint64_t start = timer_start(timer_mode, ns);

	for (int tick = 1; tick <= last; tick++) {
		int64_t late;

		wait_until(tick);
		late = tick_tsc - start - to_cycles(tick * ns);
		if (late < earliest)
			earliest = late;
		if (late > latest)
			latest = late;
	}
	timer_stop();
}

static void guest_intervals(void)
{
	earliest = INT64_MAX;
	latest = INT64_MIN;

	for (size_t i = 0; i < ARRAY_SIZE(intervals); i++) {
		if (timer_mode != PERIODIC || intervals[i] >= MIN_PERIOD)
			time_interval(intervals[i]);
	}
}

static void guest_ticks_in_delay(void)
{
	timer_start(timer_mode, DELAY / 10);
	call_host(host_delay);
	seen = ticks;
	timer_stop();
}

static void guest_count_in_delay(void)
{
	timer_start(ONESHOT, SEC);
	call_host(host_delay);
	seen = SEC - rdmsr(MSR_TMCCT);
	wrmsr(MSR_TMICT, 0);
}

static void guest_count_against_tsc(void)
{
	uint64_t start = timer_start(ONESHOT, SEC);

	while (to_ns(rdtsc() - start) < MSEC)
		barrier();
	seen = SEC - rdmsr(MSR_TMCCT);
	wrmsr(MSR_TMICT, 0);
}

static void host_save_and_restore(struct vm *vm)
{
	struct kvm_lapic_state apic;

	must(ioctl(vm->vcpu, KVM_GET_LAPIC, &apic));
	host_delay(vm);
	must(ioctl(vm->vcpu, KVM_SET_LAPIC, &apic));
}

static void guest_restored_countdown(void)
{
	uint64_t start = timer_start(ONESHOT, 2 * MSEC);

	while (to_ns(rdtsc() - start) < MSEC)
		barrier();
	call_host(host_save_and_restore);
	halt_until(1);
	seen = to_ns(tick_tsc - start) - 2 * MSEC;
}

/* Restore a countdown at its very start, and save it before the guest runs. */
static void host_save_full_count(struct vm *vm)
{
	struct kvm_lapic_state apic;
	uint32_t *count = (uint32_t *)&apic.regs[(MSR_TMCCT & 0xff) << 4];

	must(ioctl(vm->vcpu, KVM_GET_LAPIC, &apic));
	*count = SEC;
	must(ioctl(vm->vcpu, KVM_SET_LAPIC, &apic));
	must(ioctl(vm->vcpu, KVM_GET_LAPIC, &apic));
	seen = SEC - *count;
}

static void guest_full_count(void)
{
	timer_start(ONESHOT, SEC);
	call_host(host_save_full_count);
	wrmsr(MSR_TMICT, 0);
}

/* The handler outlasts several of the host's ticks. */
static void guest_slow_handler(void)
{
	handler_busy_until = timer_start(ONESHOT, MSEC) + to_cycles(30 * MSEC);
	halt_until(1);
	handler_busy_until = 0;
	seen = ticks;
}

/* The HLT is alone on its page, so a new VM exits when it fetches it. */
void halt_on_next_page(void);
asm(".pushsection .text\n"
	".balign 4096\n"
	".skip 4095\n"
	"halt_on_next_page: sti; hlt; ret\n"
	".balign 4096\n"
	".popsection");

/* A tick that is taken too soon leaves the guest asleep until the next. */
static void guest_exit_in_sti_shadow(void)
{
	asm volatile("cli" : : : "memory");
	work_until(timer_start(PERIODIC, 10 * MSEC) + to_cycles(12 * MSEC));
	halt_on_next_page();
	seen = ticks;
	wrmsr(MSR_TMICT, 0);
}

static void guest_farthest_deadline(void)
{
	timer_start(DEADLINE, SEC);
	wrmsr(MSR_DEADLINE, UINT64_MAX - 1);
	call_host(host_delay);
	seen = ticks;
	wrmsr(MSR_DEADLINE, 0);
}

static void guest_long_halt(void)
{
	uint64_t start = timer_start(DEADLINE, SEC);

	halt_until(1);
	seen = to_ns(rdtsc() - start);
}

static void measure_mode(struct vm *vm)
{
	static const struct {
		const char *name;
		void (*until)(int tick);
	} waits[] = { { "spin", spin_until }, { "halt", halt_until }, { "stall", stall_until } };
	const char *mode = mode_names[timer_mode];

	for (size_t i = 0; i < ARRAY_SIZE(waits); i++) {
		wait_until = waits[i].until;
		vm_run(vm, guest_intervals);
		report(earliest, "%s.%s.earliest_cycles", mode, waits[i].name);
		report(latest, "%s.%s.latest_cycles", mode, waits[i].name);
	}

	vm_run(vm, guest_ticks_in_delay);
	report(seen, "%s.ticks_in_delay", mode);
}

void measure_timer_bounds(const char *name)
{
	struct vm vm = vm_create(true);

	for (timer_mode = ONESHOT; timer_mode <= DEADLINE; timer_mode++) {
		int64_t halted;

		wait_until = halt_until;
		vm_run(&vm, guest_intervals);
		halted = earliest;
		wait_until = spin_until;
		vm_run(&vm, guest_intervals);
		report(halted < earliest ? halted : earliest, "%s.%s.earliest_cycles", name,
		       mode_names[timer_mode]);
	}
	vm_destroy(&vm);
}

void measure_timers(bool virtual)
{
	struct vm vm = vm_create(virtual);
	int64_t start;

	for (timer_mode = ONESHOT; timer_mode <= DEADLINE; timer_mode++)
		measure_mode(&vm);

	vm_run(&vm, guest_count_in_delay);
	report(seen, "count_in_delay_ns");
	vm_run(&vm, guest_count_against_tsc);
	report(seen, "count_in_a_millisecond_ns");
	vm_run(&vm, guest_restored_countdown);
	report(seen, "restored_countdown_late_ns");
	vm_run(&vm, guest_full_count);
	report(seen, "full_count_lost_ns");
	vm_run(&vm, guest_slow_handler);
	report(seen, "slow_handler_ticks");
	vm_run(&vm, guest_exit_in_sti_shadow);
	report(seen, "sti_shadow_ticks");
	vm_run(&vm, guest_farthest_deadline);
	report(seen, "farthest_deadline_ticks");

	start = host_ns();
	vm_run(&vm, guest_long_halt);
	report(host_ns() - start, "long_halt_host_ns");
	report(seen, "long_halt_ns");

	vm_destroy(&vm);
}
