//! Makes a profile by timing a command. A range's benefit is the time that the command saves when
//! that range alone has huge pages, divided by the number of those pages.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use zerosim_cbmm::profile::Section;
use zerosim_shared::size::MIB;
use zerosim_shared::tsc::Rate;

use crate::judge::Action;
use crate::launch::{self, Decide, Setup};
use crate::mapping::Mapping;
use crate::{output, thp};

const HUGE_PAGE: u64 = 2 * MIB;
/// CBMM's threshold for the skewness of the benefits. Up to it, the ranges differ too little to be
/// told apart, and all get the mean.
const MAX_SKEWNESS: f64 = 2.0;

#[derive(Args)]
pub struct Options {
    /// How many ranges to cut the command's memory into
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    ranges: u16,
    /// How often to run it for each; the median counts
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    repeats: u16,
    /// Take its time from a line "NAME: NANOSECONDS" that it prints [default: its user time]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    #[arg(last = true, required = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

struct Slice {
    range: Range<u64>,
    huge_pages: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let huge_by_default = thp::check_for_profile()?;
    let time = |decide: Decide| time(options, huge_by_default, decide);
    let is_candidate =
        |m: &Mapping| m.can_be_huge() && matches!(m.section, Section::Heap | Section::Mmap);

    let mut mapped = BTreeSet::new();
    time(&mut |_, mapping| {
        if is_candidate(mapping) {
            mapped.insert((mapping.range.start, mapping.range.end));
        }
        Vec::new()
    })?;
    let slices = cut(&mapped, options.ranges.into());
    ensure!(!slices.is_empty(), "the command maps no memory that could hold a huge page");

    // The first range is empty, and gives the baseline.
    let ranges: Vec<_> =
        std::iter::once(0..0).chain(slices.iter().map(|s| s.range.clone())).collect();
    let mut times = vec![Vec::new(); ranges.len()];
    for repeat in 1..=options.repeats {
        output::say(format_args!(
            "round {repeat} of {}, of {} runs",
            options.repeats,
            ranges.len()
        ));
        for (range, times) in ranges.iter().zip(&mut times) {
            times.push(time(&mut |_, mapping| {
                let part = mapping.range.start.max(range.start)..mapping.range.end.min(range.end);
                let is_in = is_candidate(mapping) && !part.is_empty();
                is_in.then_some((part, Action::Huge)).into_iter().collect()
            })?);
        }
    }

    let medians: Vec<_> = times.into_iter().map(median).collect();
    let cycles_per_ns = Rate::measure().khz() as f64 / 1e6;
    let benefit =
        |(slice, ns): (&Slice, &f64)| (medians[0] - ns) * cycles_per_ns / slice.huge_pages as f64;
    let benefits: Vec<_> = slices.iter().zip(&medians[1..]).map(benefit).collect();
    Ok(io::stdout().write_all(profile(&slices, &benefits).as_bytes())?)
}

fn time(options: &Options, huge_by_default: bool, decide: Decide) -> Result<f64> {
    let mut stdout = tempfile::tempfile()?;
    let setup = Setup { fixed_layout: true, huge_by_default, stdout: Some(stdout.try_clone()?) };
    let ending = launch::run(&options.argv, setup, decide)?;
    ensure!(ending.status == 0, "the command exited with {}", ending.status);
    let Some(name) = &options.metric else { return Ok(ending.user_time.as_nanos() as f64) };
    let value = |line: Vec<u8>| {
        let line = String::from_utf8(line).ok()?;
        let (_, value) =
            line.split_once(':').filter(|(n, _)| n.trim().eq_ignore_ascii_case(name))?;
        value.trim().parse().ok().filter(|value: &f64| value.is_finite())
    };
    stdout.rewind()?;
    let lines = BufReader::new(stdout).split(b'\n').map_while(Result::ok);
    lines.filter_map(value).last().with_context(|| format!("the command printed no {name:?}"))
}

/// Cuts the mapped ranges into at most `most` slices, with about equal numbers of huge pages.
/// Mappings that meet count as one.
fn cut(mapped: &BTreeSet<(u64, u64)>, most: usize) -> Vec<Slice> {
    let mut merged: Vec<Range<u64>> = Vec::new();
    for &(start, end) in mapped {
        match merged.last_mut() {
            Some(last) if start <= last.end => last.end = last.end.max(end),
            _ => merged.push(start..end),
        }
    }
    let pages = merged.iter().flat_map(|r| r.start.div_ceil(HUGE_PAGE)..r.end / HUGE_PAGE);
    let pages: Vec<_> = pages.collect();
    let slice = |some: &[u64]| Slice {
        range: some[0] * HUGE_PAGE..(some[some.len() - 1] + 1) * HUGE_PAGE,
        huge_pages: some.len(),
    };
    pages.chunks(pages.len().div_ceil(most).max(1)).map(slice).collect()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

fn profile(slices: &[Slice], benefits: &[f64]) -> String {
    // The cast to `u64` turns a negative benefit into 0.
    let rules = |benefit: f64, conditions: &str| {
        ["heap", "mmap"]
            .map(|part| format!("huge,{part},{}{conditions}\n", benefit as u64))
            .concat()
    };
    let count = benefits.len() as f64;
    let mean = benefits.iter().sum::<f64>() / count;
    let moment = |n| benefits.iter().map(|benefit| (benefit - mean).powi(n)).sum::<f64>() / count;
    if moment(3).abs() <= MAX_SKEWNESS * moment(2).powf(1.5) {
        return rules(mean, "");
    }
    let own = |(Slice { range, .. }, &benefit): (&Slice, &f64)| {
        rules(benefit, &format!(",addr,>,{:#x},addr,<,{:#x}", range.start, range.end))
    };
    slices.iter().zip(benefits).map(own).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_hold_whole_huge_pages() {
        let mapped = [(1, 3), (3, 8), (9, 10), (20, 25)].map(|(a, b)| (a * MIB, b * MIB));
        let slices = cut(&mapped.into(), 3);
        let found = slices.iter().map(|s| (s.range.start / MIB, s.range.end / MIB, s.huge_pages));
        assert!(found.eq([(2, 6, 2), (6, 22, 2), (22, 24, 1)]));
    }

    #[test]
    fn benefits_are_averaged_unless_a_few_stand_out() {
        let slices = cut(&[(0, 16 * MIB)].into(), 8);
        let even = profile(&slices, &[10.0, 30.0, 20.0, 20.0, 10.0, 30.0, 20.0, 20.0]);
        assert_eq!(even, "huge,heap,20\nhuge,mmap,20\n");
        let skewed = profile(&slices, &[-1.0, 900.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
        assert!(skewed.starts_with("huge,heap,0,addr,>,0x0,addr,<,0x200000\n"));
        assert!(skewed.contains("huge,mmap,900,addr,>,0x200000,addr,<,0x400000\n"));
    }
}
