//! A workload's output: a summary on stdout and a file of samples.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use zerosim_shared::tsc::Rate;

pub fn metric(name: &str, value: impl Display) {
    println!("{name}: {value}");
}

/// Exact up to 2,048, and within 0.1% above.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(1 << 50, 3).expect("the bounds are valid")
}

pub fn percentiles(name: &str, histogram: &Histogram<u64>) {
    metric(&format!("{name}_min"), histogram.min());
    metric(&format!("{name}_p50"), histogram.value_at_quantile(0.5));
    metric(&format!("{name}_p99"), histogram.value_at_quantile(0.99));
    metric(&format!("{name}_max"), histogram.max());
}

pub fn create_csv(name: &str, header: &str) -> Result<BufWriter<File>> {
    let folder = std::env::var_os("ZEROSIM_OUT").map(PathBuf::from).unwrap_or_default();
    let path = folder.join(format!("{name}.csv"));
    let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    let mut csv = BufWriter::with_capacity(64 << 10, file);
    writeln!(csv, "{header}")?;
    Ok(csv)
}

/// The samples of a workload that fills memory in timed steps. They go to the file as they come,
/// between steps, so memory stays bounded and a run that is cut short keeps them.
pub struct Steps {
    csv: BufWriter<File>,
    rate: Rate,
    latencies: Histogram<u64>,
    filled_bytes: usize,
    cycles: u64,
    flushed_at_ns: u64,
}

impl Steps {
    pub fn create(name: &str) -> Result<Self> {
        Ok(Self {
            csv: create_csv(name, "filled_bytes,elapsed_ns,latency_ns")?,
            rate: Rate::measure(),
            latencies: histogram(),
            filled_bytes: 0,
            cycles: 0,
            flushed_at_ns: 0,
        })
    }

    pub fn record(&mut self, bytes: usize, cycles: u64) -> Result<()> {
        self.filled_bytes += bytes;
        self.cycles += cycles;
        let (elapsed, latency) = (self.rate.ns(self.cycles), self.rate.ns(cycles));
        self.latencies.saturating_record(latency);
        writeln!(self.csv, "{},{elapsed},{latency}", self.filled_bytes)?;
        if elapsed - self.flushed_at_ns > 1_000_000_000 {
            self.flushed_at_ns = elapsed;
            self.csv.flush()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.csv.flush()?;
        metric("filled_bytes", self.filled_bytes);
        metric("tsc_khz", self.rate.khz());
        metric("elapsed_cycles", self.cycles);
        metric("elapsed_ns", self.rate.ns(self.cycles));
        percentiles("latency_ns", &self.latencies);
        Ok(())
    }
}
