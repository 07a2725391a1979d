//! `0sim export --format 0sim`: writes the files that the original 0sim's plotting scripts read.

use std::collections::HashSet;
use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use zerosim_model::result::{CONSOLE_LOG, PLATFORM_LOG};
use zerosim_model::text::tame;
use zerosim_shared::size::{GIB, PAGE};
use zerosim_sys::files::{self, BadOut};
use zerosim_sys::say;

use crate::run::Run;
use crate::runs::Runs;
use crate::samples::{Steps, Table};

const MAX_LOG: u64 = 16 << 20;
/// The TSC rate at which `touch` is exported. One of its scripts takes no rate, and assumes that of
/// the paper's machine.
const TOUCH_KHZ: u64 = 3_500_000;

type Convert = fn(&Run, &mut Table, &mut dyn Write) -> Result<()>;

/// The files of samples to export. Each row has our file's name, the suffix of the exported file,
/// and the function that converts it.
const SAMPLES: [(&str, &str, Convert); 8] = [
    ("memcached", "out", |_, table, out| durations(table, out, 100)),
    ("redis", "out", |_, table, out| durations(table, out, 100)),
    ("churn", "out", |_, table, out| durations(table, out, 1)),
    ("rdtsc", "out", |_, table, out| column(table, out, "tsc")),
    ("touch", "out", touch),
    ("local", "local", |_, table, out| column(table, out, "latency_cycles")),
    ("nonlocal", "nonlocal", |_, table, out| column(table, out, "latency_cycles")),
    ("buddyinfo", "buddyinfo.out", buddyinfo),
];

#[derive(Args)]
pub struct ExportArgs {
    /// A sweep, a result, or a folder of results
    pub dir: PathBuf,
    /// Whose files to write
    #[arg(long, value_enum, ignore_case = true, default_value = "0sim")]
    pub format: ExportFormat,
    /// Where to write them [default: DIR/export]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExportFormat {
    /// Those of the 2020 paper's tool, for its plotting scripts
    #[value(name = "0sim")]
    Original,
}

pub fn run(args: &ExportArgs) -> Result<()> {
    let ExportFormat::Original = args.format;
    let runs = Runs::load(&args.dir)?.runs;
    let out = args.out.clone().unwrap_or(args.dir.join("export"));
    fs::create_dir_all(&out).map_err(|error| BadOut(out.clone(), error))?;
    let mut taken = HashSet::new();
    for run in &runs {
        // Keep the name plain, since the scripts split their arguments at colons.
        let stem = run.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let mut stem = format!("{:.200}", stem.trim_start_matches(['-', '.']));
        while stem.is_empty() || !taken.insert(stem.clone()) {
            stem.push('_');
        }
        export(run, &out, &stem).with_context(|| format!("cannot export {}", run.name))?;
    }
    Ok(writeln!(io::stdout(), "{}", out.display())?)
}

fn samples_of(run: &Run, name: &str) -> Option<PathBuf> {
    let paths = run.folders().into_iter().map(|folder| folder.join(format!("{name}.csv")));
    paths.rev().find(|path| path.exists())
}

fn export(run: &Run, out: &Path, stem: &str) -> Result<()> {
    let path = |end: &str| out.join(format!("{stem}.{end}"));
    let mut taken = HashSet::new();
    for (name, end, convert) in SAMPLES {
        let Some(source) = samples_of(run, name) else { continue };
        let path = if taken.insert(end) { path(end) } else { path(&format!("{name}.{end}")) };
        let mut file = BufWriter::new(files::replace(&path)?);
        match Table::open(&source, !run.is_ok()).and_then(|mut t| convert(run, &mut t, &mut file)) {
            Ok(()) => file.flush()?,
            // Skip a file that cannot be converted. If the flush fails too, the fault is in our own
            // disk, and ends the export.
            Err(error) => {
                file.flush().and_then(|()| fs::remove_file(&path))?;
                say!("0sim: left out {}/{name}.csv: {}", run.name, tame(&format!("{error:#}")));
            }
        }
    }
    let record = run.record()?;
    writeln!(files::replace(&path("params"))?, "{}", params(run, &record))?;
    let seconds = |field: &str| record["time"][field].as_f64().unwrap_or(0.0);
    let (boot, all) = (seconds("boot_wall_s"), seconds("wall_s"));
    writeln!(files::replace(&path("time"))?, "Start VM: {boot:.0}s\nWorkload: {:.0}s", all - boot)?;
    Ok(sim(run, &record, &mut files::replace(&path("sim"))?)?)
}

fn params(run: &Run, record: &Value) -> Value {
    let labels: serde_json::Map<_, _> =
        run.labels.iter().map(|(k, v)| (k.clone(), json!(v))).collect();
    json!({
        "workload": record["workload"],
        "vm_size": record["target"]["memory_bytes"].as_u64().map(|bytes| bytes.div_ceil(GIB)),
        "cores": record["target"]["cpus"],
        "kernel": record["target"]["kernel"],
        "tsc_khz": samples_of(run, "touch").map_or(record["metrics"]["tsc_khz"].clone(), |_| json!(TOUCH_KHZ)),
        "timestamp": record["provenance"]["started"],
        "outcome": run.outcome,
        "labels": labels,
    })
}

fn sim(run: &Run, record: &Value, out: &mut impl Write) -> io::Result<()> {
    for (title, part) in [("Host Config", "platform"), ("Simulation Stats", "memory")] {
        writeln!(out, "{title}\n=====\n{:#}\n", record[part])?;
    }
    for (title, name) in [("dmesg (Host)", PLATFORM_LOG), ("dmesg (Guest)", CONSOLE_LOG)] {
        writeln!(out, "{title}\n=====")?;
        if let Ok(log) = files::open_plain(&run.dir.join(name)) {
            io::copy(&mut log.take(MAX_LOG), out)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Writes latencies as the original's `DONE` lines. Their last field was the platform's hidden
/// cycles, or 0 where those were not known, and is always 0 here.
fn durations(table: &mut Table, out: &mut dyn Write, operations: u64) -> Result<()> {
    let (latency, mut done) = (table.column("latency_ns")?, 0);
    let mut steps = Steps::of(table);
    while table.advance()? {
        if steps.is_short(table)? {
            continue;
        }
        let time = std::time::Duration::from_nanos(table.number(latency)?);
        let (secs, nanos) = (time.as_secs(), time.subsec_nanos());
        writeln!(out, "DONE {done} Duration {{ secs: {secs}, nanos: {nanos} }} 0")?;
        done += operations;
    }
    Ok(())
}

fn column(table: &mut Table, out: &mut dyn Write, name: &str) -> Result<()> {
    let column = table.column(name)?;
    while table.advance()? {
        writeln!(out, "{}", table.number(column)?)?;
    }
    Ok(())
}

/// Converts the samples of `touch`. The scripts take each line for one page, so the pages of a
/// sample share its time evenly. The TSC is as it would be if it had started at 0, and had stood
/// still while samples were written.
fn touch(run: &Run, table: &mut Table, out: &mut dyn Write) -> Result<()> {
    let figure = |name| run.figures.get(name).with_context(|| format!("its run has no {name}"));
    let cycles = |ns: f64| (ns * TOUCH_KHZ as f64 / 1e6).round() as u64;
    let most_pages = (*figure("target.memory_bytes")? as u64) / PAGE;
    // The scripts skip one character more than each label has.
    writeln!(out, "First:  0\nLast:  {}", cycles(*figure("elapsed_ns")?))?;
    let (filled, elapsed) = (table.column("filled_bytes")?, table.column("elapsed_ns")?);
    let (mut done, mut start_ns) = (0, 0.0);
    while table.advance()? {
        let (pages, end_ns) = (table.number(filled)? / PAGE, table.number(elapsed)? as f64);
        ensure!((done..=most_pages).contains(&pages), "its filled_bytes do not fit its target");
        let page_ns = (end_ns - start_ns) / (pages - done) as f64;
        for page in 1..=pages - done {
            writeln!(out, "{}", cycles(start_ns + page as f64 * page_ns))?;
        }
        (done, start_ns) = (pages, end_ns);
    }
    Ok(())
}

/// Converts samples back to the format of `/proc/buddyinfo`. All zones are added up into the three
/// that the scripts expect, on one node.
fn buddyinfo(_: &Run, table: &mut Table, out: &mut dyn Write) -> Result<()> {
    const ZONES: [&str; 3] = ["DMA", "DMA32", "Normal"];
    let (time, zone) = (table.column("time_ns")?, table.column("zone")?);
    let orders: Vec<_> = (0..).map_while(|order| table.find(&format!("order{order}"))).collect();
    let (mut blocks, mut sampled_at) = (ZONES.map(|_| vec![0_u64; orders.len()]), None);
    loop {
        let now = table.advance()?.then(|| table.number(time)).transpose()?;
        if sampled_at.is_some() && now != sampled_at {
            for (name, counts) in ZONES.iter().zip(&mut blocks) {
                write!(out, "Node 0, zone {name:>8}")?;
                counts
                    .iter_mut()
                    .try_for_each(|count| write!(out, " {:>6}", std::mem::take(count)))?;
                writeln!(out)?;
            }
        }
        sampled_at = now;
        if now.is_none() {
            return Ok(());
        }
        let index = ZONES.iter().position(|name| *name == table.text(zone)).unwrap_or(2);
        for (count, &column) in blocks[index].iter_mut().zip(&orders) {
            *count = count.saturating_add(table.number(column)?);
        }
    }
}
