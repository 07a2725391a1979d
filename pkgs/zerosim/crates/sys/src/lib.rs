//! This machine, and the other programs on it. Nothing here knows what a run is.

pub mod appliance;
pub mod cores;
pub mod cpus;
pub mod files;
pub mod install;
pub mod machine;
pub mod qemu;
pub mod qmp;
pub mod shutdown;
pub mod status;
pub mod sync;
pub mod terminal;
pub mod toml_file;
pub mod tool;
pub mod wire;

/// Prints a line for the user on stderr. Unlike `eprintln!`, it goes on if nobody reads that.
#[macro_export]
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($format)*);
    }};
}
