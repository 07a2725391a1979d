// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps the clocks of a VM's vCPUs together.
 *
 * The floor is the time of the member that is furthest behind.  Active members
 * run as far as the horizon and park there.  When the floor reaches it too, the
 * horizon moves on by one quantum.  A barrier suits a host with fewer CPUs than
 * members, as each context switch buys a whole quantum.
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
#include <asm/kvm_vtime_group.h>

void vtime_group_init(struct vtime_group *g, u64 quantum, u64 read_lead)
{
	*g = (struct vtime_group) {
		.quantum = quantum,
		.read_lead = read_lead,
		.horizon = VTIME_NEVER,
		.next = VTIME_NEVER,
	};
	INIT_LIST_HEAD(&g->members);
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
static void end_free_reads(struct vtime_group *g)
{
	g->unread = g->free_reader->now + g->read_lead + 1;
	WRITE_ONCE(g->free_reader, NULL);
}

static void raise_floor(struct vtime_group *g)
{
	u64 floor = VTIME_NEVER, soft = VTIME_NEVER;
	struct vtime_member *m;
	bool active = false;

	list_for_each_entry(m, &g->members, link) {
		m->seen = READ_ONCE(m->now);
		g->edge = max(g->edge, m->seen);
		floor = min(floor, m->key);
		soft = min(soft, m->soft_key);

		if (vtime_member_active(m)) {
			floor = min(floor, m->seen);
			active = true;
		}
	}

	/* Time up to the edge has passed already, whoever was idle in it. */
	if (!active)
		floor = min3(floor, soft, g->edge);

	WRITE_ONCE(g->floor, max(g->floor, floor));
}

static bool has_spinner_before(struct vtime_group *g, u64 time)
{
	struct vtime_member *m;

	list_for_each_entry(m, &g->members, link) {
		if (m->state == VTIME_SPINNING && m->key <= time)
			return true;
	}
	return false;
}

static void end_waits(struct vtime_group *g)
{
	bool wakes_spinner = has_spinner_before(g, g->floor);
	struct vtime_member *m;

	g->next = VTIME_NEVER;
	g->nr_active = 0;

	list_for_each_entry(m, &g->members, link) {
		u64 key;

		/* In a tie the spinner goes first, or nothing would hold the other back. */
		if (wakes_spinner && m->state == VTIME_YIELDING && m->key <= g->floor) {
			m->key = g->floor + 1;
			WRITE_ONCE(m->now, m->key);
		}

		key = min(m->key, m->soft_key);
		if (key <= g->floor) {
			m->seen = g->floor;
			WRITE_ONCE(m->now, g->floor);
			set_state(m, VTIME_RUNNING, VTIME_NEVER);
		} else {
			g->next = min(g->next, key);
		}
		g->nr_active += vtime_member_active(m);
	}
}

static void move_horizon(struct vtime_group *g)
{
	/* A member that is alone has nobody to drift from until the next key. */
	if (g->nr_active <= 1) {
		WRITE_ONCE(g->horizon, VTIME_NEVER);
		return;
	}

	g->peak_skew = max(g->peak_skew, g->edge - g->floor);

	if (g->horizon == VTIME_NEVER || g->floor >= g->horizon) {
		WRITE_ONCE(g->horizon, g->floor + g->quantum);
		g->nr_quanta++;
	}
}

static void set_limits(struct vtime_group *g)
{
	struct vtime_member *m;

	list_for_each_entry(m, &g->members, link) {
		u64 old = m->limit, limit = min(g->horizon, m->due);

		if (m->state == VTIME_PARKED && m->seen < g->horizon)
			set_state(m, VTIME_RUNNING, VTIME_NEVER);
		if (m->state != VTIME_RUNNING)
			continue;

		/* The last member to pass a key is the one that ends the wait. */
		if (m->seen < g->next)
			limit = min(limit, g->next);

		/* It has company, and must give up its free reads at once. */
		if (m == g->free_reader && g->nr_active > 1)
			limit = min(limit, m->seen);

		/* Pairs with kvm_vtime_may_enter(), which then reads @now. */
		smp_store_release(&m->limit, limit);
		if (!old || limit < old)
			m->notify(m);
	}
}

/* Take note of how far the running members have got, and act on it. */
void vtime_group_advance(struct vtime_group *g)
{
	if (g->free_reader && g->free_reader->state != VTIME_RUNNING)
		end_free_reads(g);

	raise_floor(g);
	end_waits(g);
	move_horizon(g);
	set_limits(g);
}

/* With no member active, let time pass until @time or the next key. */
void vtime_group_idle_until(struct vtime_group *g, u64 time)
{
	g->edge = max(g->edge, min(time, g->next));
	vtime_group_advance(g);
}

/*
 * The time of an event from outside, such as a device's interrupt.  It is the
 * edge, so that an answer never precedes the request.
 *
 * A member that is alone can be any distance beyond the time it last published.
 * So before a second one wakes, have the first move, which makes it report.
 */
static u64 present_time(struct vtime_group *g, struct vtime_member *m)
{
	vtime_group_advance(g);

	if (g->nr_active == 1 && !vtime_member_active(m))
		g->edge++;

	return g->edge;
}

/* A detached member takes part again, as an idle one with no deadline. */
void vtime_group_join(struct vtime_group *g, struct vtime_member *m)
{
	if (list_empty(&m->link))
		list_add_tail(&m->link, &g->members);

	set_state(m, VTIME_HALTED, VTIME_NEVER);
}

/* The member's owner must not be adding to its time. */
void vtime_group_detach(struct vtime_group *g, struct vtime_member *m)
{
	set_state(m, VTIME_DETACHED, VTIME_NEVER);
	vtime_group_advance(g);
}

/*
 * A running member has reached its limit, and may have to wait.
 *
 * If it ran on past a spinner, it could drop a lock in that one's future, and
 * the spin would cost nothing.  So the two take turns.
 */
void vtime_group_sync(struct vtime_group *g, struct vtime_member *m)
{
	if (has_spinner_before(g, m->now))
		set_state(m, VTIME_YIELDING, m->now);

	vtime_group_advance(g);

	if (m == g->free_reader && g->nr_active > 1) {
		end_free_reads(g);
		vtime_group_advance(g);
	}

	if (m->state == VTIME_RUNNING && m->now >= g->horizon)
		set_state(m, VTIME_PARKED, VTIME_NEVER);
}

/* A running member is waiting for another, which may not have got this far. */
void vtime_group_spin(struct vtime_group *g, struct vtime_member *m)
{
	set_state(m, VTIME_SPINNING, m->now);
	vtime_group_advance(g);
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
bool vtime_group_read(struct vtime_group *g, struct vtime_member *m, bool is_spinning)
{
	struct vtime_member *other = g->free_reader;

	WRITE_ONCE(m->now, max(m->now, other ? READ_ONCE(other->now) + 1 : g->unread));
	set_state(m, is_spinning ? VTIME_SPINNING : VTIME_READING, m->now);
	vtime_group_advance(g);

	if (!other && g->nr_active == 1)
		WRITE_ONCE(g->free_reader, m);

	return !other;
}

/* A member has nothing to do until @deadline, or until an event is due. */
void vtime_group_halt(struct vtime_group *g, struct vtime_member *m, u64 deadline)
{
	if (vtime_member_active(m)) {
		set_state(m, VTIME_HALTED, max(m->now, min(deadline, m->due)));
	} else if (deadline < m->key) {
		/* The others have not been held to this deadline, and may be past it. */
		deadline = max(deadline, present_time(g, m));
		if (m->state == VTIME_HALTED)
			m->soft_key = min(m->soft_key, deadline);
	}
	vtime_group_advance(g);
}

/* A running member, whose time is @time, sends @m an event. */
void vtime_group_post(struct vtime_group *g, struct vtime_member *m, u64 time)
{
	WRITE_ONCE(m->due, min(m->due, time));
	if (m->state == VTIME_HALTED)
		m->key = min(m->key, max(m->now, time));

	vtime_group_advance(g);
}

/* Something that has no clock sends @m an event.  Returns the event's time. */
u64 vtime_group_post_external(struct vtime_group *g, struct vtime_member *m)
{
	u64 time = present_time(g, m);

	WRITE_ONCE(m->due, min(m->due, time));
	if (m->state == VTIME_HALTED)
		m->soft_key = min(m->soft_key, time);

	vtime_group_advance(g);
	return time;
}
