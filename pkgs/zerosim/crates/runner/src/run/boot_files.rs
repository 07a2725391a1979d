//! The kernel and the initramfs that a target boots from, which the run sends to its session.
//!
//! The initramfs has the agent as `/init`, and the modules that it needs to reach the user's files.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use cpio::NewcBuilder;
use zerosim_model::protocol::{BootFile, Control};
use zerosim_model::settings::Kernel;
use zerosim_shared::agent::MODULES_DIR;
use zerosim_shared::channel::Sender;

const PIECE: usize = 256 << 10;

pub struct BootFiles([(BootFile, Vec<u8>); 2]);

impl BootFiles {
    pub fn read(kernel: &Kernel, agent: &Path) -> Result<Self> {
        let mut archive = Vec::new();
        add_file(&mut archive, "init", agent)?;
        NewcBuilder::new(MODULES_DIR)
            .mode(libc::S_IFDIR | 0o755)
            .write(&mut archive, 0)
            .finish()?;
        for (index, module) in kernel.modules.iter().map(Path::new).enumerate() {
            let name = module.file_name().unwrap_or_default().to_string_lossy();
            add_file(&mut archive, &format!("{MODULES_DIR}/{index:03}-{name}"), module)?;
        }
        let (image, initramfs) = (read(kernel.image.as_ref())?, cpio::newc::trailer(archive)?);
        Ok(Self([(BootFile::Kernel, image), (BootFile::Initramfs, initramfs)]))
    }

    pub fn send(self, session: &Sender<Control>) -> io::Result<()> {
        for (file, bytes) in self.0 {
            bytes
                .chunks(PIECE)
                .try_for_each(|piece| session.send(&Control::Load(file, piece.into())))?;
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn add_file(archive: impl Write, name: &str, path: &Path) -> Result<()> {
    let data = read(path)?;
    let entry = NewcBuilder::new(name).mode(libc::S_IFREG | 0o755);
    let mut writer = entry.write(archive, data.len().try_into()?);
    writer.write_all(&data)?;
    writer.finish()?;
    Ok(())
}
