// SPDX-License-Identifier: GPL-2.0-only
/*
 * Copies the guest's stacks into a sample, for userspace to unwind.
 *
 * KVM's own walker of the guest's page tables sets accessed bits, and applies
 * the permissions of the current mode.  The one here changes nothing that the
 * guest can see.  A guess that is wrong only copies memory that is of no use.
 */
#include "internal.h"
#include "kvm_cache_regs.h"
#include "mmu.h"

#define VTIME_PTE_ADDRESS	GENMASK_ULL(51, PAGE_SHIFT)

/* What the processor pushes first on a stack that it switches to. */
struct iret_frame {
	u64 rip, cs, rflags, rsp, ss;
};

/* A kernel that supports FRED leaves so much free above that frame. */
#define VTIME_FRED_PADDING	16

static gpa_t translate(struct kvm_vcpu *vcpu, u64 addr)
{
	unsigned int shift = kvm_is_cr4_bit_set(vcpu, X86_CR4_LA57) ? 57 : 48;
	u64 pte = kvm_read_cr3(vcpu);

	if (!__is_canonical_address(addr, shift))
		return INVALID_GPA;

	do {
		shift -= 9;
		if (kvm_vcpu_read_guest(vcpu, (pte & VTIME_PTE_ADDRESS) + (addr >> shift) % 512 * 8,
					&pte, sizeof(pte)) || !(pte & PT_PRESENT_MASK))
			return INVALID_GPA;
	} while (shift > PAGE_SHIFT && !(pte & PT_PAGE_SIZE_MASK));

	return ALIGN_DOWN(pte & VTIME_PTE_ADDRESS, BIT_ULL(shift)) + addr % BIT_ULL(shift);
}

/* Adds up to @len bytes from @addr, as far as they are mapped. */
static struct kvm_vtime_piece *add_piece(struct kvm_vcpu *vcpu, struct kvm_vtime_sample *sample,
					 u64 addr, u64 len)
{
	struct kvm_vtime_piece *piece = (void *)sample + sample->size;

	piece->addr = addr;
	piece->len = 0;
	while (piece->len < len) {
		u64 part = min(len - piece->len, PAGE_SIZE - offset_in_page(addr + piece->len));
		gpa_t gpa = translate(vcpu, addr + piece->len);

		if (gpa == INVALID_GPA ||
		    kvm_vcpu_read_guest(vcpu, gpa, piece->data + piece->len, part))
			break;
		piece->len += part;
	}

	memset(piece->data + piece->len, 0, -piece->len % 8);
	sample->size += sizeof(*piece) + ALIGN(piece->len, 8);
	return piece;
}

/*
 * The top of a kernel stack says where the vCPU was before it: with the old stack
 * pointer if the kernel has switched stacks, and else with the processor's frame.
 */
static struct iret_frame find_earlier(const struct kvm_vtime_piece *stack)
{
	struct iret_frame frame = {};
	const u8 *top = stack->data + stack->len;
	s64 last = 0;

	if (stack->len >= sizeof(last))
		memcpy(&last, top - sizeof(last), sizeof(last));

	if (last < 0)
		frame.rsp = last;
	else if (stack->len >= sizeof(frame) + (last ? 0 : VTIME_FRED_PADDING))
		memcpy(&frame, top - sizeof(frame) - (last ? 0 : VTIME_FRED_PADDING), sizeof(frame));

	return frame;
}

/* The guest is in long mode, and @sample has room for %VTIME_MAX_SAMPLE bytes. */
void vtime_add_stacks(struct kvm_vcpu *vcpu, struct kvm_vtime_sample *sample)
{
	struct iret_frame at = { .rip = sample->rip, .rsp = sample->regs[VCPU_REGS_RSP] };
	unsigned int i;

	for (i = 0; i < VTIME_MAX_STACKS; i++) {
		if (at.rip)
			add_piece(vcpu, sample, at.rip, VTIME_CODE_BYTES);
		if (!at.rsp)
			break;

		if ((s64)at.rsp > 0) {
			add_piece(vcpu, sample, at.rsp, VTIME_USER_STACK_BYTES);
			break;
		}
		at = find_earlier(add_piece(vcpu, sample, at.rsp,
					    VTIME_STACK_BYTES - at.rsp % VTIME_STACK_BYTES));
	}
}
