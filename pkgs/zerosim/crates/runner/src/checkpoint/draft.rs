//! A checkpoint that is being written. It is a hidden folder beside its place, and gets its name
//! only when it is whole and on the disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tempfile::TempDir;
use zerosim_model::checkpoint::Hardware;
use zerosim_model::digests;
use zerosim_sys::files::{self, BadFile};

use super::data::Data;
use super::{DATA, FORMAT, Index, KERNEL, MANIFEST, Manifest, Origin, id_of};

const PREFIX: &str = ".0sim-draft-";

pub struct Draft {
    path: PathBuf,
    folder: TempDir,
    pub data: Data,
}

fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// Deletes the drafts in a folder whose writers have been killed.
fn clear_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_draft = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes());
        // A writer locks its data before it copies the kernel.
        if is_draft
            && entry.path().join(KERNEL).exists()
            && files::open_plain(&entry.path().join(DATA))
                .is_ok_and(|data| !files::is_locked(&data))
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl Draft {
    /// Refuses a path that is taken.
    pub fn check(path: &Path) -> Result<(), BadFile> {
        let check = || {
            ensure!(
                path.symlink_metadata().is_err(),
                "it exists, and a checkpoint replaces nothing"
            );
            if let Some(file) = path.ancestors().find(|above| above.is_file()) {
                bail!("{} is no folder", file.display());
            }
            path.file_name().context("it is no name for a folder").map(drop)
        };
        check().map_err(|error| BadFile::new(path, error))
    }

    /// `kernel` is the image that the target has booted.
    pub fn begin(path: &Path, kernel: &File) -> Result<Self, BadFile> {
        Self::check(path)?;
        Self::try_begin(path, kernel).map_err(|error| BadFile::new(path, error))
    }

    fn try_begin(path: &Path, kernel: &File) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let parent = path.parent().ok_or(ErrorKind::InvalidInput)?;
        fs::create_dir_all(parent)?;
        clear_abandoned(parent);

        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        files::make_private(&files::open_folder(folder.path())?)?;
        let data = create(&folder.path().join(DATA))?;
        files::try_lock(&data);
        let mut copy = create(&folder.path().join(KERNEL))?;
        io::copy(&mut File::open(files::short_path(kernel))?, &mut copy)?;
        copy.sync_all()?;
        Ok(Self { path, folder, data: Data::new(data) })
    }

    /// Returns the checkpoint's id.
    pub fn finish(
        mut self,
        origin: Origin,
        is_running: bool,
        hardware: Hardware,
        index: &Index,
    ) -> Result<String> {
        let mut json = json!(Manifest {
            saved: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            origin,
            is_running,
            hardware,
            kernel_digest: digests::of_file(&self.folder.path().join(KERNEL))?,
            index: self.data.add_value(index)?,
            data_bytes: self.data.finish()?,
        });
        json["format"] = FORMAT.into();
        let id = id_of(&json);
        json["id"] = id.clone().into();
        let mut manifest = create(&self.folder.path().join(MANIFEST))?;
        manifest.write_all(format!("{json:#}\n").as_bytes())?;
        manifest.sync_all()?;
        files::sync_folder(self.folder.path())?;

        match files::move_unless_taken(self.folder.path(), &self.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let mut other = self.path.clone().into_os_string();
                other.push(format!(".{id}"));
                files::move_unless_taken(self.folder.path(), other.as_ref())?;
                bail!("{} has appeared meanwhile, so it is in {other:?}", self.path.display());
            }
            moved => moved?,
        }
        files::sync_folder(&self.path.with_file_name(""))?;
        Ok(id)
    }
}
