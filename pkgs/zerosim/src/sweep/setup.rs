//! A sweep's `setup`: one run for each machine, from whose checkpoint that machine's cells start.

use std::path::{Path, PathBuf};

use zerosim_model::spec::RunSpec;
use zerosim_model::sweep::Setup;
use zerosim_runner::checkpoint;

const CHECKPOINTS: &str = "checkpoints";
/// What a setup takes from its cell, besides the machine.
const SHARED: [&str; 7] = [
    "from",
    "timeout",
    "platform",
    "platform-memory",
    "platform-cpus",
    "platform-disk",
    "platform-append",
];

fn key(option: &str) -> &str {
    option.trim_start_matches('-').split('=').next().unwrap_or_default()
}

fn options(args: &[String]) -> impl Iterator<Item = &String> {
    args.iter().take_while(|arg| *arg != "--")
}

/// The arguments of the run that prepares the machine of a cell, whose own are `args` and `run`.
pub fn arguments(args: &[String], run: &RunSpec, command: &[String]) -> Vec<String> {
    let needed = run.workload.as_ref().map_or("", |(_, workload)| workload.kernel_params());
    let needed = (!needed.is_empty() && run.from.is_none()).then(|| format!("--append={needed}"));
    let is_shared =
        |option: &&String| checkpoint::is_fixed(key(option)) || SHARED.contains(&key(option));
    needed.into_iter().chain(options(args).filter(is_shared).chain(command).cloned()).collect()
}

pub fn checkpoint(dir: &Path, setup: &Setup) -> PathBuf {
    dir.join(CHECKPOINTS).join(setup.identity())
}

/// A setup's arguments, with the one that saves its checkpoint at `path`.
pub fn saving_to(path: &Path, args: &[String]) -> Vec<String> {
    [format!("--save={}", path.display())].into_iter().chain(args.iter().cloned()).collect()
}

/// A cell's arguments, with the checkpoint at `path` in place of those that describe its machine.
pub fn starting_from(path: &Path, args: &[String]) -> Vec<String> {
    let is_own = |option: &&String| !checkpoint::is_fixed(key(option)) && key(option) != "from";
    let own = options(args).filter(is_own).chain(&args[options(args).count()..]);
    [format!("--from={}", path.display())].into_iter().chain(own.cloned()).collect()
}

#[cfg(test)]
mod tests {
    use zerosim_model::spec::keys;

    use super::*;

    #[test]
    fn the_machine_goes_to_the_setup_and_the_rest_stays_with_the_cell() {
        let words = |line: &str| line.split(' ').map(String::from).collect::<Vec<_>>();
        let args = words("--idle=skip --memory=1G --timeout=1h --user -- ls --user");
        let setup = arguments(&args, &keys::parse(&args).unwrap(), &words("-- fill"));
        assert_eq!(setup, words("--memory=1G --timeout=1h --user -- fill"));
        let cell = starting_from("/c".as_ref(), &args);
        assert_eq!(cell, words("--from=/c --idle=skip --timeout=1h -- ls --user"));
    }
}
