//! The analysis of `0sim scale`: what will dominate at a size that has not been run?

mod axis;
mod contrast;
mod fit;
mod forecast;
mod page;
mod words;

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use maud::html;
use zerosim_sys::say;

pub use self::axis::Over;
pub use self::fit::MIN_SIZES;
use self::forecast::Forecast;
use crate::report::folder::Folder;
use crate::runs::{self, Runs};

#[derive(Debug, thiserror::Error)]
pub enum ScaleError {
    #[error("{option} {text}: {why}")]
    BadSize { option: &'static str, text: String, why: String },
    #[error("a prediction takes at least {MIN_SIZES} sizes")]
    TooFewSizes,
    #[error("--{0} cannot be given here, since {1}")]
    Needless(String, &'static str),
    #[error("there is no directory or program {0}")]
    Missing(String),
    #[error("no good run there has a profile; put profile = true in the sweep's file")]
    NoProfiles,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ScaleFormat {
    Table,
    Json,
}

/// Prints a forecast for each set of runs in `dir` that differ only in size, and writes their page.
/// The later sets are also contrasted with the first.
/// With no `over`, the size is the memory unless only the vCPUs vary.
pub fn analyse(
    dir: &Path,
    over: Option<Over>,
    to: Option<&str>,
    format: ScaleFormat,
) -> Result<()> {
    let found = Runs::load(dir)?;
    let varies = |over: &Over| found.runs.iter().any(|run| run.label(over.key()).is_some());
    let over = over.or([Over::Memory, Over::Cpus].into_iter().find(varies)).unwrap_or(Over::Memory);
    let goal = goal(over, to)?;
    for run in found.runs.iter().filter(|run| !run.is_ok()) {
        say!("0sim: left out {}: its outcome is {}", run.name, run.outcome);
    }
    let groups = runs::group(found.runs.iter().filter(|run| run.is_ok()), |run| {
        run.labels_without(over.key())
    });
    let forecasts =
        groups.into_iter().filter_map(|(labels, runs)| Forecast::of(labels, &runs, over, goal));
    let forecasts: Vec<_> = forecasts.collect();
    let baseline = forecasts.first().ok_or(ScaleError::NoProfiles)?;

    let texts = forecasts.iter().map(|forecast| match format {
        ScaleFormat::Table => forecast.to_text(baseline),
        ScaleFormat::Json => format!("{:#}\n", forecast.to_json(baseline)),
    });
    io::stdout().write_all(texts.collect::<Vec<_>>().join("\n").as_bytes())?;
    write_page(dir, &forecasts)
}

pub fn goal(over: Over, to: Option<&str>) -> Result<u64, ScaleError> {
    over.goal(to).map_err(|why| ScaleError::BadSize {
        option: "--to",
        text: to.unwrap_or_default().into(),
        why,
    })
}

fn write_page(dir: &Path, forecasts: &[Forecast]) -> Result<()> {
    let plots = forecasts.iter().map(page::plots).collect::<Result<Vec<_>>>()?;
    let body = html! { @for (forecast, plots) in forecasts.iter().zip(&plots) { (page::section(forecast, &forecasts[0], plots)) } };
    let files = plots
        .iter()
        .flatten()
        .zip(1..)
        .map(|((title, svg), n)| (Folder::plot_name(n, title), svg.clone()));
    let index = Folder::claim(dir.join("scale"))?.write(
        &runs::name_within(dir, dir),
        body,
        &Vec::from_iter(files),
    )?;
    say!("0sim: report   {}", index.display());
    Ok(())
}
