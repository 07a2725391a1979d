//! `0sim sweep`: a matrix of runs from one file.
//!
//! The `file` is multiplied out into a `plan`, which is saved in the sweep's directory. Each of its
//! cells is one `0sim run`. This process, the queue and Slurm all drive them through `cell`.

mod cell;
mod file;
mod home;
mod matrix;
mod migrate;
mod notices;
pub mod plan;
pub mod progress;
mod slurm;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::cell::ATTEMPTS;
use self::cell::Runner;
use self::file::SweepFile;
use self::home::{COPY, Home, Source};
use self::migrate::migrate;
use self::notices::Notices;
use self::plan::{Cell, Plan};
use self::progress::{Display, Tally, roughly};
use crate::cli::SweepArgs;
use crate::digests::Digester;
use crate::files::{self, Readers};
use crate::halt::Halt;
use crate::install::Install;
use crate::limits::Refusal;
use crate::machine::Machine;
use crate::result::{Outcome, status};
use crate::run::text::tame;
use crate::{preflight, queue, toml_file};

pub fn run(args: &SweepArgs) -> Result<u8> {
    let cwd = std::env::current_dir().map_err(Refusal::NoCwd)?;
    let install = Install::locate()?;
    let (mut plan, text) =
        read(args, &install).map_err(|error| Refusal::Settings(args.file.clone(), error))?;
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
    save(&mut plan, &text, &dir).map_err(|error| Refusal::Settings(shown.clone(), error))?;
    drop(lock);

    let status = match spool {
        Some(spool) => queue::add(&spool, &dir).map(|()| 0),
        None if args.slurm => slurm::submit(&dir, &plan, &args.sbatch_options).map(|()| 0),
        None => drive(&dir, None, &Halt::on_signals()?),
    };
    say!("0sim: results  {}", shown.display());
    status
}

/// Enters the file's folder, from which its paths start.
fn read(args: &SweepArgs, install: &Install) -> Result<(Plan, String)> {
    let text = toml_file::read_text(&args.file)?;
    let file = SweepFile::parse(&text)?;
    let path = args.file.canonicalize()?;
    ensure!(path.to_str().is_some(), "its path is not in UTF-8");
    let mut plan = Plan {
        format: plan::FORMAT,
        file: path,
        round: 1,
        retries: file.retries,
        ..Plan::default()
    };
    std::env::set_current_dir(plan.folder())?;

    let (machine, here) = (Machine::probe()?, Path::new(""));
    let mut digester = Digester::new(install, here);
    plan.cells = matrix::cells(&file, &mut |run| {
        let kernel = match (args.check, args.slurm) {
            (true, _) => return Ok(None),
            // A cluster's nodes are not this machine.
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

/// Runs the missing cells of a saved plan, or those of one task.
pub fn drive(dir: &Path, task: Option<usize>, halt: &Halt) -> Result<u8> {
    let (mut plan, install) = (Plan::read(dir)?, Install::locate()?);
    let folder = plan.folder().to_owned();
    if migrate(&mut plan, dir, &folder, &install) {
        plan.save(dir)?;
    }
    let is_ours = |cell: &&Cell| task.is_none_or(|task| cell.task == task);
    let (mut tally, missing) = Tally::of(dir, plan.cells.iter().filter(is_ours));
    let mut runner = Runner::new(dir, &plan, &install, halt, task.is_some());
    let (display, mut notices) = (Display::start(), Notices::default());
    for cell in plan.cells.iter().filter(is_ours) {
        if let Some(brief) = cell::answer(dir, cell) {
            runner.keep_to_engine_of(cell, &brief);
            notices.of(cell, &brief).iter().for_each(|line| display.say(line));
        }
    }

    for (cell, number) in missing.into_iter().zip(tally.done + 1..) {
        display.running(cell, number, &tally);
        let answer =
            runner.settle(cell, |why| display.say(&format!("{cell}: again, after: {why}")));
        if answer.is_err() && halt.is_asked() {
            break;
        }
        tally.add(cell, answer.as_ref().ok());
        display.say(&match &answer {
            Ok(brief) if brief.outcome == Outcome::Ok => {
                format!("{cell}: ok in {}", roughly(brief.time.wall_s))
            }
            Ok(brief) => {
                let why = brief.message.as_deref().unwrap_or("the command failed");
                format!("{cell}: {} ({})", tame(why), cell.name)
            }
            Err(error) => format!("{cell}: no result: {error:#}"),
        });
        if let Ok(brief) = answer {
            runner.keep_to_engine_of(cell, &brief);
            notices.of(cell, &brief).iter().for_each(|line| display.say(line));
        }
    }
    display.close();

    let Tally { total, done, failed, .. } = tally;
    let mut summary = format!("{} of {total} runs are ok", done - failed);
    if failed > 0 {
        summary += &format!(", {failed} failed");
    }
    if done < total {
        summary += &format!(", {} missing; run the sweep again for those", total - done);
    }
    notices.summary().iter().chain([&summary]).for_each(|line| display.say(line));
    Ok(match done < total {
        true if halt.is_asked() => status::INTERRUPTED,
        true => status::SIMULATOR,
        false => u8::from(failed > 0),
    })
}
