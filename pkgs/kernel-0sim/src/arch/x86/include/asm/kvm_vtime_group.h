/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _ASM_X86_KVM_VTIME_GROUP_H
#define _ASM_X86_KVM_VTIME_GROUP_H

#include <linux/limits.h>
#include <linux/types.h>

/* A time that is never reached. */
#define VTIME_NEVER	U64_MAX

/**
 * enum vtime_member_state - what a member is doing
 * @VTIME_DETACHED: taking no part; it holds nobody back and is never woken
 * @VTIME_HALTED:   waiting for an event; it holds nobody back until then
 * @VTIME_RUNNING:  free to advance, whether or not the host is running it
 * @VTIME_PARKED:   at the horizon, waiting for the next quantum
 * @VTIME_SPINNING: waiting for the members behind it to catch up
 * @VTIME_YIELDING: the same, so as not to leave a spinning member behind
 * @VTIME_READING:  the same, before it may see the time that it has read
 *
 * The last five are "active".
 */
enum vtime_member_state {
	VTIME_DETACHED,
	VTIME_HALTED,
	VTIME_RUNNING,
	VTIME_PARKED,
	VTIME_SPINNING,
	VTIME_YIELDING,
	VTIME_READING,
};

/**
 * struct vtime_member - one of the clocks that a group keeps together
 * @link:     entry in the group's list
 * @notify:   called when the member starts running, or its @limit comes nearer
 * @state:    see &enum vtime_member_state
 * @now:      its time; while it is running, its owner adds to this locklessly
 * @seen:     @now, as the group last read it
 * @limit:    the time at which it must call vtime_group_sync(); 0 unless running
 * @due:      the earliest event that has been posted to it; its owner reads this
 *            locklessly, and is the only one to raise it
 * @key:      the floor at which its wait ends, and which the floor cannot pass
 * @soft_key: the same, except that the floor can pass it
 */
struct vtime_member {
	struct list_head link;
	void (*notify)(struct vtime_member *m);
	enum vtime_member_state state;
	u64 now;
	u64 seen;
	u64 limit;
	u64 due;
	u64 key;
	u64 soft_key;
};

/**
 * struct vtime_group - bounds the drift between clocks
 * @members:	everything that has joined
 * @quantum:	how far a member can get ahead of the floor
 * @floor:	no member will do anything before this time; it never falls
 * @edge:	no member is known to have passed this time
 * @horizon:	where members park; %VTIME_NEVER unless several are active
 * @next:	the earliest key, of either kind
 * @nr_active:	number of active members
 * @nr_quanta:	times that the horizon has been set
 * @peak_skew:	most that @edge has been ahead of @floor, with several active
 * @free_reader: the member that may read its clock without vtime_group_read()
 * @read_lead:	how far such a read can be ahead of that member's next @now
 * @unread:	no earlier free reader has read this time, or a later one
 */
struct vtime_group {
	struct list_head members;
	u64 quantum;
	u64 floor;
	u64 edge;
	u64 horizon;
	u64 next;
	unsigned int nr_active;
	u64 nr_quanta;
	u64 peak_skew;
	struct vtime_member *free_reader;
	u64 read_lead;
	u64 unread;
};

static inline bool vtime_member_active(const struct vtime_member *m)
{
	return m->state >= VTIME_RUNNING;
}

/* The caller serializes all of these. */
void vtime_group_init(struct vtime_group *g, u64 quantum, u64 read_lead);
void vtime_member_init(struct vtime_member *m, void (*notify)(struct vtime_member *m));
void vtime_group_advance(struct vtime_group *g);
void vtime_group_idle_until(struct vtime_group *g, u64 time);

void vtime_group_join(struct vtime_group *g, struct vtime_member *m);
void vtime_group_detach(struct vtime_group *g, struct vtime_member *m);
void vtime_group_sync(struct vtime_group *g, struct vtime_member *m);
void vtime_group_spin(struct vtime_group *g, struct vtime_member *m);
bool vtime_group_read(struct vtime_group *g, struct vtime_member *m, bool is_spinning);
void vtime_group_halt(struct vtime_group *g, struct vtime_member *m, u64 deadline);
void vtime_group_post(struct vtime_group *g, struct vtime_member *m, u64 time);
u64 vtime_group_post_external(struct vtime_group *g, struct vtime_member *m);

#endif /* _ASM_X86_KVM_VTIME_GROUP_H */
