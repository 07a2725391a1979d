//! Prepares the child before it runs the command: installs the seccomp filter that stops it at the
//! calls that we trace, and can turn off the randomization of addresses.

use std::io;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

/// Builds a jump that skips `jt` instructions if the loaded value is `k`, and `jf` if it is not.
fn branch(k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | BPF_JEQ) as u16, jt, jf, k }
}

fn verdict(k: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k }
}

pub fn install(fixed_layout: bool) -> io::Result<()> {
    let mut filter = [
        load(offset_of!(seccomp_data, arch)),
        branch(AUDIT_ARCH_X86_64, 0, 8),
        load(offset_of!(seccomp_data, nr)),
        branch(libc::SYS_mmap as u32, 5, 0),
        branch(libc::SYS_mremap as u32, 4, 0),
        branch(libc::SYS_brk as u32, 3, 0),
        branch(libc::SYS_madvise as u32, 0, 3),
        load(offset_of!(seccomp_data, args) + 2 * size_of::<u64>()),
        branch(libc::MADV_HUGEPAGE as u32, 0, 1),
        verdict(libc::SECCOMP_RET_TRACE),
        verdict(libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // Some kernels would otherwise slow the program down with a mitigation.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel copies the program, and the rest take only numbers.
    let failed = unsafe {
        let install =
            || libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) < 0;
        (fixed_layout && libc::personality(libc::ADDR_NO_RANDOMIZE as u64) < 0)
            // Try without `no_new_privs` first, which works only for root and keeps set-user-ID
            // programs working.
            || (install() && (rustix::thread::set_no_new_privs(true).is_err() || install()))
    };
    if failed {
        let error = io::Error::last_os_error();
        return Err(io::Error::other(format!("seccomp or personality is not available: {error}")));
    }
    Ok(())
}
