/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Guests are C functions of this program.  A VM maps the program's image at its
 * own address, so a guest and the host share global variables.  A guest cannot
 * call into libc.
 */
#ifndef VTIME_H
#define VTIME_H

#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include <linux/kvm_vtime.h>

#define USEC		1000LL
#define MSEC		(1000 * USEC)
#define SEC		(1000 * MSEC)
#define PAGE_SIZE	4096

#define ARRAY_SIZE(a)	(sizeof(a) / sizeof(*(a)))

/* How long the host stalls a guest that calls host_delay(). */
#define DELAY		(50 * MSEC)

#define TIMER_VECTOR	0x40
#define IPI_VECTOR	0x41
#define MAX_VCPUS	64
#define HOST_PORT	0x10

#define MSR_TSC		0x10
#define MSR_APIC_BASE	0x1b
#define MSR_DEADLINE	0x6e0
#define MSR_EOI		0x80b
#define MSR_SPIV	0x80f
#define MSR_ICR		0x830
#define MSR_LVTT	0x832
#define MSR_LVT0	0x835
#define MSR_TMICT	0x838
#define MSR_TMCCT	0x839
#define MSR_TDCR	0x83e
#define MSR_EFER	0xc0000080
#define MSR_TSC_AUX	0xc0000103

#define EFER_SVME	(1 << 12)

#define CPUID_VMX		(1 << 5)
#define CPUID_TSC_DEADLINE	(1 << 24)
#define CPUID_WAITPKG		(1 << 5)
#define CPUID_SVM		(1 << 2)

enum timer_mode { ONESHOT, PERIODIC, DEADLINE };

/* A VM, as seen through one of its vCPUs. */
struct vm {
	int clock;		/* -1 on host time */
	int fd;
	int vcpu;
	int id;
	struct kvm_run *run;
};

typedef void (*host_fn)(struct vm *vm);

/* From the linker. */
extern char __executable_start[], _end[];

extern int kvm;
extern int64_t tsc_khz;
/* For the clocks created from now on. */
extern struct kvm_vtime_config clock_config;
extern struct kvm_vtime_delays clock_delays;

/* The timer interrupts since timer_start(), and the TSC at the last one. */
extern int ticks;
extern uint64_t tick_tsc;
/* The timer's handler does not exit, or return, before this TSC. */
extern uint64_t handler_busy_until;
/* The TSC at the last IPI, on whichever vCPU took it. */
extern uint64_t ipi_tsc;

#define must(call) ({						\
	long __ret = (call);					\
								\
	if (__ret < 0)						\
		err(1, "%s:%d: %s", __FILE__, __LINE__, #call);	\
	__ret;							\
})

/* main.c */
void report(int64_t value, const char *name, ...);
int64_t host_ns(void);
void sleep_ns(int64_t ns);
void work_ns(int64_t ns);
void set_feature(const char *parameter, bool on);

/* vm.c */
int clock_create(void);
struct kvm_vtime_status clock_status(int clock);
struct kvm_cpuid2 *default_cpuid(void);
struct kvm_cpuid_entry2 *cpuid_leaf(struct kvm_cpuid2 *cpuid, uint32_t leaf);
struct vm vm_create_empty(bool virtual);
struct vm vm_create(bool virtual);
struct vm vm_add_vcpu(struct vm *vm, int id);
void vm_map(struct vm *vm, int slot, void *start, size_t size);
void vm_run(struct vm *vm, void (*guest)(void));
void vm_destroy(struct vm *vm);
void host_delay(struct vm *vm);

/* timer.c */
uint64_t timer_start(enum timer_mode mode, int64_t ns);
void halt_until(int tick);
void measure_timers(bool virtual);
void measure_timer_bounds(const char *name);

/* clock.c */
void vm_run_with_slow_page(struct vm *vm, void (*guest)(void), void *page, int64_t delay_ns);
void measure_clocks(bool virtual);
void measure_neighbour(void);
void measure_steps(const char *name);

/* credit.c */
void measure_credit(void);

/* crowd.c */
void measure_crowd(void);

/* idle.c */
void measure_idle(void);

/* pit.c */
void measure_pit(bool virtual);

/* smp.c */
void measure_smp(void);

/* control.c */
int run_halted_vm(void);
void measure_launch(bool virtual);
void measure_refusals(bool virtual);
void measure_clock_fd(void);

static inline void barrier(void)
{
	asm volatile("" : : : "memory");
}

static inline int64_t to_ns(int64_t cycles)
{
	return cycles * MSEC / tsc_khz;
}

static inline int64_t to_cycles(int64_t ns)
{
	return ns * tsc_khz / MSEC;
}

/* The rest is for guests. */

static inline uint64_t rdtsc(void)
{
	uint32_t low, high;

	asm volatile("rdtsc" : "=a"(low), "=d"(high) : : "memory");
	return (uint64_t)high << 32 | low;
}

static inline uint64_t rdtscp(uint32_t *aux)
{
	uint32_t low, high;

	asm volatile("rdtscp" : "=a"(low), "=d"(high), "=c"(*aux) : : "memory");
	return (uint64_t)high << 32 | low;
}

static inline uint64_t rdmsr(uint32_t msr)
{
	uint32_t low, high;

	asm volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(msr) : "memory");
	return (uint64_t)high << 32 | low;
}

static inline void wrmsr(uint32_t msr, uint64_t value)
{
	asm volatile("wrmsr" : : "c"(msr), "a"(value), "d"(value >> 32) : "memory");
}

static inline void cpuid(void)
{
	uint32_t eax = 0;

	asm volatile("cpuid" : "+a"(eax) : : "ebx", "ecx", "edx", "memory");
}

static inline void out_byte(uint8_t port, uint8_t value)
{
	asm volatile("outb %0, %w1" : : "a"(value), "d"(port & 0xff) : "memory");
}

static inline void work_until(uint64_t tsc)
{
	while (rdtsc() < tsc)
		barrier();
}

/* Exit to user space and have it run @fn. */
static inline void call_host(host_fn fn)
{
	asm volatile("outl %%eax, %0" : : "N"(HOST_PORT), "a"(fn) : "memory");
}

#endif /* VTIME_H */
