//! Wrappers for the ptrace requests on one thread.

use std::ffi::{c_int, c_uint};
use std::io;
use std::mem::MaybeUninit;
use std::time::Duration;

use libc::user_regs_struct as Registers;
use zerosim_shared::procfs::Counters;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread(pub i32);

impl Thread {
    /// Waits for the next thread to stop or end, and returns it with its status and user time.
    pub fn wait() -> io::Result<(Self, c_int, Duration)> {
        let mut status = 0;
        // SAFETY: zeros are a valid rusage, and both pointers are to locals.
        let (id, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(-1, &mut status, libc::__WALL, &mut usage), usage)
        };
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
        let libc::timeval { tv_sec, tv_usec } = usage.ru_utime;
        Ok((Self(id), status, Duration::new(tv_sec as u64, tv_usec as u32 * 1000)))
    }

    /// Makes a request that takes `data` as a number and not as a pointer.
    fn tell(self, request: c_uint, address: u64, data: u64) -> io::Result<()> {
        // SAFETY: no memory of ours is touched.
        unsafe { self.request(request, address, data as *mut u8) }
    }

    /// # Safety
    /// `data` must be valid for whatever the request does with it.
    unsafe fn request<T>(self, request: c_uint, address: u64, data: *mut T) -> io::Result<()> {
        let (request, id) = (u64::from(request), i64::from(self.0));
        // SAFETY: as the caller promises.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, id, address, data) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// # Safety
    /// The request must write one whole `T`.
    unsafe fn get<T>(self, request: c_uint, address: u64) -> io::Result<T> {
        let mut value = MaybeUninit::uninit();
        // SAFETY: as the caller promises.
        unsafe { self.request(request, address, value.as_mut_ptr()).map(|()| value.assume_init()) }
    }

    pub fn seize(self) -> io::Result<()> {
        let descendants =
            libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        let stops =
            libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACESYSGOOD;
        self.tell(libc::PTRACE_SEIZE, 0, (descendants | stops | libc::PTRACE_O_EXITKILL) as u64)
    }

    pub fn kill(self) {
        // SAFETY: it is our child, and has not been waited for.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
    }

    /// Resumes the thread. Like [`Self::stay_stopped`], it can fail only if the thread has been
    /// killed, which `wait` then reports.
    pub fn resume(self, until_syscall: bool, signal: c_int) {
        let request = if until_syscall { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        let _ = self.tell(request, 0, signal as u64);
    }

    pub fn stay_stopped(self) {
        let _ = self.tell(libc::PTRACE_LISTEN, 0, 0);
    }

    /// Returns the id that the thread had before its `execve()`.
    pub fn former(self) -> io::Result<Self> {
        // SAFETY: a message is a word.
        unsafe { self.get::<u64>(libc::PTRACE_GETEVENTMSG, 0) }.map(|id| Self(id as i32))
    }

    pub fn registers(self) -> io::Result<Registers> {
        // SAFETY: that is the request's type.
        unsafe { self.get(libc::PTRACE_GETREGS, 0) }
    }

    pub fn set_registers(self, registers: &Registers) -> io::Result<()> {
        // SAFETY: the request reads one such structure.
        unsafe { self.request(libc::PTRACE_SETREGS, 0, &mut { *registers }) }
    }

    /// Sets the thread's signal mask, and returns the old one.
    pub fn block_signals(self, mut mask: u64) -> io::Result<u64> {
        // SAFETY: both are told that a mask has 8 bytes.
        unsafe {
            let old = self.get(libc::PTRACE_GETSIGMASK, 8)?;
            self.request(libc::PTRACE_SETSIGMASK, 8, &mut mask).map(|()| old)
        }
    }

    /// Writes a word of the thread's memory, and returns the word that was there.
    pub fn poke(self, address: u64, word: u64) -> io::Result<u64> {
        // SAFETY: unlike the C library's function, the system call stores the word.
        let old = unsafe { self.get(libc::PTRACE_PEEKTEXT, address) }?;
        self.tell(libc::PTRACE_POKETEXT, address, word).map(|()| old)
    }

    pub fn proc_file(self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(format!("/proc/{}/{name}", self.0))?).into())
    }

    pub fn process(self) -> io::Result<i32> {
        Ok(Counters::from(self.proc_file("status")?).get("Tgid") as i32)
    }
}
