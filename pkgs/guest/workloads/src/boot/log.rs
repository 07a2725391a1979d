//! Reads the kernel's log from `/dev/kmsg`.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;

use crate::clock;

const DEVICE: &str = "/dev/kmsg";
const MARK: &str = "0sim-workload: comparing clocks";
/// The size of the read buffer. A read gives one record, and fails if it has no room for that.
const MAX_RECORD: usize = 8192;

#[derive(Debug, PartialEq)]
pub struct Line {
    /// The line's time on the log's clock.
    pub ns: u64,
    pub text: String,
}

pub struct Log {
    pub lines: Vec<Line>,
    /// How far the log's clock is ahead of the boot clock. It starts earlier, by seconds in a large
    /// target.
    pub lead_ns: u64,
}

impl Log {
    pub fn read() -> Result<Self> {
        let flags = OFlags::NONBLOCK.bits() as i32;
        let device = File::options().read(true).write(true).custom_flags(flags).open(DEVICE);
        let mut device = device.with_context(|| format!("cannot open {DEVICE}"))?;
        // Log a mark, to compare the two clocks. It is at the debug level, so that no console
        // delays it.
        device.write_all(format!("<7>{MARK}\n").as_bytes())?;
        let marked_at = clock::now_ns();

        let (mut lines, mut record) = (Vec::new(), [0; MAX_RECORD]);
        loop {
            let length = match device.read(&mut record) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                length => length.with_context(|| format!("cannot read {DEVICE}"))?,
            };
            let record = String::from_utf8_lossy(&record[..length]);
            let (number, line) =
                parse(&record).context("the kernel's log has an unknown format")?;
            ensure!(
                number == lines.len(),
                "the kernel's log has lost its start; --append a larger log_buf_len, such as 16M"
            );
            lines.push(line);
        }
        let mark = lines.iter().rfind(|line| line.text == MARK);
        let mark = mark.context("the kernel's log takes no messages: is printk.devkmsg off?")?;
        Ok(Self { lead_ns: mark.ns.saturating_sub(marked_at), lines })
    }
}

/// Parses a record into its number and its line. A record is `LEVEL,NUMBER,MICROSECONDS,...;TEXT`,
/// and any further lines are ignored.
fn parse(record: &str) -> Option<(usize, Line)> {
    let (head, text) = record.lines().next()?.split_once(';')?;
    let mut fields = head.split(',').skip(1);
    let (number, us) = (fields.next()?.parse().ok()?, fields.next()?.parse::<u64>().ok()?);
    Some((number, Line { ns: us * 1000, text: text.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_has_a_number_a_time_and_a_text() {
        let line = Line { ns: 1_500_000, text: "pci: a; b, c".into() };
        assert_eq!(parse("6,12,1500,-,caller=T1;pci: a; b, c\n SUBSYSTEM=pci\n"), Some((12, line)));
        assert_eq!(parse("[ 0.1] text"), None);
    }
}
