//! Reports a target to the guard, and reconnects whenever the guard is restarted.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use zerosim_model::budget::{Budget, Standing};
use zerosim_model::settings::{Target, View};
use zerosim_shared::procfs::Counters;
use zerosim_sys::sync::lock;
use zerosim_sys::wire;

use crate::budget;
use crate::guard::{Report, SOCKET};

const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct GuardClient {
    output_bytes: AtomicU64,
    resumes_asked: AtomicU32,
    /// The guard's last answer, and how many requests to resume it had heard by then.
    heard: Mutex<(Option<Standing>, u32)>,
}

impl GuardClient {
    /// Starts reporting, until the client is dropped. The reports come from a separate thread, as
    /// measuring a file system may stall.
    pub fn start(qemu: u32, target: &Target, view: &View) -> Arc<Self> {
        let client = Arc::new(Self::default());
        let backing = view.backing().map(|folder| (Budget::Backing, folder));
        let folders: Vec<_> =
            [(Budget::Results, view.result())].into_iter().chain(backing).collect();
        let report = Report { qemu, name: target.name.clone(), ..Report::default() };
        let weak = Arc::downgrade(&client);
        thread::spawn(move || keep_reporting(&weak, report, &folders));
        client
    }

    pub fn count_output(&self, bytes: usize) {
        self.output_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn resume(&self) {
        self.resumes_asked.fetch_add(1, Ordering::Relaxed);
    }

    pub fn standing(&self) -> (Option<Standing>, u32) {
        lock(&self.heard).clone()
    }
}

fn keep_reporting(client: &Weak<GuardClient>, mut report: Report, folders: &[(Budget, PathBuf)]) {
    let open = |(budget, path): &(Budget, PathBuf)| Some((*budget, File::open(path).ok()?));
    let folders: Vec<_> = folders.iter().filter_map(open).collect();
    let (mut guard, mut resumes) = (None, 0);
    while let Some(client) = client.upgrade() {
        let gauges =
            folders.iter().flat_map(|(budget, folder)| budget::file_system(*budget, folder));
        // Some file systems do not tell their size.
        report.gauges = gauges.filter(|gauge| gauge.total > 0).collect();
        let io = Counters::read(format!("/proc/{}/io", report.qemu));
        report.written_bytes =
            client.output_bytes.load(Ordering::Relaxed) + io.map_or(0, |io| io.get("wchar"));
        let asked = client.resumes_asked.load(Ordering::Relaxed);
        report.resume = asked > resumes;

        guard = guard.or_else(|| UnixStream::connect(SOCKET).ok());
        let standing: Option<Standing> = guard.as_ref().and_then(|g| wire::ask(g, &report).ok());
        match &standing {
            Some(standing) => (report.paused, resumes) = (standing.paused, asked),
            None => guard = None,
        }
        *lock(&client.heard) = (standing, resumes);
        drop(client);
        thread::sleep(INTERVAL);
    }
}
