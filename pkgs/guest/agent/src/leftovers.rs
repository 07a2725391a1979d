//! Lets the processes that a command leaves running finish their writing, before they are killed.
//!
//! Nothing says whether a process means to end, so this goes by its open files. One that reads a
//! pipe with no writer left, as `gzip` does after `> >(gzip >FILE)`, has only its flushing to do.
//! One that merely writes a file that will be kept may as well be an endless load with a log, so it
//! gets far less time.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::quiet::Watch;

/// A reason to wait for a process. A later variant earns more time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Writes,
    Drains,
}

impl Claim {
    /// Returns how long the target may be idle at a stretch, and how long to wait in all, both in
    /// target time.
    fn patience(self) -> (Duration, Duration) {
        match self {
            Self::Writes => (Duration::from_millis(200), Duration::from_secs(2)),
            Self::Drains => (Duration::from_secs(5), Duration::from_secs(600)),
        }
    }
}

struct OpenFile {
    pid: u32,
    /// The file's name, as its link in `/proc/PID/fd` gives it.
    name: PathBuf,
    is_written: bool,
}

/// Waits for leftover processes to finish writing. `kept` lists the folders that outlast the
/// target, and `inputs` the commands' standard inputs. Returns a warning if it gives up on one.
pub fn await_writers(kept: &[PathBuf], inputs: &[PathBuf]) -> Option<String> {
    let (start, mut watch) = (Instant::now(), Watch::start());
    let mut rested = Duration::ZERO;
    loop {
        let (claim, pid) = strongest_claim(&open_files(), kept, inputs)?;
        let (most_rest, most_time) = claim.patience();
        if rested > most_rest || start.elapsed() > most_time {
            let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
            return Some(format!(
                "{} was left running, and what it was writing may be cut short",
                name.trim()
            ));
        }
        // Listing every open file is work too, so do it less and less often.
        let until = start.elapsed().mul_f32(1.25).min(start.elapsed() + most_rest);
        rested = watch.look();
        while start.elapsed() < until {
            rested = watch.look();
        }
    }
}

fn strongest_claim(
    files: &[OpenFile],
    kept: &[PathBuf],
    inputs: &[PathBuf],
) -> Option<(Claim, u32)> {
    let written: HashSet<_> = files.iter().filter(|f| f.is_written).map(|f| &f.name).collect();
    let claim = |OpenFile { pid, name, is_written }: &OpenFile| {
        let is_pipe = name.as_os_str().as_encoded_bytes().starts_with(b"pipe:");
        if is_pipe && !written.contains(name) && !inputs.contains(name) {
            return Some((Claim::Drains, *pid));
        }
        let is_kept = kept.iter().any(|folder| name.starts_with(folder));
        (*is_written && is_kept).then_some((Claim::Writes, *pid))
    };
    files.iter().filter(|file| file.pid != std::process::id()).filter_map(claim).max()
}

fn open_files() -> Vec<OpenFile> {
    let entries = |path: &str| fs::read_dir(path).into_iter().flatten().flatten();
    let pids = entries("/proc").filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let of_process = |pid: u32| {
        entries(&format!("/proc/{pid}/fd")).filter_map(move |link| {
            // The link's own mode says how the file was opened.
            let is_written = link.metadata().ok()?.permissions().mode() & 0o200 != 0;
            Some(OpenFile { pid, name: fs::read_link(link.path()).ok()?, is_written })
        })
    };
    pids.flat_map(of_process).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pipe_that_has_ended_or_a_kept_file_is_worth_a_wait() {
        let claim = |files: &[(&str, bool)]| {
            let file = |&(name, is_written): &(&str, bool)| OpenFile {
                pid: 0,
                name: name.into(),
                is_written,
            };
            let files: Vec<_> = files.iter().map(file).collect();
            strongest_claim(&files, &["/out".into()], &["pipe:[1]".into()]).map(|(claim, _)| claim)
        };
        assert_eq!(claim(&[("pipe:[2]", false), ("/out/x", true)]), Some(Claim::Drains));
        assert_eq!(claim(&[("/out/x", true)]), Some(Claim::Writes));
        assert_eq!(claim(&[("pipe:[2]", false), ("pipe:[2]", true)]), None);
        assert_eq!(claim(&[("pipe:[1]", false), ("/out/x", false), ("/outer", true)]), None);
    }
}
