//! Reads one result for analysis.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use zerosim_model::digests;
use zerosim_model::profile::FOLDED;
use zerosim_model::result::kernel_events::{self, KernelEvent};
use zerosim_model::result::{self, RESULT_JSON, metrics};
use zerosim_model::settings::OUTBOX;
use zerosim_model::sweep::Labels;
use zerosim_model::text::tame;
use zerosim_profile::folded::Folded;
use zerosim_profile::frame;
use zerosim_sys::files;

use crate::traits::{self, Traits};

pub struct Run {
    pub dir: PathBuf,
    /// The result's path within the folder that was asked for.
    pub name: String,
    pub labels: Labels,
    pub is_of_sweep: bool,
    pub traits: Traits,
    /// A digest that identifies the run. It is the same for two links to one result, and for two
    /// copies of it.
    pub identity: String,
    pub outcome: String,
    pub message: Option<String>,
    pub verdict: Option<String>,
    pub doubts: Vec<String>,
    pub warnings: Vec<String>,
    pub kernel_events: Vec<KernelEvent>,
    pub figures: BTreeMap<String, f64>,
    /// What its profile is of, `boot` or `command`, if it has one.
    pub profiled: Option<String>,
}

impl Run {
    pub fn is_ok(&self) -> bool {
        self.outcome == "ok"
    }

    pub fn has_ended(&self) -> bool {
        self.outcome != "running"
    }

    pub fn label(&self, axis: &str) -> Option<&str> {
        self.labels.iter().find(|(name, _)| name == axis).map(|(_, label)| label.as_str())
    }

    pub fn labels_without(&self, axis: &str) -> Labels {
        self.labels.iter().filter(|(name, _)| name != axis).cloned().collect()
    }

    pub fn record(&self) -> Result<Value> {
        read_record(&self.dir)
    }

    /// Reads the stacks of what the run has measured.
    pub fn profile(&self) -> Result<Folded> {
        let subject = self.profiled.as_deref().context("it was not run with --profile")?;
        let folded = Folded::read(&self.dir.join(FOLDED))
            .with_context(|| format!("cannot read its {FOLDED}"))?;
        Ok(folded.only(if subject == "boot" { frame::BOOT } else { frame::COMMAND }))
    }

    /// Returns the value of one of the run's traits, if its result records it.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.traits.get(name).map(|(_, value)| value.as_str())
    }

    /// Returns the folders that may hold the run's files of samples.
    pub fn folders(&self) -> Vec<PathBuf> {
        let outbox = (!self.has_ended()).then(|| self.dir.join(OUTBOX));
        [self.dir.clone()].into_iter().chain(outbox).collect()
    }

    /// Reads the result in `dir`. For a sweep's run, `labels` are those of its cell.
    pub fn read(dir: &Path, name: String, labels: Option<Labels>) -> Result<Self> {
        let record = read_record(dir)?;
        let text = |value: &Value| value.as_str().map(tame);
        let texts = |list: &Value| {
            list.as_array().into_iter().flatten().filter_map(text).take(16).collect()
        };
        let provenance = &record["provenance"];
        let identity = match provenance["target_qemu"].is_string() {
            true => format!(
                "{} {} {}",
                provenance["started"], provenance["target_qemu"], record["time"]
            ),
            false => dir.canonicalize()?.to_string_lossy().into(),
        };
        Ok(Self {
            dir: dir.into(),
            name,
            is_of_sweep: labels.is_some(),
            labels: labels.unwrap_or_default(),
            traits: traits::of(&record),
            identity: digests::of_bytes(identity.as_bytes()),
            outcome: text(&record["outcome"]).context("its result.json has no outcome")?,
            message: text(&record["message"]),
            verdict: text(&record["clock"]["verdict"]),
            doubts: texts(&record["clock"]["doubts"]),
            warnings: texts(&record["warnings"]),
            kernel_events: Vec::deserialize(&record[kernel_events::FIELD]).unwrap_or_default(),
            figures: metrics::figures(&record),
            profiled: text(&record["profile"]["subject"]),
        })
    }
}

fn read_record(dir: &Path) -> Result<Value> {
    let file = files::open_plain(&dir.join(RESULT_JSON)).context("cannot open its result.json")?;
    let record: Value = files::read_json(&file).context("its result.json is damaged")?;
    let format = record["format"].as_u64().context("its result.json has no format")?;
    ensure!(format <= result::FORMAT.into(), "its format is {format}; use a later 0sim");
    Ok(record)
}
