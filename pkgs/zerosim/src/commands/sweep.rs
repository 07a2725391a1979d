//! `0sim sweep`: reads a sweep file, saves its plan, and has that run here, by the queue or by Slurm.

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
use crate::sweep::{drive, matrix, slurm};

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

pub fn run(args: &SweepArgs) -> Result<u8> {
    let cwd = std::env::current_dir().map_err(PreflightError::NoCwd)?;
    let install = Install::locate()?;
    let (mut plan, text) =
        read(args, &install).map_err(|error| BadFile::new(args.file.clone(), error))?;
    if args.check {
        return Ok(0);
    }
    if args.slurm {
        slurm::check()?;
    }
    let spool = args.queue.then(queue::Spool::open).transpose()?;

    let lock = (!args.dry_run).then(|| home::lock(&cwd, args.out.as_deref()));
    let stem = args.file.file_stem().unwrap_or_default().to_string_lossy();
    let source = Source { path: &plan.file, text: &text };
    let Home { shown, dir, plan: stored } = home::find(&cwd, args.out.as_deref(), &stem, &source)?;
    if let Some(mut stored) = stored {
        migrate(&mut stored, &dir, plan.folder(), &install);
        plan.succeed(stored);
    }
    if args.dry_run {
        return list(&dir, &plan).map(|()| 0);
    }
    save(&mut plan, &text, &dir).map_err(|error| BadFile::new(shown.clone(), error))?;
    drop(lock);

    let status = match spool {
        Some(spool) => queue::add(&spool, &dir).map(|()| 0),
        None if args.slurm => slurm::submit(&dir, &plan, &args.sbatch_options).map(|()| 0),
        None => drive(&dir, None, &Shutdown::on_signals()?),
    };
    say!("0sim: results  {}", shown.display());
    status
}

/// Reads the sweep file, and returns its plan and its text. This changes the working directory to
/// the file's folder, from which its paths start.
fn read(args: &SweepArgs, install: &Install) -> Result<(Plan, String)> {
    let text = toml_file::read_text(&args.file)?;
    let file = SweepFile::parse(&text)?;
    let path = args.file.canonicalize()?;
    ensure!(path.to_str().is_some(), "its path is not in UTF-8");
    let format = if file.setup.is_some() { FORMAT_WITH_SETUP } else { FORMAT };
    let mut plan = Plan { format, file: path, round: 1, retries: file.retries, ..Plan::default() };
    std::env::set_current_dir(plan.folder())?;

    let (machine, here) = (Machine::probe()?, Path::new(""));
    let mut digester = Digester::new(install, here);
    plan.cells = matrix::cells(&file, &mut |run| {
        let kernel = match (args.check, args.slurm) {
            (true, _) => return Ok(None),
            // Check only the kernel, since a cluster's nodes may differ from this machine.
            (_, true) => preflight::kernel(run, install, here)?,
            _ => preflight::check(run, &machine, install)?.target.kernel,
        };
        digester.of(run, &kernel).map(Some)
    })?;
    Ok((plan, text))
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
    for cell in &missing {
        let args = shlex::try_join(cell.args.iter().map(String::as_str))?;
        writeln!(stdout, "0sim run {args} # {}", cell.name)?;
    }
    say!("0sim: {} of {} runs are missing", missing.len(), tally.total);
    Ok(())
}
