//! Builds a run's `result.json`: its first contents, and what the platform and the target add.
//!
//! The target may send anything, any number of times, so what is kept of it is bounded.

use std::collections::HashSet;
use std::time::SystemTime;

use zerosim_model::budget::{Budget, Gauge, Level};
use zerosim_model::digests::Digests;
use zerosim_model::protocol::{Facts, Sample};
use zerosim_model::result::clock::ClockRecord;
use zerosim_model::result::{
    self, CheckpointRecord, Outcome, PlatformRecord, Provenance, Record, SlowDiskRecord,
    SlowMemoryRecord, TargetRecord,
};
use zerosim_model::settings::{Platform, Target};
use zerosim_model::spec::RunSpec;
use zerosim_model::text::tame;
use zerosim_platform::qemu_args;
use zerosim_shared::agent::{FromAgent, KeptFiles, Stage};
use zerosim_shared::metric;
use zerosim_shared::size::{MIB, Size};
use zerosim_sys::machine::{self, Machine};

use super::kernel_log::KernelLog;
use super::shortage;
use crate::preflight::Settings;

/// How far a target's memory map may differ from its size without a warning. Firmware keeps less
/// than this.
const FIRMWARE_SLACK: u64 = 16 * MIB;
/// The longest kernel release that `uname` can return.
const MAX_RELEASE: usize = 64;
const MAX_AGENT_WARNINGS: usize = 3;
/// Linux 6.12 has under 200 in `/proc/vmstat`.
const MAX_COUNTERS: usize = 1000;
/// The number of the sample by which a guard will have answered, if there is one.
const GUARDED_BY: u32 = 8;

pub fn first(spec: &RunSpec, machine: &Machine, settings: &Settings, digests: Digests) -> Record {
    let Settings { target, platform, job, warnings, .. } = settings;
    Record {
        format: result::FORMAT,
        name: spec.name.clone(),
        outcome: Outcome::Running,
        exit_code: None,
        message: None,
        trace: None,
        paused: None,
        workload: spec.workload.as_ref().map(|(spec, _)| spec.clone()),
        metrics: Default::default(),
        kernel_events: Vec::new(),
        target: TargetRecord {
            memory_bytes: target.memory,
            cpus: target.cpus,
            nodes: target.nodes,
            kernel: target.kernel.release.clone(),
            append: spec.append.join(" "),
            clock: target.clock,
            ground_truth: target.ground_truth,
        },
        platform: PlatformRecord {
            name: platform.name.clone(),
            engine: platform.engine,
            shadow_paging: platform.shadow_paging,
            kernel: String::new(),
            memory_bytes: platform.memory,
            cpus: platform.cpus,
            cores: platform.cores.clone(),
            disk_bytes: platform.swap.map(|swap| swap.disk),
            window_bytes: target.window,
            zswap_pool: String::new(),
            zswap_compressor: String::new(),
            swap_devices: Vec::new(),
        },
        time: Default::default(),
        clock: ClockRecord::new(target, platform, None),
        memory: Default::default(),
        vmstat: Default::default(),
        profile: None,
        slow_memory: target.slow_memory.as_ref().map(|slow| SlowMemoryRecord {
            size_bytes: slow.tier.as_ref().map_or(target.memory, |tier| tier.bytes),
            read_s: slow.spec.read.map(|time| time.as_secs_f64()),
            write_s: slow.spec.write.map(|time| time.as_secs_f64()),
            bytes_per_s: slow.spec.bytes_per_s,
            charged: Default::default(),
        }),
        slow_disk: target.slow_disk.map(|disk| SlowDiskRecord {
            latency_s: disk.latency.as_secs_f64(),
            bytes_per_s: disk.bytes_per_s,
        }),
        kept_files: None,
        from: settings.from.as_ref().map(|from| CheckpointRecord {
            path: from.path.to_string_lossy().into(),
            id: from.id.clone(),
        }),
        saved: None,
        warnings: warnings.clone(),
        spec: spec.stored(),
        digests,
        provenance: Provenance {
            version: env!("CARGO_PKG_VERSION"),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            boot_id: machine::boot_id(),
            argv: std::env::args_os().map(|arg| arg.to_string_lossy().into()).collect(),
            cwd: job.cwd.to_string_lossy().into(),
            cpu_model: machine.cpu_model.clone(),
            kernel_image: target.kernel.image.to_string_lossy().into(),
            target_qemu: qemu_args::target::command_line(target).to_shell(),
        },
    }
}

/// Counts files for the user, as in `3 files (12M)`.
pub fn files(count: u64, bytes: u64) -> String {
    format!("{count} file{} ({})", if count == 1 { "" } else { "s" }, Size(bytes))
}

#[derive(Default)]
pub struct Recorder {
    pub record: Record,
    /// The budgets that have been warned of, so that each gets only one warning.
    warned: HashSet<Budget>,
    samples: u32,
    has_guard: bool,
    has_booted: bool,
    agent_warnings: usize,
    kernel_log: KernelLog,
}

impl Recorder {
    pub fn new(record: Record) -> Self {
        Self { record, ..Self::default() }
    }

    pub fn console(&mut self, bytes: &[u8]) {
        self.kernel_log.console.feed(bytes, self.record.time.target_s);
    }

    /// Updates the record's list of kernel events from the log so far.
    pub fn list_kernel_events(&mut self) {
        self.record.kernel_events = self.kernel_log.events();
    }

    pub fn platform_ready(&mut self, facts: Facts) {
        let Record { platform, warnings, target, .. } = &mut self.record;
        if target.ground_truth {
            return;
        }
        if facts.zswap_pool != "ztier" || facts.zswap_compressor != "stride" {
            warnings.push("the platform's zswap does not use ztier and the stride codec".into());
        }
        if facts.swap.devices.is_empty() {
            warnings.push("the platform has no swap, so it can only drop zero pages".into());
        }
        platform.kernel = facts.kernel;
        platform.zswap_pool = facts.zswap_pool;
        platform.zswap_compressor = facts.zswap_compressor;
        platform.swap_devices = facts.swap.devices;
    }

    /// Records a sample, and returns the tightest budget that is low, if any.
    pub fn sample(
        &mut self,
        sample: &Sample,
        target: &Target,
        platform: &Platform,
    ) -> Option<Gauge> {
        let Record { time, clock, memory, slow_memory, warnings, paused, .. } = &mut self.record;
        time.target_s = sample.target_s;
        time.hidden_s = sample.hidden_s;
        time.peak_skew_s =
            sample.clock.as_ref().map_or(0.0, |c| c.status.peak_skew_ns as f64 / 1e9);
        *clock = ClockRecord::new(target, platform, sample.clock.as_deref());
        memory.platform = sample.memory.clone();
        if let Some((slow, charged)) = slow_memory.as_mut().zip(sample.charged.clone()) {
            slow.charged = charged;
        }

        self.samples = self.samples.saturating_add(1);
        self.has_guard |= sample.standing.is_some();
        if self.samples == GUARDED_BY && !self.has_guard {
            warnings.push("no guard watches this platform's budgets".into());
        }
        let standing = sample.standing.as_ref()?;
        *paused =
            standing.paused.map(|gauge| shortage::explain(gauge, standing.holdings, platform));
        let low = standing.gauges.iter().filter(|gauge| gauge.level() != Level::Ample);
        for gauge in low.clone().filter(|gauge| self.warned.insert(gauge.budget)) {
            warnings.push(format!("at {:.0}s on the wall, {gauge}", time.wall_s));
        }
        low.copied().min_by_key(Gauge::slack)
    }

    pub fn agent(&mut self, message: &FromAgent) {
        let Record { time, memory, warnings, target, kept_files, vmstat, .. } = &mut self.record;
        match message {
            FromAgent::Booted { kernel, memory_bytes, .. } if !self.has_booted => {
                self.has_booted = true;
                target.kernel = tame(kernel).chars().take(MAX_RELEASE).collect();
                let asked = target.memory_bytes;
                if let Some(seen) = memory_bytes.filter(|s| s.abs_diff(asked) > FIRMWARE_SLACK) {
                    let (seen, asked) = (Size(seen), Size(asked));
                    warnings.push(format!("the target's memory map has {seen}, not {asked}"));
                }
            }
            FromAgent::Stage(Stage::Running) if time.boot_wall_s.is_none() => {
                time.boot_wall_s = Some(time.wall_s);
            }
            FromAgent::Warning(warning) if self.agent_warnings < MAX_AGENT_WARNINGS => {
                self.agent_warnings += 1;
                warnings.push(tame(warning).replace('\n', " "));
            }
            FromAgent::KernelLog(lines) => {
                self.kernel_log.agent.feed(lines.as_bytes(), time.target_s)
            }
            FromAgent::Pulse { used_bytes, .. } => {
                memory.touched_bytes =
                    memory.touched_bytes.max(*used_bytes).min(target.memory_bytes);
            }
            FromAgent::Kept(Some(kept)) if kept_files.is_none() => {
                if kept.left_files > 0 {
                    warnings.push(format!(
                        "there was no room for {} that the command wrote under its working \
                         directory; use $ZEROSIM_OUT or a --share",
                        files(kept.left_files, kept.left_bytes)
                    ));
                }
                let folder = tame(&kept.folder).replace('\n', " ").chars().take(32).collect();
                *kept_files = Some(KeptFiles { folder, ..kept.clone() });
            }
            FromAgent::Vmstat(changes) => {
                let plain =
                    |(name, change): &(String, i64)| Some((metric::name(name).ok()?, *change));
                *vmstat = changes.iter().filter_map(plain).take(MAX_COUNTERS).collect();
            }
            // A ground-truth run has no platform to keep its time, so use the guest's uptime.
            FromAgent::Uptime(ns) if target.ground_truth => time.target_s = *ns as f64 / 1e9,
            _ => {}
        }
    }
}
