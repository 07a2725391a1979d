//! The exit statuses of `0sim` itself.

/// A `--fail-if` condition has matched.
pub const MATCHED: u8 = 1;
pub const REFUSED: u8 = 2;
pub const TARGET_DIED: u8 = 123;
pub const TIMEOUT: u8 = 124;
pub const SIMULATOR: u8 = 125;
pub const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;
pub const INTERRUPTED: u8 = 130;
/// The reader of our output has gone. A shell reports the same status for a death by SIGPIPE.
pub const PIPE_CLOSED: u8 = 141;
