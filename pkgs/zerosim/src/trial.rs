//! Tries the `kvm` engine before `--engine auto` trusts it.
//!
//! Many cloud VMs advertise nested virtualization, and then hang or reset when a guest of a guest
//! runs. So a small platform is booted, and runs a tiny guest. What came of that is remembered
//! until this machine reboots.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use zerosim_shared::size::Size;

use crate::cli::{EngineChoice, PlatformArgs};
use crate::files::{self, Readers};
use crate::limits::{MIN_PLATFORM, MIN_TARGET, Refusal};
use crate::machine::{self, Machine};
use crate::preflight::platform;
use crate::protocol::Control;
use crate::settings::Engine;
use crate::visit::Visit;

/// For the platform's boot, and again for its guest. Together they take seconds where they work.
const PATIENCE: Duration = Duration::from_secs(20);

/// On failure, the reason.
pub type Outcome = Result<(), String>;

#[derive(Serialize, Deserialize)]
struct Stored {
    boot_id: String,
    outcome: Outcome,
}

/// Named after this machine, as the machines of a cluster share their users' homes.
fn path() -> io::Result<PathBuf> {
    let name = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    Ok(files::state_dir("kvm-trials")?.join(format!("{name}.json")))
}

fn read(path: &Path, boot_id: &str) -> Option<Outcome> {
    let stored: Stored = files::read_json(&File::open(path).ok()?).ok()?;
    (stored.boot_id == boot_id).then_some(stored.outcome)
}

/// What an earlier trial in this boot has found.
pub fn remembered() -> Option<Outcome> {
    read(&path().ok()?, &machine::boot_id())
}

/// This machine, with a trial made if `args` would rely on the `kvm` engine untried.
pub fn probe(args: &PlatformArgs) -> Result<Machine> {
    let machine = Machine::probe()?;
    if machine.kvm_trial.is_some() { Ok(machine) } else { try_if_chosen(args, machine, remembered) }
}

/// The same, whatever has been found before.
pub fn probe_again(args: &PlatformArgs) -> Result<Machine> {
    try_if_chosen(args, Machine { kvm_trial: None, ..Machine::probe()? }, || None)
}

fn try_if_chosen(
    args: &PlatformArgs,
    machine: Machine,
    known: fn() -> Option<Outcome>,
) -> Result<Machine> {
    let chosen = platform::engine(args, &machine, args.are_for_embedded());
    if args.engine != EngineChoice::Auto || !matches!(chosen, Ok(Engine::Kvm)) {
        return Ok(machine);
    }
    // The runs of a sweep start together. One of them tries, and the rest wait to hear.
    let store = lock_store();
    if let Some(outcome) = known() {
        return Ok(Machine { kvm_trial: Some(outcome), ..machine });
    }
    let outcome = match attempt(&machine) {
        // A missing file or a full disk says nothing about KVM. Whoever needs it reports it.
        Err(error) if error.is::<Refusal>() => return Ok(machine),
        outcome => outcome.map_err(|error| format!("{error:#}")),
    };
    if let Err(reason) = &outcome {
        say!("0sim: {}", explain(reason));
    }
    // Without a place to keep it, the next command only has to try again.
    if let Ok((path, _lock)) = store {
        let stored = Stored { boot_id: machine::boot_id(), outcome: outcome.clone() };
        let _ = files::publish(&path, &serde_json::to_string(&stored)?, Readers::AsUmaskSays);
    }
    Ok(Machine { kvm_trial: Some(outcome), ..machine })
}

fn lock_store() -> io::Result<(PathBuf, File)> {
    let path = path()?;
    fs::create_dir_all(path.parent().unwrap_or(&path))?;
    let lock = File::create(path.with_extension("lock"))?;
    flock(&lock, FlockOperation::LockExclusive)?;
    Ok((path, lock))
}

fn attempt(machine: &Machine) -> Result<()> {
    let args = PlatformArgs {
        engine: EngineChoice::Kvm,
        platform_memory: Some(Size(MIN_PLATFORM)),
        ..PlatformArgs::default()
    };
    let platform = platform::for_target(&args, machine, MIN_TARGET, 1)?;
    Visit::start(&platform, PATIENCE)?.ask(&Control::Try).map(drop)
}

pub fn explain(reason: &str) -> String {
    format!("the kvm engine does not work here ({reason}), so 0sim emulates instead")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outcome_holds_for_one_boot() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(read(file.path(), "first"), None);
        let stored = Stored { boot_id: "first".into(), outcome: Err("it hung".into()) };
        serde_json::to_writer(&file, &stored).unwrap();
        assert_eq!(read(file.path(), "first"), Some(stored.outcome));
        assert_eq!(read(file.path(), "second"), None);
    }
}
