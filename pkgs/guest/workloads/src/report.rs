//! A workload's output: metrics, and files of samples.

use std::fmt::{Arguments, Display};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use zerosim_shared::tsc::Rate;

use crate::clock;

const QUANTILES: [(&str, f64); 4] =
    [("p50", 0.5), ("p99", 0.99), ("p99_9", 0.999), ("p99_999", 0.99999)];
const FLUSH_INTERVAL_NS: u64 = 1_000_000_000;

/// Returns the path of an output file: in the result directory, or outside a target in the working
/// directory.
pub fn path_of(file: &str) -> PathBuf {
    std::env::var_os("ZEROSIM_OUT").map(PathBuf::from).unwrap_or_default().join(file)
}

/// Adds a metric to the result. It uses one write, so that several programs can add theirs at once.
pub fn keep_metric(name: &str, value: impl Display) -> Result<()> {
    let path = path_of(zerosim_shared::metric::FILE);
    let file = File::options().append(true).create(true).open(&path);
    file.and_then(|mut file| file.write_all(format!("{name}: {value}\n").as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Adds a metric to the result, and prints it.
pub fn metric(name: &str, value: impl Display) -> Result<()> {
    keep_metric(name, &value)?;
    Ok(writeln!(io::stdout(), "{name}: {value}")?)
}

/// Creates a histogram that is exact up to 2,048, and within 0.1% above that.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(1 << 50, 3).expect("the bounds are valid")
}

pub fn percentiles(name: &str, histogram: &Histogram<u64>) -> Result<()> {
    metric(&format!("{name}_min"), histogram.min())?;
    for (suffix, quantile) in QUANTILES {
        metric(&format!("{name}_{suffix}"), histogram.value_at_quantile(quantile))?;
    }
    metric(&format!("{name}_max"), histogram.max())
}

/// A file of samples, whose last column is their time. They go to it as they come, so memory stays
/// bounded and a run that is cut short keeps them.
pub struct Samples {
    csv: BufWriter<File>,
    flushed_at_ns: u64,
}

impl Samples {
    pub fn create(name: &str, columns: &str) -> Result<Self> {
        let path = path_of(&format!("{name}.csv"));
        let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()));
        let mut csv = BufWriter::with_capacity(64 << 10, file?);
        writeln!(csv, "{columns},time_ns")?;
        Ok(Self { csv, flushed_at_ns: clock::now_ns() })
    }

    pub fn add(&mut self, fields: Arguments, time_ns: u64) -> Result<()> {
        writeln!(self.csv, "{fields},{time_ns}")?;
        if time_ns > self.flushed_at_ns + FLUSH_INTERVAL_NS {
            self.flushed_at_ns = time_ns;
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.csv.flush().context("cannot write the samples")
    }
}

/// The samples of a workload that is a series of timed operations, and their summary.
pub struct Latencies {
    samples: Samples,
    rate: Rate,
    histogram: Histogram<u64>,
    cycles: u64,
}

impl Latencies {
    /// Creates `NAME.csv`, in which `columns` come before the latency.
    pub fn create(name: &str, columns: &str) -> Result<Self> {
        Ok(Self {
            samples: Samples::create(name, &format!("{columns},latency_ns"))?,
            rate: Rate::measure(),
            histogram: histogram(),
            cycles: 0,
        })
    }

    /// Records an operation that has just ended, and that took `cycles`.
    pub fn record(&mut self, fields: Arguments, cycles: u64) -> Result<()> {
        self.record_mean(fields, cycles, 1)
    }

    /// Records one sample for `count` operations that took `cycles` in all.
    pub fn record_mean(&mut self, fields: Arguments, cycles: u64, count: u64) -> Result<()> {
        let latency = self.rate.ns(cycles) / count;
        self.histogram.saturating_record(latency);
        self.add_row(fields, cycles, latency)
    }

    fn add_row(&mut self, fields: Arguments, cycles: u64, latency: u64) -> Result<()> {
        self.cycles += cycles;
        self.samples.add(format_args!("{fields},{latency}"), clock::now_ns())
    }

    pub fn finish(mut self) -> Result<()> {
        self.samples.flush()?;
        metric("tsc_khz", self.rate.khz())?;
        metric("elapsed_cycles", self.cycles)?;
        metric("elapsed_ns", self.rate.ns(self.cycles))?;
        percentiles("latency_ns", &self.histogram)
    }
}

/// The [`Latencies`] of a workload in which each operation fills more memory.
pub struct Steps {
    latencies: Latencies,
    filled_bytes: usize,
    step_bytes: usize,
}

impl Steps {
    pub fn create(name: &str) -> Result<Self> {
        let latencies = Latencies::create(name, "filled_bytes,elapsed_ns")?;
        Ok(Self { latencies, filled_bytes: 0, step_bytes: 0 })
    }

    /// A last step that is short would pass for a quick one, so it is left out of the percentiles.
    pub fn record(&mut self, bytes: usize, cycles: u64) -> Result<()> {
        self.filled_bytes += bytes;
        self.step_bytes = self.step_bytes.max(bytes);
        let latency = self.latencies.rate.ns(cycles);
        if bytes == self.step_bytes {
            self.latencies.histogram.saturating_record(latency);
        }
        let elapsed = self.latencies.rate.ns(self.latencies.cycles + cycles);
        self.latencies.add_row(format_args!("{},{elapsed}", self.filled_bytes), cycles, latency)
    }

    pub fn finish(self) -> Result<()> {
        metric("filled_bytes", self.filled_bytes)?;
        self.latencies.finish()
    }

    /// Finishes one part of a workload. Its metrics are prefixed with `part`, so that they do not
    /// replace those of the main part.
    pub fn finish_as(mut self, part: &str) -> Result<()> {
        self.latencies.samples.flush()?;
        metric(&format!("{part}_filled_bytes"), self.filled_bytes)?;
        metric(&format!("{part}_elapsed_ns"), self.latencies.rate.ns(self.latencies.cycles))
    }
}
