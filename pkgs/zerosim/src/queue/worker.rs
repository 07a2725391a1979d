//! Runs the queue's sweeps, one at a time.
//!
//! On an appliance the worker is root. It reads no job: it starts a process as the file's owner,
//! and that reads it.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::Mode;
use tracing::{info, warn};
use zerosim_model::sweep::SWEEP_JSON;
use zerosim_sys::shutdown::Shutdown;
use zerosim_sys::{files, tool};

use super::spool::{Job, Spool, Stage, Ticket};
use crate::sweep;

const LOCK: &str = "worker.lock";
const POLL: Duration = Duration::from_secs(2);
/// How many jobs that are over stay in the list.
const HISTORY: usize = 50;

/// Starts the user's own worker, which ends after the last job. On an appliance this does nothing,
/// since the worker is a service there.
pub fn start(spool: &Spool) -> Result<()> {
    if !spool.is_shared {
        let mut command = Command::new(zerosim_sys::install::program()?);
        command.args(["internal", "queue"]).current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        tool::in_own_session(&mut command).spawn().context("cannot start the queue")?;
    }
    Ok(())
}

pub fn is_running(spool: &Spool) -> bool {
    if spool.is_shared {
        let mut systemctl = Command::new("systemctl");
        return tool::call(systemctl.args(["is-active", "zerosim-queue.service"])).is_ok();
    }
    File::open(spool.dir.join(LOCK)).is_ok_and(|lock| files::is_locked(&lock))
}

pub fn serve() -> Result<()> {
    let (spool, shutdown) = (Spool::open()?, Shutdown::on_signals()?);
    // Wait for the lock, and do not give up: a worker that is about to end may have missed the job
    // that we were started for.
    let lock = (!spool.is_shared).then(|| File::create(spool.dir.join(LOCK))).transpose()?;
    shutdown.wait_until(|| lock.as_ref().is_none_or(files::try_lock));
    while !shutdown.is_asked() {
        let (waiting, over): (Vec<_>, Vec<_>) =
            spool.tickets()?.into_iter().partition(|ticket| ticket.stage == Stage::Waiting);
        for &ticket in over.iter().rev().skip(HISTORY) {
            let _ = fs::remove_file(spool.path(ticket));
        }
        match waiting.first() {
            Some(&ticket) => attend(&spool, ticket, &shutdown)?,
            None if spool.is_shared => std::thread::sleep(POLL),
            None => break,
        }
    }
    Ok(())
}

fn attend(spool: &Spool, ticket: Ticket, shutdown: &Shutdown) -> Result<()> {
    info!("Starting sweep {}", ticket.id);
    let ran = command(spool, ticket).and_then(|mut command| Ok(shutdown.run(&mut command)?));
    match ran {
        // An interrupted sweep stays first in the queue, for the next worker.
        _ if shutdown.is_asked() => return Ok(()),
        Ok(status) => info!("Sweep {} has ended: {status}", ticket.id),
        Err(error) => warn!("Cannot run sweep {}: {error:#}", ticket.id),
    }
    match spool.advance(ticket, Stage::Ended) {
        Err(_) if !spool.path(ticket).exists() => Ok(()),
        // If the rename fails, as when a folder has taken the new name, remove the job instead.
        advanced => Ok(advanced.or_else(|_| fs::remove_file(spool.path(ticket)))?),
    }
}

fn command(spool: &Spool, ticket: Ticket) -> Result<Command> {
    let file = files::open_plain(&spool.path(ticket))?;
    let (owner, program) = (file.metadata()?, zerosim_sys::install::program()?);
    ensure!(owner.nlink() == 1, "its file is a link to another");
    ensure!(owner.mode() & 0o022 == 0, "others than its owner can write to its file");
    let mut command = Command::new(&program);
    if spool.is_shared {
        command = Command::new("setpriv");
        command.args([format!("--reuid={}", owner.uid()), format!("--regid={}", owner.gid())]);
        command.args(["--init-groups", "--pdeathsig=keep"]).arg(program);
    }
    // Pass the open file that was checked, since its name may lead to another by now.
    command.args(["internal", "queued", &ticket.id.to_string()]).stdin(file);
    Ok(command)
}

/// Runs the job whose file is on standard input. The worker has started this process as the job's
/// owner.
pub fn run_job(id: u32) -> Result<u8> {
    let spool = Spool::open()?;
    let file = File::from(rustix::io::dup(std::io::stdin())?);
    let job = Job::read(&file)?;
    // The lock tells `0sim queue` that the job runs. Wait for it, since whoever checks holds it for
    // an instant.
    let _ = rustix::fs::flock(&file, rustix::fs::FlockOperation::LockExclusive);

    // SAFETY: nothing has started a thread yet.
    unsafe { take_environment(&job, spool.is_shared) };
    take_umask(&job)?;
    let path = spool.log(&job);
    let log = File::options().append(true).create(true).open(&path);
    rustix::stdio::dup2_stderr(log.with_context(|| format!("cannot write {}", path.display()))?)?;

    let mut shutdown = Shutdown::on_signals()?;
    shutdown.ticket = Some(spool.path(Ticket { id, stage: Stage::Waiting }));
    sweep::drive(&job.dir, None, &shutdown)
}

/// Replaces the environment with the job's, so that nothing is left from whoever started the
/// worker.
///
/// # Safety
///
/// The process must have one thread.
unsafe fn take_environment(job: &Job, is_service: bool) {
    let mut environment = job.environment.clone();
    // Append the service's `PATH`, since an upgrade of the appliance may have removed the programs
    // on the member's.
    if let Some(own) = std::env::var("PATH").ok().filter(|_| is_service) {
        environment
            .entry("PATH".into())
            .and_modify(|path| *path += &format!(":{own}"))
            .or_insert(own);
    }
    // SAFETY: no other thread can be reading the environment.
    unsafe {
        std::env::vars_os().for_each(|(name, _)| std::env::remove_var(name));
        environment.iter().for_each(|(name, value)| std::env::set_var(name, value));
    }
}

/// Adopts the umask that the user had when they queued the job. It is worked out from the mode of
/// the plan that they saved then.
fn take_umask(job: &Job) -> Result<()> {
    let plan = job.dir.join(SWEEP_JSON);
    let mode = plan.metadata().with_context(|| format!("cannot read {}", plan.display()))?.mode();
    let allowed = (mode & 0o666) | (mode & 0o444) >> 2;
    rustix::process::umask(Mode::from_raw_mode(!allowed & 0o777));
    Ok(())
}
