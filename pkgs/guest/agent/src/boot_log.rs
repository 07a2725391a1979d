//! Recovers the part of a quiet boot's log that was kept off the console.
//!
//! Each character on the serial console costs an exit to QEMU. The same text takes a handful of
//! exits on the agent's own port.

use std::{fs, io};

use zerosim_shared::agent::QUIET_LOGLEVEL;

const USUAL_LOGLEVEL: u8 = 7;
// The actions of syslog(2).
const READ_ALL: i32 = 3;
const CONSOLE_LEVEL: i32 = 8;
const SIZE_BUFFER: i32 = 10;

/// Restores the console's usual log level, and returns the lines that it has missed.
pub fn end_quiet() -> io::Result<Vec<u8>> {
    // From now on the console misses nothing, so a panic need not print the whole log.
    let _ = fs::write("/proc/sys/kernel/panic_print", "0");
    // SAFETY: these two actions ignore the buffer.
    let call = |action, value| check(unsafe { libc::klogctl(action, std::ptr::null_mut(), value) });
    call(CONSOLE_LEVEL, USUAL_LOGLEVEL.into())?;
    // Allow twice the size of the kernel's buffer, since each line gains a prefix as it is read.
    let mut log = vec![0_u8; 2 * call(SIZE_BUFFER, 0)?];
    // SAFETY: the kernel writes no more than this many bytes.
    let length =
        check(unsafe { libc::klogctl(READ_ALL, log.as_mut_ptr().cast(), log.len() as _) })?;
    Ok(missed(&String::from_utf8_lossy(&log[..length])).into())
}

fn check(result: i32) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

fn missed(log: &str) -> String {
    let as_on_console = |line: &str| {
        let (priority, text) = line.strip_prefix('<')?.split_once('>')?;
        let level = priority.parse::<u8>().ok()? % 8;
        (QUIET_LOGLEVEL..USUAL_LOGLEVEL).contains(&level).then(|| format!("{text}\r\n"))
    };
    log.lines().filter_map(as_on_console).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_notices_and_information_were_missed() {
        let log =
            "<5>[0.0] Linux\n<4>[0.1] warned\n<6>[0.2] a <b>\n<7>[0.3] debug\n<14>[0.4] user\n";
        assert_eq!(missed(log), "[0.0] Linux\r\n[0.2] a <b>\r\n[0.4] user\r\n");
    }
}
