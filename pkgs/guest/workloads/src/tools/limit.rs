//! `0sim-limit SIZE -- COMMAND...`: runs a command under Linux's own paging, as a baseline for
//! another pager. The command gets a cgroup with SIZE of memory, and the scratch disk becomes swap.

use std::ffi::{CStr, OsString};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use zerosim_shared::size::Size;

use super::measure::cannot_run;
use crate::memory::PAGE;
use crate::target;

const DISK: &CStr = c"/dev/vda";
const CGROUPS: &str = "/sys/fs/cgroup";

pub fn run(args: &[OsString]) -> Result<()> {
    let (size, program, args) = match args {
        [size, dashes, program, args @ ..] if dashes == "--" => (size, program, args),
        _ => bail!("usage: 0sim-limit SIZE -- COMMAND..."),
    };
    let Size(bytes) = size.to_string_lossy().parse()?;
    ensure!(target::is_here(), "it overwrites the scratch disk, so it needs a target");
    swap_on().context("cannot swap to the scratch disk")?;
    join_cgroup(bytes).context("cannot limit memory; the kernel needs CONFIG_MEMCG")?;
    cannot_run("0sim-limit", program, &Command::new(program).args(args).exec())
}

fn swap_on() -> Result<()> {
    let mut disk = File::options().write(true).open(DISK.to_str()?)?;
    let last_page = u32::try_from(disk.seek(SeekFrom::End(0))? / PAGE as u64 - 1)?;
    // Write Linux's `swap_header`: the version, the last page and the signature.
    let mut header = [0; PAGE];
    header[1024..1032].copy_from_slice([1, last_page].map(u32::to_le_bytes).as_flattened());
    header[PAGE - 10..].copy_from_slice(b"SWAPSPACE2");
    disk.write_all_at(&header, 0)?;
    disk.sync_all()?;
    // SAFETY: the path is a C string.
    ensure!(unsafe { libc::swapon(DISK.as_ptr(), 0) } == 0, io::Error::last_os_error());
    Ok(())
}

fn join_cgroup(bytes: u64) -> io::Result<()> {
    let own = format!("{CGROUPS}/0sim-limit");
    fs::write(format!("{CGROUPS}/cgroup.subtree_control"), "+memory")?;
    fs::create_dir(&own)?;
    fs::write(format!("{own}/memory.max"), bytes.to_string())?;
    // Turn zswap off, or compressed pages would never reach the disk. A kernel may have no zswap.
    let _ = fs::write(format!("{own}/memory.zswap.max"), "0");
    fs::write(format!("{own}/cgroup.procs"), "0")
}
