//! The command that a target runs, and all that it inherits from the user.

use std::ffi::OsString;

use rustix::process::{Resource, getegid, geteuid, getgroups, getrlimit};
use zerosim_model::settings::Target;
use zerosim_model::spec::RunSpec;
use zerosim_shared::agent::{GUEST_DIR, Job, ResourceLimit, User};
use zerosim_sys::terminal;

use super::error::PreflightError;
use super::policies;

/// The limits that a command inherits. Those on memory, processes and pending signals are left out,
/// since they fit the size of this machine and not the target's.
const INHERITED: [Resource; 11] = [
    Resource::Core,
    Resource::Cpu,
    Resource::Fsize,
    Resource::Locks,
    Resource::Memlock,
    Resource::Msgqueue,
    Resource::Nice,
    Resource::Nofile,
    Resource::Rtprio,
    Resource::Rttime,
    Resource::Stack,
];

pub fn of(spec: &RunSpec, target: &Target) -> Result<Job, PreflightError> {
    let mut env: Vec<(OsString, OsString)> = std::env::vars_os().collect();
    let argv = match &spec.workload {
        Some((workload, _)) => {
            // A measurement should not depend on who starts it.
            env.clear();
            vec![format!("{GUEST_DIR}/libexec/0sim-workload").into(), workload.into()]
        }
        None if spec.idles() => vec!["sleep".into(), "infinity".into()],
        None if spec.command.is_empty() => vec!["bash".into()],
        None => spec.command.clone(),
    };
    let argv = [policies::wrappers(&spec.policies)?, argv].concat();
    env.retain(|(name, _)| !name.as_encoded_bytes().starts_with(b"ZEROSIM_SLOW_"));
    let slow = target.slow_memory.iter().flat_map(|slow| slow.environment());
    env.extend(slow.map(|(name, value)| (name.into(), value.into())));
    for (name, value) in spec.env.iter().filter_map(|setting| setting.split_once('=')) {
        env.retain(|(old, _)| old != name);
        env.push((name.into(), value.into()));
    }
    let cwd = std::env::current_dir().map_err(PreflightError::NoCwd)?.into();
    // A terminal or `/dev/null` is both streams without anybody having asked for that.
    let merges_output = terminal::shared_output().is_some_and(|kind| !kind.is_char_device());
    let limits = if spec.workload.is_some() { Vec::new() } else { limits() };
    Ok(Job { argv, env, cwd, terminal: None, merges_output, user: spec.user.then(user), limits })
}

fn user() -> User {
    let groups = getgroups().unwrap_or_default().iter().map(|group| group.as_raw()).collect();
    User { uid: geteuid().as_raw(), gid: getegid().as_raw(), groups }
}

fn limits() -> Vec<ResourceLimit> {
    let of = |resource| {
        let limit = getrlimit(resource);
        let [soft, hard] = [limit.current, limit.maximum].map(|limit| limit.unwrap_or(u64::MAX));
        ResourceLimit { resource: resource as u32, soft, hard }
    };
    INHERITED.map(of).into()
}
