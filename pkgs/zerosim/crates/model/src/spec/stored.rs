//! How the value of an option is stored: as one would type it, and always in one spelling.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Serialize, Serializer};
use serde_json::Value;
use zerosim_cbmm::options::Thp;
use zerosim_shared::duration;
use zerosim_shared::monitor::Monitor;
use zerosim_shared::size::Size;
use zerosim_shared::workload::Workload;
use zerosim_sys::cpus::Cpus;

use super::values::{CpuFeature, Forward};
use crate::slow::counter::Counter;
use crate::slow::disk::SlowDisk;
use crate::slow::memory::MemorySpec;
use crate::threshold::Threshold;

pub trait Typed {
    fn typed(&self) -> Value;
}

pub fn as_typed<S: Serializer>(value: &impl Typed, serializer: S) -> Result<S::Ok, S::Error> {
    value.typed().serialize(serializer)
}

impl<T: Typed> Typed for Option<T> {
    fn typed(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::typed)
    }
}

impl<T: Typed> Typed for Vec<T> {
    fn typed(&self) -> Value {
        self.iter().map(T::typed).collect()
    }
}

macro_rules! spellings {
    ($($type:ty => $spell:expr,)*) => {$(
        impl Typed for $type {
            fn typed(&self) -> Value {
                let spell: fn(&Self) -> String = $spell;
                spell(self).into()
            }
        }
    )*};
}

spellings! {
    Counter => ToString::to_string,
    CpuFeature => ToString::to_string,
    Cpus => ToString::to_string,
    Duration => |time| duration::show(*time).to_string(),
    Forward => ToString::to_string,
    MemorySpec => ToString::to_string,
    Monitor => ToString::to_string,
    OsString => |word| word.to_string_lossy().into(),
    PathBuf => |path| path.to_string_lossy().into(),
    Size => |size| size.exactly(),
    SlowDisk => ToString::to_string,
    Thp => |mode| mode.to_possible_value().map(|v| v.get_name().into()).unwrap_or_default(),
    Threshold => ToString::to_string,
    (String, Workload) => |(text, _)| text.clone(),
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use serde_json::json;

    use crate::result::StoredSpec;
    use crate::spec::RunSpec;

    fn spec(line: &str) -> StoredSpec {
        RunSpec::parse_from(["run"].into_iter().chain(line.split(' '))).stored()
    }

    #[test]
    fn it_has_every_option_of_a_run_that_leaves_a_result() {
        let (spec, command) = (spec("true"), RunSpec::command());
        let names = command.get_arguments().map(|arg| arg.get_long().unwrap_or("command"));
        let missing: Vec<_> = names.filter(|name| !spec.contains_key(*name)).collect();
        assert_eq!(missing, ["dry-run"]);
    }

    #[test]
    fn its_values_can_be_typed_back() {
        let first = spec(
            "-m 1.5t --scratch-disk 1024M --slow-disk Latency=0.1MS,bandwidth=1G/s --timeout 90 \
             --slow-memory size=1g,read=1us,dram=80ns --slow-event misses=r0x20D1,hits=kvm:kvm_exit \
             --monitor PSI:1.5s --cpu-features +AVX2,-x2apic --fail-if n>1 --thp never --pin 1,2,3 \
             --forward 80,8080:81",
        );
        assert_eq!((&first["memory"], &first["timeout"]), (&json!("1536G"), &json!("1m 30s")));
        let words = first.iter().flat_map(|(name, value)| {
            let values = value.as_array().map_or(std::slice::from_ref(value), |list| list);
            values.iter().filter_map(move |value| Some(format!("--{name}={}", value.as_str()?)))
        });
        assert_eq!(
            RunSpec::parse_from(["run".to_owned()].into_iter().chain(words)).stored(),
            first
        );
    }
}
