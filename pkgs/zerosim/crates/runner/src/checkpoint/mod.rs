//! A checkpoint on the user's machine. docs/checkpoints.md describes its files.

mod data;
mod draft;
mod options;
mod outbox;

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zerosim_model::checkpoint::Hardware;
use zerosim_model::digests;
use zerosim_model::settings::{Engine, Kernel, Platform};
use zerosim_model::text::tame;
use zerosim_sys::files::{self, BadFile};
use zerosim_sys::machine::Machine;

use self::data::Data;
pub use self::data::{Blob, Sparse};
pub use self::draft::Draft;
pub use self::options::{adopt, is_fixed};
pub use self::outbox::Entry;

const FORMAT: u64 = 1;
const MANIFEST: &str = "checkpoint.json";
const DATA: &str = "data";
const KERNEL: &str = "kernel";
/// KVM takes a TSC rate for its own if it is within 250 parts in a million.
const TSC_TOLERANCE: u64 = 5000;

/// What a run knows of its target before that is saved.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// The arguments of `0sim run` that make the same machine.
    pub options: Vec<String>,
    pub release: String,
    pub modules_dir: Option<OsString>,
    pub vmlinux: Option<OsString>,
    pub kernel_config: Option<String>,
    pub engine: Engine,
    pub is_amd: bool,
    pub tsc_khz: u64,
    pub has_terminal: bool,
    /// Whether the target had no command of the user's, and so has none to take over.
    pub idles: bool,
    /// The settings of a declared target.
    pub declared: Option<Value>,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub saved: String,
    pub version: String,
    #[serde(flatten)]
    pub origin: Origin,
    /// Whether the target's command had yet to end.
    pub is_running: bool,
    pub hardware: Hardware,
    kernel_digest: String,
    data_bytes: u64,
    index: Vec<Blob>,
}

/// Where everything is in the data. It is stored in postcard's encoding, so it cannot change.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    pub devices: Vec<Blob>,
    /// Each chunk of memory, with its extents.
    pub chunks: Vec<(Blob, Vec<Range<u64>>)>,
    /// The state of the file server.
    pub server: Vec<Blob>,
    /// The open files that had been deleted.
    pub nameless: Vec<Sparse>,
    pub outbox: Vec<Entry>,
    pub disk: Option<Sparse>,
}

/// A checkpoint that is open. It can still be read after it has been deleted.
pub struct Checkpoint {
    pub path: PathBuf,
    /// A digest of all that it holds.
    pub id: String,
    pub manifest: Manifest,
    pub data: Data,
}

/// The digest of a manifest that has no `id` yet. It covers the digests of all the rest.
fn id_of(manifest: &Value) -> String {
    digests::of_bytes(manifest.to_string().as_bytes())
}

impl Checkpoint {
    /// Checks all but the data, which is checked as it is read.
    pub fn open(path: &Path) -> Result<Self, BadFile> {
        Self::try_open(path)
            .map_err(|error| BadFile::new(path, anyhow!(tame(&format!("{error:#}")))))
    }

    fn try_open(path: &Path) -> Result<Self> {
        let path = path.canonicalize().context("there is no such checkpoint")?;
        let file = files::open_plain(&path.join(MANIFEST));
        let file =
            file.with_context(|| format!("it is no checkpoint: cannot read its {MANIFEST}"))?;
        let damaged = || format!("its {MANIFEST} is damaged");
        let mut json: Value = files::read_json(&file).with_context(damaged)?;
        let format = json["format"].as_u64().with_context(damaged)?;
        ensure!(format <= FORMAT, "its format is {format}; use a later 0sim");
        let stated = json.as_object_mut().and_then(|fields| fields.remove("id"));
        let id = id_of(&json);
        ensure!(stated.is_some_and(|stated| stated == id), damaged());

        let manifest = Manifest::deserialize(json).with_context(damaged)?;
        let data = Data::open(&path.join(DATA), manifest.data_bytes)?;
        Ok(Self { path, id, manifest, data })
    }

    pub fn index(&self) -> Result<Index> {
        self.data.read_value(&self.manifest.index)
    }

    /// The target's kernel. Its image is only there for its symbols.
    pub fn kernel(&self) -> Kernel {
        let Origin { release, modules_dir, vmlinux, .. } = self.manifest.origin.clone();
        let image = self.path.join(KERNEL).into();
        Kernel { image, release, modules: Vec::new(), modules_dir, vmlinux }
    }

    /// Refuses a platform that cannot go on with the target, and whatever damage is quick to find.
    pub fn check(&self, platform: &Platform, machine: &Machine) -> Result<(), BadFile> {
        let Origin { is_amd, tsc_khz, engine, .. } = self.manifest.origin;
        let check = || {
            ensure!(
                is_amd == platform.is_amd,
                "it is from an {} processor, and this is {}",
                if is_amd { "AMD" } else { "Intel" },
                machine.cpu_model
            );
            ensure!(
                tsc_khz.abs_diff(platform.tsc_khz) <= tsc_khz / TSC_TOLERANCE,
                "its TSC ran at {tsc_khz} kHz, and that of the {engine} engine here runs at {} kHz",
                platform.tsc_khz
            );
            let digest = digests::of_file(&self.path.join(KERNEL)).ok();
            ensure!(
                digest.as_ref() == Some(&self.manifest.kernel_digest),
                "its {KERNEL} is damaged or missing"
            );
            self.index().map(drop)
        };
        check().map_err(|error| BadFile::new(&self.path, error))
    }
}

impl Origin {
    pub fn new(spec: &zerosim_model::spec::RunSpec, kernel: &Kernel, platform: &Platform) -> Self {
        Self {
            options: options::of_machine(spec, platform),
            release: kernel.release.clone(),
            modules_dir: kernel.modules_dir.clone(),
            vmlinux: kernel.vmlinux.clone(),
            kernel_config: None,
            engine: platform.engine,
            is_amd: platform.is_amd,
            tsc_khz: platform.tsc_khz,
            has_terminal: false,
            idles: false,
            declared: None,
        }
    }
}
