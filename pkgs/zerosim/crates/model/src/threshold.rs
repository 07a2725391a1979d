//! Parses and applies `--fail-if 'METRIC > VALUE'`. Its exit statuses suit `git bisect run`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;
use std::str::FromStr;

use zerosim_shared::size::Size;
use zerosim_shared::{duration, metric, suggest};
use zerosim_sys::status;

use crate::result::kernel_events::{self, Kind};
use crate::result::{Outcome, Record, metrics};
use crate::units::{self, Unit};

/// The comparison operators, and the orderings that each matches. `>=` and `<=` must come before
/// `>` and `<`, which are their prefixes.
const OPERATORS: [(&str, &[Ordering]); 6] = [
    (">=", &[Greater, Equal]),
    ("<=", &[Less, Equal]),
    ("==", &[Equal]),
    ("!=", &[Less, Greater]),
    (">", &[Greater]),
    ("<", &[Less]),
];

#[derive(Clone, Debug)]
pub struct Threshold {
    text: String,
    name: String,
    matches: &'static [Ordering],
    value: f64,
}

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let split = |&(sign, matches): &(&str, _)| Some((text.split_once(sign)?, matches));
        let ((name, value), matches) = OPERATORS
            .iter()
            .find_map(split)
            .ok_or("expected a metric, one of > >= < <= == !=, and a value, all in quotes")?;
        let name = name.trim().to_ascii_lowercase();
        name.split('.').try_for_each(|part| metric::name(part).map(drop))?;
        if let Some((kernel_events::FIELD, kind)) = name.split_once('.') {
            let kinds = Kind::ALL.map(|kind| kind.to_string());
            if !kinds.iter().any(|known| known == kind) {
                return Err(format!("the kinds of kernel event are {}", kinds.join(", ")));
            }
        }
        let value = match (metric::value(value), Unit::of(&name)) {
            (Ok(value), _) => value,
            (_, Unit::Time { ns }) => {
                let time = duration::parse(value);
                time.or(Err("expected a number, or a time such as 1.5s"))?.as_nanos() as f64 / ns
            }
            (_, Unit::Bytes) => value.parse::<Size>().map_err(|error| error.to_string())?.0 as f64,
            (Err(error), Unit::None) => return Err(format!("{error}, as {name} names no unit")),
        };
        Ok(Self { text: text.trim().into(), name, matches, value })
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Fails a run that has ended well if a threshold matches. A run that lacks the figure gets status
/// 125, which makes `git bisect run` skip it.
pub fn apply(thresholds: &[Threshold], record: &mut Record) {
    let figures = metrics::figures(&serde_json::json!(record));
    let judge = |Threshold { text, name, matches, value }: &Threshold| {
        let Some(&seen) = figures.get(name) else {
            let meant = suggest::nearest(name, figures.keys().map(String::as_str));
            let message = format!("--fail-if: the run has no {name}{}", meant.unwrap_or_default());
            return Some((status::SIMULATOR, message));
        };
        let message = format!("--fail-if '{text}' matched: it is {}", units::show(name, seen));
        matches.contains(&seen.partial_cmp(value)?).then_some((status::MATCHED, message))
    };
    let verdict = thresholds.iter().filter_map(judge).min_by_key(|(status, _)| *status);
    if let Some((status, message)) = verdict.filter(|_| record.outcome == Outcome::Ok) {
        record.outcome = Outcome::Failed;
        (record.exit_code, record.message) = (Some(status), Some(message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(outcome: Outcome, conditions: &[&str]) -> Option<u8> {
        let mut record = Record { outcome, ..Record::default() };
        record.metrics = metrics::read(&b"boot_ns: 1500000000\nused_bytes: 1024\nn: 0"[..]).0;
        record.time.target_s = 2.5;
        apply(
            &conditions.iter().map(|text| text.parse().unwrap()).collect::<Vec<_>>(),
            &mut record,
        );
        record.exit_code
    }

    #[test]
    fn values_take_the_metrics_units() {
        for text in ["boot_ns>=1.5s", " BOOT_NS > 1499 MS", "used_bytes == 1K", "n<1e-3"] {
            assert_eq!(status(Outcome::Ok, &[text]), Some(1), "{text}");
        }
        for text in ["boot_ns > 1.5s", "time.target_s != 2500ms", "n < 0", "n <= -1"] {
            assert_eq!(status(Outcome::Ok, &[text]), None, "{text}");
        }
        for text in ["boot_ns", "> 1", "n > 1s", "n = 1", "boot_ns > 1G", "n > nan", "n > 1 > 2"] {
            assert!(text.parse::<Threshold>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_kind_of_event_is_checked_before_the_run() {
        assert!("kernel_events.oom-kill > 0".parse::<Threshold>().is_ok());
        let error = "kernel_events.oom_kill > 0".parse::<Threshold>().unwrap_err();
        assert!(error.ends_with("bug, oom-kill"), "{error}");
    }

    #[test]
    fn a_missing_figure_is_a_skip_unless_the_run_is_bad_anyway() {
        assert_eq!(status(Outcome::Ok, &["bot_ns > 1"]), Some(125));
        assert_eq!(status(Outcome::Ok, &["bot_ns > 1", "n == 0"]), Some(1));
        assert_eq!(status(Outcome::Panic, &["bot_ns > 1"]), None);
    }
}
