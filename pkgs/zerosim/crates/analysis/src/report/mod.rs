//! `0sim report`: writes one self-contained web page, and each of its plots as an SVG file.

pub(crate) mod chart;
mod columns;
mod digest;
pub(crate) mod folder;
mod page;
pub(crate) mod plots;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use zerosim_sys::say;

use self::digest::Digest;
use self::folder::Folder;
use self::page::Page;
use crate::comparison::{self, ALPHA, Method};
use crate::growth;
use crate::runs::{self, Runs};

#[derive(Args)]
pub struct ReportArgs {
    /// A sweep, a result, or a folder of results
    pub dir: PathBuf,
    /// Where to write index.html and the SVG files [default: DIR/report]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

pub fn run(args: &ReportArgs) -> Result<()> {
    let found = Runs::load(&args.dir)?;
    let (runs, mut left_out) = (&found.runs, found.left_out.clone());
    let folder = Folder::claim(args.out.clone().unwrap_or(args.dir.join("report")))?;

    let mut leave_out = |name: String, why: String| {
        say!("0sim: left out {name}: {why}");
        left_out.push((name, why));
    };
    let variants = runs::group(runs, |run| &run.labels);
    let digests = variants.iter().map(|(labels, runs)| Digest::of(labels, runs, &mut leave_out));
    let digests: Vec<_> = digests.collect();

    let (mut flags, mut charts) = (Vec::new(), Vec::new());
    for metric in runs::main_metrics(runs).iter().take(plots::MAX_METRICS) {
        let curves = growth::curves(metric, runs);
        flags.extend(
            curves.iter().filter_map(|(labels, curve)| growth::flag(metric, labels, curve)),
        );
        charts.extend(match curves.is_empty() {
            true => plots::by_variant(metric, &variants),
            false => plots::against_size(metric, &curves),
        });
    }
    let mut plots = Vec::new();
    for chart in plots::of_samples(&digests).into_iter().chain(charts) {
        plots.push((Folder::plot_name(plots.len() + 1, &chart.title), chart.to_svg()?));
    }

    // Do not compare along memory, since sizes are there to be plotted.
    let axis = comparison::default_axis(runs).filter(|axis| *axis != "memory");
    let method = Method { metrics: &[], functions: false, alpha: ALPHA };
    let page = Page {
        runs,
        left_out: &left_out,
        flags: &flags,
        comparisons: &axis.map(|axis| method.along(axis, &found)).unwrap_or_default(),
        plots: &plots,
    };
    let index = folder.write(&runs::name_within(&args.dir, &args.dir), page.body(), &plots)?;
    flags.iter().for_each(|flag| say!("0sim: {flag}"));
    Ok(writeln!(io::stdout(), "{}", index.display())?)
}
