//! Finishes the result of a run that was killed, or whose machine went down.
//!
//! A run keeps its `console.log` locked, so the kernel says whether it lives.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::fs::OFlags;
use serde_json::{Value, json};
use zerosim_model::result::{CONSOLE_LOG, Outcome, RESULT_JSON, SCRATCH_DISK, metrics};
use zerosim_sys::files::{self, Readers};
use zerosim_sys::{machine, status, tool};

use super::outbox;

/// A process that waits for a run to die, and then finishes its result. Dropping this kills the
/// process.
pub struct Finalizer(Child);

impl Finalizer {
    pub fn start(result: &Path) -> io::Result<Self> {
        let mut command = Command::new(zerosim_sys::install::program()?);
        command.args(["internal", "recover"]).arg(result).current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        tool::in_own_session(&mut command).spawn().map(Self)
    }
}

impl Drop for Finalizer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn when_ended(result: &Path) -> io::Result<()> {
    let folder = files::open_folder(result)?;
    files::wait_for_unlock(&files::open_untrusted(&folder, CONSOLE_LOG, OFlags::RDONLY)?)?;
    finish(&folder)
}

pub fn if_ended(result: &Path) -> io::Result<()> {
    finish(&files::open_folder(result)?)
}

fn finish(folder: &File) -> io::Result<()> {
    let result = files::short_path(folder);
    let console = files::open_untrusted(folder, CONSOLE_LOG, OFlags::RDONLY);
    if console.is_ok_and(|console| files::is_locked(&console)) {
        return Ok(());
    }
    let mut record: Value = files::read_untrusted(folder, RESULT_JSON).unwrap_or_default();
    if record["outcome"] != json!(Outcome::Running) {
        return Ok(());
    }
    let (outcome, status, message) = if record["provenance"]["boot_id"] == machine::boot_id() {
        (Outcome::Interrupted, status::INTERRUPTED, "0sim was killed before the run ended")
    } else {
        (Outcome::SimulatorError, status::SIMULATOR, "the machine went down during the run")
    };
    let _ = fs::remove_file(result.join(SCRATCH_DISK));
    let left = outbox::unpack(&result);
    let (metrics, fault) = metrics::of_result(&result);
    if let Some(warnings) = record["warnings"].as_array_mut() {
        warnings.extend(left.into_iter().chain(fault).map(Value::from));
    }
    record["metrics"] = json!(metrics);
    record["outcome"] = json!(outcome);
    record["exit_code"] = json!(status);
    record["message"] = json!(message);
    record["paused"] = Value::Null;
    files::publish(&result.join(RESULT_JSON), &format!("{record:#}\n"), Readers::AsUmaskSays)
}

/// Returns the outcome of a run that is no longer alive, in a form that is safe to print.
pub fn last_outcome(result: &Path) -> Option<String> {
    let record: Value = files::read_untrusted(&files::open_folder(result).ok()?, RESULT_JSON)?;
    Some(match record["outcome"].as_str()? {
        // The run died, and nothing has finished its result.
        "running" => "lost".into(),
        outcome => outcome.escape_default().take(32).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::result_dir::ResultDir;

    #[test]
    fn only_a_dead_runs_unfinished_result_changes_and_it_keeps_its_figures() {
        let this_boot = machine::boot_id();
        for (outcome, boot, recovered) in [
            ("running", json!(this_boot), "interrupted"),
            ("running", json!("another"), "simulator-error"),
            ("ok", json!("another"), "ok"),
        ] {
            let parent = tempfile::tempdir().unwrap();
            let (run, path) = (ResultDir::claim(parent.path(), false), parent.path());
            let record = json!({ "outcome": outcome, "provenance": { "boot_id": boot }, "a": 7 });
            fs::write(path.join(RESULT_JSON), record.to_string()).unwrap();
            let read =
                || serde_json::from_slice::<Value>(&fs::read(path.join(RESULT_JSON)).unwrap());

            if_ended(path).unwrap();
            assert_eq!(read().unwrap(), record);
            drop(run);
            when_ended(path).unwrap();
            let after = read().unwrap();
            assert_eq!((&after["outcome"], &after["a"]), (&json!(recovered), &json!(7)));
        }
    }
}
