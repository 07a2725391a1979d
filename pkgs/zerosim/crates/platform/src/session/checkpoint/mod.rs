//! The platform's side of a checkpoint: takes a target's state out of its QEMU, and puts it into
//! another. QEMU sees to the devices, and zbit to the RAM.

mod chunk;
mod ram;
pub mod restore;
pub mod save;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::Mutex;

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::{Value, json};
use zerosim_model::checkpoint::Hardware;
use zerosim_shared::sync::lock;
use zerosim_sys::qmp::Qmp;

use self::ram::Ram;

/// A target's QEMU. Its monitor is not spoken to until it is needed.
pub struct Machine {
    process: OwnedFd,
    socket: UnixStream,
    monitor: Mutex<Option<Qmp>>,
}

impl Machine {
    pub fn new(qemu: &Child, socket: UnixStream) -> Result<Self> {
        let process = pidfd_open(Pid::from_child(qemu), PidfdFlags::empty())?;
        Ok(Self { process, socket, monitor: Mutex::default() })
    }

    fn call(&self, command: &str, arguments: Value) -> Result<Value> {
        match &mut *lock(&self.monitor) {
            Some(monitor) => monitor,
            none => none.insert(Qmp::patient(self.socket.try_clone()?)?),
        }
        .call(command, arguments)
    }

    fn property(&self, path: &Value, property: &str) -> Result<Value> {
        self.call("qom-get", json!({ "path": path, "property": property }))
    }

    fn hardware(&self) -> Result<Hardware> {
        let class = self.property(&json!("/machine"), "type")?;
        let machine = class.as_str().and_then(|class| class.strip_suffix("-machine"));
        let cpus = self.call("query-cpus-fast", json!({}))?;
        let words = self.property(&cpus[0]["qom-path"], "feature-words")?;
        let word = |word: &Value| {
            let [leaf, subleaf] =
                ["cpuid-input-eax", "cpuid-input-ecx"].map(|key| word[key].as_u64().unwrap_or(0));
            let place = format!("{leaf:#x}.{subleaf}:{}", word["cpuid-register"].as_str()?);
            Some((place, word["features"].as_u64()?))
        };
        Ok(Hardware {
            machine: machine.context("QEMU does not tell its machine type")?.into(),
            features: words.as_array().into_iter().flatten().filter_map(word).collect(),
        })
    }

    fn ram(&self) -> Result<Ram> {
        let blocks =
            self.call("human-monitor-command", json!({ "command-line": "info ramblock" }))?;
        Ram::open(&self.process, blocks.as_str().unwrap_or_default())
    }
}
