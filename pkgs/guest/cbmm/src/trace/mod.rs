//! Counts page faults by latency and by cause. The counting is done in the kernel, so nothing runs
//! beside the command, and a terabyte's faults take no more room than a few.

mod bpf;
mod programs;

use std::ffi::{CStr, OsString};
use std::io::Write;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow};

use self::programs::{BUCKETS, Maps};
use crate::{child, output};

/// The causes of a fault, each with the kernel functions whose call shows it. A kernel needs to
/// have only one function for each cause.
const CAUSES: [(&str, &[&CStr]); 6] = [
    ("huge", &[c"pgtable_trans_huge_deposit"]),
    ("zeroing", &[c"folio_zero_user", c"clear_huge_page"]),
    ("compaction", &[c"try_to_compact_pages"]),
    ("reclaim", &[c"try_to_free_pages", c"try_to_free_mem_cgroup_pages"]),
    ("file", &[c"__do_fault", c"filemap_fault", c"filemap_map_pages"]),
    ("swap", &[c"do_swap_page"]),
];
/// The causes whose faults are left out of the tail, as in CBMM's paper, since they measure the
/// disk.
const FROM_DISK: [&str; 2] = ["file", "swap"];
const QUANTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p99", 0.99), ("p99_9", 0.999), ("p99_999", 0.99999), ("max", 1.0)];

struct Row {
    causes: Vec<&'static str>,
    count: u64,
    latency_ns: u64,
}

pub fn run(argv: &[OsString]) -> Result<u8> {
    let started = Maps::create(CAUSES.len()).and_then(|maps| Ok((attach(&maps)?, maps)));
    let (probes, maps) = started
        .context("cannot trace faults, which needs root, CONFIG_BPF_EVENTS and CONFIG_KPROBES")?;
    let status = child::run(argv)?;
    let (entered, counts) = maps.counts();
    drop(probes);

    let row = |(index, &count): (usize, &u64)| {
        let is_cause = |bit: &usize| (index / BUCKETS) >> bit & 1 == 1;
        let causes = (0..CAUSES.len()).filter(is_cause).map(|bit| CAUSES[bit].0).collect();
        Row { causes, count, latency_ns: programs::latency_ns(index % BUCKETS) }
    };
    let mut rows: Vec<_> = counts.iter().enumerate().filter(|(_, n)| **n > 0).map(row).collect();
    rows.sort_by_key(|row| row.latency_ns);
    report(&rows, entered)?;
    Ok(status)
}

/// Attaches all the probes. The one on a fault's entry comes last, so that every fault which is
/// timed has its causes.
fn attach(maps: &Maps) -> Result<Vec<OwnedFd>> {
    const FAULT: &CStr = c"handle_mm_fault";
    let mut probes = Vec::new();
    for (bit, (cause, functions)) in CAUSES.iter().enumerate() {
        let program = maps.mark(bit)?;
        let found = functions.iter().filter_map(|name| bpf::probe(name, false, &program).ok());
        match found.collect::<Vec<_>>() {
            none if none.is_empty() && bit == 0 => {
                return Err(anyhow!("cannot probe {functions:?}"));
            }
            none if none.is_empty() => output::say(format_args!("this kernel shows no {cause}")),
            some => probes.extend(some),
        }
    }
    probes.push(bpf::probe(FAULT, true, &maps.leave()?)?);
    probes.push(bpf::probe(FAULT, false, &maps.enter()?)?);
    Ok(probes)
}

fn report(rows: &[Row], entered: u64) -> Result<()> {
    let total = |rows: &mut dyn Iterator<Item = &Row>| rows.map(|row| row.count).sum::<u64>();
    let (from_disk, own): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| FROM_DISK.iter().any(|cause| row.causes.contains(cause)));
    for (file, rows) in [("faults.csv", &own), ("disk-faults.csv", &from_disk)] {
        let mut csv = output::csv(file, "causes,count,latency_ns")?;
        for Row { causes, count, latency_ns } in rows {
            writeln!(csv, "{},{count},{latency_ns}", causes.join("+"))?;
        }
        csv.flush()?;
    }

    let faults = total(&mut own.iter().copied());
    let missed = entered.saturating_sub(total(&mut rows.iter()));
    let mut metrics = vec![("faults".to_owned(), faults), ("faults_missed".into(), missed)];
    for (cause, _) in CAUSES {
        let count = total(&mut rows.iter().filter(|row| row.causes.contains(&cause)));
        metrics.push((format!("faults_{cause}"), count));
    }
    for (name, quantile) in QUANTILES {
        let mut seen = 0;
        let reached = own.iter().find(|row| {
            seen += row.count;
            seen as f64 >= quantile * faults as f64
        });
        metrics.extend(reached.map(|row| (format!("fault_ns_{name}"), row.latency_ns)));
    }
    output::metrics(metrics)
}
