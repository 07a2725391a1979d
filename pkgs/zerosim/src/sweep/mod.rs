//! Sweeps: a matrix of runs from one file.
//!
//! The `file` is multiplied out into a plan, which is saved in the sweep's directory. Each of its
//! cells is one `0sim run`. This process, the queue and Slurm all drive them through `cell`.

mod cell;
pub mod file;
pub mod home;
pub mod matrix;
pub mod migrate;
mod notices;
pub mod progress;
pub mod setup;
pub mod slurm;

use std::path::Path;

use anyhow::Result;
use zerosim_model::result::Outcome;
use zerosim_model::sweep::{Cell, Plan};
use zerosim_model::text::tame;
use zerosim_sys::install::Install;
use zerosim_sys::shutdown::Shutdown;
use zerosim_sys::status;

use self::cell::Runner;
use self::migrate::migrate;
use self::notices::Notices;
use self::progress::{Display, Tally, roughly};

/// Runs the missing cells of a saved plan, or those of one task.
pub fn drive(dir: &Path, task: Option<usize>, shutdown: &Shutdown) -> Result<u8> {
    let (mut plan, install) = (Plan::read(dir)?, Install::locate()?);
    let folder = plan.folder().to_owned();
    if migrate(&mut plan, dir, &folder, &install) {
        plan.save(dir)?;
    }
    let is_ours = |cell: &&Cell| task.is_none_or(|task| cell.task == task);
    let (mut tally, missing) = Tally::of(dir, plan.cells.iter().filter(is_ours));
    let mut runner = Runner::new(dir, &plan, &install, shutdown, task.is_some());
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
            runner.complete(cell, |why| display.say(&format!("{cell}: again, after: {why}")));
        if answer.is_err() && shutdown.is_asked() {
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
        true if shutdown.is_asked() => status::INTERRUPTED,
        true => status::SIMULATOR,
        false => u8::from(failed > 0),
    })
}
