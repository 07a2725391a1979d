//! Swap on an LVM thin volume: it has slots for all that zswap holds, and takes disk space only
//! for what spills.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use zerosim_shared::size::{MIB, Size};

const GROUP: &str = "zerosim";
const VOLUME: &str = "/dev/mapper/zerosim-swap";
const POOL_DEVICE: &str = "zerosim-pool-tpool";

/// A full pool fails a write at once, instead of stalling reclaim for a minute. Swap never reads
/// what it has not written, so new chunks need no zeroing.
const POOL: &str = "--type thin --name swap --thinpool pool --extents 100%FREE --chunksize 128k \
                    --zero n --errorwhenfull y --discards passdown --poolmetadataspare n";

pub fn start(disk: &Path, size: Size) -> Result<()> {
    let disk = disk.canonicalize().with_context(|| format!("no disk {}", disk.display()))?;
    let mut head = Vec::new();
    File::open(&disk)?.take(MIB).read_to_end(&mut head)?;
    ensure!(head.iter().all(|&byte| byte == 0), "{} is not blank", disk.display());

    // The volume inherits this, and swap gives space back only to a disk that does not rotate.
    let queue = Path::new("/sys/block").join(disk.file_name().unwrap_or_default()).join("queue");
    fs::write(queue.join("rotational"), "0").context("not a whole disk")?;

    call(Command::new("vgcreate").arg(GROUP).arg(&disk))?;
    let size = format!("{}b", size.0);
    call(Command::new("lvcreate").args(POOL.split(' ')).args(["--virtualsize", &size, GROUP]))?;
    call(Command::new("mkswap").arg(VOLUME))?;
    call(Command::new("swapon").args(["--discard=pages", VOLUME]))?;
    Ok(())
}

/// Whether this platform has thin swap whose disk has filled up. Swap still looks free then, and
/// reclaim tries the same writes for ever.
pub fn is_full() -> bool {
    Path::new(VOLUME).exists()
        && call(Command::new("dmsetup").args(["status", "--noflush", POOL_DEVICE]))
            .is_ok_and(|status| status.contains("out_of_data_space"))
}

fn call(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
