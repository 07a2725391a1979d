//! What a profile is made of, and the files that it is kept in.
//!
//! The `spaces` of a target's processes say which `program` is at an address, and with them
//! `unwind` turns a copy of a stack into frames. A `timeline` adds stacks up as they come, and
//! gives the `folded` text, from which a `flame` graph is drawn and each function's time is read.

pub mod flame;
pub mod folded;
pub mod frame;
mod program;
pub mod spaces;
mod tables;
pub mod timeline;
pub mod unwind;
