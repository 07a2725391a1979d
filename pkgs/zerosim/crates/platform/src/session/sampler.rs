//! Reads the target's clock and the platform's memory counters.

use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use zerosim_model::protocol::{Facts, PlatformMemory, Sample};
use zerosim_shared::procfs::{self, Counters};
use zerosim_shared::size::PAGE;

use super::footprint::{self, held};
use crate::clock::{TargetClock, leak};
use crate::slow::meter::Meter;
use crate::{budget, swap};

pub fn facts() -> io::Result<Facts> {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let zswap = |name| read(&format!("/sys/module/zswap/parameters/{name}")).trim().into();
    let (meminfo, vmstat) = (Counters::meminfo()?, Counters::vmstat()?);
    Ok(Facts {
        kernel: rustix::system::uname().release().to_string_lossy().into(),
        fingerprint: leak::fingerprint(),
        mitigations: leak::mitigations(),
        zswap_pool: zswap("zpool"),
        zswap_compressor: zswap("compressor"),
        swap: swap::summary(),
        gauges: budget::platform()?,
        used_bytes: held(meminfo.get("MemTotal"), &meminfo, &vmstat)?,
        oom_kills: vmstat.get("oom_kill"),
    })
}

/// Reads a process's major faults from field 12 of `/proc/PID/stat`. Fields are counted from the
/// end of the second, which is a name that may have spaces.
fn major_faults(pid: u32) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(9)?.parse().ok()
}

pub struct Sampler {
    clock: Option<Arc<TargetClock>>,
    meter: Option<Meter>,
    started: Instant,
    vmstat_at_start: Counters,
    total: u64,
    latest: PlatformMemory,
    /// The last sample that counts, once there has been one.
    last: Option<Sample>,
}

impl Sampler {
    pub fn start(clock: Option<Arc<TargetClock>>, meter: Option<Meter>) -> io::Result<Self> {
        let total = procfs::firmware_memory().unwrap_or(Counters::meminfo()?.get("MemTotal"));
        Ok(Self {
            clock,
            meter,
            started: Instant::now(),
            vmstat_at_start: Counters::vmstat()?,
            total,
            latest: PlatformMemory::default(),
            last: None,
        })
    }

    /// Takes the sample that every later one repeats.
    pub fn finish(&mut self, qemu: u32) -> anyhow::Result<()> {
        self.last = Some(self.sample(qemu)?);
        Ok(())
    }

    pub fn sample(&mut self, qemu: u32) -> anyhow::Result<Sample> {
        if let Some(last) = &self.last {
            return Ok(last.clone());
        }
        self.latest = self.memory()?;
        let refaults = major_faults(qemu).unwrap_or(0);
        let sample = Sample { memory: self.latest.clone(), refaults, ..Sample::default() };
        let Some(clock) = &self.clock else {
            return Ok(Sample { target_s: self.started.elapsed().as_secs_f64(), ..sample });
        };
        let reading = clock.read()?;
        let [target_s, hidden_s] =
            [reading.status.target_ns, reading.status.hidden_ns].map(|ns| ns as f64 / 1e9);
        let charged = self.meter.as_ref().map(|meter| meter.read(clock)).transpose()?;
        Ok(Sample { target_s, hidden_s, clock: Some(reading.into()), charged, ..sample })
    }

    fn memory(&self) -> io::Result<PlatformMemory> {
        let (meminfo, vmstat) = (Counters::meminfo()?, Counters::vmstat()?);
        let growth = |name| vmstat.get(name).saturating_sub(self.vmstat_at_start.get(name));
        let used = held(self.total, &meminfo, &vmstat)?;
        let overhead = used.saturating_sub(footprint::resident(&meminfo, &vmstat));
        Ok(PlatformMemory {
            platform_peak_bytes: self.latest.platform_peak_bytes.max(used),
            overhead_peak_bytes: self.latest.overhead_peak_bytes.max(overhead),
            pool_peak_bytes: self.latest.pool_peak_bytes.max(meminfo.get("Zswap")),
            evicted_extents: growth("zbit_evicted_extents"),
            dropped_bytes: growth("zbit_zero_pages") * PAGE,
            compressed_bytes: (growth("zswpout") + growth("zbit_recorded_pages")) * PAGE,
            decompressed_bytes: (growth("zswpin") + growth("zbit_restored_pages")) * PAGE,
            spilled_bytes: growth("pswpout") * PAGE,
            unspilled_bytes: growth("pswpin") * PAGE,
        })
    }

    pub fn saw_oom_kill(&self) -> io::Result<bool> {
        Ok(Counters::vmstat()?.get("oom_kill") > self.vmstat_at_start.get("oom_kill"))
    }

    /// Whether a VM has attached to the virtual clock. It is also true if there is no such clock.
    pub fn clock_attached(&self) -> io::Result<bool> {
        self.clock.as_ref().map_or(Ok(true), |clock| Ok(clock.read()?.status.attached()))
    }
}
