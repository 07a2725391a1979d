//! Reads the machine's settings of transparent huge pages, and changes them while a command runs.

use std::ffi::OsString;
use std::fs;

use anyhow::{Context, Result, ensure};
use zerosim_cbmm::options::Thp;

use crate::{child, output};

const ENABLED: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
const DEFRAG: &str = "/sys/kernel/mm/transparent_hugepage/defrag";

fn settings(mode: Thp) -> &'static [(&'static str, &'static str)] {
    match mode {
        Thp::Always => &[(ENABLED, "always"), (DEFRAG, "madvise")],
        Thp::Direct => &[(ENABLED, "always"), (DEFRAG, "always")],
        Thp::Madvise => &[(ENABLED, "madvise"), (DEFRAG, "madvise")],
        Thp::Never => &[(ENABLED, "never")],
        // To CBMM, work in the background has no benefit, so it is never approved.
        Thp::Cbmm => &[
            ("/sys/kernel/mm/transparent_hugepage/khugepaged/pages_to_scan", "1"),
            ("/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs", "4000000000"),
            ("/proc/sys/vm/compaction_proactiveness", "0"),
            (ENABLED, "madvise"),
            (DEFRAG, "never"),
        ],
    }
}

/// Reads a setting. A file that lists its choices has the present one in brackets.
fn get(path: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| {
        format!("cannot read {path}; the kernel needs CONFIG_TRANSPARENT_HUGEPAGE")
    })?;
    Ok(text.split(['[', ']']).nth(1).unwrap_or(&text).trim().into())
}

/// Checks that the machine's settings let a profile work. Returns whether memory that has no advice
/// gets huge pages.
pub fn check_for_profile() -> Result<bool> {
    const REMEDY: &str = "as root, put `0sim-cbmm thp cbmm --` first";
    let (enabled, defrag) = (get(ENABLED)?, get(DEFRAG)?);
    ensure!(enabled != "never", "this machine has huge pages turned off; {REMEDY}");
    if defrag != "never" {
        output::say(format_args!("with defrag={defrag}, Linux compacts at any cost; {REMEDY}"));
    }
    Ok(enabled == "always")
}

pub fn run(mode: Thp, argv: &[OsString]) -> Result<u8> {
    let mut changed = Vec::new();
    let applied = settings(mode).iter().try_for_each(|&(path, value)| {
        let old = get(path)?;
        fs::write(path, value).with_context(|| format!("cannot write {path}"))?;
        changed.push((path, old));
        Ok(())
    });
    let status = applied.and_then(|()| child::run(argv));
    for (path, old) in changed.iter().rev() {
        if let Err(error) = fs::write(path, old) {
            output::say(format_args!("cannot set {path} back to {old}: {error}"));
        }
    }
    status
}
