// SPDX-License-Identifier: GPL-2.0-only
/*
 * A model of vCPUs in a group.  A hostile scheduler picks who
 * moves next, and leaves some waiting for long.
 *
 * A vCPU's true time is ahead of what the group knows until it exits.  It runs
 * to the limit that it saw on entry, unless it is notified.  So a notification
 * that is missing shows as drift, or as a wait that never ends.
 */
#include "shim/list.h"
#include "shim/once.h"

#include "harness.h"
#include "group.c"

#define MAX_VCPUS	64
#define QUANTUM		1000
#define STEPS		100000
/* The most that a vCPU runs in one step, and so before it notices a kick. */
#define SLICE		50
/* How far ahead of its true time a vCPU sees its clock, as with a credit. */
#define READ_LEAD	5

struct vcpu {
	struct vtime_member member;
	bool in_guest, kicked, stalled;
	u64 time, entry_limit;
	/* The earliest timer or IPI that is to end its halt. */
	u64 wake_by;
	/* It reads its clock at every step, with no exit. */
	bool reads_freely;
	/* What it is to see on its next entry, or 0. */
	u64 answer;
};

u64 rng_state;
static struct vtime_group group;
static struct vcpu vcpus[MAX_VCPUS];
static unsigned int nr_vcpus;
static u64 last_floor, most_drift, nr_wakes, nr_parks;
static enum { NO_READS, LOOSE_READS, ORDERED_READS } reads;
static u64 last_read, nr_steps_back, nr_free_reads, nr_answers, nr_retries;

static void notify(struct vtime_member *m)
{
	struct vcpu *v = (struct vcpu *)m;

	assert(m->state == VTIME_RUNNING);
	v->kicked = true;
	if (v->in_guest)
		return;

	/* Nothing wakes late, and nothing goes back. */
	assert(m->now >= v->time && m->now <= v->wake_by);
	nr_wakes += m->now > v->time;
	v->time = m->now;
	v->wake_by = VTIME_NEVER;
}

static void start(unsigned int count, u64 length)
{
	nr_vcpus = count;
	last_floor = 0;
	last_read = 0;
	vtime_group_init(&group, length, READ_LEAD);

	for (struct vcpu *v = vcpus; v < vcpus + count; v++) {
		*v = (struct vcpu){ .wake_by = VTIME_NEVER };
		vtime_member_init(&v->member, notify);
		vtime_group_join(&group, &v->member);
		vtime_group_post_external(&group, &v->member);
	}
}

static void send_ipi(struct vcpu *from, struct vcpu *to)
{
	if (to->member.state == VTIME_HALTED)
		to->wake_by = min(to->wake_by, max(to->time, from->time));
	vtime_group_post(&group, &to->member, from->time);
}

static void halt(struct vcpu *v, u64 deadline)
{
	v->wake_by = max(v->time, min(deadline, v->member.due));
	vtime_group_halt(&group, &v->member, deadline);
}

static void see(u64 time)
{
	nr_steps_back += time < last_read;
	last_read = time;
}

static void read_clock(struct vcpu *v)
{
	if (vtime_group_read(&group, &v->member, !rng_below(4)))
		v->answer = v->member.now;
	else
		nr_retries++;
	v->time = v->member.now;
}

static void handle_exit(struct vcpu *v)
{
	struct vcpu *other = &vcpus[rng_below(nr_vcpus)];
	unsigned int reason = rng_below(100);

	if (reason < 10)
		halt(v, v->time + rng_below(20 * QUANTUM));
	else if (reason < 13)
		halt(v, VTIME_NEVER);
	else if (reason < 25 && other != v)
		send_ipi(v, other);
	else if (reason < 35)
		vtime_group_spin(&group, &v->member);
	else if (reason == 35)
		vtime_group_detach(&group, &v->member);
	else if (reason < 60 && reads == ORDERED_READS && !v->reads_freely)
		read_clock(v);
}

static void step(struct vcpu *v, unsigned int exit_odds)
{
	struct vtime_member *m = &v->member;

	if (!v->in_guest && m->now >= m->limit) {
		if (m->due <= m->now)
			m->due = VTIME_NEVER;
		vtime_group_sync(&group, m);
		assert(m->state != VTIME_RUNNING || m->now < m->limit);
		nr_parks += m->state == VTIME_PARKED;
	} else if (!v->in_guest) {
		v->in_guest = true;
		v->kicked = false;
		v->entry_limit = m->limit;
		v->reads_freely = reads == LOOSE_READS || group.free_reader == m;
		if (v->answer)
			see(v->answer);
		nr_answers += !!v->answer;
		v->answer = 0;
	} else {
		bool own_exit = !rng_below(exit_odds);

		v->time = min(v->time + 1 + rng_below(SLICE), v->entry_limit);
		if (v->reads_freely)
			see(v->time + READ_LEAD);
		nr_free_reads += v->reads_freely;
		if (!own_exit && !v->kicked && v->time < v->entry_limit)
			return;

		v->in_guest = false;
		m->now = v->time;
		if (own_exit)
			handle_exit(v);
	}
}

static void check(void)
{
	u64 first = VTIME_NEVER, last = 0;
	bool can_move = false;

	assert(group.floor >= last_floor && group.floor <= group.edge);
	last_floor = group.floor;

	for (struct vcpu *v = vcpus; v < vcpus + nr_vcpus; v++) {
		assert(v->wake_by >= group.floor);
		if (!vtime_member_active(&v->member))
			continue;

		/* A tie with a spinner costs it a cycle. */
		if (v->member.state == VTIME_YIELDING)
			v->time = v->member.now;

		assert(v->time >= group.floor);
		can_move |= v->member.state == VTIME_RUNNING;
		first = min(first, v->time);
		last = max(last, v->time);
	}

	/* No deadlock. */
	assert(can_move == !!group.nr_active);
	if (can_move)
		most_drift = max(most_drift, last - first);
}

/* What a device, a VMM or the passing of idle time does. */
static void meddle(struct vcpu *v)
{
	if (!group.nr_active && rng_below(2)) {
		vtime_group_idle_until(&group, group.floor + rng_below(10 * QUANTUM));
	} else if (v->member.state == VTIME_HALTED && rng_below(2)) {
		vtime_group_halt(&group, &v->member, v->time + rng_below(20 * QUANTUM));
	} else {
		u64 edge = group.edge;

		if (v->member.state == VTIME_DETACHED)
			vtime_group_join(&group, &v->member);
		assert(vtime_group_post_external(&group, &v->member) >= edge);
	}
}

/* The first from @v on that can move. Most of many are waiting, and would waste the turn. */
static struct vcpu *next_runnable(struct vcpu *v)
{
	for (unsigned int i = 0; i < nr_vcpus; i++) {
		struct vcpu *next = &vcpus[(v - vcpus + i) % nr_vcpus];

		if (next->member.state == VTIME_RUNNING && !next->stalled)
			return next;
	}
	return NULL;
}

static void run(unsigned int count, u64 length, unsigned int exit_odds)
{
	start(count, length);

	for (int i = 0; i < STEPS; i++) {
		struct vcpu *v = &vcpus[rng_below(count)], *next;

		if (!rng_below(v->stalled ? 30 : 300))
			v->stalled = !v->stalled;

		next = next_runnable(v);
		if (!group.nr_active || !rng_below(400))
			meddle(v);
		else if (next)
			step(next, exit_odds);
		check();
	}
	/* Many vCPUs that read their clocks move in lockstep, and slowly. */
	assert(group.floor > (reads == ORDERED_READS ? QUANTUM : 2 * QUANTUM));
}

static void run_all_sizes(u64 length)
{
	static const unsigned int sizes[] = { 1, 2, 3, 8, MAX_VCPUS };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		run(sizes[i], length, 3);
		run(sizes[i], length, 100);
	}
	printf("drift %lu, %lu wakes, %lu parks\n", most_drift, nr_wakes, nr_parks);
}

static void test_model(void)
{
	run_all_sizes(QUANTUM);
	assert(most_drift <= QUANTUM + SLICE && most_drift > QUANTUM / 2);
	assert(group.peak_skew <= QUANTUM + SLICE);
	assert(nr_wakes > 100 && nr_parks > 100);
}

/* The control: the scheduler is hostile enough to need a quantum. */
static void test_no_quantum(void)
{
	run_all_sizes(1000 * QUANTUM);
	assert(most_drift > 2 * QUANTUM);
}

static void test_ordered_reads(void)
{
	reads = ORDERED_READS;
	run_all_sizes(QUANTUM);
	printf("%lu answers, %lu free reads, %lu retries\n", nr_answers, nr_free_reads, nr_retries);
	assert(nr_answers > 1000 && nr_free_reads > 1000 && nr_retries);
	assert(!nr_steps_back);
}

/* The control. */
static void test_loose_reads(void)
{
	reads = LOOSE_READS;
	run_all_sizes(QUANTUM);
	assert(nr_steps_back > 1000);
}

/* Even if it stops at the very time of the spinner, it may not run on by itself. */
static void test_tie_with_spinner(void)
{
	struct vtime_member *spinner = &vcpus[0].member, *holder = &vcpus[1].member;

	start(2, QUANTUM);
	for (int i = 0; i < 2; i++) {
		vcpus[i].member.due = VTIME_NEVER;
		vcpus[i].member.now = 10;
		vtime_group_advance(&group);
	}
	spinner->now = 20;
	vtime_group_spin(&group, spinner);
	holder->now = 20;
	vtime_group_sync(&group, holder);
	assert(spinner->state == VTIME_RUNNING && holder->state == VTIME_YIELDING);
}

/* Each hop takes what it costs, whatever the quantum and whoever runs when. */
static void test_ping_pong(void)
{
	const u64 hop = 10, hops = 1000;

	for (u64 length = QUANTUM / 10; length <= 10 * QUANTUM; length *= 10) {
		u64 began;

		start(2, length);
		for (int i = 0; i < 2; i++) {
			vcpus[i].member.due = VTIME_NEVER;
			halt(&vcpus[i], VTIME_NEVER);
			vcpus[i].member.soft_key = VTIME_NEVER;
		}
		began = vtime_group_post_external(&group, &vcpus[0].member);

		for (u64 i = 0; i < hops; i++) {
			struct vcpu *v = &vcpus[i % 2];

			assert(v->member.state == VTIME_RUNNING && v->time == began + i * hop);
			v->member.due = VTIME_NEVER;
			v->time += hop;
			v->member.now = v->time;
			send_ipi(v, &vcpus[!(i % 2)]);
			halt(v, v->time + length / 2 + hop);
		}
	}
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "model", test_model },
		{ "no_quantum", test_no_quantum },
		{ "ordered_reads", test_ordered_reads },
		{ "loose_reads", test_loose_reads },
		{ "tie_with_spinner", test_tie_with_spinner },
		{ "ping_pong", test_ping_pong },
	};

	return run_case(argc, argv, cases, ARRAY_SIZE(cases));
}
