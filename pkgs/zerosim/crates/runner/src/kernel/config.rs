//! Reads a kernel's configuration, from a file or from the copy that `CONFIG_IKCONFIG` builds in.

use std::fs;
use std::path::Path;

use memchr::memmem;

use super::compression;

/// What comes before the built-in copy, and then the first bytes of its gzip stream.
const EMBEDDED: &[u8] = b"IKCFG_ST\x1f\x8b";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    BuiltIn,
    Module,
    Off,
}

/// The text of a `.config`.
pub struct Config(pub String);

impl Config {
    /// Returns `None` unless the text is a whole configuration, since a fragment does not tell
    /// which options are off.
    pub fn whole(text: String) -> Option<Self> {
        Some(Self(text)).filter(|config| config.setting("X86") == Setting::BuiltIn)
    }

    pub fn read(path: &Path) -> Option<Self> {
        // Opening a FIFO would wait for a writer.
        Self::whole(path.is_file().then(|| fs::read_to_string(path).ok())??)
    }

    /// Finds the built-in copy in an unpacked image.
    pub fn embedded(unpacked: &[u8]) -> Option<Self> {
        let stream = memmem::find(unpacked, EMBEDDED)? + EMBEDDED.len() - 2;
        Self::whole(String::from_utf8(compression::unpack(&unpacked[stream..]).ok()?).ok()?)
    }

    /// Looks up an option, which is named without `CONFIG_`.
    fn value(&self, option: &str) -> Option<&str> {
        let start = format!("CONFIG_{option}=");
        self.0.lines().find_map(|line| line.strip_prefix(&start))
    }

    /// The most CPUs that the kernel uses. Every real configuration says.
    pub fn max_cpus(&self) -> Option<u64> {
        self.value("NR_CPUS")?.parse().ok()
    }

    /// The most NUMA nodes that it tells apart.
    pub fn max_nodes(&self) -> u64 {
        let shift = self.value("NODES_SHIFT").and_then(|shift| shift.parse().ok());
        2_u64.saturating_pow(shift.unwrap_or(0))
    }

    pub fn setting(&self, option: &str) -> Setting {
        match self.value(option) {
            Some("y") => Setting::BuiltIn,
            Some("m") => Setting::Module,
            _ => Setting::Off,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::samples::gzip;

    #[test]
    fn the_built_in_copy_is_found_if_it_is_whole() {
        let embedded = |text: &str| {
            Config::embedded(&[b"codeIKCFG_ST", &gzip(text.as_bytes())[..], b"IKCFG_ED"].concat())
        };
        let config = embedded("CONFIG_X86=y\nCONFIG_AB=m\n# CONFIG_A is not set\n").unwrap();
        let settings = ["X86", "AB", "A", "B"].map(|option| config.setting(option));
        assert_eq!(settings, [Setting::BuiltIn, Setting::Module, Setting::Off, Setting::Off]);
        assert!(embedded("CONFIG_AB=m\n").is_none());
    }
}
