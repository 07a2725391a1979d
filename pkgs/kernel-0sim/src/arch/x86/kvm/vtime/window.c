// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps the clocks of a VM's vCPUs together.
 *
 * The floor is the time of the member that is furthest behind.  Active members
 * run as far as the horizon and park there.  When the floor reaches it too, the
 * horizon moves on by one window.  A barrier suits a host with fewer CPUs than
 * members, as each context switch buys a whole window.
 *
 * Any other wait, for a timer, an interrupt or a lock holder, is a wait for the
 * floor to reach a key.  Until then a member that is behind could still send
 * something earlier.  The member at the floor never waits, so there is no cycle
 * of waits.  With no member active, the floor stays put until the caller moves
 * it.
 *
 * A member that reads its clock waits for the floor to reach the time that it
 * read.  So no read gives an earlier time than one that was made before it.
 *
 * Nothing here sleeps, locks or knows of KVM or host time, so that it can be
 * tested in userspace.  Times are in cycles.
 */
#include <linux/list.h>
#include <linux/minmax.h>

#include <asm/barrier.h>
#include <asm/kvm_vtime_window.h>

void vtime_window_init(struct vtime_window *w, u64 length, u64 read_lead)
{
	*w = (struct vtime_window) {
		.length = length,
		.read_lead = read_lead,
		.horizon = VTIME_NEVER,
		.next = VTIME_NEVER,
	};
	INIT_LIST_HEAD(&w->members);
}

static void set_state(struct vtime_member *m, enum vtime_member_state state, u64 key)
{
	WRITE_ONCE(m->state, state);
	WRITE_ONCE(m->limit, 0);
	m->key = key;
	m->soft_key = VTIME_NEVER;
}

void vtime_member_init(struct vtime_member *m, void (*notify)(struct vtime_member *m))
{
	*m = (struct vtime_member) { .notify = notify, .due = VTIME_NEVER };
	INIT_LIST_HEAD(&m->link);
	set_state(m, VTIME_DETACHED, VTIME_NEVER);
}

/* The free reader's owner must not be adding to its time. */
static void end_free_reads(struct vtime_window *w)
{
	w->unread = w->free_reader->now + w->read_lead + 1;
	WRITE_ONCE(w->free_reader, NULL);
}

static void raise_floor(struct vtime_window *w)
{
	u64 floor = VTIME_NEVER, soft = VTIME_NEVER;
	struct vtime_member *m;
	bool active = false;

	list_for_each_entry(m, &w->members, link) {
		m->seen = READ_ONCE(m->now);
		w->edge = max(w->edge, m->seen);
		floor = min(floor, m->key);
		soft = min(soft, m->soft_key);

		if (vtime_member_active(m)) {
			floor = min(floor, m->seen);
			active = true;
		}
	}

	/* Time up to the edge has passed already, whoever was idle in it. */
	if (!active)
		floor = min3(floor, soft, w->edge);

	WRITE_ONCE(w->floor, max(w->floor, floor));
}

static bool has_spinner_before(struct vtime_window *w, u64 time)
{
	struct vtime_member *m;

	list_for_each_entry(m, &w->members, link) {
		if (m->state == VTIME_SPINNING && m->key <= time)
			return true;
	}
	return false;
}

static void end_waits(struct vtime_window *w)
{
	bool wakes_spinner = has_spinner_before(w, w->floor);
	struct vtime_member *m;

	w->next = VTIME_NEVER;
	w->nr_active = 0;

	list_for_each_entry(m, &w->members, link) {
		u64 key;

		/* In a tie the spinner goes first, or nothing would hold the other back. */
		if (wakes_spinner && m->state == VTIME_YIELDING && m->key <= w->floor) {
			m->key = w->floor + 1;
			WRITE_ONCE(m->now, m->key);
		}

		key = min(m->key, m->soft_key);
		if (key <= w->floor) {
			m->seen = w->floor;
			WRITE_ONCE(m->now, w->floor);
			set_state(m, VTIME_RUNNING, VTIME_NEVER);
		} else {
			w->next = min(w->next, key);
		}
		w->nr_active += vtime_member_active(m);
	}
}

static void move_horizon(struct vtime_window *w)
{
	/* A member that is alone has nobody to drift from until the next key. */
	if (w->nr_active <= 1) {
		WRITE_ONCE(w->horizon, VTIME_NEVER);
		return;
	}

	w->peak_skew = max(w->peak_skew, w->edge - w->floor);

	if (w->horizon == VTIME_NEVER || w->floor >= w->horizon) {
		WRITE_ONCE(w->horizon, w->floor + w->length);
		w->nr_windows++;
	}
}

static void set_limits(struct vtime_window *w)
{
	struct vtime_member *m;

	list_for_each_entry(m, &w->members, link) {
		u64 old = m->limit, limit = min(w->horizon, m->due);

		if (m->state == VTIME_PARKED && m->seen < w->horizon)
			set_state(m, VTIME_RUNNING, VTIME_NEVER);
		if (m->state != VTIME_RUNNING)
			continue;

		/* The last member to pass a key is the one that ends the wait. */
		if (m->seen < w->next)
			limit = min(limit, w->next);

		/* It has company, and must give up its free reads at once. */
		if (m == w->free_reader && w->nr_active > 1)
			limit = min(limit, m->seen);

		/* Pairs with kvm_vtime_may_enter(), which then reads @now. */
		smp_store_release(&m->limit, limit);
		if (!old || limit < old)
			m->notify(m);
	}
}

/* Take note of how far the running members have got, and act on it. */
void vtime_window_advance(struct vtime_window *w)
{
	if (w->free_reader && w->free_reader->state != VTIME_RUNNING)
		end_free_reads(w);

	raise_floor(w);
	end_waits(w);
	move_horizon(w);
	set_limits(w);
}

/* With no member active, let time pass until @time or the next key. */
void vtime_window_idle_until(struct vtime_window *w, u64 time)
{
	w->edge = max(w->edge, min(time, w->next));
	vtime_window_advance(w);
}

/*
 * The time of an event from outside, such as a device's interrupt.  It is the
 * edge, so that an answer never precedes the request.
 *
 * A member that is alone can be any distance beyond the time it last published.
 * So before a second one wakes, have the first move, which makes it report.
 */
static u64 present_time(struct vtime_window *w, struct vtime_member *m)
{
	vtime_window_advance(w);

	if (w->nr_active == 1 && !vtime_member_active(m))
		w->edge++;

	return w->edge;
}

/* A detached member takes part again, as an idle one with no deadline. */
void vtime_window_join(struct vtime_window *w, struct vtime_member *m)
{
	if (list_empty(&m->link))
		list_add_tail(&m->link, &w->members);

	set_state(m, VTIME_HALTED, VTIME_NEVER);
}

/* The member's owner must not be adding to its time. */
void vtime_window_detach(struct vtime_window *w, struct vtime_member *m)
{
	set_state(m, VTIME_DETACHED, VTIME_NEVER);
	vtime_window_advance(w);
}

/*
 * A running member has reached its limit, and may have to wait.
 *
 * If it ran on past a spinner, it could drop a lock in that one's future, and
 * the spin would cost nothing.  So the two take turns.
 */
void vtime_window_sync(struct vtime_window *w, struct vtime_member *m)
{
	if (has_spinner_before(w, m->now))
		set_state(m, VTIME_YIELDING, m->now);

	vtime_window_advance(w);

	if (m == w->free_reader && w->nr_active > 1) {
		end_free_reads(w);
		vtime_window_advance(w);
	}

	if (m->state == VTIME_RUNNING && m->now >= w->horizon)
		set_state(m, VTIME_PARKED, VTIME_NEVER);
}

/* A running member is waiting for another, which may not have got this far. */
void vtime_window_spin(struct vtime_window *w, struct vtime_member *m)
{
	set_state(m, VTIME_SPINNING, m->now);
	vtime_window_advance(w);
}

/*
 * A running member, which is not the free reader, wants to read its clock.  If
 * this returns true, the answer is @m->now.  If not, it has to ask again.  Either
 * way it may first have to wait.
 *
 * A free reader runs on for a little after another member has woken, so it may
 * have read times that the other has yet to reach.  The other skips those.  How
 * far they go is not known until the free reader has stopped.
 */
bool vtime_window_read(struct vtime_window *w, struct vtime_member *m, bool is_spinning)
{
	struct vtime_member *other = w->free_reader;

	WRITE_ONCE(m->now, max(m->now, other ? READ_ONCE(other->now) + 1 : w->unread));
	set_state(m, is_spinning ? VTIME_SPINNING : VTIME_READING, m->now);
	vtime_window_advance(w);

	if (!other && w->nr_active == 1)
		WRITE_ONCE(w->free_reader, m);

	return !other;
}

/* A member has nothing to do until @deadline, or until an event is due. */
void vtime_window_halt(struct vtime_window *w, struct vtime_member *m, u64 deadline)
{
	if (vtime_member_active(m)) {
		set_state(m, VTIME_HALTED, max(m->now, min(deadline, m->due)));
	} else if (deadline < m->key) {
		/* The others have not been held to this deadline, and may be past it. */
		deadline = max(deadline, present_time(w, m));
		if (m->state == VTIME_HALTED)
			m->soft_key = min(m->soft_key, deadline);
	}
	vtime_window_advance(w);
}

/* A running member, whose time is @time, sends @m an event. */
void vtime_window_post(struct vtime_window *w, struct vtime_member *m, u64 time)
{
	m->due = min(m->due, time);
	if (m->state == VTIME_HALTED)
		m->key = min(m->key, max(m->now, time));

	vtime_window_advance(w);
}

/* Something that has no clock sends @m an event.  Returns the event's time. */
u64 vtime_window_post_external(struct vtime_window *w, struct vtime_member *m)
{
	u64 time = present_time(w, m);

	m->due = min(m->due, time);
	if (m->state == VTIME_HALTED)
		m->soft_key = min(m->soft_key, time);

	vtime_window_advance(w);
	return time;
}
