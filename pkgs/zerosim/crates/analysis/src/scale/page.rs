//! The web page of `0sim scale`.

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use zerosim_model::sweep::describe;
use zerosim_model::units::Unit;

use super::forecast::{Forecast, Trend};
use crate::report::chart::{Axis, Chart, Line, MAX_LINES, Scale, Style};
use crate::report::plots::NS;

/// A logarithmic axis starts at 1, so `factor` turns seconds into nanoseconds.
fn chart<'a>(
    forecast: &Forecast,
    (title, unit, factor): (&str, Unit, f64),
    trends: impl Iterator<Item = (String, &'a Trend)>,
) -> Chart {
    let scaled = |points: &[(f64, f64)]| {
        points.iter().filter(|(_, y)| *y > 0.0).map(|(x, y)| (*x, factor * y)).collect()
    };
    let line = |(name, trend): (String, &Trend)| {
        let path = scaled(trend.predicted().map_or(&[], |prediction| &prediction.curve));
        Line { name, path, dots: scaled(&trend.runs) }
    };
    let name = format!("{} (dots are runs, and lines fits)", forecast.over.key());
    Chart {
        title: format!("{title} {}", describe(&forecast.labels)).trim().into(),
        x: Axis { name, unit: forecast.over.unit(), scale: Scale::Log },
        y: Axis { name: String::new(), unit, scale: Scale::Log },
        style: Style::Lines,
        lines: trends.take(MAX_LINES).map(line).filter(|line| !line.dots.is_empty()).collect(),
    }
}

/// Returns the title and the SVG of each plot.
pub fn plots(forecast: &Forecast) -> Result<Vec<(String, String)>> {
    let total = [(format!("the whole {}", forecast.subject), &forecast.total)];
    let functions = forecast.functions.iter().map(|f| (f.function.to_string(), &f.trend));
    let mut charts =
        vec![chart(forecast, ("Time against size", NS, 1e9), total.into_iter().chain(functions))];
    for (name, trend) in &forecast.metrics {
        let (unit, factor) = match Unit::of(name) {
            Unit::Time { ns } => (NS, ns),
            unit => (unit, 1.0),
        };
        charts.push(chart(forecast, (name, unit, factor), [(String::new(), trend)].into_iter()));
    }
    let drawn = charts.into_iter().filter(|chart| !chart.lines.is_empty());
    drawn.map(|chart| Ok((chart.title.clone(), chart.to_svg()?))).collect()
}

pub fn section(forecast: &Forecast, baseline: &Forecast, plots: &[(String, String)]) -> Markup {
    let is_figure = |column| matches!(column, 2 | 3);
    html! {
        @if !forecast.labels.is_empty() { h2 { (describe(&forecast.labels)) } }
        @for sentence in forecast.sentences() { p { (sentence) } }
        @for rows in forecast.tables(baseline) {
            div.wide { table {
                tr { @for (at, heading) in rows[0].iter().enumerate() { th.figure[is_figure(at)] { (heading) } } }
                @for row in &rows[1..] {
                    tr { @for (at, cell) in row.iter().enumerate() { td.figure[is_figure(at)] { (cell) } } }
                }
            } }
        }
        div.plots { @for (_, svg) in plots { figure { (PreEscaped(svg)) } } }
    }
}
