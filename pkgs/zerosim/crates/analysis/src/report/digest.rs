//! Reduces one variant's samples to the few kilobytes that the plots need.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use hdrhistogram::Histogram;
use zerosim_model::sweep::Labels;
use zerosim_model::text::tame;

use super::columns::{self, Column};
use crate::run::Run;
use crate::samples::{self, Bins, Steps, Table};

/// The columns whose distribution is plotted, if a file has one.
const MEASURES: [&str; 2] = ["latency_ns", "gap_cycles"];
/// The files of 0sim's own that have no measure, and whose columns are not worth a plot each.
const UNPLOTTED: [&str; 7] = ["boot", "buddyinfo", "huge", "meminfo", "psi", "snapshots", "vmstat"];
const MAX_FILES: usize = 64;
const MAX_ORDERS: u32 = 20;
/// How many points of a tail are plotted for each factor of ten in rarity.
const STEPS: u32 = 12;

pub type Points = Vec<(f64, f64)>;

#[derive(Default)]
pub struct Digest {
    pub labels: Labels,
    /// The distribution in each file over all repeats, keyed by the file's name.
    pub series: BTreeMap<String, Series>,
    /// The free bytes of each order over time. This and the series below come from the first run
    /// that has them.
    pub orders: Vec<Points>,
    pub available: Points,
    pub pressure: Points,
    pub huge: Points,
    /// The columns of the other files, by the file's name.
    pub others: BTreeMap<String, Vec<Column>>,
}

pub struct Series {
    pub measure: &'static str,
    /// The tail of the distribution. A point (N, y) says that one in N samples is slower than y.
    pub tail: Points,
    /// The mean of the measure against the bytes filled. `max` has its maximum in the same way.
    pub mean: Points,
    pub max: Points,
}

#[derive(Clone)]
struct Tally {
    measure: &'static str,
    histogram: Histogram<u64>,
    by_fill: Bins,
}

impl Digest {
    pub fn of(labels: &Labels, runs: &[&Run], leave_out: &mut impl FnMut(String, String)) -> Self {
        let mut digest = Self { labels: labels.clone(), ..Self::default() };
        let mut tallies = BTreeMap::new();
        for run in runs {
            for (index, path) in samples::files_of(run).iter().enumerate() {
                let name = tame(&path.file_stem().unwrap_or_default().to_string_lossy());
                let name = name.replace('\n', " ");
                let place = format!("{}/{name}.csv", run.name);
                if index == MAX_FILES
                    || (tallies.len() == MAX_FILES && !tallies.contains_key(&name))
                {
                    leave_out(place, format!("only {MAX_FILES} files of samples are read"));
                    break;
                }
                if let Err(error) = digest.add(run, path, name, &mut tallies) {
                    leave_out(place, tame(&format!("{error:#}")));
                }
            }
        }
        let tallies = tallies.into_iter().filter(|(_, tally)| !tally.histogram.is_empty());
        digest.series = tallies.map(|(name, tally)| (name, tally.finish())).collect();
        digest
    }

    fn add(
        &mut self,
        run: &Run,
        path: &Path,
        name: String,
        tallies: &mut BTreeMap<String, Tally>,
    ) -> Result<()> {
        let mut table = Table::open(path, !run.is_ok())?;
        match name.as_str() {
            "buddyinfo" if self.orders.is_empty() => self.orders = free_by_order(&mut table)?,
            "meminfo" if self.available.is_empty() => {
                self.available = over_time(&mut table, "memavailable")?
            }
            "huge" if self.huge.is_empty() => self.huge = over_time(&mut table, "huge_bytes")?,
            "psi" if self.pressure.is_empty() => self.pressure = pressure(&mut table)?,
            _ => {
                let Some(measure) = MEASURES.into_iter().find(|m| table.find(m).is_some()) else {
                    let is_new = self.others.len() < MAX_FILES && !self.others.contains_key(&name);
                    if is_new && !UNPLOTTED.contains(&name.as_str()) {
                        self.others.insert(name, columns::read(&mut table)?);
                    }
                    return Ok(());
                };
                // Work on a copy, so that nothing of a damaged file counts.
                let mut tally = tallies.get(&name).cloned().unwrap_or_else(|| Tally::new(measure));
                tally.add(&mut table)?;
                tallies.insert(name, tally);
            }
        }
        Ok(())
    }
}

impl Tally {
    fn new(measure: &'static str) -> Self {
        let histogram = Histogram::new_with_max(1 << 50, 2).expect("the bounds are valid");
        Self { measure, histogram, by_fill: Bins::default() }
    }

    fn add(&mut self, table: &mut Table) -> Result<()> {
        let (measure, filled) = (table.column(self.measure)?, table.find("filled_bytes"));
        let (count, mut steps) = (table.find("count"), Steps::of(table));
        while table.advance()? {
            if steps.is_short(table)? {
                continue;
            }
            let value = table.number(measure)?;
            let count = count.map_or(Ok(1), |column| table.number(column))?;
            self.histogram.saturating_record_n(value, count);
            if let Some(filled) = filled {
                self.by_fill.add(table.number(filled)?, value as f64);
            }
        }
        Ok(())
    }

    fn finish(self) -> Series {
        let count = self.histogram.len() as f64;
        let rarities = (0..).map(|step| 10_f64.powf(f64::from(step) / f64::from(STEPS)));
        let at =
            |rarity: f64| (rarity, self.histogram.value_at_quantile(1.0 - 1.0 / rarity) as f64);
        let last = (count, self.histogram.max() as f64);
        Series {
            measure: self.measure,
            tail: rarities.take_while(|&rarity| rarity < count).map(at).chain([last]).collect(),
            mean: means(&self.by_fill),
            max: self.by_fill.iter().map(|bin| (bin.mean().0, bin.max)).collect(),
        }
    }
}

/// A monitor's times, counted from its first sample, which is taken as the command starts.
struct Times {
    column: usize,
    start: Option<u64>,
}

impl Times {
    fn of(table: &Table) -> Result<Self> {
        Ok(Self { column: table.column("time_ns")?, start: None })
    }

    fn now(&mut self, table: &Table) -> Result<u64> {
        let time = table.number(self.column)?;
        Ok(time.saturating_sub(*self.start.get_or_insert(time)))
    }
}

fn means(bins: &Bins) -> Points {
    bins.iter().map(|bin| bin.mean()).collect()
}

/// Returns the free bytes of each order over time. A sample has a row for each zone of each node,
/// and those are added up.
fn free_by_order(table: &mut Table) -> Result<Vec<Points>> {
    let mut times = Times::of(table)?;
    let orders = (0..MAX_ORDERS).map_while(|order| table.find(&format!("order{order}")));
    let columns: Vec<_> = orders.collect();
    let (mut bins, mut free) = (vec![Bins::default(); columns.len()], vec![0.0; columns.len()]);
    let mut sampled_at = None;
    loop {
        let now = table.advance()?.then(|| times.now(table)).transpose()?;
        if let Some(then) = sampled_at.filter(|_| now != sampled_at) {
            bins.iter_mut()
                .zip(&mut free)
                .for_each(|(bins, free)| bins.add(then, std::mem::take(free)));
        }
        sampled_at = now;
        if now.is_none() {
            return Ok(bins.iter().map(means).filter(|points| !points.is_empty()).collect());
        }
        for (order, &column) in columns.iter().enumerate() {
            free[order] += table.number(column)? as f64 * (4096_u64 << order) as f64;
        }
    }
}

fn over_time(table: &mut Table, column: &str) -> Result<Points> {
    let (mut times, bytes) = (Times::of(table)?, table.column(column)?);
    let mut bins = Bins::default();
    while table.advance()? {
        bins.add(times.now(table)?, table.number(bytes)? as f64);
    }
    Ok(means(&bins))
}

/// The percentage of time in which some task waited for memory.
fn pressure(table: &mut Table) -> Result<Points> {
    let (mut times, total) = (Times::of(table)?, table.column("memory_some_us")?);
    let (mut bins, mut last) = (Bins::default(), None);
    while table.advance()? {
        let (now, stalled) = (times.now(table)?, table.number(total)?);
        if let Some((then, before)) = last.replace((now, stalled)).filter(|&(then, _)| now > then) {
            bins.add(now, 1e5 * stalled.saturating_sub(before) as f64 / (now - then) as f64);
        }
    }
    Ok(means(&bins))
}
