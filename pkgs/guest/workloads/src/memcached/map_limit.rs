//! Makes a small memcached run into a lowered `vm.max_map_count` as one of 2T does into the default.
//!
//! glibc gives a thread its memory in heaps of 64M. A heap holds 63 slabs, and the rest of it stays
//! inaccessible, so it takes two mappings that never merge with those of the next.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};

use crate::target;

const SYSCTL: &str = "/proc/sys/vm/max_map_count";
const DEFAULT: usize = 65_530;

/// The value of `vm.max_map_count`. Dropping this undoes any change that it has made.
pub struct MapLimit {
    found: usize,
    now: usize,
}

impl MapLimit {
    pub fn read() -> Result<Self> {
        let text = fs::read_to_string(SYSCTL).with_context(|| format!("cannot read {SYSCTL}"))?;
        let found = text.trim().parse()?;
        Ok(Self { found, now: found })
    }

    pub fn get(&self) -> usize {
        self.now
    }

    /// Whether this is a target whose limit is below the default. If not, this type changes
    /// nothing.
    fn is_lowered(&self) -> bool {
        self.found < DEFAULT && target::is_here()
    }

    pub fn server_set_up(&self) -> Option<fn(&mut Command)> {
        self.is_lowered().then_some(|server| {
            // glibc maps the first 65,536 slabs one by one, and Linux merges those. Skip that 64G.
            server.env("MALLOC_MMAP_MAX_", "0");
            // SAFETY: it makes one system call.
            unsafe { server.pre_exec(fix_layout) };
        })
    }

    /// Lowers the limit by one if a mapping would be left over after the last heap. With a spare
    /// one, glibc goes back to single slabs, which can merge for ever.
    pub fn make_even(&mut self, in_use: usize) -> Result<()> {
        if self.is_lowered() && self.found.saturating_sub(in_use) % 2 == 1 {
            let even = self.found - 1;
            fs::write(SYSCTL, even.to_string()).with_context(|| format!("cannot set {SYSCTL}"))?;
            self.now = even;
        }
        Ok(())
    }
}

/// Turns off the randomization of addresses. In about one random layout in a hundred, two mappings
/// merge and so leave one over.
fn fix_layout() -> io::Result<()> {
    // SAFETY: it takes no pointer.
    match unsafe { libc::personality(libc::ADDR_NO_RANDOMIZE as _) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

impl Drop for MapLimit {
    fn drop(&mut self) {
        if self.now != self.found {
            let _ = fs::write(SYSCTL, self.found.to_string());
        }
    }
}
