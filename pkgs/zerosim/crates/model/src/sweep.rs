//! A sweep's `sweep.json`: the cells that its directory is to hold. docs/sweeps.md describes it.

use std::collections::BTreeMap;
use std::fmt;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use zerosim_sys::files::{self, Readers};

use crate::digests::{self, Digests};

pub const FORMAT: u32 = 1;
/// The format of a plan whose cells have a setup. An older release would run them without it.
pub const FORMAT_WITH_SETUP: u32 = 2;
pub const SWEEP_JSON: &str = "sweep.json";
/// The folder that holds the attempts that gave no answer, and the cells' locks.
pub const ATTEMPTS: &str = "attempts";
/// The axis that `[arms]` makes.
pub const ARM: &str = "arm";
const MAX_SLUG: usize = 60;
/// It leaves room for the repeat in the name of a run.
const MAX_SHORT_SLUG: usize = 52;

/// The value of each axis, outermost first.
pub type Labels = Vec<(String, String)>;

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    /// The sweep file's real path. Cells run in its folder.
    pub file: PathBuf,
    /// The real path of the sweep's directory when the plan was made. An older plan, whose cells
    /// have no digests, has `None` until it is migrated.
    #[serde(default)]
    pub dir: Option<PathBuf>,
    /// Maps the [`Cell::identity`] of each migrated cell to the old hash in the names of its
    /// results.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub adopted: BTreeMap<String, String>,
    /// Counts the times that the sweep has been started. Each allows a cell new attempts.
    pub round: u32,
    pub retries: u32,
    pub cells: Vec<Cell>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cell {
    /// The name of the cell's result directory.
    pub name: String,
    pub labels: Labels,
    pub repeat: u32,
    /// The cell's index in a job array.
    pub task: usize,
    /// The arguments of the cell's `0sim run`.
    pub args: Vec<String>,
    pub kernel_digest: Option<String>,
    /// The digests of the cell's files when the sweep was started.
    #[serde(default)]
    pub digests: Option<Digests>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<Setup>,
}

/// The run that makes the checkpoint which a cell starts from. Cells with the same machine share it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub args: Vec<String>,
    pub digests: Option<Digests>,
}

impl Setup {
    /// A hash of all that the checkpoint depends on.
    pub fn identity(&self) -> String {
        let Self { args, digests } = self.clone();
        Cell { args, digests, ..Cell::default() }.identity()
    }
}

impl Cell {
    /// Returns a hash of all that the cell's result depends on. A change to the sweep file, or to a
    /// file that the run uses, thus makes new cells, and leaves the results of the old ones alone.
    pub fn identity(&self) -> String {
        let command = self.args.iter().position(|arg| arg == "--").unwrap_or(self.args.len());
        let (options, command) = self.args.split_at(command);
        let options = options.iter().filter(|option| !option.starts_with("--timeout="));
        let args: Vec<_> = options.chain(command).collect();
        let arm = self.labels.iter().find(|(axis, _)| axis == ARM).map(|(_, label)| label);
        let mut identity = serde_json::json!([args, self.digests, arm]).to_string();
        identity.extend(self.setup.as_ref().map(Setup::identity));
        format!("{:.10}", digests::of_bytes(identity.as_bytes()))
    }

    /// Builds the name of the cell's result from its labels, `hash` and its repeat number.
    pub fn name_with(&self, hash: &str) -> String {
        format!("{:.MAX_SLUG$}-{hash}-{}", self.slug(), self.repeat)
    }

    /// The name by which `0sim status` lists the cell's run.
    pub fn short_name(&self) -> String {
        format!("{:.MAX_SHORT_SLUG$}-{}", self.slug(), self.repeat)
    }

    fn slug(&self) -> String {
        let parts = self.labels.iter().map(|(_, label)| label.rsplit('/').next().unwrap_or(label));
        let words: Vec<_> = parts
            .flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric() && c != '.'))
            .map(|word| word.trim_matches('.'))
            .filter(|word| !word.is_empty())
            .collect();
        if words.is_empty() { "run".into() } else { words.join("-") }
    }
}

impl Plan {
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(SWEEP_JSON);
        let read = || {
            let file = files::open_plain(&path)?;
            let plan: Self = serde_json::from_reader(BufReader::new(file))?;
            ensure!(
                plan.format <= FORMAT_WITH_SETUP,
                "its format is {}; use a later 0sim",
                plan.format
            );
            for Cell { name, .. } in &plan.cells {
                ensure!(!name.contains('/') && !name.starts_with('.'), "{name:?} is no cell");
            }
            let is_hash = |text: &String| text.bytes().all(|byte| byte.is_ascii_hexdigit());
            ensure!(plan.adopted.values().all(is_hash), "it has adopted what is no hash");
            Ok(plan)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        files::publish(&dir.join(SWEEP_JSON), &text, Readers::AsUmaskSays)?;
        Ok(files::sync_folder(dir)?)
    }

    /// Makes this plan the next round of `stored`, the plan that its directory had before. Migrated
    /// cells keep their old names.
    pub fn succeed(&mut self, stored: Self) {
        (self.round, self.adopted) = (stored.round + 1, stored.adopted);
        for cell in &mut self.cells {
            if let Some(hash) = self.adopted.get(&cell.identity()) {
                cell.name = cell.name_with(hash);
            }
        }
    }

    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }
}

pub fn describe(labels: &[(String, String)]) -> String {
    let parts: Vec<_> = labels.iter().map(|(axis, label)| format!("{axis}={label}")).collect();
    parts.join(", ").replace(char::is_control, " ")
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", format!("{} #{}", describe(&self.labels), self.repeat).trim_start())
    }
}
