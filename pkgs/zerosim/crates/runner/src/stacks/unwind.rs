//! Walks a kernel stack: by ORC, or else by frame pointers, and by guesses from where those fail.

use std::fmt;

use zerosim_profile::unwind::{CALL_BYTES, ends_with_call};

use super::code::Code;
use super::memory::Memory;
use super::registers::Registers;
use super::unit::Name;

const MAX_FRAMES: usize = 128;
/// The size of a task's stack, and so the most that is searched for guesses.
const STACK_SIZE: u64 = 16 << 10;

#[derive(Debug)]
pub enum Frame {
    /// The innermost frame, or the caller of the one before.
    Known(Name),
    /// Code that an interrupt or an exception has stopped.
    Interrupted(Name),
    /// A return address that is on the stack, but may be left from an earlier call.
    Guessed(Name),
    /// The place in a process from which the kernel was entered.
    User(Registers),
    /// The walk was given up here.
    TooDeep,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Known(name) => write!(f, "{name}"),
            Self::Interrupted(name) => write!(f, "{name} (interrupted)"),
            Self::Guessed(name) => write!(f, "? {name}"),
            Self::User(user) => write!(f, "{:#x} (user mode)", user.ip),
            Self::TooDeep => write!(f, "... (more than {MAX_FRAMES} frames)"),
        }
    }
}

/// Lists the frames of a vCPU in kernel mode, the innermost first.
pub fn unwind(code: &mut Code, memory: &mut dyn Memory, registers: Registers) -> Vec<Frame> {
    let mut walk = Walk { code, memory, frames: Vec::new() };
    walk.run(registers);
    let mut frames = walk.frames;
    if frames.len() > MAX_FRAMES {
        frames.truncate(MAX_FRAMES);
        frames.push(Frame::TooDeep);
    }
    frames
}

enum Step {
    To(Registers),
    End,
    Lost,
}

struct Walk<'a> {
    code: &'a mut Code,
    memory: &'a mut dyn Memory,
    frames: Vec<Frame>,
}

impl Walk<'_> {
    fn run(&mut self, mut now: Registers) {
        while self.frames.len() <= MAX_FRAMES {
            let name = self.code.name(self.memory, now.ip, now.site());
            let is_interrupted = now.is_interrupted() && !self.frames.is_empty();
            self.frames.push(if is_interrupted {
                Frame::Interrupted(name)
            } else {
                Frame::Known(name)
            });
            let step = match self.code.format {
                Some(_) => self.by_orc(&now),
                None => self.by_frame_pointer(&now),
            };
            match step {
                Step::To(outer) if outer.is_user => return self.frames.push(Frame::User(outer)),
                // A kernel thread starts from registers that are all zero.
                Step::To(outer) if outer.ip == 0 && outer.sp == 0 => return,
                Step::To(outer) if outer.is_interrupted() || self.code.may_hold(outer.site()) => {
                    now = outer;
                }
                Step::End => return,
                Step::To(_) | Step::Lost => return self.guess_from(now.sp),
            }
        }
    }

    fn by_orc(&mut self, now: &Registers) -> Step {
        let unit = self.code.holder(self.memory, now.site());
        match unit.and_then(|unit| unit.rule(now.site())) {
            Some(rule) if rule.is_outermost() => Step::End,
            Some(rule) => rule.apply(now, self.memory).map_or(Step::Lost, Step::To),
            None => Step::Lost,
        }
    }

    /// Nothing says whether a kernel keeps frame pointers, so each step has to lead to a call.
    fn by_frame_pointer(&mut self, now: &Registers) -> Step {
        // The chain ends at the entry of a system call, just below the registers that it has saved.
        if !now.is_interrupted() && now.bp == 0 {
            let saved = Registers::saved_at(self.memory, now.sp);
            return saved.filter(|saved| saved.is_user).map_or(Step::End, Step::To);
        }
        // The entry code points to the registers that it has saved, and sets the lowest bit.
        if now.bp & 1 == 1 {
            let saved = Registers::saved_at(self.memory, now.bp - 1);
            let is_sound = |it: &Registers| it.is_user || it.ip == 0 || self.code.may_hold(it.ip);
            return saved.filter(is_sound).map_or(Step::Lost, Step::To);
        }
        let slot = now.bp.wrapping_add(8);
        let (Some(bp), Some(ip)) = (self.memory.u64(now.bp), self.return_address_at(slot)) else {
            return Step::Lost;
        };
        // A function that has not made its frame yet, or makes none, would hide its caller.
        if now.is_interrupted() && now.sp != now.bp {
            let has_pushed_bp = self.memory.u64(now.sp) == Some(now.bp);
            self.guess_at(now.sp.wrapping_add(if has_pushed_bp { 8 } else { 0 }));
        }
        Step::To(Registers::of_caller(ip, slot.wrapping_add(8), bp))
    }

    /// Adds every return address from `sp` up, until the guard page that ends the stack.
    fn guess_from(&mut self, sp: u64) {
        for slot in (sp & !7..sp.saturating_add(STACK_SIZE)).step_by(8) {
            if self.frames.len() > MAX_FRAMES || self.memory.u64(slot).is_none() {
                break;
            }
            self.guess_at(slot);
        }
    }

    fn guess_at(&mut self, slot: u64) {
        if let Some(ip) = self.return_address_at(slot) {
            self.frames.push(Frame::Guessed(self.code.name(self.memory, ip, ip - 1)));
        }
    }

    /// Returns the word at `slot`, if it points just past a call. The code is read from the target,
    /// since the kernel rewrites many calls when it boots. The first idle task has callers that are
    /// freed by then, and those are taken on trust.
    fn return_address_at(&mut self, slot: u64) -> Option<u64> {
        let ip = self.memory.u64(slot).filter(|&ip| ip > 0 && self.code.may_hold(ip - 1))?;
        if self.code.may_be_freed(ip - 1) {
            return Some(ip);
        }
        let mut before = [0; CALL_BYTES];
        self.memory.fill(ip.wrapping_sub(before.len() as u64), &mut before)?;
        ends_with_call(&before).then_some(ip)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kernel::samples::{TEXT, seeded};
    use crate::kernel::table::{Symbol, SymbolTable};
    use crate::stacks::orc::{Format, Table};
    use crate::stacks::registers::Scratch;
    use crate::stacks::samples::{Pages, STACK, word_near};

    /// Each function has 0x100 bytes, all of which are the opcode of a call, and one ORC rule.
    const FUNCTIONS: [(&str, [u8; 6]); 4] = [
        ("leaf", [16, 0, 0, 0, 0x05, 2]),
        ("entry", [0, 0, 0, 0, 0x05, 11]),
        ("framed", [16, 0, 0xf0, 0xff, 0x14, 2]),
        ("start", [0, 0, 0, 0, 0, 1]),
    ];
    const LEAF: u64 = TEXT + 0x10;
    const ENTRY: u64 = TEXT + 0x110;
    const FRAMED: u64 = TEXT + 0x210;
    /// A call that never returns can be the last instruction of a function.
    const START: u64 = TEXT + 0x400;

    fn walk(has_orc: bool, ip: u64, bp: u64, stack: &[u64]) -> Vec<String> {
        let (mut symbols, mut addresses, mut rules) = (Vec::new(), Vec::new(), Vec::new());
        for (number, (name, rule)) in (0..).zip(FUNCTIONS) {
            symbols.extend(Symbol::new(TEXT + 0x100 * number, b'T', name.as_bytes()));
            addresses.extend((0xfc * number as u32).to_le_bytes());
            rules.extend(rule);
        }
        let mut code = Code::default();
        code.kernel.ranges.push(TEXT..START);
        code.kernel.symbols = SymbolTable::new(symbols);
        code.kernel.orc = Table::new(TEXT, &addresses, &rules, Format::Since6_4);
        code.format = has_orc.then_some(Format::Since6_4);

        let mut memory = Pages::with(STACK, stack);
        memory.put(TEXT, &[0xe8e8_e8e8_e8e8_e8e8; 0x80]);
        let scratch = Some(Scratch::default());
        let registers = Registers { ip, sp: STACK, bp, scratch, is_user: false };
        unwind(&mut code, &mut memory, registers).iter().map(Frame::to_string).collect()
    }

    fn pt_regs(ip: u64, cs: u64, sp: u64, bp: u64) -> [u64; 21] {
        let mut words = [0; 21];
        (words[4], words[16], words[17], words[19]) = (bp, ip, cs, sp);
        words
    }

    #[test]
    fn orc_crosses_an_interrupt_and_skips_stale_addresses() {
        let outer = STACK + 23 * 8;
        let saved = pt_regs(FRAMED, 0x10, outer, outer + 8);
        let stack = [&[FRAMED, ENTRY][..], &saved, &[LEAF, 0, START]].concat();
        assert_eq!(
            walk(true, LEAF, 0, &stack),
            [
                "leaf+0x10/0x100",
                "entry+0x10/0x100",
                "framed+0x10/0x100 (interrupted)",
                "start+0x100/0x100"
            ]
        );
    }

    #[test]
    fn frame_pointers_lead_to_user_mode_and_a_frameless_caller_is_guessed() {
        let saved = pt_regs(0x40_1000, 0x33, 0x7000, 0);
        let stack = [&[FRAMED, STACK + 3 * 8 + 1, ENTRY][..], &saved].concat();
        assert_eq!(
            walk(false, LEAF, STACK + 8, &stack),
            ["leaf+0x10/0x100", "? framed+0x10/0x100", "entry+0x10/0x100", "0x401000 (user mode)"]
        );
    }

    #[test]
    fn unknown_code_is_passed_by_guesses() {
        for has_orc in [true, false] {
            assert_eq!(
                walk(has_orc, 0xffff_ffff_c000_0000, 2, &[1, FRAMED, STACK, ENTRY]),
                ["0xffffffffc0000000 [module or BPF]", "? framed+0x10/0x100", "? entry+0x10/0x100"]
            );
        }
    }

    #[test]
    fn a_stack_that_leads_back_to_itself_is_cut_short() {
        let frames = walk(false, LEAF, STACK, &[STACK, FRAMED]);
        assert_eq!(frames[MAX_FRAMES..], ["... (more than 128 frames)"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_walk_ends(
            has_orc: bool,
            ip in word_near(TEXT),
            bp in word_near(STACK),
            stack in prop::collection::vec(prop_oneof![word_near(STACK), word_near(TEXT)], 0..128),
        ) {
            prop_assert!((1..=MAX_FRAMES + 1).contains(&walk(has_orc, ip, bp, &stack).len()));
        }
    }
}
