//! Labels runs so that two have the same labels only if one is a repeat of the other.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use zerosim_model::sweep::Labels;

use crate::run::Run;
use crate::traits::Role;

const UNKNOWN: &str = "unknown";

/// Labels the runs of each side, which is the runs of one folder. Only what varies within some side
/// becomes a label, and it then does so on all sides.
pub fn assign(sides: &mut [&mut Vec<Run>]) {
    let traits = sides.iter().flat_map(|side| side.iter()).flat_map(|run| &run.traits);
    let roles: IndexMap<_, _> = traits.map(|(name, (role, _))| (name.clone(), *role)).collect();
    let asked = || roles.iter().rev().filter(|(_, role)| **role == Role::Asked);

    for (name, _) in asked() {
        if sides.iter().any(|side| is_axis(name, side)) {
            let runs = sides.iter_mut().flat_map(|side| side.iter_mut());
            for run in runs.filter(|run| run.label(name).is_none()) {
                run.labels.insert(0, (name.clone(), run.value(name).unwrap_or(UNKNOWN).into()));
            }
        }
    }
    drop_what_never_varies(sides);

    // The repeats of a sweep were asked the same, but may have been given another engine or kernel.
    let found = roles.iter().filter_map(|(name, role)| match role {
        Role::Found(axis) => Some((name, *axis)),
        _ => None,
    });
    for (name, axis) in asked().map(|(name, _)| (name, name.as_str())).chain(found) {
        set_apart(sides, name, axis);
    }
}

/// Whether a trait varies among runs that are not of a sweep, which has its own axes. A workload
/// does not count as a command here, since it is a trait itself.
fn is_axis(name: &str, runs: &[Run]) -> bool {
    let plain = runs.iter().filter(|run| !run.is_of_sweep);
    let is_workload = |run: &&Run| name == "command" && run.value("workload") != Some("");
    let values = plain.filter(|run| !is_workload(run)).filter_map(|run| run.value(name));
    values.collect::<HashSet<_>>().len() > 1
}

fn drop_what_never_varies(sides: &mut [&mut Vec<Run>]) {
    let varies = |axis: &str| {
        sides.iter().any(|side| side.iter().any(|run| run.label(axis) != side[0].label(axis)))
    };
    let labels = sides.iter().flat_map(|side| side.iter()).flat_map(|run| &run.labels);
    let mut axes: HashSet<_> = labels.map(|(axis, _)| axis.clone()).collect();
    axes.retain(|axis| varies(axis));
    for run in sides.iter_mut().flat_map(|side| side.iter_mut()) {
        run.labels.retain(|(axis, _)| axes.contains(axis));
    }
}

/// Where runs of one side with the same labels differ in a trait, adds it to their label for
/// `axis`, and to that of their counterparts.
fn set_apart(sides: &mut [&mut Vec<Run>], name: &str, axis: &str) {
    let mut mixed = HashSet::new();
    for side in sides.iter() {
        let mut values = HashMap::<&Labels, HashSet<&str>>::new();
        for run in side.iter() {
            values.entry(&run.labels).or_default().extend(run.value(name));
        }
        mixed.extend(values.into_iter().filter(|(_, all)| all.len() > 1).map(|(l, _)| l.clone()));
    }
    let runs = sides.iter_mut().flat_map(|side| side.iter_mut());
    for run in runs.filter(|run| mixed.contains(&run.labels)) {
        let value = run.value(name).unwrap_or(UNKNOWN).to_owned();
        match run.labels.iter_mut().find(|(known, _)| known == axis) {
            Some((_, label)) => *label += &format!(" ({value})"),
            None => run.labels.insert(0, (axis.into(), value)),
        }
    }
}
