//! Finds the directory for a sweep file, and never one that holds another file's sweep.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use zerosim_model::digests;
use zerosim_model::result::DEFAULT_PARENT;
use zerosim_model::sweep::{Plan, SWEEP_JSON};
use zerosim_sys::files::BadFile;

use super::cell;

/// The name of the copy of the sweep file that is kept in the directory, for whoever is given that.
pub const COPY: &str = "sweep.toml";

pub struct Home {
    /// The directory's path, as the user would write it.
    pub shown: PathBuf,
    pub dir: PathBuf,
    /// The plan that the directory holds already, if this sweep has been started before.
    pub plan: Option<Plan>,
}

/// A sweep file's real path and its text.
pub struct Source<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

/// Locks the parent folder, to keep another sweep from taking the same directory until the plan is
/// saved there.
pub fn lock(cwd: &Path, out: Option<&Path>) -> Option<File> {
    let parent =
        out.map_or(Some(DEFAULT_PARENT.as_ref()), Path::parent).map(|path| cwd.join(path))?;
    let parent = fs::create_dir_all(&parent).and_then(|()| File::open(parent)).ok()?;
    // A file system without locks is no reason not to run.
    rustix::fs::flock(&parent, rustix::fs::FlockOperation::LockExclusive).ok().map(|()| parent)
}

/// Finds the sweep's directory. Without `out`, it is named after the file's `stem`, with a hash of
/// the file's path if another sweep has that name.
pub fn find(cwd: &Path, out: Option<&Path>, stem: &str, source: &Source) -> Result<Home, BadFile> {
    let open = |shown: PathBuf| {
        let dir = cwd.join(&shown);
        match stored_plan(&dir, source) {
            Ok(plan) => Ok(Home { shown, dir, plan }),
            Err(error) => Err(BadFile::new(shown, anyhow!("{error:#}; choose another --out"))),
        }
    };
    if let Some(out) = out {
        return open(out.into());
    }
    let hash = digests::of_bytes(source.path.as_os_str().as_encoded_bytes());
    let [plain, own] =
        [stem.into(), format!("{stem}-{hash:.8}")].map(|name| Path::new(DEFAULT_PARENT).join(name));
    let holds_it = |shown: &Path| {
        let dir = cwd.join(shown);
        Plan::read(&dir).ok().map(|plan| is_of(&plan, &dir, source))
    };
    // The hash is of the path that the file had when it was first run, and it may have been moved.
    let entries = cwd.join(DEFAULT_PARENT).read_dir().into_iter().flatten().flatten();
    let hashed = entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| {
        name.rsplit_once('-').is_some_and(|(start, hash)| start == stem && hash.len() == 8)
    });
    let mut hashed = hashed.map(|name| Path::new(DEFAULT_PARENT).join(name));
    let new = if holds_it(&plain) == Some(false) { own } else { plain };
    open(hashed.find(|shown| holds_it(shown) == Some(true)).unwrap_or(new))
}

fn stored_plan(dir: &Path, source: &Source) -> Result<Option<Plan>> {
    if dir.to_str().is_none() {
        bail!("its path is not in UTF-8");
    }
    if !dir.join(SWEEP_JSON).exists() {
        if dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            bail!("it is not empty, and not a sweep's directory");
        }
        return Ok(None);
    }
    let plan = Plan::read(dir)?;
    if !is_of(&plan, dir, source) {
        bail!("it holds the sweep of {}", plan.file.display());
    }
    Ok(Some(plan))
}

fn is_of(plan: &Plan, dir: &Path, source: &Source) -> bool {
    let dir = dir.canonicalize().unwrap_or(dir.into());
    // Work out where the plan's file would be if it had been moved along with the directory.
    let old_dir = plan.dir.clone().or_else(|| cell::place_when_run(&dir, plan));
    let moved = old_dir.and_then(|old_dir| {
        let (up, down) = way(&old_dir, &plan.file)?;
        Some(dir.ancestors().nth(up)?.join(down))
    });
    let copy = dir.join(COPY);
    let places = || [&plan.file].into_iter().chain(&moved);
    let was_renamed = || {
        !places().any(|place| place.exists())
            && fs::read_to_string(&copy).is_ok_and(|text| text == source.text)
    };
    places().any(|place| place == source.path) || source.path == copy || was_renamed()
}

/// Returns the way from `from` to `to`: how many folders to go up, and then the path down.
fn way<'a>(from: &Path, to: &'a Path) -> Option<(usize, &'a Path)> {
    from.ancestors().enumerate().find_map(|(up, above)| Some((up, to.strip_prefix(above).ok()?)))
}
