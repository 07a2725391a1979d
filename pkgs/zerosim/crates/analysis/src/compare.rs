//! `0sim compare`: is B different from A, and by how much?

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use zerosim_model::sweep::describe;
use zerosim_profile::flame;
use zerosim_shared::suggest;
use zerosim_sys::files::{self, BadFile, BadOut};
use zerosim_sys::say;

use crate::comparison::{ALPHA, Comparison, Method, default_axis, warn};
use crate::formats::{self, TableFormat};
use crate::labels;
use crate::run::Run;
use crate::runs::{self, Runs, WHOLE_RUN};

#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    #[error("these runs have no {what} {name:?}{hint}")]
    Unknown { what: &'static str, name: String, hint: String },
    #[error("there is nothing to compare: its runs are all alike; name a second folder")]
    AllAlike,
    #[error(
        "there is nothing to compare: no two runs differ in {axis} alone, of {axes}; \
         name two folders to compare them anyway"
    )]
    Confounded { axis: String, axes: String },
    #[error("there is nothing to compare: no two sides have good runs with a metric in common")]
    NothingInCommon,
    #[error("--functions needs runs that were made with --profile")]
    NoProfiles,
}

#[derive(Args)]
pub struct CompareArgs {
    /// The baseline: a result, or a folder of them. Alone, a sweep whose arms are compared
    pub a: PathBuf,
    /// What is compared with it
    pub b: Option<PathBuf>,
    /// The axis whose first value is the baseline [default: arm, kernel, or else the last]
    #[arg(long, value_name = "KEY", conflicts_with = "b")]
    pub by: Option<String>,
    /// A metric or a field of result.json; may be repeated [default: what the runs reported]
    #[arg(long, value_name = "NAME")]
    pub metric: Vec<String>,
    /// Compare the functions in the runs' profiles, and draw a flame graph of the difference
    #[arg(long)]
    pub functions: bool,
    /// Where to write that graph [default: the folder difference, in B or else in A]
    #[arg(long, value_name = "DIR", requires = "functions")]
    pub out: Option<PathBuf>,
    /// The chance, for each row, of finding a difference where there is none
    #[arg(long, value_name = "P", default_value_t = ALPHA, value_parser = alpha)]
    pub alpha: f64,
    /// A table is 72 columns wide
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    pub format: TableFormat,
}

fn alpha(text: &str) -> Result<f64, &'static str> {
    let alpha = text.trim().parse().ok().filter(|alpha| (1e-6..=0.5).contains(alpha));
    alpha.ok_or("expected a number from 0.000001 to 0.5, such as 0.05")
}

fn load(path: &Path) -> Result<Runs, BadFile> {
    let found = Runs::load_unlabelled(path)?;
    for Run { name, outcome, .. } in found.runs.iter().filter(|run| !run.is_ok()) {
        warn(&format!("{name}: its outcome is {outcome}"));
    }
    Ok(found)
}

/// Removes from the larger side any run that is on both. One folder may be inside the other, as in
/// `compare all all/latest`.
fn keep_on_smaller_side(a: &mut Vec<Run>, b: &mut Vec<Run>) {
    let (larger, smaller) = if a.len() > b.len() { (a, b) } else { (b, a) };
    if larger.len() > smaller.len() {
        let taken: HashSet<_> = smaller.iter().map(|run| &run.identity).collect();
        for run in larger.iter().filter(|run| taken.contains(&run.identity)) {
            warn(&format!("{}: it is on the other side", run.name));
        }
        larger.retain(|run| !taken.contains(&run.identity));
    }
}

fn check_known(what: &'static str, name: &str, known: &BTreeSet<&str>) -> Result<(), CompareError> {
    if known.contains(name) {
        return Ok(());
    }
    let plain: Vec<_> = known.iter().copied().filter(|name| !name.contains('.')).take(30).collect();
    let all = || (!plain.is_empty()).then(|| format!("; they have {}", plain.join(", ")));
    let hint = suggest::nearest(name, known.iter().copied()).or_else(all).unwrap_or_default();
    Err(CompareError::Unknown { what, name: name.into(), hint })
}

pub fn run(args: &CompareArgs) -> Result<()> {
    let mut a = load(&args.a)?;
    let mut b = args.b.as_deref().map(load).transpose()?.map(|found| found.runs);
    if let Some(b) = &mut b {
        keep_on_smaller_side(&mut a.runs, b);
    }
    labels::assign(&mut [&mut a.runs].into_iter().chain(&mut b).collect::<Vec<_>>());
    if args.functions
        && [&a.runs].into_iter().chain(&b).any(|runs| runs.iter().all(|run| run.profiled.is_none()))
    {
        Err(CompareError::NoProfiles)?;
    }
    let metrics: Vec<_> = args.metric.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    let all = a.runs.iter().chain(b.iter().flatten());
    let known = all.flat_map(|run| run.figures.keys().map(String::as_str)).collect();
    metrics.iter().try_for_each(|name| check_known("metric", name, &known))?;

    let method = Method { metrics: &metrics, functions: args.functions, alpha: args.alpha };
    let comparisons = match (&args.b, &b, args.by.as_deref().or(default_axis(&a.runs))) {
        (Some(path), Some(b), _) => method.between((&args.a, &a.runs), (path, b)),
        (.., Some(axis)) => {
            let is_variable = axis.starts_with("env.");
            let axis =
                if is_variable { axis.into() } else { zerosim_sys::toml_file::plain_key(axis) };
            let axes = a.runs.iter().flat_map(|run| &run.labels).map(|(axis, _)| axis.as_str());
            let axes: BTreeSet<_> = axes.collect();
            check_known("axis", &axis, &axes)?;
            let rest = runs::group(&a.runs, |run| run.labels_without(&axis));
            if rest.values().all(|runs| runs.iter().all(|run| run.labels == runs[0].labels)) {
                let axes = Vec::from_iter(axes).join(", ");
                return Err(CompareError::Confounded { axis, axes }.into());
            }
            method.along(&axis, &a)
        }
        _ => Err(CompareError::AllAlike)?,
    };
    if comparisons.is_empty() {
        Err(CompareError::NothingInCommon)?;
    }
    let text = formats::render(args.format, &comparisons, args.alpha)?;
    io::stdout().write_all(text.as_bytes())?;
    let mut rows = comparisons.iter().flat_map(|comparison| &comparison.rows);
    if metrics.is_empty() && rows.any(|row| row.metric == WHOLE_RUN) {
        say!("0sim: {WHOLE_RUN} includes the boot; to time only a command, run it by 0sim-measure");
    }
    let out = args.out.clone().unwrap_or(args.b.as_ref().unwrap_or(&args.a).join("difference"));
    draw_differences(&comparisons, &out)
}

fn draw_differences(comparisons: &[Comparison], out: &Path) -> Result<()> {
    for (Comparison { labels, a, b, stacks, .. }, number) in comparisons.iter().zip(1..) {
        let Some([before, after]) = stacks.as_ref().filter(|[_, after]| !after.0.is_empty()) else {
            continue;
        };
        let title = format!("{b} against {a} {}", describe(labels));
        let (svg, path) = (
            flame::difference(title.trim(), before, after)?,
            out.join(format!("flame-{number}.svg")),
        );
        let written =
            fs::create_dir_all(out).and_then(|()| files::replace(&path)?.write_all(svg.as_bytes()));
        written.map_err(|error| BadOut(out.into(), error))?;
        say!("0sim: graph    {}", path.display());
    }
    Ok(())
}
