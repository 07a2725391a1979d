// SPDX-License-Identifier: GPL-2.0-only
/*
 * Two vCPUs on one CPU.  The host stalls the second, and the first shows
 * whether it noticed.  Each result has a twin, NAME.off, with the feature off.
 */
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "vtime.h"

#define PAIR		2
#define LEAD_IN		(2 * MSEC)
#define WORK		(20 * MSEC)
#define HOLD		(10 * USEC)
#define POLLS		200
#define READS		2000
#define AUX		0x5a
#define ICR_NMI		0x400
#define ICR_INIT	0x4500

static struct vm vcpus[PAIR];
static pthread_t threads[PAIR];
static void (*guests[PAIR])(void);

/* When both begin, which is as a quantum does. */
static uint64_t start;
static int arrived;
static bool met;
static uint64_t progress, sent_tsc;
static bool released;
static int64_t seen;
static uint64_t published[PAIR];
static int64_t steps_back, wrong_aux;
static _Alignas(PAGE_SIZE) char slow_page[PAGE_SIZE];

/* Either thread may come first, and no quantum bounds a vCPU while it is alone. */
static void meet(void)
{
	if (__atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST) == PAIR) {
		start = rdtsc() + to_cycles(LEAD_IN);
		progress = start;
		__atomic_store_n(&met, true, __ATOMIC_RELEASE);
	}
	while (!__atomic_load_n(&met, __ATOMIC_ACQUIRE))
		;
}

static void guest_first(void)
{
	meet();
	guests[0]();
}

static void guest_second(void)
{
	meet();
	guests[1]();
}

static void *vcpu_thread(void *id)
{
	vm_run(&vcpus[(uintptr_t)id], id ? guest_second : guest_first);
	return NULL;
}

static void guest_nothing(void)
{
}

static void create_pair(int64_t quantum_ns)
{
	clock_config.window_ns = quantum_ns;
	vcpus[0] = vm_create(true);
	vcpus[1] = vm_add_vcpu(&vcpus[0], 1);
	clock_config.window_ns = 0;

	/* Keeps the setup in a first KVM_RUN out of what is measured. */
	vm_run(&vcpus[0], guest_nothing);
	vm_run(&vcpus[1], guest_nothing);

	start = to_cycles(LEAD_IN);
	released = false;
	ipi_tsc = 0;
	seen = 0;
}

static void run_pair(void (*first)(void), void (*second)(void))
{
	guests[0] = first;
	guests[1] = second;
	arrived = 0;
	met = false;

	for (uintptr_t id = 0; id < PAIR; id++)
		must(-pthread_create(&threads[id], NULL, vcpu_thread, (void *)id));
	for (int id = 0; id < PAIR; id++)
		pthread_join(threads[id], NULL);
}

static struct kvm_vtime_status destroy_pair(void)
{
	struct kvm_vtime_status status = clock_status(vcpus[0].clock);

	vm_destroy(&vcpus[1]);
	vm_destroy(&vcpus[0]);
	return status;
}

static void ignore(int signal)
{
}

/* A delay, in which the first vCPU is signalled out of its wait again and again. */
static void host_pester(struct vm *vm)
{
	signal(SIGUSR1, ignore);
	for (int i = 0; i < 10; i++) {
		sleep_ns(DELAY / 10);
		pthread_kill(threads[0], SIGUSR1);
	}
}

static void guest_lead(void)
{
	for (uint64_t now = 0; now < start + to_cycles(WORK); now = rdtsc()) {
		int64_t lead = now - progress;

		if (lead > seen)
			seen = lead;
	}
}

static void guest_lag(void)
{
	work_until(start);
	call_host(host_pester);
	while (progress < start + to_cycles(WORK))
		progress = rdtsc();
}

static void measure_drift(int64_t quantum_ns, const char *suffix)
{
	struct kvm_vtime_status status;

	create_pair(quantum_ns);
	run_pair(guest_lead, guest_lag);
	status = destroy_pair();

	report(to_ns(seen), "drift_ns%s", suffix);
	report(status.peak_skew_ns, "peak_skew_ns%s", suffix);
	report(status.windows, "quanta%s", suffix);
}

/* Just into a quantum, so that the whole of it is left to spin in. */
static void guest_spin(void)
{
	work_until(start + to_cycles(100 * USEC));
	seen = rdtsc();
	while (!released)
		asm volatile("pause" : : : "memory");
	seen = to_ns(rdtsc() - seen);
}

static void guest_hold(void)
{
	work_until(start + to_cycles(100 * USEC));
	call_host(host_delay);
	work_until(start + to_cycles(100 * USEC + HOLD));
	released = true;
	work_until(start + to_cycles(WORK));
}

static void measure_spin(const char *suffix)
{
	create_pair(MSEC);
	run_pair(guest_spin, guest_hold);
	report(seen, "spin_ns%s", suffix);
	report(destroy_pair().spin_ns, "mean_spin_ns%s", suffix);
}

/* Each turn has work in it, so none may be skipped. */
static void guest_poll(void)
{
	work_until(start);
	for (int i = 0; i < POLLS; i++)
		asm volatile("pause" : : "b"(i) : "memory");
	seen = (rdtsc() - start) / POLLS;
}

static void guest_send(void)
{
	work_until(start + to_cycles(500 * USEC));
	sent_tsc = rdtsc();
	wrmsr(MSR_ICR, 1ULL << 32 | IPI_VECTOR);
	work_until(start + to_cycles(5 * MSEC));
}

static void guest_receive_running(void)
{
	work_until(start + to_cycles(100 * USEC));
	call_host(host_delay);
	while (!ipi_tsc)
		barrier();
}

static void guest_receive_halted(void)
{
	work_until(start + to_cycles(100 * USEC));
	asm volatile("cli");
	call_host(host_delay);
	while (!ipi_tsc)
		asm volatile("sti; hlt; cli" : : : "memory");
}

static void measure_ipis(const char *suffix)
{
	create_pair(MSEC);
	run_pair(guest_send, guest_receive_running);
	report(to_ns(ipi_tsc - sent_tsc), "ipi_to_running_ns%s", suffix);
	destroy_pair();

	create_pair(MSEC);
	run_pair(guest_send, guest_receive_halted);
	report(to_ns(ipi_tsc - sent_tsc), "ipi_to_halted_ns%s", suffix);
	destroy_pair();
}

static void guest_work(void)
{
	work_until(start + to_cycles(WORK));
}

static void guest_sleep(void)
{
	uint64_t deadline = timer_start(DEADLINE, WORK / 2) + to_cycles(WORK / 2);

	halt_until(1);
	seen = to_ns(tick_tsc - deadline);
	guest_work();
}

static void measure_halted_peer(void)
{
	create_pair(100 * USEC);
	run_pair(guest_work, guest_sleep);
	report(seen, "timer_beside_peer_late_ns");
	report(destroy_pair().windows, "quanta_beside_sleeper");
}

static void measure_polling(void)
{
	create_pair(MSEC);
	run_pair(guest_poll, guest_work);
	report(seen, "poll_cycles");
	destroy_pair();
}

static void guest_read_tsc(void)
{
	seen = to_ns(rdtsc() - start);
}

/* The second vCPU is runnable, but nobody runs it until the first has finished. */
static void measure_abandoned(void)
{
	create_pair(MSEC);
	vm_run(&vcpus[0], guest_work);
	vm_run(&vcpus[1], guest_read_tsc);
	report(seen, "rejoined_at_ns");
	report(destroy_pair().detaches, "detaches");
}

static void guest_start(void)
{
	work_until(start + to_cycles(100 * USEC));
}

static void guest_touch(void)
{
	slow_page[0] = 1;
}

/* As in a VMM that is being stopped: one vCPU has left KVM_RUN, and the other cannot yet. */
static void measure_fault_beside_absentee(void)
{
	uint64_t before;

	create_pair(MSEC);
	run_pair(guest_start, guest_start);
	before = clock_status(vcpus[0].clock).detaches;
	vm_run_with_slow_page(&vcpus[0], guest_touch, slow_page, 3 * SEC);
	report(destroy_pair().detaches - before, "detaches_in_slow_fault");
}

/* As on a reset.  The NMI stays pending, and must not keep the vCPU from waiting. */
static void guest_reset_peer(void)
{
	work_until(start);
	wrmsr(MSR_ICR, 1ULL << 32 | ICR_INIT);
	work_until(start + to_cycles(MSEC));
	wrmsr(MSR_ICR, 1ULL << 32 | ICR_NMI);
	guest_work();
	seen = to_ns(rdtsc() - start);
}

static void *run_until_signalled(void *unused)
{
	while (!ioctl(vcpus[1].vcpu, KVM_RUN, 0) && !released)
		;
	return NULL;
}

static void measure_reset(void)
{
	create_pair(MSEC);
	signal(SIGUSR1, ignore);
	must(-pthread_create(&threads[1], NULL, run_until_signalled, NULL));
	vm_run(&vcpus[0], guest_reset_peer);

	released = true;
	pthread_kill(threads[1], SIGUSR1);
	pthread_join(threads[1], NULL);
	report(seen, "work_beside_reset_ns");
	destroy_pair();
}

/* Reads the TSC both ways, and compares it with the last that either vCPU has stored. */
static void read_and_publish(int id)
{
	uint32_t aux = AUX + id;

	for (int way = 0; way < 2; way++) {
		uint64_t own = published[id];
		uint64_t other = __atomic_load_n(&published[!id], __ATOMIC_ACQUIRE);
		uint64_t now = way ? rdtscp(&aux) : rdtsc();

		__atomic_store_n(&published[id], now, __ATOMIC_RELEASE);
		if (now < other || now <= own)
			__atomic_add_fetch(&steps_back, 1, __ATOMIC_RELAXED);
	}
	if (aux != AUX + id)
		__atomic_add_fetch(&wrong_aux, 1, __ATOMIC_RELAXED);
}

static void guest_read_all_along(void)
{
	wrmsr(MSR_TSC_AUX, AUX);
	while (!__atomic_load_n(&released, __ATOMIC_RELAXED))
		read_and_publish(0);
}

/* While it sleeps the other is alone, and runs on a little past its timer. */
static void guest_read_and_sleep(void)
{
	wrmsr(MSR_TSC_AUX, AUX + 1);
	for (int i = 0; i < READS / 2; i++) {
		if (i % 100 == 0) {
			timer_start(DEADLINE, 100 * USEC);
			halt_until(1);
		}
		read_and_publish(1);
	}
	released = true;
}

static void measure_reads(uint32_t flags, const char *suffix)
{
	clock_config.flags = flags;
	create_pair(100 * USEC);
	clock_config.flags = 0;

	memset(published, 0, sizeof(published));
	steps_back = 0;
	wrong_aux = 0;
	run_pair(guest_read_all_along, guest_read_and_sleep);
	report(steps_back, "steps_back%s", suffix);
	report(wrong_aux, "wrong_aux%s", suffix);
	report(destroy_pair().ordered_reads, "ordered_reads%s", suffix);
}

static void guest_read_alone(void)
{
	for (int i = 0; i < READS; i++)
		rdtsc();
}

static void measure_reads_alone(void)
{
	struct vm vm;

	clock_config.flags = KVM_VTIME_ORDER_READS;
	vm = vm_create(true);
	clock_config.flags = 0;

	vm_run(&vm, guest_read_alone);
	report(clock_status(vm.clock).ordered_reads, "ordered_reads_alone");
	vm_destroy(&vm);
}

void measure_smp(void)
{
	measure_drift(100 * USEC, "");
	measure_drift(KVM_VTIME_MAX_WINDOW_NS, ".off");

	measure_spin("");
	set_feature("vtime_spin_wait", false);
	measure_spin(".off");
	set_feature("vtime_spin_wait", true);

	measure_ipis("");
	set_feature("vtime_stamp_irqs", false);
	measure_ipis(".off");
	set_feature("vtime_stamp_irqs", true);

	measure_reads(KVM_VTIME_ORDER_READS, "");
	measure_reads(0, ".off");
	measure_reads_alone();

	measure_polling();
	measure_halted_peer();
	measure_abandoned();
	measure_fault_beside_absentee();
	measure_reset();
}
