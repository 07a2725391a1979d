//! Reports a target to the guard, and reconnects whenever the guard is restarted.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use zerosim_model::budget::Standing;
use zerosim_model::protocol::Space;
use zerosim_shared::sync::lock;
use zerosim_sys::wire;

use crate::guard::{Report, SOCKET};

const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct GuardClient {
    output_bytes: AtomicU64,
    space: Mutex<Space>,
    resumes_asked: AtomicU32,
    /// The guard's last answer, and how many requests to resume it had heard by then.
    heard: Mutex<(Option<Standing>, u32)>,
}

impl GuardClient {
    /// Starts reporting, until the client is dropped.
    pub fn start(qemu: u32, name: &str) -> Arc<Self> {
        let client = Arc::new(Self::default());
        let report = Report { qemu, name: name.into(), ..Report::default() };
        let weak = Arc::downgrade(&client);
        thread::spawn(move || keep_reporting(&weak, report));
        client
    }

    pub fn count_output(&self, bytes: usize) {
        self.output_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn note_space(&self, space: Space) {
        *lock(&self.space) = space;
    }

    pub fn resume(&self) {
        self.resumes_asked.fetch_add(1, Ordering::Release);
    }

    pub fn standing(&self) -> (Option<Standing>, u32) {
        lock(&self.heard).clone()
    }
}

fn keep_reporting(client: &Weak<GuardClient>, mut report: Report) {
    let (mut guard, mut resumes) = (None, 0);
    while let Some(client) = client.upgrade() {
        // A request to resume comes after fresh gauges, so it is read before them.
        let asked = client.resumes_asked.load(Ordering::Acquire);
        let Space { gauges, written_bytes } = lock(&client.space).clone();
        report.gauges = gauges;
        report.written_bytes = client.output_bytes.load(Ordering::Relaxed) + written_bytes;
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
