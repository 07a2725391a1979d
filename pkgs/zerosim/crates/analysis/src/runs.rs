//! Finds the results in a folder, and says which are repeats of which.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use zerosim_model::result::{CONSOLE_LOG, RESULT_JSON, kernel_events};
use zerosim_model::sweep::{ATTEMPTS, Labels, Plan, SWEEP_JSON};
use zerosim_model::text::tame;
use zerosim_sys::files::BadFile;
use zerosim_sys::say;

use crate::labels;
use crate::run::Run;

const MAX_DEPTH: usize = 4;

#[derive(Default)]
pub struct Runs {
    /// The runs. A sweep's are in the order of its plan, and others are sorted by name.
    pub runs: Vec<Run>,
    /// The name of each result that was left out, and the reason.
    pub left_out: Vec<(String, String)>,
    /// For each axis of a sweep, its first value, whether or not that has been run.
    pub firsts: HashMap<String, String>,
    /// The name under which each result was first found, by its identity.
    seen: HashMap<String, String>,
}

impl Runs {
    /// Finds and labels the results under `top`. It says on stderr what it leaves out.
    pub fn load(top: &Path) -> Result<Self, BadFile> {
        let mut found = Self::load_unlabelled(top)?;
        labels::assign(&mut [&mut found.runs]);
        Ok(found)
    }

    pub fn load_unlabelled(top: &Path) -> Result<Self, BadFile> {
        let refuse = |error: anyhow::Error| BadFile::new(top, error);
        top.read_dir().map_err(|error| refuse(error.into()))?;
        let (mut found, mut links) = (Self::default(), VecDeque::new());
        found.search(top, top, 0, &mut links);
        // Follow links last, so that a result goes by its own name, and stays with its sweep.
        let mut followed = HashSet::from([top.canonicalize().ok()]);
        while let Some((link, depth)) = links.pop_front() {
            if followed.insert(link.canonicalize().ok()) {
                found.search(top, &link, depth, &mut links);
            }
        }
        for (name, why) in &found.left_out {
            say!("0sim: left out {name}: {why}");
        }
        if found.runs.is_empty() {
            return Err(refuse(anyhow!("it holds no result that can be read")));
        }
        Ok(found)
    }

    fn search(
        &mut self,
        top: &Path,
        dir: &Path,
        depth: usize,
        links: &mut VecDeque<(PathBuf, usize)>,
    ) {
        if dir.join(RESULT_JSON).exists() || dir.join(CONSOLE_LOG).exists() {
            return self.add(top, dir, None);
        }
        if dir.join(SWEEP_JSON).exists() {
            match Plan::read(dir) {
                Ok(plan) => return self.add_sweep(top, dir, plan),
                Err(error) => self.leave_out(top, &dir.join(SWEEP_JSON), &error),
            }
        }
        let entries = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut folders: Vec<_> =
            entries.filter(|p| p.is_dir() && !p.ends_with(ATTEMPTS)).collect();
        folders.sort();
        for folder in folders.into_iter().filter(|_| depth < MAX_DEPTH) {
            match folder.is_symlink() {
                true => links.push_back((folder, depth + 1)),
                false => self.search(top, &folder, depth + 1, links),
            }
        }
    }

    /// Adds the results of the cells in a sweep's plan. Its directory may also hold those of an
    /// earlier file or kernel, which are ignored.
    fn add_sweep(&mut self, top: &Path, dir: &Path, plan: Plan) {
        for (axis, label) in plan.cells.first().into_iter().flat_map(|cell| &cell.labels) {
            self.firsts.entry(tame(axis)).or_insert(tame(label));
        }
        let (made, missing): (Vec<_>, Vec<_>) =
            plan.cells.into_iter().partition(|cell| dir.join(&cell.name).exists());
        let sweep = (dir != top).then(|| ("sweep".to_owned(), name_within(top, dir)));
        for cell in made {
            let labels = cell.labels.iter().map(|(axis, label)| (tame(axis), tame(label)));
            self.add(
                top,
                &dir.join(&cell.name),
                Some(sweep.clone().into_iter().chain(labels).collect()),
            );
        }
        if !missing.is_empty() {
            self.leave_out(top, dir, &anyhow!("{} of its runs have not been made", missing.len()));
        }
    }

    fn add(&mut self, top: &Path, dir: &Path, labels: Option<Labels>) {
        match Run::read(dir, name_within(top, dir), labels) {
            Ok(run) => match self.seen.get(&run.identity) {
                Some(first) => self.leave_out(top, dir, &anyhow!("it is the same run as {first}")),
                None => {
                    self.seen.insert(run.identity.clone(), run.name.clone());
                    self.runs.push(run);
                }
            },
            Err(error) => self.leave_out(top, dir, &error),
        }
    }

    fn leave_out(&mut self, top: &Path, path: &Path, error: &anyhow::Error) {
        self.left_out.push((name_within(top, path), tame(&format!("{error:#}"))));
    }
}

pub fn name_within(top: &Path, path: &Path) -> String {
    let inner = path.strip_prefix(top).ok().filter(|inner| !inner.as_os_str().is_empty());
    let real = path.canonicalize().unwrap_or(path.into());
    let name = inner.map_or(real.file_name().unwrap_or_default(), Path::as_os_str);
    name.to_string_lossy().replace(char::is_control, "?")
}

/// Groups runs by a key. The groups are in the order in which their keys first appear.
pub fn group<'a, K: std::hash::Hash + Eq>(
    runs: impl IntoIterator<Item = &'a Run>,
    key: impl Fn(&'a Run) -> K,
) -> IndexMap<K, Vec<&'a Run>> {
    let mut groups = IndexMap::<K, Vec<_>>::new();
    runs.into_iter().for_each(|run| groups.entry(key(run)).or_default().push(run));
    groups
}

/// The target time of a run, with its boot.
pub const WHOLE_RUN: &str = "time.target_s";

/// Returns the names of the metrics that the runs reported, without the bookkeeping ones. If there
/// are none, it returns their target time.
pub fn main_metrics<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<String> {
    const BOOKKEEPING: [&str; 4] = ["elapsed_cycles", kernel_events::FIELD, "samples", "tsc_khz"];
    let names: std::collections::BTreeSet<_> =
        runs.into_iter().flat_map(|run| run.figures.keys()).collect();
    let is_main = |name: &&String| !name.contains('.') && !BOOKKEEPING.contains(&name.as_str());
    let mut names: Vec<_> = names.into_iter().filter(is_main).cloned().collect();
    // Sort `_min` before the percentiles and `_max` after them, so that a distribution reads in
    // order.
    names.sort_by_key(|name| name.replace("_min", "_p0").replace("_max", "_pz"));
    if names.is_empty() { vec![WHOLE_RUN.into()] } else { names }
}
