//! Writes the tools' messages to stderr, and their metrics and files to a run's result or else to
//! the working directory.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "0sim-cbmm: {message}");
}

fn path_of(file: &str) -> PathBuf {
    std::env::var_os("ZEROSIM_OUT").map(PathBuf::from).unwrap_or_default().join(file)
}

pub fn metrics<N: Display>(metrics: impl IntoIterator<Item = (N, u64)>) -> Result<()> {
    let path = path_of(zerosim_shared::metric::FILE);
    let lines: Vec<_> = metrics.into_iter().map(|(name, n)| format!("{name}: {n}\n")).collect();
    let file = File::options().append(true).create(true).open(&path);
    file.and_then(|mut file| file.write_all(lines.concat().as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn csv(file: &str, header: &str) -> Result<BufWriter<File>> {
    let path = path_of(file);
    let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    let mut csv = BufWriter::new(file);
    writeln!(csv, "{header}")?;
    Ok(csv)
}

/// Returns the time since boot, on the clock that all other samples use.
pub fn time_ns() -> i64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}
