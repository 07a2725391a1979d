//! What the agent does last, whether the command has ended or the run is being ended early.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use zerosim_shared::agent::{FromAgent, RESULT_DIR};
use zerosim_shared::channel::Sender;
use zerosim_shared::sync::lock;

use crate::keep::Keeper;
use crate::root::Root;
use crate::usage::uptime;

pub struct Ending {
    root: Arc<Root>,
    keeper: Option<Keeper>,
    platform: Sender<FromAgent>,
    is_done: Mutex<bool>,
}

impl Ending {
    /// Call this just before the command starts in `cwd`.
    pub fn new(root: Arc<Root>, cwd: &Path, platform: Sender<FromAgent>) -> Self {
        let keeper = root.written(cwd).map(Keeper::new);
        Self { root, keeper, platform, is_done: Mutex::new(false) }
    }

    /// Stops the measurement, and brings the target's files to the user's machine. A second call
    /// only waits for the first.
    pub fn finish(&self) -> io::Result<()> {
        let mut is_done = lock(&self.is_done);
        if std::mem::replace(&mut is_done, true) {
            return Ok(());
        }
        self.platform.send(&FromAgent::Uptime(uptime().as_nanos() as u64))?;
        self.root.flush();
        let kept = self.keeper.as_ref().and_then(|keeper| keeper.keep(RESULT_DIR.as_ref()));
        self.platform.send(&FromAgent::Kept(kept))
    }
}
