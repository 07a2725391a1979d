//! Tries the `kvm` engine before `--engine auto` trusts it.
//!
//! Many cloud VMs advertise nested virtualization, and then hang or reset when a guest of a guest
//! runs. So a small platform is booted, and runs a tiny guest. What came of that is remembered
//! until this machine reboots.

use std::time::Duration;

use anyhow::Result;
use zerosim_model::limits::{MIN_PLATFORM, MIN_TARGET};
use zerosim_model::protocol::Control;
use zerosim_model::settings::Engine;
use zerosim_model::spec::{EngineChoice, PlatformSpec};
use zerosim_shared::size::Size;
use zerosim_sys::install::InstallError;
use zerosim_sys::machine::Machine;
use zerosim_sys::machine::kvm_trial::{Outcome, Turn, remembered};
use zerosim_sys::say;

use crate::embedded::BootError;
use crate::engine::{self, EngineError};
use crate::visit::Visit;

/// How long to wait for the platform's boot, and again for its guest. Where nested KVM works, both
/// take only seconds.
const PATIENCE: Duration = Duration::from_secs(20);

/// Probes this machine, and makes a trial if `--engine auto` would choose `kvm` and none has been
/// made yet.
pub fn probe(spec: &PlatformSpec) -> Result<Machine> {
    let machine = Machine::probe()?;
    if machine.kvm_trial.is_some() { Ok(machine) } else { try_if_chosen(spec, machine, remembered) }
}

/// Does the same as [`probe`], but ignores the outcome of any earlier trial.
pub fn probe_again(spec: &PlatformSpec) -> Result<Machine> {
    try_if_chosen(spec, Machine { kvm_trial: None, ..Machine::probe()? }, || None)
}

fn try_if_chosen(
    spec: &PlatformSpec,
    machine: Machine,
    known: fn() -> Option<Outcome>,
) -> Result<Machine> {
    let chosen = engine::choose(spec, &machine, spec.are_for_embedded());
    if spec.engine != EngineChoice::Auto || !matches!(chosen, Ok(Engine::Kvm)) {
        return Ok(machine);
    }
    // The runs of a sweep start together. One of them tries, and the rest wait to hear.
    let turn = Turn::take();
    if let Some(outcome) = known() {
        return Ok(Machine { kvm_trial: Some(outcome), ..machine });
    }
    let outcome = match attempt(&machine) {
        // A missing file or a full disk says nothing about KVM. Whoever needs it reports it.
        Err(error) if is_unrelated(&error) => return Ok(machine),
        outcome => outcome.map_err(|error| format!("{error:#}")),
    };
    if let Err(reason) = &outcome {
        say!("0sim: {}", explain(reason));
    }
    // If the outcome cannot be stored, the next command only has to try again.
    let _ = turn.and_then(|turn| turn.remember(&outcome));
    Ok(Machine { kvm_trial: Some(outcome), ..machine })
}

fn is_unrelated(error: &anyhow::Error) -> bool {
    error.is::<BootError>() || error.is::<EngineError>() || error.is::<InstallError>()
}

fn attempt(machine: &Machine) -> Result<()> {
    let spec = PlatformSpec {
        engine: EngineChoice::Kvm,
        platform_memory: Some(Size(MIN_PLATFORM)),
        ..PlatformSpec::default()
    };
    let platform = engine::for_target(&spec, machine, MIN_TARGET, 1)?;
    Visit::start(&platform, PATIENCE)?.ask(&Control::Try).map(drop)
}

pub fn explain(reason: &str) -> String {
    format!("the kvm engine does not work here ({reason}), so 0sim emulates instead")
}
