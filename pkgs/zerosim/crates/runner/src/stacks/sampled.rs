//! Walks the kernel's stack in a profiler's sample, long after the vCPU has moved on.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use zerosim_model::profile::Sample;
use zerosim_profile::frame::{self, UNKNOWN};

use super::code::Code;
use super::memory::{Memory, PAGE};
use super::registers::{Registers, Scratch};
use super::slide::{ALIGNMENT, IMAGE_AREA};
use super::stub::{self, Stub};
use super::unit::Name;
use super::unwind::{self, Frame};
use crate::kernel::executable::Executable;
use crate::request::RunningKernel;

/// How many bytes of code show where the kernel has been loaded.
const TELLING_BYTES: usize = 32;
/// How often the target is stopped to read its modules, unless they change.
const MAX_VISITS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Kernel {
    executable: Executable,
    code: Code,
    is_placed: bool,
    visits: usize,
    /// The pages of code for which a visit has found no name.
    nameless: HashSet<u64>,
}

#[derive(Default)]
pub struct Walked {
    /// From the innermost.
    pub frames: Vec<String>,
    /// Where a program has entered the kernel.
    pub user: Option<Registers>,
    /// An address for which [`Kernel::visit`] may find a module.
    pub wanted: Option<u64>,
}

pub fn registers(sample: &Sample) -> Registers {
    let [_, _, dx, _, sp, bp, _, di, _, _, r10, _, _, r13, ..] = sample.registers();
    let scratch = Some(Scratch { dx, di, r10, r13 });
    Registers { ip: sample.ip(), sp, bp, scratch, is_user: sample.is_user() }
}

impl Kernel {
    pub fn open(kernel: &RunningKernel) -> Result<Self> {
        // The image is what has been booted. A vmlinux beside it may be of another build.
        let image = kernel.image.as_ref().context("the kernel's image is not known")?;
        let executable = Executable::of_image(Path::new(image))?;
        Ok(Self {
            code: Code::of(&executable),
            executable,
            is_placed: false,
            visits: 0,
            nameless: HashSet::new(),
        })
    }

    /// Finds how far KASLR has moved the kernel, if the sample's code is in just one of the places
    /// that it can have come from.
    pub fn place_by(&mut self, sample: &Sample) {
        let ip = sample.ip();
        let Some(code) = sample.memory(ip).get(..TELLING_BYTES) else { return };
        if self.is_placed || !IMAGE_AREA.contains(&ip) {
            return;
        }
        let linked = (IMAGE_AREA.start + ip % ALIGNMENT as u64..IMAGE_AREA.end).step_by(ALIGNMENT);
        let mut fitting = linked.filter(|&at| code_at(&self.executable, at).starts_with(code));
        if let (Some(linked), None) = (fitting.next(), fitting.next()) {
            (self.code.kernel.slide, self.is_placed) = (ip.wrapping_sub(linked), true);
        }
    }

    pub fn walk(&mut self, sample: &Sample) -> Walked {
        let mut walked = Walked::default();
        if !self.is_placed {
            return Walked { frames: vec![UNKNOWN.into()], ..walked };
        }
        let mut memory =
            Copied { sample, executable: &self.executable, slide: self.code.kernel.slide };
        for frame in unwind::unwind(&mut self.code, &mut memory, registers(sample)) {
            match frame {
                Frame::Known(name) | Frame::Interrupted(name) => {
                    let Name { address, function, module } = name;
                    if function.is_none() && module.is_some() && self.may_ask(address) {
                        walked.wanted.get_or_insert(address);
                    }
                    walked.frames.push(match (function, module) {
                        (Some((symbol, ..)), _) => frame::of_symbol(&symbol),
                        (None, Some(module)) => frame::unknown_in(&module),
                        (None, None) => UNKNOWN.into(),
                    });
                }
                Frame::User(registers) => walked.user = Some(registers),
                _ if walked.frames.last().is_some_and(|last| !frame::is_function(last)) => {}
                Frame::Guessed(_) | Frame::TooDeep => walked.frames.push(UNKNOWN.into()),
            }
        }
        walked
    }

    fn may_ask(&self, address: u64) -> bool {
        let is_new = !self.nameless.contains(&(address / PAGE as u64));
        is_new && self.visits < MAX_VISITS && self.code.can_read_modules()
    }

    /// Stops the target for a moment, and reads the tables of the module that holds `address`.
    pub fn visit(&mut self, stream: &UnixStream, address: u64) -> Result<()> {
        self.visits += 1;
        let mut stub = Stub::new(stream, PATIENCE);
        let visited = stub.threads().and_then(|threads| {
            stub.select_kernel(&threads)?;
            if self.code.holder(&mut stub, address).is_none() {
                // It may have been loaded since the list was read.
                self.code.forget_modules();
                self.code.holder(&mut stub, address);
            }
            stub.check()
        });
        if self.code.name(&mut stub, address, address).function.is_none() {
            self.nameless.insert(address / PAGE as u64);
        }
        stub::part(stream);
        visited
    }

    pub fn forget_modules(&mut self) {
        self.code.forget_modules();
        (self.visits, self.nameless) = Default::default();
    }
}

/// The kernel's code from a link-time address on.
fn code_at(executable: &Executable, address: u64) -> &[u8] {
    let sections = [".text", ".init.text"].into_iter().filter_map(|name| executable.section(name));
    let mut parts =
        sections.filter_map(|(start, code)| code.get(address.wrapping_sub(start) as usize..));
    parts.next().unwrap_or_default()
}

/// The memory that a sample has, and the kernel's code as its file has it.
struct Copied<'a> {
    sample: &'a Sample,
    executable: &'a Executable,
    slide: u64,
}

impl Memory for Copied<'_> {
    fn page(&mut self, _: u64) -> Option<&[u8; PAGE]> {
        None
    }

    fn is_whole(&self) -> bool {
        false
    }

    fn fill(&mut self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let code =
            || code_at(self.executable, address.wrapping_sub(self.slide)).get(..buffer.len());
        let bytes = self.sample.memory(address).get(..buffer.len()).or_else(code)?;
        buffer.copy_from_slice(bytes);
        Some(())
    }
}
