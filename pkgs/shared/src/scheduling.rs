//! Keeps a thread that consumes a stream from interrupting the one that produces it.
//!
//! On one CPU, Linux usually runs a thread as soon as it is woken. The two would then take turns
//! for each small piece, and a switch between them is dear under emulation.

/// What a thread does when it is woken.
#[derive(Clone, Copy)]
pub enum Waking {
    Preempts,
    /// It gets the same share of the CPU, but waits for the running thread's turn to end.
    Waits,
    /// It runs before any ordinary thread, for as long as it wants.
    First,
}

/// Sets this for the thread with this id, or with 0 for the caller. Threads that it starts later
/// inherit it. A failure only costs speed, and is ignored.
pub fn set(thread: u32, waking: Waking) {
    let (policy, sched_priority) = match waking {
        Waking::Preempts => (libc::SCHED_OTHER, 0),
        Waking::Waits => (libc::SCHED_BATCH, 0),
        Waking::First => (libc::SCHED_FIFO, 1),
    };
    // SAFETY: the kernel reads one `sched_param`, which outlives the call.
    unsafe { libc::sched_setscheduler(thread as _, policy, &libc::sched_param { sched_priority }) };
}
