//! Draws a chart as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use zerosim_model::units::Unit;

use super::digest::Points;

/// The colours of lines. They are Okabe and Ito's, which stay apart for the colour-blind, with grey
/// in place of their yellow.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(140, 140, 140),
];
pub const MAX_LINES: usize = COLOURS.len();
const FONT: &str = "sans-serif";
const WIDTH: u32 = 640;
const LEGEND_ROW: u32 = 18;
const BAR_ROW: u32 = 40;

pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub style: Style,
    pub lines: Vec<Line>,
}

#[derive(Clone)]
pub struct Axis {
    pub name: String,
    pub unit: Unit,
    pub scale: Scale,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Linear,
    Log,
    /// A logarithmic scale of "one in N samples", which is marked as percentiles.
    Rarity,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Lines,
    /// Areas stacked on one another. The paths must share their x values.
    Stacked,
    /// A row for each line, with a bar as long as its path's x.
    Bars,
}

#[derive(Clone)]
pub struct Line {
    pub name: String,
    pub path: Points,
    pub dots: Points,
}

/// An axis with its range. It replaces Plotters' own, which would mark bytes in powers of ten.
#[derive(Clone)]
struct Ruler {
    axis: Axis,
    range: Range<f64>,
}

impl Ruler {
    fn fitting(axis: &Axis, values: impl Iterator<Item = f64>) -> Self {
        let values = values.map(|value| value.clamp(-1e100, 1e100));
        let (min, max) =
            values.fold((f64::MAX, f64::MIN), |(min, max), v| (min.min(v), max.max(v)));
        let range = match axis.scale {
            Scale::Linear if min >= max && max == 0.0 => 0.0..1.0,
            Scale::Linear => 1.05 * min.min(0.0)..1.05 * max.max(0.0),
            Scale::Log => min.max(1.0) / 1.5..max.max(1.0) * 1.5,
            Scale::Rarity => 1.0..max.max(10.0) * 1.2,
        };
        Self { axis: axis.clone(), range }
    }
}

impl Ranged for Ruler {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        let bend = |v: f64| if self.axis.scale == Scale::Linear { v } else { v.ln() };
        let Range { start, end } = self.range;
        RangedCoordf64::from(bend(start)..bend(end)).map(&bend(value.clamp(start, end)), pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let Range { start, end } = self.range;
        let multiples = |steps: &'static [f64]| {
            (0..20).flat_map(move |power| steps.iter().map(move |step| step * 10_f64.powi(power)))
        };
        let mut marks: Vec<_> = match self.axis.scale {
            _ if hint.weight().allow_light_points() => Vec::new(),
            Scale::Linear if self.axis.unit == Unit::Bytes && start == 0.0 => {
                let step = (end / 8.0).log2().ceil().exp2();
                (0..=8).map(|n| f64::from(n) * step).collect()
            }
            Scale::Linear => RangedCoordf64::from(start..end).key_points(7_usize),
            Scale::Log if self.axis.unit == Unit::Bytes => {
                let step = ((end / start).log2() / 8.0).ceil();
                (0..64).map(|n| (f64::from(n) * step).exp2()).collect()
            }
            Scale::Log if end / start < 500.0 => multiples(&[1.0, 2.0, 5.0]).collect(),
            Scale::Log => multiples(&[1.0]).collect(),
            Scale::Rarity => multiples(&[1.0]).skip(1).chain([2.0]).collect(),
        };
        marks.retain(|mark| (start..=end).contains(mark));
        marks
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Ruler {
    fn format_ext(&self, value: &f64) -> String {
        if self.axis.scale != Scale::Rarity {
            return self.axis.unit.show(*value);
        }
        let decimals = (value.log10().round() as usize).saturating_sub(2);
        format!("{:.decimals$}", 100.0 - 100.0 / value)
    }
}

/// Shortens a text by cutting out its middle, since paths differ at their ends. It also blanks the
/// characters that XML cannot hold.
fn shorten(text: &str, most: usize) -> String {
    let is_plain = |c: char| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}');
    let text: Vec<_> = text.chars().map(|c| if is_plain(c) { c } else { ' ' }).collect();
    match text.len().checked_sub(most) {
        Some(over @ 1..) => {
            text[..most / 3].iter().chain(&['…']).chain(&text[most / 3 + over + 1..]).collect()
        }
        _ => text.iter().collect(),
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, plotters::coord::Shift>;

impl Chart {
    pub fn to_svg(&self) -> Result<String> {
        let count = self.lines.len() as u32;
        let (height, legend_rows) = match self.style {
            Style::Bars => (90 + BAR_ROW * count, 0),
            Style::Stacked => (360, count.div_ceil(6)),
            Style::Lines => (360, self.lines.iter().filter(|l| !l.name.is_empty()).count() as u32),
        };
        let mut svg = String::new();
        let size = (WIDTH, height + LEGEND_ROW * legend_rows + 4);
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        let (plot, legend) = root.split_vertically(height);
        self.draw(&plot)?;
        if legend_rows > 0 {
            self.draw_legend(&legend)?;
        }
        root.present()?;
        drop((plot, legend, root));
        Ok(svg)
    }

    fn colour(&self, index: usize) -> RGBColor {
        match self.style {
            Style::Lines => COLOURS[index % MAX_LINES],
            Style::Bars => COLOURS[0],
            Style::Stacked => {
                let share = index as f64 / self.lines.len().max(2).saturating_sub(1) as f64;
                let (red, green, blue) = HSLColor(0.62 * share, 0.7, 0.4 + 0.35 * share).rgb();
                RGBColor(red, green, blue)
            }
        }
    }

    /// Returns the lines moved to where they are drawn: on top of each other if stacked, or in rows
    /// for bars.
    fn placed(&self) -> Vec<Line> {
        let mut lines = self.lines.clone();
        for index in 0..lines.len() {
            let (before, rest) = lines.split_at_mut(index);
            let Line { path, dots, .. } = &mut rest[0];
            match (self.style, before.last()) {
                (Style::Stacked, Some(below)) => {
                    path.iter_mut().zip(&below.path).for_each(|(point, below)| point.1 += below.1);
                }
                (Style::Bars, _) => {
                    let row = (self.lines.len() - index) as f64 - 0.7;
                    path.iter_mut().chain(dots).for_each(|point| point.1 = row);
                }
                _ => {}
            }
        }
        lines
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let (lines, has_bars) = (self.placed(), self.style == Style::Bars);
        let points = || lines.iter().flat_map(|line| line.path.iter().chain(&line.dots));
        let x = Ruler::fitting(&self.x, points().map(|point| point.0));
        let mut y = Ruler::fitting(&self.y, points().map(|point| point.1));
        if has_bars {
            y.range = 0.0..lines.len() as f64;
        }
        let left = x.range.start;
        let mut chart = ChartBuilder::on(area)
            .caption(shorten(&self.title, 70), (FONT, 19))
            .margin(10)
            .margin_right(24)
            .x_label_area_size(40)
            .y_label_area_size(if has_bars { 14 } else { 72 })
            .build_cartesian_2d(x, y)?;
        let mut mesh = chart.configure_mesh();
        if has_bars {
            mesh.disable_y_mesh().disable_y_axis();
        }
        mesh.bold_line_style(RGBColor(225, 225, 225)).label_style((FONT, 15));
        mesh.x_desc(&self.x.name).y_desc(shorten(&self.y.name, 40)).draw()?;

        for (index, Line { name, path, dots }) in lines.into_iter().enumerate().rev() {
            let colour = self.colour(index);
            match (self.style, &path[..]) {
                (Style::Stacked, _) => chart.draw_series(AreaSeries::new(path, 0.0, colour))?,
                (Style::Bars, &[(length, row)]) => {
                    let name = Text::new(shorten(&name, 80), (left, row + 0.55), (FONT, 15));
                    chart.draw_series([name])?;
                    let corners = [(0.0, row - 0.2), (length, row + 0.2)];
                    chart.draw_series([Rectangle::new(corners, colour.mix(0.35).filled())])?
                }
                _ => chart.draw_series(LineSeries::new(path, colour.stroke_width(2)))?,
            };
            let (radius, ink) = if dots.len() > 50 { (1, 0.5) } else { (3, 0.7) };
            chart.draw_series(
                dots.iter().map(|&dot| Circle::new(dot, radius, colour.mix(ink).filled())),
            )?;
        }
        Ok(())
    }

    fn draw_legend(&self, area: &Area) -> Result<()> {
        let columns = if self.style == Style::Stacked { 6 } else { 1 };
        let named = self.lines.iter().enumerate().filter(|(_, line)| !line.name.is_empty());
        for ((index, line), place) in named.zip(0..) {
            let (x, y) = (82 + 90 * (place % columns), LEGEND_ROW as i32 * (place / columns));
            area.draw(&Rectangle::new(
                [(x, y + 1), (x + 12, y + 11)],
                self.colour(index).filled(),
            ))?;
            area.draw(&Text::new(shorten(&line.name, 76), (x + 18, y + 1), (FONT, 15)))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_figures_can_be_drawn() {
        for scale in [Scale::Linear, Scale::Log, Scale::Rarity] {
            for style in [Style::Lines, Style::Stacked, Style::Bars] {
                for value in [0.0, -1.0, 1.0, 5e-324, f64::MAX, f64::MIN] {
                    let axis = |unit| Axis { name: "a".into(), unit, scale };
                    let (x, y, path) = (axis(Unit::Bytes), axis(Unit::None), vec![(value, value)]);
                    let lines = vec![Line { name: "<b>\0".repeat(99), dots: path.clone(), path }];
                    let svg = Chart { title: "<b>".into(), x, y, style, lines }.to_svg().unwrap();
                    assert!(
                        svg.contains("&lt;b&gt;") && !svg.contains("<b>") && !svg.contains('\0')
                    );
                }
            }
        }
    }
}
