//! `0sim report`: writes one self-contained web page, and each of its plots as an SVG file.

mod chart;
mod digest;
mod page;
mod plots;

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use zerosim_sys::files::BadOut;
use zerosim_sys::say;

use self::digest::Digest;
use self::page::Page;
use crate::comparison::{self, ALPHA, Method};
use crate::growth;
use crate::runs::{self, Runs};

/// The prefix of each plot's file name, by which the plots of an earlier report are told from other
/// files.
const PREFIX: &str = "plot-";
/// The title of a report is within this many bytes of its start.
const MAX_HEAD: u64 = 4096;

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
    let out = args.out.clone().unwrap_or(args.dir.join("report"));
    make_room(&out).map_err(|error| BadOut(out.clone(), error))?;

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
        plots.push((file_name(plots.len() + 1, &chart.title), chart.to_svg()?));
    }

    // Do not compare along memory, since sizes are there to be plotted.
    let axis = comparison::default_axis(runs).filter(|axis| *axis != "memory");
    let method = Method { metrics: &[], alpha: ALPHA };
    let page = Page {
        title: &runs::name_within(&args.dir, &args.dir),
        runs,
        left_out: &left_out,
        flags: &flags,
        comparisons: &axis.map(|axis| method.along(axis, &found)).unwrap_or_default(),
        plots: &plots,
    };
    write(&out, &page).with_context(|| format!("cannot write in {}", out.display()))?;
    flags.iter().for_each(|flag| say!("0sim: {flag}"));
    Ok(writeln!(io::stdout(), "{}", out.join("index.html").display())?)
}

/// Creates the output folder, and refuses one whose `index.html` is not ours. A run's command may
/// have made a folder called `report` itself.
fn make_room(out: &Path) -> io::Result<()> {
    let mut head = Vec::new();
    if let Ok(page) = zerosim_sys::files::open_plain(&out.join("index.html")) {
        page.take(MAX_HEAD).read_to_end(&mut head)?;
        if !String::from_utf8_lossy(&head).contains(" - 0sim</title>") {
            return Err(io::Error::other("its index.html is not a report of 0sim's"));
        }
    }
    fs::create_dir_all(out)
}

fn file_name(number: usize, title: &str) -> String {
    let words = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("{PREFIX}{number:03}-{:.60}.svg", words.collect::<Vec<_>>().join("-").to_lowercase())
}

fn write(out: &Path, page: &Page) -> io::Result<()> {
    for entry in fs::read_dir(out)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let rest = name.strip_prefix(PREFIX).filter(|_| name.ends_with(".svg"));
        let number = rest.and_then(|rest| rest.split_once('-')).map(|(number, _)| number);
        if number.is_some_and(|number| number.len() >= 3 && number.parse::<u32>().is_ok()) {
            fs::remove_file(entry.path())?;
        }
    }
    for (name, svg) in page.plots {
        zerosim_sys::files::replace(&out.join(name))?.write_all(svg.as_bytes())?;
    }
    zerosim_sys::files::replace(&out.join("index.html"))?.write_all(page.to_html().as_bytes())
}
