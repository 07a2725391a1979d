/* SPDX-License-Identifier: GPL-2.0-only */
#if !defined(_TRACE_KVM_VTIME_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_KVM_VTIME_H

#include <linux/tracepoint.h>

#include "vtime/internal.h"

#undef TRACE_SYSTEM
#define TRACE_SYSTEM kvm

/* Every time here is virtual, and in TSC cycles. */

TRACE_EVENT(kvm_vtime_run,
	    TP_PROTO(struct kvm_vcpu_vtime *vt, u64 ran),
	    TP_ARGS(vt, ran),
	    TP_STRUCT__entry(__field(int, vcpu_id)
			     __field(u64, now)
			     __field(u64, ran)),
	    TP_fast_assign(__entry->vcpu_id = vtime_to_vcpu(vt)->vcpu_id;
			   __entry->now = vt->member.now;
			   __entry->ran = ran;),
	    TP_printk("vcpu %d now %llu ran %llu", __entry->vcpu_id, __entry->now, __entry->ran)
);

TRACE_DEFINE_ENUM(VTIME_DETACHED);
TRACE_DEFINE_ENUM(VTIME_HALTED);
TRACE_DEFINE_ENUM(VTIME_RUNNING);
TRACE_DEFINE_ENUM(VTIME_PARKED);
TRACE_DEFINE_ENUM(VTIME_SPINNING);
TRACE_DEFINE_ENUM(VTIME_YIELDING);
TRACE_DEFINE_ENUM(VTIME_READING);

TRACE_EVENT(kvm_vtime_state,
	    TP_PROTO(struct kvm_vcpu_vtime *vt),
	    TP_ARGS(vt),
	    TP_STRUCT__entry(__field(int, vcpu_id)
			     __field(int, state)
			     __field(u64, now)
			     __field(u64, floor)
			     __field(u64, horizon)),
	    TP_fast_assign(__entry->vcpu_id = vtime_to_vcpu(vt)->vcpu_id;
			   __entry->state = vt->member.state;
			   __entry->now = READ_ONCE(vt->member.now);
			   __entry->floor = vt->clock->group.floor;
			   __entry->horizon = vt->clock->group.horizon;),
	    TP_printk("vcpu %d %s now %llu floor %llu horizon %lld", __entry->vcpu_id,
		      __print_symbolic(__entry->state,
				       { VTIME_DETACHED, "detached" },
				       { VTIME_HALTED, "halted" },
				       { VTIME_RUNNING, "running" },
				       { VTIME_PARKED, "parked" },
				       { VTIME_SPINNING, "spinning" },
				       { VTIME_YIELDING, "yielding" },
				       { VTIME_READING, "reading" }),
		      __entry->now, __entry->floor, __entry->horizon)
);

/* The vector is -1 for an event that was delivered at once. */
TRACE_EVENT(kvm_vtime_irq,
	    TP_PROTO(struct kvm_vcpu_vtime *vt, int vector, u64 sent),
	    TP_ARGS(vt, vector, sent),
	    TP_STRUCT__entry(__field(int, vcpu_id)
			     __field(int, vector)
			     __field(u64, now)
			     __field(u64, sent)),
	    TP_fast_assign(__entry->vcpu_id = vtime_to_vcpu(vt)->vcpu_id;
			   __entry->vector = vector;
			   __entry->now = READ_ONCE(vt->member.now);
			   __entry->sent = sent;),
	    TP_printk("vcpu %d vector %d now %llu sent %llu", __entry->vcpu_id, __entry->vector,
		      __entry->now, __entry->sent)
);

TRACE_EVENT(kvm_vtime_alarm,
	    TP_PROTO(struct kvm_vcpu_vtime *vt),
	    TP_ARGS(vt),
	    TP_STRUCT__entry(__field(int, vcpu_id)
			     __field(u64, now)
			     __field(u64, at)
			     __field(u64, lead)),
	    TP_fast_assign(__entry->vcpu_id = vtime_to_vcpu(vt)->vcpu_id;
			   __entry->now = vt->member.now;
			   __entry->at = vt->alarm_at;
			   __entry->lead = vt->alarm_lead;),
	    TP_printk("vcpu %d now %llu at %lld lead %llu", __entry->vcpu_id, __entry->now,
		      __entry->at, __entry->lead)
);

TRACE_EVENT(kvm_vtime_idle,
	    TP_PROTO(u64 floor, u64 next, bool busy, bool skip),
	    TP_ARGS(floor, next, busy, skip),
	    TP_STRUCT__entry(__field(u64, floor)
			     __field(u64, next)
			     __field(bool, busy)
			     __field(bool, skip)),
	    TP_fast_assign(__entry->floor = floor;
			   __entry->next = next;
			   __entry->busy = busy;
			   __entry->skip = skip;),
	    TP_printk("floor %llu next %lld %s%s", __entry->floor, __entry->next,
		      __entry->skip ? "skip" : "paced", __entry->busy ? ", VMM busy" : "")
);

#endif /* _TRACE_KVM_VTIME_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH vtime
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace

/* This part must be outside protection */
#include <trace/define_trace.h>
