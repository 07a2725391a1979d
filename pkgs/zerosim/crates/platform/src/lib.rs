//! What runs on a platform, beside the QEMU of each target.
//!
//! A `session` starts one target with the `qemu_args` for it, gives it a `clock`, and watches it
//! until it ends. The `guard` pauses a target before it uses up a `budget`, such as the `swap`.

pub mod budget;
pub mod clock;
pub mod guard;
pub mod qemu_args;
pub mod session;
pub mod slow;
pub mod swap;
