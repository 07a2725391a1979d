//! A program's `.eh_frame`, which says for each instruction how to find the frame of its caller.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};

/// A section's address and its bytes.
type Section = (u64, Vec<u8>);

#[derive(Clone, Copy)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    /// It is `None` once it has been lost.
    pub bp: Option<u64>,
}

pub enum Step {
    To(Registers),
    /// Nothing has called this code.
    End,
}

pub struct Tables {
    frames: Vec<u8>,
    /// A static program may have none, and its frames are then searched in order.
    index: Option<Vec<u8>>,
    bases: BaseAddresses,
    context: UnwindContext<usize>,
}

impl Tables {
    pub fn new((frames_at, frames): Section, index: Option<Section>) -> Self {
        let (index_at, index) = index.unzip();
        let bases = BaseAddresses::default()
            .set_eh_frame(frames_at)
            .set_eh_frame_hdr(index_at.unwrap_or(0));
        Self { frames, index, bases, context: UnwindContext::new() }
    }

    /// Steps out of the code at a link-time address. It never guesses, and evaluates no expression,
    /// since one can be endless. `word` reads the stack.
    pub fn step(
        &mut self,
        address: u64,
        now: Registers,
        word: impl Fn(u64) -> Option<u64>,
    ) -> Option<Step> {
        let (frames, bases) = (EhFrame::new(&self.frames, LittleEndian), &self.bases);
        let entry = match &self.index {
            Some(index) => {
                let index = EhFrameHdr::new(index, LittleEndian).parse(bases, 8).ok()?;
                index.table()?.fde_for_address(&frames, bases, address, EhFrame::cie_from_offset)
            }
            None => frames.fde_for_address(bases, address, EhFrame::cie_from_offset),
        };
        let row =
            entry.ok()?.unwind_info_for_address(&frames, bases, &mut self.context, address).ok()?;
        let sp = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                now.sp.checked_add_signed(offset)?
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                now.bp?.checked_add_signed(offset)?
            }
            _ => return None,
        };
        let bp = match row.register(X86_64::RBP) {
            RegisterRule::Undefined | RegisterRule::SameValue => now.bp,
            // In a function's last instructions, the slot is below the stack, and has been popped.
            RegisterRule::Offset(offset) => match sp.checked_add_signed(offset)? {
                slot if slot < now.sp => now.bp,
                slot => word(slot),
            },
            _ => None,
        };
        match row.register(X86_64::RA) {
            RegisterRule::Undefined => Some(Step::End),
            RegisterRule::Offset(offset) if sp > now.sp => {
                Some(Step::To(Registers { ip: word(sp.checked_add_signed(offset)?)?, sp, bp }))
            }
            _ => None,
        }
    }
}
