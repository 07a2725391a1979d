//! Publishes the metrics for the node exporter, and how full the thin pool is for users who are not
//! root.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use zerosim_platform::swap;
use zerosim_runner::declared::Declared;
use zerosim_runner::registry;
use zerosim_sys::appliance::{FILL_FILE, SETTINGS_FILE};
use zerosim_sys::files::{self, Readers};

use super::metrics;

const METRICS_FILE: &str = "/run/zerosim/metrics/zerosim.prom";
const INTERVAL: Duration = Duration::from_secs(5);

pub fn run() -> Result<()> {
    loop {
        let fill = swap::fill();
        // A mistake in the settings is for the other units to report.
        let declared = Declared::read(SETTINGS_FILE).unwrap_or_default();
        let metrics = metrics::render(fill, &registry::shared()?, &declared)?;
        for (path, text) in [(FILL_FILE, serde_json::to_string(&fill)?), (METRICS_FILE, metrics)] {
            files::publish(Path::new(path), &text, Readers::Anyone)
                .with_context(|| format!("cannot write {path}"))?;
        }
        std::thread::sleep(INTERVAL);
    }
}
