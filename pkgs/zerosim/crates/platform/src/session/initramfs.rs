//! A target's initramfs: the agent as `/init`, and the modules it loads. The rest comes over 9p.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use cpio::NewcBuilder;
use rustix::fs::{MemfdFlags, memfd_create};
use zerosim_model::settings::{Target, View};
use zerosim_shared::agent::MODULES_DIR;

/// Builds the archive in a memfd, so that there is no file to clean up.
pub fn build(target: &Target, view: &View) -> Result<OwnedFd> {
    let mut archive = BufWriter::new(File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?));
    add_file(&mut archive, "init", &view.readable(&target.agent))?;
    NewcBuilder::new(MODULES_DIR).mode(libc::S_IFDIR | 0o755).write(&mut archive, 0).finish()?;
    for (index, module) in target.kernel.modules.iter().enumerate() {
        let name = Path::new(module).file_name().unwrap_or_default().to_string_lossy();
        add_file(
            &mut archive,
            &format!("{MODULES_DIR}/{index:03}-{name}"),
            &view.readable(module),
        )?;
    }
    Ok(cpio::newc::trailer(archive)?.into_inner()?.into())
}

fn add_file(archive: impl Write, name: &str, path: &Path) -> Result<()> {
    let data = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let entry = NewcBuilder::new(name).mode(libc::S_IFREG | 0o755);
    let mut writer = entry.write(archive, data.len().try_into()?);
    writer.write_all(&data)?;
    writer.finish()?;
    Ok(())
}
