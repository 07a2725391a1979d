//! Reads a kernel's console: the times of its lines, and the report of a panic.

use zerosim_model::text::tame;

pub const PANIC: &str = "Kernel panic - not syncing: ";
pub const MAX_TRACE_LINES: usize = 80;
/// The phrases that start Linux's report of a fault.
pub const FAULTS: [&str; 4] = ["BUG: ", "kernel BUG at ", "general protection fault", "Oops: "];
/// The reasons that a panic gives when an oops has caused it. With any other reason, an earlier
/// oops is not part of the panic's report.
const FATAL: [&str; 3] = ["Fatal exception", "Attempted to kill", "Aiee"];

/// Extracts the report of a panic from the console, starting at the fault that led to it. Registers
/// and stale frames are left out.
pub fn trace(console: &str) -> Option<String> {
    let lines: Vec<_> = console.lines().map(|line| split_time(line).1).collect();
    let panic = lines.iter().position(|line| line.contains(PANIC))?;
    let is_fault = |line: &&str| FAULTS.iter().any(|fault| line.contains(fault));
    let mut start = panic;
    if FATAL.iter().any(|reason| lines[panic].contains(reason)) {
        // One report has up to three headlines, close together. Start at the first.
        let last = lines[..panic].iter().rposition(is_fault).unwrap_or(panic);
        start = (last.saturating_sub(8)..last).find(|&at| is_fault(&lines[at])).unwrap_or(last);
    }
    // Stop where the log starts over: after a quiet boot, a panic prints all of it again.
    let report = lines[start..].iter().take_while(|line| !line.starts_with("Linux version "));
    let kept = report.filter(|line| !is_noise(line)).take(MAX_TRACE_LINES);
    Some(tame(&kept.copied().collect::<Vec<_>>().join("\n")))
}

/// Splits a line of the console into its time and its text. The task that `CONFIG_PRINTK_CALLER`
/// adds is dropped.
pub fn split_time(line: &str) -> (Option<f64>, &str) {
    let Some((prefix, rest)) = line.strip_prefix('[').and_then(|line| line.split_once("] ")) else {
        return (None, line);
    };
    let time = prefix.split(']').next().and_then(|time| time.trim().parse::<f64>().ok());
    (time.filter(|time| time.is_finite()), rest)
}

/// Whether a line makes a trace longer and says little, as registers and stale frames do.
pub fn is_noise(line: &str) -> bool {
    let label = line.split_once(':').map_or("", |(label, _)| label);
    let is_register = (2..=4).contains(&label.len())
        && label.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        && !["RIP", "CPU", "BUG"].contains(&label);
    is_register || ["Code:", " ? ", "Modules linked in"].iter().any(|start| line.starts_with(start))
}

/// Returns the text after `marker` in the first line that holds it.
pub fn after<'a>(log: &'a str, marker: &str) -> Option<&'a str> {
    log.lines().find_map(|line| Some(line.split_once(marker)?.1.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OOPS: &str = "[ 1.0] booted\r\n[ 2.0] BUG: kernel NULL pointer dereference\r\n\
        [ 2.0] Oops: 0002 [#1]\r\n[ 2.0] RIP: 0010:culprit+0x1/0x2\r\n[ 2.0] RAX: 00 RBX: 00\r\n\
        [ 2.0] Call Trace:\r\n[ 2.0]  ? stale+0x1/0x2\r\n[ 2.0]  caller+0x1/0x2\r\n";

    #[test]
    fn a_trace_starts_at_the_oops_only_if_that_was_fatal() {
        let after_oops = |reason| trace(&format!("{OOPS}[ 3.0] {PANIC}{reason}\r\n")).unwrap();
        assert_eq!(
            after_oops("Fatal exception"),
            "BUG: kernel NULL pointer dereference\nOops: 0002 [#1]\nRIP: 0010:culprit+0x1/0x2\n\
             Call Trace:\n caller+0x1/0x2\nKernel panic - not syncing: Fatal exception"
        );
        assert_eq!(after_oops("sysrq"), "Kernel panic - not syncing: sysrq");
        assert_eq!(after_oops("x\n[ 0.0] Linux version 6"), "Kernel panic - not syncing: x");
        assert_eq!(trace(OOPS), None);
    }
}
