//! Runs one cell of a sweep until it has a result. That can be asked for any number of times, from
//! anywhere, since all that is known of a cell is in the sweep's directory.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use zerosim_model::digests::Digests;
use zerosim_model::result::kernel_events::KernelEvent;
use zerosim_model::result::{CONSOLE_LOG, Outcome, RESULT_JSON};
use zerosim_model::settings::Engine;
use zerosim_model::spec::{self, EngineChoice, RunSpec, keys};
use zerosim_model::sweep::{ATTEMPTS, Cell, Plan, Setup};
use zerosim_model::text::tame;
use zerosim_runner::digester::{self, Digester};
use zerosim_runner::result_dir::recover;
use zerosim_runner::{checkpoint, preflight};
use zerosim_sys::files;
use zerosim_sys::install::Install;
use zerosim_sys::shutdown::Shutdown;

use super::setup;
use crate::logging;

/// What a sweep needs of a `result.json`.
#[derive(Debug, Deserialize)]
pub struct Brief {
    pub outcome: Outcome,
    pub message: Option<String>,
    pub time: Time,
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(default)]
    pub kernel_events: Vec<KernelEvent>,
    #[serde(default)]
    pub clock: Clock,
    #[serde(default)]
    pub target: Target,
    #[serde(default)]
    pub platform: Platform,
    provenance: Provenance,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub verdict: String,
    pub doubts: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Target {
    pub kernel: String,
}

#[derive(Debug, Default, Deserialize)]
pub struct Platform {
    pub engine: Option<Engine>,
}

#[derive(Debug, Deserialize)]
pub struct Time {
    pub wall_s: f64,
}

#[derive(Debug, Deserialize)]
struct Provenance {
    argv: Vec<String>,
}

fn brief(result: &Path) -> Option<Brief> {
    files::read_untrusted(&files::open_folder(result).ok()?, RESULT_JSON)
}

/// Returns a cell's result if it is an answer: one that says something about the target, so that
/// running the cell again would only repeat it.
pub fn answer(dir: &Path, cell: &Cell) -> Option<Brief> {
    let timeout = |args: &[String]| {
        args.iter().find_map(|arg| spec::timeout(arg.strip_prefix("--timeout=")?).ok())
    };
    brief(&dir.join(&cell.name)).filter(|brief| match brief.outcome {
        Outcome::Ok | Outcome::Failed | Outcome::Panic | Outcome::Oom => true,
        Outcome::Timeout => timeout(&brief.provenance.argv) == timeout(&cell.args),
        _ => false,
    })
}

/// Where the sweep's directory was when its runs were made.
pub fn place_when_run(dir: &Path, plan: &Plan) -> Option<PathBuf> {
    let argv = plan.cells.iter().find_map(|cell| brief(&dir.join(&cell.name)))?.provenance.argv;
    let out = argv.iter().skip_while(|arg| *arg != "--out").nth(1)?;
    Path::new(out).parent().map(Into::into)
}

/// Returns the options that `--engine auto` goes by, or `None` if the run leaves it nothing to
/// choose.
fn engine_question(args: &RunSpec) -> Option<Vec<String>> {
    let is_open = args.platform.engine == EngineChoice::Auto && !args.ground_truth;
    is_open.then(|| args.platform.to_flags().into_iter().chain(args.lasting.clone()).collect())
}

pub struct Runner<'a> {
    dir: &'a Path,
    plan: &'a Plan,
    install: &'a Install,
    shutdown: &'a Shutdown,
    /// Whether this is a node of a cluster, whose own programs may differ from those of the sweep's
    /// machine.
    is_elsewhere: bool,
    engines: HashMap<Vec<String>, Engine>,
}

impl<'a> Runner<'a> {
    pub fn new(
        dir: &'a Path,
        plan: &'a Plan,
        install: &'a Install,
        shutdown: &'a Shutdown,
        is_elsewhere: bool,
    ) -> Self {
        Self { dir, plan, install, shutdown, is_elsewhere, engines: HashMap::new() }
    }

    /// Remembers which engine a cell ran on, so that later cells stay on it. Two engines' times
    /// cannot be compared, and `auto` may choose another after a reboot or an upgrade.
    pub fn keep_to_engine_of(&mut self, cell: &Cell, brief: &Brief) {
        let question = keys::parse(&cell.args).ok().as_ref().and_then(engine_question);
        if let Some((question, engine)) = question.zip(brief.platform.engine) {
            self.engines.entry(question).or_insert(engine);
        }
    }

    /// Runs a cell until it has an answer, and returns that. Fails if it has none and is not to be
    /// tried again.
    pub fn complete(&self, cell: &Cell, retrying: impl Fn(&str)) -> Result<Brief> {
        let result = self.dir.join(&cell.name);
        let _lock = self.lock(&cell.name)?;
        loop {
            self.wait_for_orphan(&result)?;
            if let Some(brief) = answer(self.dir, cell) {
                return Ok(brief);
            }
            let last = brief(&result);
            let failures = self.set_aside(cell, last.as_ref())?;
            ensure!(!self.shutdown.is_asked(), "interrupted");
            let why = last.and_then(|brief| brief.message).map(|message| tame(&message));
            if failures > self.plan.retries as usize {
                let why = why.unwrap_or("the simulator failed".into());
                bail!("{why} (attempt {failures}, in {ATTEMPTS}/)");
            }
            why.inspect(|why| retrying(why));
            self.run(cell, &result)?;
            if let Some(Brief { outcome: Outcome::OutOfBudget, message, .. }) = brief(&result) {
                bail!(tame(&message.unwrap_or_default()));
            }
        }
    }

    fn lock(&self, name: &str) -> Result<File> {
        let path = self.dir.join(ATTEMPTS).join(format!(".{name}.lock"));
        let lock = fs::create_dir_all(self.dir.join(ATTEMPTS)).and_then(|()| File::create(&path));
        let lock = lock.with_context(|| format!("cannot create {}", path.display()))?;
        ensure!(self.shutdown.wait_until(|| files::try_lock(&lock)), "interrupted");
        Ok(lock)
    }

    /// Waits for any run that a killed sweep has left in `result`, since that takes a while to end.
    fn wait_for_orphan(&self, result: &Path) -> Result<()> {
        if let Ok(console) = files::open_plain(&result.join(CONSOLE_LOG)) {
            ensure!(self.shutdown.wait_until(|| !files::is_locked(&console)), "interrupted");
            let _ = recover::if_ended(result);
        }
        Ok(())
    }

    /// Moves the cell's last attempt out of the way, and returns the number of failures in this
    /// round. They are counted on disk, or a cell that crashes its machine would do so for ever.
    fn set_aside(&self, cell: &Cell, last: Option<&Brief>) -> Result<usize> {
        let place = |kind: &str, n: usize| -> PathBuf {
            self.dir.join(ATTEMPTS).join(format!("{}.{}.{kind}-{n}", cell.name, self.plan.round))
        };
        let count = |kind| (1..).take_while(|&n| place(kind, n).exists()).count();
        let has_failed = last.is_none_or(|brief| {
            matches!(brief.outcome, Outcome::SimulatorError | Outcome::Running)
        });
        let kind = if has_failed { "failed" } else { "ended" };
        match fs::rename(self.dir.join(&cell.name), place(kind, count(kind) + 1)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            moved => moved
                .and_then(|()| files::sync_folder(&self.dir.join(ATTEMPTS)))
                .context("cannot set the last attempt aside")?,
        }
        Ok(count("failed"))
    }

    /// Parses a run's arguments, and checks that its files are those of the sweep's start.
    fn check_unchanged(&self, args: &[String], digests: Option<&Digests>) -> Result<RunSpec> {
        let (folder, mut spec) = (self.plan.folder(), keys::parse(args)?);
        checkpoint::adopt(&mut spec, folder)?;
        let kernel = preflight::kernel(&spec, self.install, folder)?;
        let now = Digester::new(self.install, folder).of(&spec, &kernel)?;
        let then = digests.cloned().unwrap_or_default();
        match digester::changed(&now, &then, &spec, self.is_elsewhere) {
            Some(what) => {
                bail!("{} has changed since the sweep was started; start it again", tame(&what))
            }
            None => Ok(spec),
        }
    }

    /// Returns `args` with the engine that earlier cells ran on, if `spec` leaves that open.
    fn on_same_engine(&self, args: &[String], spec: &RunSpec) -> Vec<String> {
        let engine = engine_question(spec).and_then(|question| self.engines.get(&question));
        let mut options = args.iter().take_while(|arg| *arg != "--");
        let auto = options.position(|option| option.starts_with("--engine="));
        let mut words = args.to_vec();
        if let Some(engine) = engine {
            words.splice(auto.map_or(0..0, |at| at..at + 1), [format!("--engine={engine}")]);
        }
        words
    }

    fn run(&self, cell: &Cell, result: &Path) -> Result<()> {
        let spec = self.check_unchanged(&cell.args, cell.digests.as_ref())?;
        let words = match &cell.setup {
            Some(setup) => setup::starting_from(&self.prepare(setup)?, &cell.args),
            None => self.on_same_engine(&cell.args, &spec),
        };
        self.start(&[vec![format!("--name={}", cell.short_name())], words].concat(), result)
    }

    /// Returns the checkpoint of a setup, which is run first if there is none. One that has failed
    /// is not run again until the sweep is.
    fn prepare(&self, setup: &Setup) -> Result<PathBuf> {
        let (path, name) =
            (setup::checkpoint(self.dir, setup), format!("setup-{}", setup.identity()));
        let _lock = self.lock(&name)?;
        let mut attempts = 1..=self.plan.retries + 1;
        while !path.exists() {
            let attempt =
                attempts.next().context("the simulator failed in each try of the setup")?;
            let shown = Path::new(ATTEMPTS).join(format!("{name}.{}.{attempt}", self.plan.round));
            let result = self.dir.join(&shown);
            self.wait_for_orphan(&result)?;
            if !result.exists() && !path.exists() {
                let spec = self.check_unchanged(&setup.args, setup.digests.as_ref())?;
                let args = self.on_same_engine(&setup.args, &spec);
                self.start(&setup::saving_to(&path, &args), &result)?;
            }
            ensure!(!self.shutdown.is_asked(), "interrupted");
            if let Some(Brief { outcome, message, .. }) = brief(&result) {
                let is_over = !matches!(
                    outcome,
                    Outcome::Ok | Outcome::SimulatorError | Outcome::Interrupted
                );
                let why = tame(&message.unwrap_or("its command failed".into()));
                ensure!(!is_over, "the setup has no checkpoint: {why} ({})", shown.display());
            }
        }
        Ok(path)
    }

    fn start(&self, args: &[String], result: &Path) -> Result<()> {
        let mut complaint = tempfile::tempfile_in(self.dir.join(ATTEMPTS))?;
        let mut command = Command::new(zerosim_sys::install::program()?);
        command.args(["run", "--quiet", "--out"]).arg(result).env_remove(logging::VARIABLE);
        command.args(args);
        command.current_dir(self.plan.folder()).stdin(Stdio::null()).stdout(Stdio::null());
        let status = self.shutdown.run(command.stderr(complaint.try_clone()?));
        status.with_context(|| format!("cannot run in {}", self.plan.folder().display()))?;
        if !result.exists() && !self.shutdown.is_asked() {
            let mut why = String::new();
            complaint.rewind().and_then(|()| complaint.take(4096).read_to_string(&mut why))?;
            bail!(tame(why.trim_start_matches("0sim: ")));
        }
        Ok(())
    }
}
