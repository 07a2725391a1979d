//! The guard: a service that pauses a target before it uses up what its platform needs.
//!
//! Each session reports its QEMU, which the guard moves into a cgroup and can then freeze. All that
//! matters is kept in that cgroup, so a guard that is killed and restarted carries on. The guard
//! is locked in memory, starts no process and touches no file system that could stall.

mod cgroup;
mod policy;

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use rustix::mm::{MlockAllFlags, mlockall};
use sd_notify::NotifyState;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use zerosim_model::budget::{Budget, Gauge, Holdings, Level, Standing};
use zerosim_shared::procfs::Counters;
use zerosim_shared::sync::lock;
use zerosim_sys::{appliance, wire};

use self::cgroup::{Cgroup, Tree};
use self::policy::Account;
use crate::budget;

pub const SOCKET: &str = "/run/zerosim-guard/socket";

const CALM: Duration = Duration::from_millis(500);
const ALERT: Duration = Duration::from_millis(100);
/// The guard is alert while a budget has under this many times its reserve.
const ALERT_RESERVES: u64 = 4;

/// What a session tells the guard about its target, twice a second.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub qemu: u32,
    pub name: String,
    /// The gauges of the file systems that the target writes to.
    pub gauges: Vec<Gauge>,
    pub written_bytes: u64,
    /// Why the target is paused, from the guard's last answer. A restarted guard learns it from
    /// here.
    pub paused: Option<Gauge>,
    pub resume: bool,
}

struct Guarded {
    cgroup: Cgroup,
    report: Report,
    account: Account,
    paused: Option<Gauge>,
}

struct Guard {
    tree: Tree,
    gauges: Vec<Gauge>,
    /// The guarded targets, keyed by the process id of their QEMU.
    targets: HashMap<u32, Guarded>,
}

pub fn run() -> Result<()> {
    mlockall(MlockAllFlags::CURRENT).context("cannot lock the guard in memory")?;
    mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT)?;
    let tree = Tree::take().context("the guard needs its systemd unit, for a cgroup of its own")?;
    let guard = Guard { tree, gauges: budget::platform()?, targets: HashMap::new() };
    let guard: &Mutex<Guard> = Box::leak(Box::new(Mutex::new(guard)));
    let listener = listen().with_context(|| format!("cannot listen on {SOCKET}"))?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = thread::Builder::new().spawn(move || serve(guard, &stream));
        }
    });
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    loop {
        let gauges = budget::platform()?;
        let is_alert = gauges.iter().any(|gauge| gauge.free / ALERT_RESERVES < gauge.reserve);
        lock(guard).patrol(gauges);
        thread::sleep(if is_alert { ALERT } else { CALM });
    }
}

fn listen() -> io::Result<UnixListener> {
    let _ = fs::remove_file(SOCKET);
    let listener = UnixListener::bind(SOCKET)?;
    chown(SOCKET, None, appliance::account().map(|(_, group)| group))?;
    fs::set_permissions(SOCKET, Permissions::from_mode(0o660)).map(|()| listener)
}

/// Answers one session's reports until it hangs up. The lock is never held while waiting for the
/// session.
fn serve(guard: &Mutex<Guard>, stream: &UnixStream) {
    let Ok(first) = wire::receive::<Report>(stream) else { return };
    let qemu = first.qemu;
    if let Err(error) = check_parent(stream, qemu).and_then(|()| lock(guard).adopt(first)) {
        return warn!("Cannot guard process {qemu}: {error:#}");
    }
    let mut next = None;
    loop {
        let standing = lock(guard).answer(qemu, next.take());
        match wire::ask(stream, &standing) {
            Ok(report) => next = Some(report),
            Err(_) => break,
        }
    }
    lock(guard).targets.remove(&qemu);
}

/// Checks that `child` is a child of the peer. Otherwise a member of the group `zerosim` could get
/// root to move and freeze any process.
fn check_parent(stream: &UnixStream, child: u32) -> Result<()> {
    let peer = rustix::net::sockopt::socket_peercred(stream)?.pid.as_raw_nonzero().get();
    let parent = Counters::read(format!("/proc/{child}/status"))?.get("PPid");
    ensure!(u64::try_from(peer) == Ok(parent), "it is no child of process {peer}, which asked");
    Ok(())
}

impl Guard {
    fn adopt(&mut self, report: Report) -> Result<()> {
        ensure!(!self.targets.contains_key(&report.qemu), "it is guarded already");
        // An entry may outlive its process, and must not get to freeze the next one.
        let is_held =
            |cgroup: &Cgroup| self.targets.values().any(|target| target.cgroup == *cgroup);
        let cgroup = self.tree.adopt(report.qemu, is_held)?;
        let paused = cgroup.is_frozen().then(|| report.paused.or(self.tightest())).flatten();
        self.targets
            .insert(report.qemu, Guarded { cgroup, report, paused, account: Account::default() });
        Ok(())
    }

    fn tightest(&self) -> Option<Gauge> {
        self.gauges.iter().copied().min_by_key(Gauge::slack)
    }

    fn answer(&mut self, qemu: u32, report: Option<Report>) -> Standing {
        let Some(target) = self.targets.get_mut(&qemu) else { return Standing::default() };
        if let Some(report) = report {
            target.report = report;
        }
        let gauges = [&self.gauges[..], &target.report.gauges[..]].concat();
        if target.report.resume && target.paused.is_some() {
            target.resume(&gauges);
        }
        Standing { paused: target.paused, holdings: target.holdings(), gauges }
    }

    fn patrol(&mut self, gauges: Vec<Gauge>) {
        for gauge in gauges.iter().filter(|gauge| gauge.level() != Level::Ample) {
            let is_as_bad =
                |old: &Gauge| old.budget == gauge.budget && old.level() >= gauge.level();
            if !self.gauges.iter().any(is_as_bad) {
                warn!("{gauge}");
            }
        }
        self.gauges = gauges;

        let own = self.targets.values().flat_map(|target| &target.report.gauges);
        if !self.gauges.iter().chain(own).any(|gauge| gauge.level() >= Level::Short) {
            return self
                .targets
                .values_mut()
                .for_each(|target| target.account = Account::default());
        }
        let all: Vec<_> = self.targets.values().map(Guarded::holdings).collect();
        for (target, own) in self.targets.values_mut().zip(&all) {
            let gauges = [&self.gauges[..], &target.report.gauges[..]].concat();
            if let (Some(gauge), None) = (target.account.judge(&gauges, own, &all), target.paused) {
                target.pause(gauge);
            }
        }
    }
}

impl Guarded {
    fn holdings(&self) -> Holdings {
        Holdings { written: self.report.written_bytes, ..self.cgroup.holdings() }
    }

    fn pause(&mut self, gauge: Gauge) {
        let may_swap = matches!(gauge.budget, Budget::Memory | Budget::Pressure | Budget::Results);
        match self.cgroup.freeze(may_swap) {
            Ok(()) => {
                warn!("Paused {:?}: {gauge}", self.report.name);
                self.paused = Some(gauge);
            }
            Err(error) => warn!("Cannot pause {:?}: {error}", self.report.name),
        }
    }

    fn resume(&mut self, gauges: &[Gauge]) {
        if let Some(&gauge) = gauges.iter().find(|gauge| gauge.level() >= Level::Short) {
            self.paused = Some(gauge);
        } else if self.cgroup.thaw().is_ok() {
            info!("Resumed {:?}", self.report.name);
            self.paused = None;
        }
    }
}
