//! `0sim sweep`: reads a sweep file, saves its plan, and has that run here, by the queue or by Slurm.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use zerosim_model::sweep::{FORMAT, FORMAT_WITH_SETUP, Plan};
use zerosim_runner::digester::Digester;
use zerosim_runner::preflight::{self, PreflightError};
use zerosim_sys::files::{self, BadFile, Readers};
use zerosim_sys::install::Install;
use zerosim_sys::machine::Machine;
use zerosim_sys::shutdown::Shutdown;
use zerosim_sys::{say, toml_file};

use crate::queue;
use crate::sweep::file::SweepFile;
use crate::sweep::home::{self, COPY, Home, Source};
use crate::sweep::migrate::migrate;
use crate::sweep::progress::Tally;
use crate::sweep::{drive, matrix, setup, slurm};

#[derive(Args)]
pub struct SweepArgs {
    /// A TOML file with options of `0sim run`, a [matrix] of them, and repeats
    pub file: PathBuf,
    /// The sweep's directory [default: the file's name, in ./0sim-results]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Add it to the queue, print its number there, and return
    #[arg(long, group = "mode")]
    pub queue: bool,
    /// Send it to Slurm as a job array, print the job's number, and return
    #[arg(long, group = "mode")]
    pub slurm: bool,
    /// Print the runs that are missing, and make none
    #[arg(long, group = "mode")]
    pub dry_run: bool,
    /// Only check the file, without looking at the machine
    #[arg(long, group = "mode")]
    pub check: bool,
    /// More options for sbatch
    #[arg(last = true, requires = "slurm", conflicts_with_all = ["queue", "dry_run", "check"])]
    pub sbatch_options: Vec<OsString>,
}

/// What becomes of a sweep's plan.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode<'a> {
    Here,
    Queue,
    /// It has more options for sbatch.
    Slurm(&'a [OsString]),
    List,
}

/// A sweep file that has been read.
pub struct Job<'a> {
    /// What errors call it.
    pub shown: PathBuf,
    /// Its real path.
    pub path: PathBuf,
    /// The name of its directory, unless there is an `out`.
    pub stem: String,
    pub text: String,
    pub out: Option<&'a Path>,
}

pub fn run(args: &SweepArgs) -> Result<u8> {
    let read = || Ok((toml_file::read_text(&args.file)?, args.file.canonicalize()?));
    let (text, path) = read().map_err(|error: anyhow::Error| BadFile::new(&args.file, error))?;
    let stem = args.file.file_stem().unwrap_or_default().to_string_lossy().into();
    let job = Job { shown: args.file.clone(), path, stem, text, out: args.out.as_deref() };
    let mode = match (args.queue, args.slurm, args.dry_run) {
        _ if args.check => return Ok(plan(&job, None, &Install::locate()?).map(|_| 0)?),
        (true, ..) => Mode::Queue,
        (_, true, _) => Mode::Slurm(&args.sbatch_options),
        (.., true) => Mode::List,
        _ => Mode::Here,
    };
    start(&job, mode).map(|(status, _)| status)
}

/// Returns the exit status, and the sweep's directory as the user would write it.
pub fn start(job: &Job, mode: Mode) -> Result<(u8, PathBuf)> {
    let cwd = std::env::current_dir().map_err(PreflightError::NoCwd)?;
    let install = Install::locate()?;
    let mut plan = plan(job, Some(mode), &install)?;
    if let Mode::Slurm(_) = mode {
        slurm::check()?;
    }
    let spool = (mode == Mode::Queue).then(queue::Spool::open).transpose()?;

    let lock = (mode != Mode::List).then(|| home::lock(&cwd, job.out));
    let source = Source { path: &plan.file, text: &job.text };
    let Home { shown, dir, plan: stored } = home::find(&cwd, job.out, &job.stem, &source)?;
    if let Some(mut stored) = stored {
        migrate(&mut stored, &dir, plan.folder(), &install);
        plan.succeed(stored);
    }
    if mode == Mode::List {
        return list(&dir, &plan).map(|()| (0, shown));
    }
    save(&mut plan, &job.text, &dir).map_err(|error| BadFile::new(shown.clone(), error))?;
    drop(lock);

    let status = match (spool, mode) {
        (Some(spool), _) => queue::add(&spool, &dir).map(|()| 0),
        (_, Mode::Slurm(options)) => slurm::submit(&dir, &plan, options).map(|()| 0),
        _ => drive(&dir, None, &Shutdown::on_signals()?),
    };
    say!("0sim: results  {}", shown.display());
    Ok((status?, shown))
}

/// With no `mode`, the machine is not looked at. This changes the working directory to the file's
/// folder, from which its paths start.
fn plan(job: &Job, mode: Option<Mode>, install: &Install) -> Result<Plan, BadFile> {
    let plan = || {
        let file = SweepFile::parse(&job.text)?;
        ensure!(job.path.to_str().is_some(), "its path is not in UTF-8");
        let format = if file.setup.is_some() { FORMAT_WITH_SETUP } else { FORMAT };
        let mut plan = Plan {
            format,
            file: job.path.clone(),
            round: 1,
            retries: file.retries,
            ..Plan::default()
        };
        std::env::set_current_dir(plan.folder())?;

        let (machine, here) = (Machine::probe()?, Path::new(""));
        let mut digester = Digester::new(install, here);
        plan.cells = matrix::cells(&file, &mut |run| {
            let kernel = match mode {
                None => return Ok(None),
                // Check only the kernel, since a cluster's nodes may differ from this machine.
                Some(Mode::Slurm(_)) => preflight::kernel(run, install, here)?,
                _ => preflight::check(run, &machine, install)?.target.kernel,
            };
            digester.of(run, &kernel).map(Some)
        })?;
        Ok(plan)
    };
    plan().map_err(|error| BadFile::new(&job.shown, error))
}

fn save(plan: &mut Plan, text: &str, dir: &Path) -> Result<()> {
    let real = std::fs::create_dir_all(dir).and_then(|()| dir.canonicalize());
    let real = plan.dir.insert(real.context("cannot write there; choose another --out")?).clone();
    plan.save(dir).context("cannot write there; choose another --out")?;
    if plan.file != real.join(COPY) {
        files::publish(&dir.join(COPY), text, Readers::AsUmaskSays)?;
    }
    Ok(())
}

fn list(dir: &Path, plan: &Plan) -> Result<()> {
    let (tally, missing) = Tally::of(dir, plan.cells.iter());
    let mut stdout = io::stdout().lock();
    let mut show = |args: &[String], name: &str| -> Result<()> {
        let args = shlex::try_join(args.iter().map(String::as_str))?;
        Ok(writeln!(stdout, "0sim run {args} # {name}")?)
    };
    let mut checkpoints = HashSet::new();
    for cell in &missing {
        let Some(setup) = &cell.setup else {
            show(&cell.args, &cell.name)?;
            continue;
        };
        let path = setup::checkpoint(dir, setup);
        if !path.exists() && checkpoints.insert(path.clone()) {
            show(&setup::saving_to(&path, &setup.args), "setup")?;
        }
        show(&setup::starting_from(&path, &cell.args), &cell.name)?;
    }
    say!("0sim: {} of {} runs are missing", missing.len(), tally.total);
    Ok(())
}
