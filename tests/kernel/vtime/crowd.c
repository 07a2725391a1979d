// SPDX-License-Identifier: GPL-2.0-only
/* How often many busy vCPUs, on one CPU, take the lock that their clocks share. */
#include <pthread.h>

#include "vtime.h"

#define QUANTUM		(50 * USEC)
#define QUANTA		20

static struct vm vcpus[MAX_VCPUS];
static int rounds;

/* Reads no clock.  A turn is two instructions, and so two cycles. */
static void work(int64_t ns)
{
	int64_t left = to_cycles(ns) / 2;

	asm volatile("1: dec %0; jnz 1b" : "+r"(left) : : "cc");
}

static void guest_work(void)
{
	for (int i = 0; i < rounds; i++)
		work(QUANTUM);
}

/* In the middle of each quantum, where the others have no reason of their own to stop. */
static void guest_work_and_read(void)
{
	for (int i = 0; i < rounds; i++) {
		work(QUANTUM / 2);
		rdtsc();
		work(QUANTUM / 2);
	}
}

static void *run_worker(void *vm)
{
	vm_run(vm, guest_work);
	return NULL;
}

/* The first vCPU runs @guest, and the others work for as long. */
static struct kvm_vtime_status run_crowd(void (*guest)(void), int quanta)
{
	pthread_t threads[MAX_VCPUS];
	struct kvm_vtime_status status;

	vcpus[0] = vm_create(true);
	for (int id = 1; id < MAX_VCPUS; id++)
		vcpus[id] = vm_add_vcpu(&vcpus[0], id);

	/* All join the group before any sets off. */
	rounds = 0;
	for (int id = 0; id < MAX_VCPUS; id++)
		run_worker(&vcpus[id]);

	rounds = quanta;
	for (int id = 1; id < MAX_VCPUS; id++)
		must(-pthread_create(&threads[id], NULL, run_worker, &vcpus[id]));
	vm_run(&vcpus[0], guest);
	for (int id = 1; id < MAX_VCPUS; id++)
		pthread_join(threads[id], NULL);

	status = clock_status(vcpus[0].clock);
	for (int id = MAX_VCPUS - 1; id >= 0; id--)
		vm_destroy(&vcpus[id]);
	return status;
}

void measure_crowd(void)
{
	struct kvm_vtime_status brief, quiet, reading;

	clock_config.window_ns = QUANTUM;
	clock_config.flags = KVM_VTIME_ORDER_READS;
	brief = run_crowd(guest_work, 1);
	quiet = run_crowd(guest_work, 1 + QUANTA);
	reading = run_crowd(guest_work_and_read, 1 + QUANTA);
	clock_config = (struct kvm_vtime_config){};

	report(MAX_VCPUS, "crowd.vcpus");
	report(QUANTA, "crowd.quanta");
	report(quiet.locks - brief.locks, "crowd.locks_for_quanta");
	report(reading.ordered_reads, "crowd.reads");
	report(reading.locks - quiet.locks, "crowd.locks_for_reads");
}
