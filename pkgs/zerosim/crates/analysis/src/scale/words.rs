//! A forecast as sentences, as the rows of tables, and as JSON.

use serde_json::{Value, json};
use zerosim_model::sweep::describe;
use zerosim_model::units::Unit;

use super::contrast::{Difference, differences};
use super::fit::Estimate;
use super::forecast::{Forecast, FunctionTrend, Trend};

const SECONDS: Unit = Unit::SECONDS;
const FORMAT: u32 = 1;
const FUNCTIONS_SHOWN: usize = 10;
const WIDTH: usize = 100;

pub type Row = [String; 5];

fn interval(unit: Unit, Estimate { low, high, .. }: Estimate) -> String {
    format!("{} to {}", unit.show(low), unit.show(high))
}

fn row(name: String, unit: Unit, trend: &Trend) -> Row {
    let now = unit.show(trend.now);
    match &trend.prediction {
        Ok(p) => {
            [name, p.shape.describe(), now, unit.show(p.estimate.value), interval(unit, p.estimate)]
        }
        Err(why) => [name, "unknown".into(), now, "none".into(), why.clone()],
    }
}

impl Forecast {
    fn largest(&self) -> String {
        self.over.show(self.sizes.last().copied().unwrap_or_default())
    }

    pub fn sentences(&self) -> Vec<String> {
        let (subject, goal, largest) = (&self.subject, self.over.show(self.goal), self.largest());
        let course = |trend: &Trend| {
            let now = format!("takes {} at {largest}", SECONDS.show(trend.now));
            match &trend.prediction {
                Ok(p) => {
                    let (then, range) =
                        (SECONDS.show(p.estimate.value), interval(SECONDS, p.estimate));
                    format!("{now}, and should take {then} at {goal} ({range}).")
                }
                Err(why) => format!("{now}. There is no prediction for {goal}: {why}."),
            }
        };
        let finding = self.finding().and_then(|FunctionTrend { function, callers, trend }| {
            let growth = trend.predicted()?.shape.describe();
            let mut text =
                format!("{function} will dominate. It grows as {growth}, {}", course(trend));
            if !callers.is_empty() {
                text += &format!(" It is called by {}.", callers.join(", from "));
            }
            Some(text)
        });
        let nothing =
            match self.functions.iter().all(|function| function.trend.predicted().is_some()) {
                true => format!("No function grows enough to matter at {goal}."),
                false => "There is no finding, but some functions cannot be predicted.".into(),
            };
        let doubts = self.doubts.iter().take(5).map(|doubt| format!("Doubtful: {doubt}."));
        [finding.unwrap_or(nothing), format!("The {subject} {}", course(&self.total))]
            .into_iter()
            .chain(doubts)
            .collect()
    }

    fn contrast(&self, baseline: &Self) -> Vec<Row> {
        let row = |difference: Difference| {
            let [there, here] = difference.estimates().map(|estimate| SECONDS.show(estimate.value));
            let [was, is] = (difference.sides)
                .map(|side| side.map_or("not seen".into(), |(shape, _)| shape.describe()));
            [difference.function.to_string(), is, here, there, was]
        };
        let title = format!("unlike in {}", describe(&baseline.labels));
        let at = format!("at {}", self.over.show(self.goal));
        let headings = [title, "grows as".into(), at, "there".into(), "and grows as".into()];
        [headings].into_iter().chain(differences(baseline, self).into_iter().map(row)).collect()
    }

    /// The tables of functions, of metrics, and of differences from `baseline`, unless they are
    /// empty. Each starts with its headings.
    pub fn tables(&self, baseline: &Self) -> Vec<Vec<Row>> {
        let headings = |first: &str| {
            let at = |size| format!("at {size}");
            [
                first.into(),
                "grows as".into(),
                at(self.largest()),
                at(self.over.show(self.goal)),
                "interval".into(),
            ]
        };
        let is_shown = |(place, f): &(usize, &FunctionTrend)| {
            *place < FUNCTIONS_SHOWN || f.trend.predicted().is_none()
        };
        let functions =
            self.functions.iter().enumerate().filter(is_shown).take(2 * FUNCTIONS_SHOWN);
        let functions = functions.map(|(_, f)| row(f.function.to_string(), SECONDS, &f.trend));
        let metrics =
            self.metrics.iter().map(|(name, trend)| row(name.clone(), Unit::of(name), trend));
        let tables: [Vec<_>; 3] = [
            [headings("function")].into_iter().chain(functions).collect(),
            [headings("metric")].into_iter().chain(metrics).collect(),
            self.contrast(baseline),
        ];
        tables.into_iter().filter(|rows| rows.len() > 1).collect()
    }

    pub fn to_text(&self, baseline: &Self) -> String {
        let mut lines =
            Vec::from_iter(Some(describe(&self.labels)).filter(|text| !text.is_empty()));
        lines.extend(self.sentences().iter().map(|sentence| textwrap::fill(sentence, WIDTH)));
        for rows in self.tables(baseline) {
            let width = rows.iter().map(|row| row[0].chars().count()).max().unwrap_or(0).min(44);
            lines.push(String::new());
            lines.extend(rows.iter().map(|[name, growth, now, then, range]| {
                format!("{name:width$}  {growth:9} {now:>12} {then:>12}  {range}")
            }));
        }
        lines.join("\n") + "\n"
    }

    pub fn to_json(&self, baseline: &Self) -> Value {
        let functions = self.functions.iter().map(|FunctionTrend { function, callers, trend }| {
            fields(trend, "_s", json!({ "name": function.name, "in_kernel": function.in_kernel, "callers": callers }))
        });
        let metrics =
            self.metrics.iter().map(|(name, trend)| fields(trend, "", json!({ "name": name })));
        let differences = differences(baseline, self).into_iter().map(|difference| {
            let [was, is] = difference.sides.map(|side| side.map(|(shape, _)| shape.power));
            let [there, here] = difference.estimates();
            json!({
                "name": difference.function.name,
                "in_kernel": difference.function.in_kernel,
                "exponent": is,
                "predicted_s": here.value,
                "baseline_exponent": was,
                "baseline_predicted_s": there.value,
            })
        });
        json!({
            "format": FORMAT,
            "labels": Value::from_iter(self.labels.iter().cloned()),
            "over": self.over,
            "sizes": self.sizes,
            "to": self.goal,
            "subject": self.subject,
            "finding": self.finding().map(|found| &found.function.name),
            "total": fields(&self.total, "_s", json!({})),
            "functions": Value::from_iter(functions),
            "metrics": Value::from_iter(metrics),
            "differences": Value::from_iter(differences),
            "doubts": self.doubts,
        })
    }
}

/// Adds a trend's fields to `object`. `unit` ends the names of those that have one.
fn fields(trend: &Trend, unit: &str, mut object: Value) -> Value {
    let (shape, estimate) = trend.predicted().map(|p| (p.shape, p.estimate)).unzip();
    object["exponent"] = shape.map(|shape| shape.power).into();
    object["log_exponent"] = shape.map(|shape| shape.logs).into();
    object[format!("measured{unit}")] = trend.now.into();
    object[format!("predicted{unit}")] = estimate.map(|estimate| estimate.value).into();
    object[format!("low{unit}")] = estimate.map(|estimate| estimate.low).into();
    object[format!("high{unit}")] = estimate.map(|estimate| estimate.high).into();
    object["no_prediction"] = trend.prediction.as_ref().err().cloned().into();
    object
}
