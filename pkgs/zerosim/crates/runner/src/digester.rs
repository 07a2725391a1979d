//! Finds the files that a run's result depends on, and takes their digests.
//!
//! Nothing can tell every file that a command will read. These are the ones that it names, and the
//! programs that its scripts name. docs/results.md has the rules.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use zerosim_model::digests::{Digests, of_bytes, of_file};
use zerosim_model::settings::Kernel;
use zerosim_model::spec::RunSpec;
use zerosim_shared::size::MIB;
use zerosim_sys::install::Install;

use crate::checkpoint::Checkpoint;

/// The largest input that is read for its digest. A larger one is identified by its size and
/// modification time, since reading it could take longer than the run.
const MAX_READ: u64 = 256 * MIB;
const MAX_SCRIPT: u64 = MIB;
const MAX_INPUTS: usize = 1000;
/// The prefix on the name of an input that is a program found on `PATH`.
const ON_PATH: &str = "$PATH/";
/// A file with one of these extensions is a program even if it is not executable.
const SCRIPTS: [&str; 9] = ["awk", "bash", "bt", "js", "lua", "pl", "py", "rb", "sh"];
/// The folders of which a target has its own, so that our files there are not its inputs.
const NOT_OURS: [&str; 4] = ["/dev", "/proc", "/sys", "/run/0sim"];

/// Returns the name of a file whose digest differs between `new` and `old`, if any does. On another
/// machine (`is_elsewhere`), only the files that the run names by a path count.
pub fn changed(new: &Digests, old: &Digests, spec: &RunSpec, is_elsewhere: bool) -> Option<String> {
    let has_path = spec.command.first().is_some_and(|word| word.as_encoded_bytes().contains(&b'/'));
    let own_kernel = spec.kernel.is_some();
    let parts = [
        ("the checkpoint", true, new.checkpoint != old.checkpoint),
        ("the kernel", own_kernel, new.kernel != old.kernel),
        ("a module of the kernel", false, new.modules != old.modules),
        ("the program", has_path, new.program != old.program),
    ];
    let inputs = new.inputs.keys().chain(old.inputs.keys()).map(|name| {
        (name.as_str(), !name.starts_with(ON_PATH), new.inputs.get(name) != old.inputs.get(name))
    });
    let mut all = parts.into_iter().chain(inputs);
    let found = all.find(|&(_, is_named, differs)| differs && (is_named || !is_elsewhere));
    found.map(|(name, ..)| name.into())
}

/// A plain file that a word has named.
#[derive(Clone)]
struct Input {
    name: String,
    real: PathBuf,
    is_program: bool,
}

/// Takes the digests of runs. It reads each file once, however many runs of a sweep name it.
pub struct Digester {
    /// The folder that relative paths start from.
    folder: PathBuf,
    guest: PathBuf,
    found: HashMap<String, Option<Input>>,
    digests: HashMap<PathBuf, Option<String>>,
}

impl Digester {
    pub fn new(install: &Install, folder: &Path) -> Self {
        let (folder, guest) = (Path::new(".").join(folder), install.guest().unwrap_or_default());
        Self { folder, guest, found: HashMap::new(), digests: HashMap::new() }
    }

    pub fn of(&mut self, spec: &RunSpec, kernel: &Kernel) -> Result<Digests> {
        let image = Path::new(&kernel.image);
        let program = self.program(spec);
        let inputs = self.inputs(spec, program.as_deref());
        let digest = |input: Input| Some((input.name, self.digest(&input.real, of_input)?));
        let inputs = inputs.into_iter().filter_map(digest).collect();
        let checkpoint = spec.from.as_ref().map(|path| Checkpoint::open(&self.folder.join(path)));
        Ok(Digests {
            checkpoint: checkpoint.transpose()?.map(|checkpoint| checkpoint.id),
            kernel: (self.digest(image, of_file))
                .with_context(|| format!("cannot read {}", image.display()))?,
            modules: kernel.modules_dir.as_ref().and_then(|folder| self.modules(folder.as_ref())),
            program: program.and_then(|program| self.digest(&program, of_input)),
            inputs,
        })
    }

    fn modules(&mut self, folder: &Path) -> Option<String> {
        // The stock kernel's thousands of modules are built with it, and never change alone.
        let order = folder.join("modules.order");
        let stock = self.guest.join("lib/modules").join(folder.file_name()?).join("modules.order");
        if stock
            .canonicalize()
            .is_ok_and(|stock| order.canonicalize().is_ok_and(|order| order == stock))
        {
            return self.digest(&order, of_file);
        }
        self.digest(folder, of_modules)
    }

    fn digest(&mut self, path: &Path, read: fn(&Path) -> io::Result<String>) -> Option<String> {
        self.digests.entry(path.into()).or_insert_with(|| read(path).ok()).clone()
    }

    /// Finds the program that the run starts, in the same way as the target will.
    fn program(&self, spec: &RunSpec) -> Option<PathBuf> {
        if spec.workload.is_some() {
            return Some(self.guest.join("libexec/0sim-workload"));
        }
        let name = spec.command.first()?;
        let found = which::which_in(name, std::env::var_os("PATH"), &self.folder);
        found
            .unwrap_or(self.guest.join("bin").join(name))
            .canonicalize()
            .ok()
            .filter(|p| p.is_file())
    }

    fn inputs(&mut self, spec: &RunSpec, program: Option<&Path>) -> Vec<Input> {
        let files = [&spec.policies.cbmm, &spec.quartz].into_iter().flatten();
        let given = files.map(|path| path.to_string_lossy().into_owned());
        let settings = spec.policies.extmem.iter().flat_map(|settings| settings.split(','));
        let policies = settings.filter_map(|setting| setting.split_once('='));
        let policies = policies.filter(|(key, _)| key.trim().eq_ignore_ascii_case("policy"));
        let given: Vec<_> = given.chain(policies.map(|(_, path)| path.trim().into())).collect();
        let mut inputs: Vec<_> = given.iter().filter_map(|name| self.find(name)).collect();

        // A file in a share may be one that the command writes, so it counts only if it is a
        // program.
        let shares =
            spec.share.iter().filter_map(|share| self.folder.join(share).canonicalize().ok());
        let shares: Vec<_> = shares.collect();
        let is_input = |input: &Input| {
            input.is_program || !shares.iter().any(|share| input.real.starts_with(share))
        };
        let arguments = spec.command.iter().flat_map(|argument| words(&argument.to_string_lossy()));
        let arguments: BTreeSet<_> = arguments.collect();
        inputs.extend(arguments.iter().filter_map(|word| self.find(word)).filter(is_input));

        let mut next = 0;
        while next < inputs.len().min(MAX_INPUTS) {
            for word in script_words(&inputs[next]) {
                let new = self.find(&word).filter(|input| input.is_program);
                inputs.extend(new.filter(|new| inputs.iter().all(|old| old.real != new.real)));
            }
            next += 1;
        }
        inputs.retain(|input| Some(&*input.real) != program);
        inputs.truncate(MAX_INPUTS);
        inputs
    }

    fn find(&mut self, word: &str) -> Option<Input> {
        let look = || {
            let (name, path) = match self.folder.join(word) {
                path if path.is_file() => (word.to_owned(), path),
                _ if word.contains('/') => return None,
                _ => (format!("{ON_PATH}{word}"), which::which(word).ok()?),
            };
            let real = path.canonicalize().ok()?;
            let is_ours = !NOT_OURS.iter().any(|own| real.starts_with(own));
            let is_program = real.metadata().ok()?.mode() & 0o111 != 0
                || real.extension().is_some_and(|end| SCRIPTS.iter().any(|script| end == *script));
            (is_ours || real.starts_with("/dev/shm")).then_some(Input { name, real, is_program })
        };
        self.found.entry(word.into()).or_insert_with(look).clone()
    }
}

/// Splits an argument, which may be a line for a shell, into every word that might name a file.
fn words(text: &str) -> BTreeSet<String> {
    let bare = text.split(|c: char| c.is_whitespace() || ";&|<>()`'\"=".contains(c));
    let words = bare.chain([text]).map(Into::into).chain(shlex::Shlex::new(text));
    words.filter(|word: &String| (1..libc::PATH_MAX as usize).contains(&word.len())).collect()
}

/// Returns the words of an input that is one of the user's own scripts. Other files have none, and
/// nor do scripts found on `PATH`.
fn script_words(input: &Input) -> BTreeSet<String> {
    let read = || {
        let mut file = File::open(&input.real)?.take(MAX_SCRIPT);
        let mut start = [0; 2];
        file.read_exact(&mut start)?;
        let is_script = start == *b"#!" || input.name.ends_with(".sh");
        let mut text = start.to_vec();
        if is_script && !input.name.starts_with(ON_PATH) {
            file.read_to_end(&mut text)?;
            return Ok(words(&String::from_utf8_lossy(&text)));
        }
        io::Result::Ok(BTreeSet::new())
    };
    read().unwrap_or_default()
}

fn of_input(path: &Path) -> io::Result<String> {
    match path.metadata()? {
        file if file.len() <= MAX_READ => of_file(path),
        file => Ok(of_bytes(
            format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()).as_bytes(),
        )),
    }
}

/// Takes one digest of the names and contents of all modules under a `lib/modules/RELEASE`. `build`
/// and `source` there are links to folders, and are not followed.
fn of_modules(top: &Path) -> io::Result<String> {
    let (mut folders, mut modules) = (vec![top.to_owned()], BTreeSet::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else if (name.ends_with(".ko") || name.contains(".ko.")) && entry.path().is_file() {
                modules.insert((name, of_file(&entry.path())?));
            }
        }
    }
    Ok(of_bytes(&serde_json::to_vec(&modules)?))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use clap::Parser;

    use super::*;

    #[test]
    fn each_file_that_a_run_names_changes_them_and_no_other_does() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        ["modules/fs", "shared"].iter().for_each(|name| fs::create_dir_all(path(name)).unwrap());
        let files = [
            ("image", Some("the kernel")),
            ("modules/fs/a.ko.xz", Some("a module of the kernel")),
            ("run", Some("the program")),
            ("inner", Some("./inner")),
            ("lib.sh", Some("./lib.sh")),
            ("my data", Some("my data")),
            ("piped", Some("piped")),
            ("p.csv", Some("p.csv")),
            ("notes", None),
            ("shared/log", None),
        ];
        for (name, _) in files {
            fs::write(path(name), "#!/bin/sh\n./inner >notes; . ./lib.sh; ./run\n").unwrap();
        }
        for name in ["run", "inner"] {
            fs::set_permissions(path(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let line = "cat 'my data' <piped|tee shared/log /proc/uptime";
        let spec = RunSpec::parse_from(["run", "--cbmm=p.csv", "--share=shared", "./run", line]);
        let kernel = Kernel {
            image: path("image").into(),
            release: String::new(),
            modules: Vec::new(),
            modules_dir: Some(path("modules").into()),
            vmlinux: None,
        };
        let install = Install::locate().unwrap();
        let digests = || Digester::new(&install, folder.path()).of(&spec, &kernel).unwrap();
        for (name, changed) in files {
            let before = digests();
            fs::write(path(name), fs::read_to_string(path(name)).unwrap() + "\n").unwrap();
            assert_eq!(
                super::changed(&digests(), &before, &spec, false).as_deref(),
                changed,
                "{name}"
            );
        }
    }
}
