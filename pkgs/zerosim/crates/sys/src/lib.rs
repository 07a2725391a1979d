//! Access to this machine and to the other programs on it. Nothing here knows what a run is.

pub mod appliance;
pub mod confine;
pub mod cores;
pub mod cpus;
pub mod files;
pub mod install;
pub mod machine;
pub mod qemu;
pub mod qmp;
pub mod shutdown;
pub mod status;
pub mod terminal;
pub mod toml_file;
pub mod tool;
pub mod wire;

/// Prints a line for the user on stderr. Unlike `eprintln!`, it does not panic if the write fails.
#[macro_export]
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($format)*);
    }};
}
