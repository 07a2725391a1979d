// SPDX-License-Identifier: GPL-2.0-only
/* The clock fd as a launcher uses it, and what it refuses. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vtime.h"

static int64_t seen;

static void guest_halt(void)
{
	uint64_t start = timer_start(DEADLINE, SEC);

	halt_until(1);
	seen = to_ns(rdtsc() - start);
}

/* Stands in for QEMU: it knows nothing of virtual time. */
int run_halted_vm(void)
{
	struct vm vm = vm_create(false);

	vm_run(&vm, guest_halt);
	report(seen, "stopped_halt_ns");
	return 0;
}

static void report_status(int clock, const char *when)
{
	struct kvm_vtime_status status = clock_status(clock);

	report(status.flags, "%s.flags", when);
	report(status.nr_vcpus, "%s.nr_vcpus", when);
	report(status.target_ns, "%s.target_ns", when);
	report(status.run_ns, "%s.run_ns", when);
	report(status.idle_ns, "%s.idle_ns", when);
	report(status.hidden_ns, "%s.hidden_ns", when);
	report(status.exits, "%s.exits", when);
}

/* Launch a guest that halts for a second, and stop its process for three. */
void measure_launch(bool virtual)
{
	int clock = clock_create();
	int64_t before;
	int status;
	pid_t child;

	child = must(fork());
	if (!child) {
		if (virtual)
			must(ioctl(clock, KVM_VTIME_BIND, 0));
		must(execl("/init", "init", virtual ? "virtual" : "host", NULL));
	}

	sleep_ns(300 * MSEC);
	before = clock_status(clock).target_ns;
	sleep_ns(100 * MSEC);
	report(clock_status(clock).target_ns - before, "status_while_halted_ns");

	must(kill(child, SIGSTOP));
	must(waitpid(child, &status, WUNTRACED));
	before = clock_status(clock).target_ns;
	sleep_ns(3 * SEC);
	report(clock_status(clock).target_ns - before, "status_while_stopped_ns");
	must(kill(child, SIGCONT));
	must(waitpid(child, &status, 0));

	report_status(clock, "final");
	sleep_ns(DELAY);
	report_status(clock, "later");
	close(clock);
}

/* Report the errno of a call that returned @ret, or 0.  Closes an fd that it returned. */
static void report_errno(int ret, const char *name)
{
	report(ret < 0 ? errno : 0, "errno.%s", name);
	if (ret > 0)
		close(ret);
}

static void measure_cpuid_refusals(struct vm *vm)
{
	struct kvm_cpuid2 *cpuid = default_cpuid();

	cpuid_leaf(cpuid, 1)->ecx |= CPUID_VMX;
	report_errno(ioctl(vm->vcpu, KVM_SET_CPUID2, cpuid), "vmx");

	cpuid = default_cpuid();
	cpuid_leaf(cpuid, 0x80000001)->ecx |= CPUID_SVM;
	report_errno(ioctl(vm->vcpu, KVM_SET_CPUID2, cpuid), "svm");
}

/* On SVM, user space can set EFER.SVME although the CPUID lacks SVM. */
static void measure_svme(struct vm *vm)
{
	struct {
		struct kvm_msrs header;
		struct kvm_msr_entry efer;
	} msrs = { .header.nmsrs = 1, .efer.index = MSR_EFER };

	must(ioctl(vm->vcpu, KVM_GET_MSRS, &msrs));
	msrs.efer.data |= EFER_SVME;
	if (must(ioctl(vm->vcpu, KVM_SET_MSRS, &msrs)))
		report_errno(ioctl(vm->vcpu, KVM_RUN, 0), "run_with_svme");
}

static void guest_does_nothing(void)
{
}

static void measure_waitpkg(uint32_t flags, const char *name)
{
	struct kvm_cpuid2 *cpuid;
	struct vm vm;

	clock_config.flags = flags;
	vm = vm_create(true);
	clock_config.flags = 0;

	cpuid = default_cpuid();
	cpuid_leaf(cpuid, 7)->ecx |= CPUID_WAITPKG;
	must(ioctl(vm.vcpu, KVM_SET_CPUID2, cpuid));
	if (flags) {
		report_errno(ioctl(vm.vcpu, KVM_RUN, 0), name);
	} else {
		vm_run(&vm, guest_does_nothing);
		report_errno(0, name);
	}
	vm_destroy(&vm);
}

void measure_refusals(bool virtual)
{
	struct kvm_enable_cap hlt = {
		.cap = KVM_CAP_X86_DISABLE_EXITS,
		.args = { KVM_X86_DISABLE_EXITS_HLT },
	};
	struct vm vm = vm_create(virtual);

	report_errno(ioctl(vm.vcpu, KVM_SET_TSC_KHZ, tsc_khz), "same_tsc_rate");
	report_errno(ioctl(vm.vcpu, KVM_SET_TSC_KHZ, 2 * tsc_khz), "vcpu_tsc_rate");
	measure_cpuid_refusals(&vm);
	if (virtual)
		measure_svme(&vm);
	vm_destroy(&vm);

	vm = vm_create_empty(virtual);
	report_errno(ioctl(vm.fd, KVM_SET_TSC_KHZ, 2 * tsc_khz), "vm_tsc_rate");
	report_errno(ioctl(vm.fd, KVM_CREATE_VCPU, 0), "user_space_apic");
	vm_destroy(&vm);

	vm = vm_create_empty(virtual);
	must(ioctl(vm.fd, KVM_CREATE_IRQCHIP, 0));
	must(ioctl(vm.fd, KVM_ENABLE_CAP, &hlt));
	report_errno(ioctl(vm.fd, KVM_CREATE_VCPU, 0), "hlt_passthrough");
	vm_destroy(&vm);
}

void measure_clock_fd(void)
{
	struct kvm_vtime_config flags = { .flags = 2 }, reserved = { .reserved[3] = 1 };
	struct kvm_vtime_config narrow = { .window_ns = KVM_VTIME_MIN_WINDOW_NS - 1 };
	struct kvm_vtime_config wide = { .window_ns = KVM_VTIME_MAX_WINDOW_NS + 1 };
	struct kvm_vtime_config credit = { .credit_cycles = KVM_VTIME_MAX_CREDIT_CYCLES + 1 };
	int clock, other;

	measure_waitpkg(KVM_VTIME_ORDER_READS, "waitpkg_with_ordered_reads");
	measure_waitpkg(0, "waitpkg_with_loose_reads");

	clock = clock_create();
	other = clock_create();
	report_errno(ioctl(kvm, KVM_VTIME_CREATE, &flags), "unknown_flag");
	report_errno(ioctl(kvm, KVM_VTIME_CREATE, &reserved), "reserved_field");
	report_errno(ioctl(kvm, KVM_VTIME_CREATE, &narrow), "narrow_quantum");
	report_errno(ioctl(kvm, KVM_VTIME_CREATE, &wide), "wide_quantum");
	report_errno(ioctl(kvm, KVM_VTIME_CREATE, &credit), "large_credit");
	report_errno(ioctl(clock, KVM_VTIME_SET_IDLE, 2), "unknown_idle_policy");
	report_errno(ioctl(kvm, KVM_VTIME_CREATE, NULL), "no_config");
	report_errno(ioctl(clock, KVM_VTIME_GET_STATUS, NULL), "no_status");
	report_errno(ioctl(clock, KVM_GET_API_VERSION, 0), "unknown_ioctl");
	report_errno(ioctl(clock, KVM_VTIME_BIND, 1), "bind_argument");
	report(must(fcntl(clock, F_GETFD)) & FD_CLOEXEC, "close_on_exec");

	must(ioctl(clock, KVM_VTIME_BIND, 0));
	report_status(clock, "bound");
	report_errno(ioctl(clock, KVM_VTIME_BIND, 0), "bind_twice");
	report_errno(ioctl(other, KVM_VTIME_BIND, 0), "bind_two_clocks");

	close(clock);
	report_errno(ioctl(other, KVM_VTIME_BIND, 0), "bind_after_close");

	close(must(ioctl(kvm, KVM_CREATE_VM, 0)));
	report_errno(ioctl(other, KVM_VTIME_BIND, 0), "bind_used_clock");
	close(other);
}
