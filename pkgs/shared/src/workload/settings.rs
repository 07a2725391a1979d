//! The kinds of setting that only workloads have.

use std::time::Duration;

use super::Snapshot;
use crate::duration;
use crate::settings::{Settings, SettingsError};
use crate::size::{MIB, Size};

impl Settings<'_> {
    pub(super) fn size(&mut self) -> Result<Option<Size>, SettingsError> {
        self.take("size", |text| match text.parse::<Size>() {
            Ok(size) if size.0 < 2 * MIB => Err("a workload fills at least 2M".into()),
            result => result.map_err(|error| error.to_string()),
        })
    }

    /// No time by default.
    pub(super) fn duration(&mut self, key: &'static str) -> Result<Duration, SettingsError> {
        let duration = self.take(key, |text| match text {
            "forever" => Ok(Duration::MAX),
            _ => duration::parse(text).or(Err("expected forever, or a duration such as 30s")),
        })?;
        Ok(duration.unwrap_or_default())
    }

    pub(super) fn snapshot(&mut self) -> Result<Snapshot, SettingsError> {
        let snapshot = self.take("snapshot", |text| match text {
            "auto" => Ok(Snapshot::Auto),
            "off" => Ok(Snapshot::Off),
            _ => duration::parse(text)
                .map(Snapshot::After)
                .or(Err("expected auto, off, or a duration such as 30s")),
        })?;
        Ok(snapshot.unwrap_or(Snapshot::Auto))
    }
}
