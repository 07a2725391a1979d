//! Names the frames on a copy of a program's stack. A frame that is in any doubt is unknown.

use std::collections::HashMap;

use zerosim_shared::mappings::FileId;

use crate::frame::{self, UNKNOWN};
use crate::program::Program;
use crate::spaces::{Place, Source, Space, Spaces};
use crate::tables::{Registers, Step};

const MAX_FRAMES: usize = 128;
/// Each has a file open.
const MAX_PROGRAMS: usize = 256;
/// The most bytes of a call instruction that are looked at.
pub const CALL_BYTES: usize = 7;

/// Where a program was interrupted, or entered the kernel.
pub struct Start<'a> {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    /// The target's memory from `ip` on, and from `sp` on.
    pub code: &'a [u8],
    pub stack: &'a [u8],
}

#[derive(Default)]
pub struct Programs(HashMap<FileId, Option<Program>>);

impl Programs {
    fn get(&mut self, source: &Source) -> Option<&mut Program> {
        if self.0.len() == MAX_PROGRAMS && !self.0.contains_key(&source.id) {
            self.0.clear();
        }
        self.0
            .entry(source.id)
            .or_insert_with(|| Program::open(&source.path, &source.head))
            .as_mut()
    }

    /// Lists the frames from the innermost. The last is the process, if that is known.
    pub fn unwind(&mut self, spaces: &Spaces, start: &Start) -> Vec<String> {
        let mut fitting: Vec<_> = spaces.iter().filter(|space| self.fits(space, start)).collect();
        let mut frames = Vec::new();
        if self.walk(&mut fitting, start, &mut frames).is_none()
            && frames.last().is_none_or(|last| frame::is_function(last))
        {
            frames.push(UNKNOWN.into());
        }
        let process = agreed(fitting.iter().map(|space| &space.process), PartialEq::eq);
        frames.extend(process.map(|name| frame::of_process(name)));
        frames
    }

    /// Whether the sample can be of `space`. Code that cannot be compared is no evidence against.
    fn fits(&mut self, space: &Space, start: &Start) -> bool {
        let Some(place) = space.place(start.ip) else { return false };
        let mut ours = vec![0; start.code.len().min(4096 - start.ip as usize % 4096)];
        let read = place.and_then(|(source, offset)| self.get(&source)?.read(offset, &mut ours));
        read.is_none() || start.code.starts_with(&ours)
    }

    /// Returns `None` unless it gets to the end of the stack.
    fn walk(
        &mut self,
        fitting: &mut Vec<&Space>,
        start: &Start,
        frames: &mut Vec<String>,
    ) -> Option<()> {
        let word = |address: u64| {
            let rest = start.stack.get(address.wrapping_sub(start.sp) as usize..);
            rest.and_then(|rest| rest.first_chunk()).map(|word| u64::from_le_bytes(*word))
        };
        let mut now = Registers { ip: start.ip, sp: start.sp, bp: Some(start.bp) };
        while frames.len() < MAX_FRAMES {
            // A return address is past its call, and past the function if that never returns.
            let (is_caller, back) = (!frames.is_empty(), u64::from(!frames.is_empty()));
            let site = now.ip.checked_sub(back)?;
            let (source, offset) = agreed(fitting.iter().filter_map(|s| s.place(site)), is_same)??;
            fitting.retain(|space| space.place(site).is_some());

            let unknown = || {
                frame::unknown_in(&source.path.file_name().unwrap_or_default().to_string_lossy())
            };
            let Some(program) = self.get(&source) else {
                frames.push(unknown());
                return None;
            };
            let mut before = [0; CALL_BYTES];
            if is_caller {
                program.read(offset.checked_sub(CALL_BYTES as u64 - 1)?, &mut before)?;
                ends_with_call(&before).then_some(())?;
            }
            let address = program.address_of(offset)?;
            frames.push(program.function(address).unwrap_or_else(unknown));

            match program.tables.as_mut()?.step(address, now, word)? {
                Step::To(outer) => now = outer,
                Step::End => return Some(()),
            }
        }
        None
    }
}

/// The first of `values`, if all the others are the same.
fn agreed<T>(mut values: impl Iterator<Item = T>, is_same: fn(&T, &T) -> bool) -> Option<T> {
    let first = values.next()?;
    values.all(|value| is_same(&first, &value)).then_some(first)
}

fn is_same(a: &Place, b: &Place) -> bool {
    let key = |place: &Place| place.as_ref().map(|(source, offset)| (source.id, *offset));
    key(a) == key(b)
}

pub fn ends_with_call(code: &[u8; CALL_BYTES]) -> bool {
    let is_indirect = |length: usize| {
        let instruction = &code[code.len() - length..];
        instruction[0] == 0xff && (instruction[1] >> 3) & 7 == 2
    };
    code[2] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
}
