//! `0sim queue`: sweeps that run one after another, with nobody logged in.

mod spool;
pub mod worker;

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use serde::Serialize;
use zerosim_model::sweep::Plan;
use zerosim_sys::shutdown::Shutdown;
use zerosim_sys::{files, say};

pub use self::spool::Spool;
use self::spool::{Job, Stage, Ticket};
use crate::sweep::progress::{Tally, roughly};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct QueueArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Option<QueueCommand>,
}

#[derive(Subcommand)]
pub enum QueueCommand {
    /// Take sweeps out of the queue, and end their runs; their results stay
    Cancel {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<u32>,
    },
    /// Go on after a reboot; an appliance does that by itself
    Resume,
}

#[derive(Debug, thiserror::Error)]
pub enum QueueError {
    #[error("no sweep with the number {0} is waiting or running; see 0sim queue")]
    NotQueued(u32),
    #[error("sweep {0} is another member's")]
    NotYours(u32),
    #[error("{0}")]
    Standstill(&'static str),
}

#[derive(Serialize)]
struct Row {
    id: u32,
    state: &'static str,
    uid: Option<u32>,
    results: Option<PathBuf>,
    /// The sweep's progress, or `None` if its results cannot be read.
    runs: Option<Tally>,
    left_s: Option<f64>,
}

pub fn run(args: &QueueArgs) -> Result<()> {
    let spool = Spool::open()?;
    match &args.command {
        None => list(&spool, args.json),
        Some(QueueCommand::Cancel { ids }) => cancel(&spool, ids),
        Some(QueueCommand::Resume) if worker::is_running(&spool) => Ok(()),
        Some(QueueCommand::Resume) if spool.is_shared => {
            Err(QueueError::Standstill(standstill(&spool)).into())
        }
        Some(QueueCommand::Resume) => worker::start(&spool),
    }
}

/// Queues a sweep, and prints its job's number. A sweep that is in the queue already keeps its
/// place.
pub fn add(spool: &Spool, dir: &Path) -> Result<()> {
    let is_same = |row: &Row| row.state == "waiting" && row.results.as_deref() == Some(dir);
    let rows = spool.tickets()?.into_iter().filter(|ticket| ticket.stage == Stage::Waiting);
    let id = match rows.map(|ticket| Row::of(spool, ticket)).find(is_same) {
        Some(row) => row.id,
        None => spool.add(&Job::new(dir))?,
    };
    worker::start(spool)?;
    if spool.is_shared && !worker::is_running(spool) {
        say!("0sim: {}", standstill(spool));
    }
    Ok(writeln!(io::stdout(), "{id}")?)
}

fn standstill(spool: &Spool) -> &'static str {
    match spool.is_shared {
        true => "the queue stands still; see systemctl status zerosim-queue",
        false => "the queue stands still; run 0sim queue resume",
    }
}

impl Row {
    fn of(spool: &Spool, ticket: Ticket) -> Self {
        let file = files::open_plain(&spool.path(ticket)).ok();
        let results = file.as_ref().and_then(|file| Job::read(file).ok()).map(|job| job.dir);
        let tally = |dir: &PathBuf| Some(Tally::of(dir, Plan::read(dir).ok()?.cells.iter()).0);
        let runs = results.as_ref().and_then(tally);
        let state = match (ticket.stage, &runs) {
            _ if file.as_ref().is_some_and(files::is_locked) => "running",
            (Stage::Waiting, _) => "waiting",
            (Stage::Cancelled, _) => "cancelled",
            (Stage::Ended, Some(runs)) if runs.done == runs.total => "done",
            (Stage::Ended, Some(_)) => "incomplete",
            (Stage::Ended, None) => "ended",
        };
        let left_s = runs.as_ref().filter(|_| ticket.stage == Stage::Waiting);
        let left_s = left_s.and_then(Tally::seconds_left);
        let uid = file.and_then(|file| file.metadata().ok()).map(|owner| owner.uid());
        Self { id: ticket.id, state, uid, results, runs, left_s }
    }
}

fn list(spool: &Spool, as_json: bool) -> Result<()> {
    let rows: Vec<_> = spool.tickets()?.into_iter().map(|ticket| Row::of(spool, ticket)).collect();
    let mut stdout = io::stdout().lock();
    if as_json {
        return Ok(writeln!(stdout, "{:#}", serde_json::json!({ "sweeps": rows }))?);
    }
    if rows.is_empty() {
        return Ok(writeln!(stdout, "The queue is empty; add to it with 0sim sweep --queue FILE")?);
    }
    let mut line = |[id, state, runs, failed, left, results]: [&str; 6]| {
        writeln!(stdout, "{id:>4}  {state:<10}  {runs:>9}  {failed:>6}  {left:>9}  {results}")
    };
    line(["ID", "STATE", "RUNS", "FAILED", "LEFT", "RESULTS"])?;
    for row in &rows {
        let runs = row.runs.as_ref().map(|runs| format!("{}/{}", runs.done, runs.total));
        let failed = row.runs.as_ref().map(|runs| runs.failed.to_string());
        let results =
            row.results.as_ref().map(|dir| dir.to_string_lossy().replace(char::is_control, "?"));
        let cells = [runs, failed, row.left_s.map(roughly), results];
        let [runs, failed, left, results] = cells.each_ref().map(|c| c.as_deref().unwrap_or("-"));
        line([&row.id.to_string(), row.state, runs, failed, left, results])?;
    }
    if rows.iter().any(|row| row.state == "waiting") && !worker::is_running(spool) {
        say!("0sim: {}", standstill(spool));
    }
    Ok(())
}

/// Cancels sweeps, and returns once their runs have ended. Their results stay.
fn cancel(spool: &Spool, ids: &[u32]) -> Result<()> {
    let mut tickets: Vec<_> = ids.iter().map(|&id| Ticket { id, stage: Stage::Waiting }).collect();
    let known = spool.tickets()?;
    if let Some(ticket) = tickets.iter().find(|ticket| !known.contains(ticket)) {
        return Err(QueueError::NotQueued(ticket.id).into());
    }
    // Cancel the last first, or it would start as soon as an earlier one ends.
    tickets.sort_by(|a, b| b.cmp(a));
    tickets.dedup();
    let shutdown = Shutdown::on_signals()?;
    for ticket in tickets {
        let file = files::open_plain(&spool.path(ticket));
        match spool.advance(ticket, Stage::Cancelled) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(QueueError::NotYours(ticket.id).into());
            }
            cancelled => cancelled?,
        }
        shutdown.wait_until(|| !file.as_ref().is_ok_and(files::is_locked));
    }
    Ok(())
}
