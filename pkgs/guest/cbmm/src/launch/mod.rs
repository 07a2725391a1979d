//! Runs a program under ptrace, and advises the kernel of each new mapping before it is used.
//!
//! A preloaded library would miss static programs and the C library's own calls, and Linux takes
//! this advice only from the process itself. So a seccomp filter stops a thread at the few calls
//! that map memory, and once one has returned, the thread is made to call madvise().

mod advice;
mod filter;
mod layout;
mod thread;

use std::collections::HashMap;
use std::ffi::{OsString, c_int};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use libc::user_regs_struct as Registers;

use self::advice::{Advice, Injection};
use self::layout::Layout;
use self::thread::Thread;
use crate::judge::Approved;
use crate::mapping::Mapping;
use crate::{child, output};

const SYSCALL_STOP: c_int = libc::SIGTRAP | 0x80;
const USER_CODE_64: u64 = 0x33;

pub struct Setup {
    /// Whether to turn off the randomization of addresses.
    pub fixed_layout: bool,
    /// Whether memory with no advice gets huge pages. If so, the kernel also has to be told where
    /// not to use them.
    pub huge_by_default: bool,
    pub stdout: Option<File>,
}

pub struct Ending {
    pub status: u8,
    pub user_time: Duration,
}

pub type Decide<'a> = &'a mut dyn FnMut(i32, &Mapping) -> Approved;

/// What a thread is doing, if it is to stop when a system call returns.
enum Busy {
    Starting,
    /// The thread is in a call that maps memory. These are the registers as the program gave them.
    Mapping(Registers),
    Advising(Injection),
}

struct Tracer<'a> {
    decide: Decide<'a>,
    huge_by_default: bool,
    busy: HashMap<Thread, Busy>,
    process_of: HashMap<Thread, i32>,
    layouts: HashMap<i32, Layout>,
    has_warned: bool,
}

/// Runs a command, and calls `decide` on each new mapping. Whatever the command leaves running is
/// killed when we exit, as it could map no more memory.
pub fn run(argv: &[OsString], setup: Setup, decide: Decide) -> Result<Ending> {
    let huge_by_default = setup.huge_by_default;
    let first = start(argv, setup)?;
    let _relay = child::Relay::to(first.0);
    let (busy, process_of, layouts) = Default::default();
    let mut tracer =
        Tracer { decide, huge_by_default, busy, process_of, layouts, has_warned: false };
    loop {
        let (thread, status, user_time) = Thread::wait()?;
        if libc::WIFSTOPPED(status) {
            tracer.attend(thread, libc::WSTOPSIG(status), status >> 16);
        } else if thread == first {
            return Ok(Ending {
                status: child::status_of(ExitStatus::from_raw(status)),
                user_time,
            });
        } else {
            tracer.forget(thread);
        }
    }
}

/// Forks the child that runs the command, and traces it. The child waits for a pipe to close, so
/// that it is traced before its filter is in place.
fn start(argv: &[OsString], setup: Setup) -> Result<Thread> {
    let (waiting, holding) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    // SAFETY: this process has one thread, so its child may do anything.
    let thread = Thread(unsafe { libc::fork() });
    if thread.0 < 0 {
        return Err(io::Error::last_os_error()).context("cannot fork");
    }
    if thread.0 > 0 {
        let seized = thread.seize().inspect_err(|_| thread.kill());
        return seized.map(|()| thread).context("cannot trace the command; is a debugger on it?");
    }

    drop(holding);
    let _ = File::from(waiting).read(&mut [0]);
    let mut command = child::command(argv);
    if let Some(file) = setup.stdout {
        command.stdout(file);
    }
    let error = filter::install(setup.fixed_layout).err().unwrap_or_else(|| command.exec());
    // SAFETY: the parent's buffers must not be flushed twice.
    unsafe { libc::_exit(child::cannot_run(argv, &error).into()) }
}

impl Tracer<'_> {
    fn forget(&mut self, thread: Thread) {
        self.busy.remove(&thread);
        self.process_of.remove(&thread);
        self.layouts.remove(&thread.0);
    }

    fn attend(&mut self, thread: Thread, signal: c_int, event: c_int) {
        let handled = match (signal, event) {
            (_, libc::PTRACE_EVENT_SECCOMP) => self.calls(thread),
            (_, libc::PTRACE_EVENT_EXEC) => self.executes(thread),
            (SYSCALL_STOP, _) => self.steps(thread),
            (libc::SIGTRAP, _) => Ok(()),
            (_, libc::PTRACE_EVENT_STOP) => return thread.stay_stopped(),
            _ => Ok(()),
        };
        // Warn only once, and not about a thread that has been killed, which can happen at any
        // time.
        if let (Err(error), false) = (handled, self.has_warned || thread.registers().is_err()) {
            output::say(format_args!("the profile is not fully applied to {}: {error}", thread.0));
            self.has_warned = true;
        }
        let is_programs = event == 0 && signal != SYSCALL_STOP;
        thread.resume(self.busy.contains_key(&thread), if is_programs { signal } else { 0 });
    }

    /// Handles an `execve()`. A thread other than its process's first takes the first's id as it
    /// does one, so both ids are forgotten.
    fn executes(&mut self, thread: Thread) -> io::Result<()> {
        self.forget(thread);
        self.forget(thread.former()?);
        self.busy.insert(thread, Busy::Starting);
        Ok(())
    }

    fn calls(&mut self, thread: Thread) -> io::Result<()> {
        if self.busy.contains_key(&thread) {
            return Ok(());
        }
        let given = thread.registers()?;
        if given.orig_rax == libc::SYS_madvise as u64 {
            // The profile decides on huge pages, so skip the program's own `MADV_HUGEPAGE` and
            // report success.
            return thread.set_registers(&Registers { orig_rax: u64::MAX, rax: 0, ..given });
        }
        // Before the first `execve()`, the child is still our own program.
        if self.process_of.is_empty() {
            return Ok(());
        }
        self.layout(thread)?;
        self.busy.insert(thread, Busy::Mapping(given));
        if advice::fills_too_early(&given) && layout::maps_no_file(thread, &given) {
            let r10 = given.r10 & !(libc::MAP_POPULATE as u64);
            thread.set_registers(&Registers { r10, ..given })?;
        }
        Ok(())
    }

    fn steps(&mut self, thread: Thread) -> io::Result<()> {
        let mut registers = thread.registers()?;
        let (mappings, call) = match self.busy.remove(&thread) {
            Some(Busy::Advising(mut injection)) => {
                if injection.step(thread, &registers)? {
                    self.busy.insert(thread, Busy::Advising(injection));
                    return Ok(());
                }
                return injection.finish(thread);
            }
            Some(Busy::Starting) if registers.cs != USER_CODE_64 => {
                return Err(io::Error::other("it is a 32-bit program"));
            }
            Some(Busy::Starting) => (self.layout(thread)?.1.at_start(thread)?, None),
            Some(Busy::Mapping(call)) => {
                registers.r10 = call.r10;
                thread.set_registers(&registers)?;
                let made = self.layout(thread)?.1.after(thread, &call, registers.rax)?;
                (made.into_iter().collect(), Some(call))
            }
            None => return Ok(()),
        };
        let pid = self.layout(thread)?.0;
        let mut queue: Vec<Advice> = Vec::new();
        for mapping in &mappings {
            let approved = (self.decide)(pid, mapping);
            queue.extend(advice::plan(mapping, &approved, call.as_ref(), self.huge_by_default));
        }
        if !queue.is_empty() {
            let injection = Injection::start(thread, registers, call.is_some(), queue)?;
            self.busy.insert(thread, Busy::Advising(injection));
        }
        Ok(())
    }

    /// Returns the id and the layout of a thread's process, and reads them on first use.
    fn layout(&mut self, thread: Thread) -> io::Result<(i32, &mut Layout)> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        let pid = match self.process_of.entry(thread) {
            Occupied(known) => *known.get(),
            Vacant(place) => *place.insert(thread.process()?),
        };
        match self.layouts.entry(pid) {
            Occupied(known) => Ok((pid, known.into_mut())),
            Vacant(place) => Ok((pid, place.insert(Layout::read(thread)?))),
        }
    }
}
