//! Reads a target's vCPUs and memory through QEMU's gdb stub, in gdb's remote protocol.
//!
//! The first byte that is sent stops the target. A round trip takes milliseconds, so requests go in
//! batches, and memory is read a page at a time and kept. The stream loses nothing, so no packet is
//! acknowledged, which QEMU allows.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::memory::{Memory, PAGE};
use super::registers::Vcpu;
use crate::kernel::table::KERNEL_HALF;

/// The longest that a target is kept stopped.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How long to wait for a run to close its end of the stream.
const PARTING: Duration = Duration::from_secs(2);
/// The most bytes of memory that QEMU gives in one reply.
const MAX_READ: usize = 2048;
const MAX_PACKET: usize = 16 << 10;
const MAX_PAGES: usize = 16 << 10;
const MAX_VCPUS: usize = 4096;

/// Lets the target go on, and waits until its run can take another debugger.
pub fn part(stream: &UnixStream) {
    if stream.shutdown(Shutdown::Write).and(stream.set_read_timeout(Some(PARTING))).is_ok() {
        let _ = io::copy(&mut stream.take(64 << 10), &mut io::sink());
    }
}

/// The stub's name for a vCPU.
pub struct Thread(String);

pub struct Stub<'a> {
    stream: BufReader<&'a UnixStream>,
    deadline: Instant,
    /// The kernel's half of the address space is the same for all vCPUs, so they share this.
    pages: HashMap<u64, Option<Box<[u8; PAGE]>>>,
    /// Why memory can no longer be read.
    failure: Option<anyhow::Error>,
}

impl<'a> Stub<'a> {
    /// All that is asked of the stub must be answered within `patience`.
    pub fn new(stream: &'a UnixStream, patience: Duration) -> Self {
        let deadline = Instant::now() + patience;
        Self { stream: BufReader::new(stream), deadline, pages: HashMap::new(), failure: None }
    }

    /// Stops the target, and lists its vCPUs in order.
    pub fn threads(&mut self) -> Result<Vec<Thread>> {
        // If the target is running, QEMU takes the first byte only as a request to stop it. It may
        // then report the stop, before it answers.
        self.write(b"+")?;
        let [mut reply] = self.ask(["qfThreadInfo"])?;
        while !reply.starts_with('m') {
            reply = self.receive()?;
        }
        let mut threads = Vec::new();
        while let Some(names) = reply.strip_prefix('m') {
            threads.extend(names.split(',').map(|name| Thread(name.into())));
            ensure!(threads.len() <= MAX_VCPUS, "QEMU lists more than {MAX_VCPUS} vCPUs");
            [reply] = self.ask(["qsThreadInfo"])?;
        }
        Ok(threads)
    }

    /// Reads a vCPU's registers. Memory is then read through its page tables.
    pub fn select(&mut self, thread: &Thread) -> Result<Vcpu> {
        self.check()?;
        // A vCPU in user mode may not have all of the kernel mapped.
        self.pages.retain(|_, page| page.is_some());
        let [selected, registers] = self.ask([format!("Hg{}", thread.0), "g".into()])?;
        (from_hex(&registers).filter(|_| selected == "OK").as_deref().and_then(Vcpu::parse))
            .context("QEMU does not give the vCPU's registers")
    }

    /// Selects a vCPU that is in the kernel, and so has all of it mapped, or else the first.
    pub fn select_kernel(&mut self, threads: &[Thread]) -> Result<Vcpu> {
        for thread in threads {
            let vcpu = self.select(thread)?;
            if vcpu.registers.ip >= KERNEL_HALF {
                return Ok(vcpu);
            }
        }
        self.select(threads.first().context("QEMU lists no vCPUs")?)
    }

    /// Fails if memory could not be read for a reason other than that it is not mapped.
    pub fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(anyhow!("{failure:#}")))
    }

    fn fetch(&mut self, address: u64) -> Result<Option<Box<[u8; PAGE]>>> {
        ensure!(self.pages.len() < MAX_PAGES, "the stacks lead to over {MAX_PAGES} pages");
        let halves = [address, address + MAX_READ as u64].map(|at| format!("m{at:x},{MAX_READ:x}"));
        let bytes = from_hex(&self.ask(halves)?.concat());
        Ok(bytes.and_then(|bytes| bytes.into_boxed_slice().try_into().ok()))
    }

    fn ask<const N: usize>(&mut self, requests: [impl AsRef<str>; N]) -> Result<[String; N]> {
        self.write(requests.map(|request| packet(request.as_ref())).concat().as_bytes())?;
        let mut replies = [const { String::new() }; N];
        for reply in &mut replies {
            *reply = self.receive()?;
        }
        Ok(replies)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let mut stream = *self.stream.get_ref();
        stream.set_write_timeout(Some(self.time_left()?))?;
        stream.write_all(bytes).map_err(explain)
    }

    /// Returns the text of the next packet, which is between `$` and `#`.
    fn receive(&mut self) -> Result<String> {
        while self.next_byte()? != b'$' {}
        let mut text = String::new();
        loop {
            match self.next_byte()? {
                b'#' => break,
                byte => text.push(byte.into()),
            }
            ensure!(text.len() <= MAX_PACKET, "QEMU's gdb stub sends a packet without end");
        }
        let _checksum = [self.next_byte()?, self.next_byte()?];
        Ok(text)
    }

    fn next_byte(&mut self) -> Result<u8> {
        while self.stream.buffer().is_empty() {
            self.stream.get_ref().set_read_timeout(Some(self.time_left()?))?;
            match self.stream.fill_buf() {
                Ok([]) => bail!("the target has ended"),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(explain(error)),
                _ => {}
            }
        }
        let byte = self.stream.buffer()[0];
        self.stream.consume(1);
        Ok(byte)
    }

    fn time_left(&self) -> Result<Duration> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(explain(ErrorKind::WouldBlock.into())) } else { Ok(left) }
    }
}

impl Memory for Stub<'_> {
    fn page(&mut self, address: u64) -> Option<&[u8; PAGE]> {
        if self.failure.is_none() && !self.pages.contains_key(&address) {
            match self.fetch(address) {
                Ok(page) => drop(self.pages.insert(address, page)),
                Err(error) => self.failure = Some(error),
            }
        }
        self.pages.get(&address)?.as_deref()
    }
}

impl Drop for Stub<'_> {
    /// Leaves the stream as it was, since gdb may go on with it.
    fn drop(&mut self) {
        let stream = self.stream.get_ref();
        let _ = stream.set_read_timeout(None).and(stream.set_write_timeout(None));
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::WouldBlock => anyhow!("QEMU's gdb stub has not answered in time"),
        _ => anyhow::Error::new(error).context("cannot reach QEMU's gdb stub"),
    }
}

fn packet(text: &str) -> String {
    format!("${text}#{:02x}", text.bytes().fold(0, u8::wrapping_add))
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |digit: &u8| char::from(*digit).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair.first()?)? * 16 + digit(pair.get(1)?)?) as u8);
    text.as_bytes().chunks(2).map(byte).collect()
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;

    use proptest::prelude::*;

    use super::*;
    use crate::kernel::samples::{TEXT, seeded};

    const LONG: Duration = Duration::from_secs(600);

    /// Returns our end of a stream on which the stub has said all that it will, and the stub's end.
    fn scripted(script: &[u8]) -> (UnixStream, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(script).unwrap();
        theirs.shutdown(Shutdown::Write).unwrap();
        (ours, theirs)
    }

    fn replies(texts: &[&str]) -> Vec<u8> {
        texts.iter().flat_map(|text| format!("+{}", packet(text)).into_bytes()).collect()
    }

    #[test]
    fn the_report_of_the_stop_is_not_taken_for_an_answer() {
        let (ours, _theirs) = scripted(&replies(&["T02thread:01;", "m01", "mp01.02", "l"]));
        let threads = Stub::new(&ours, LONG).threads().unwrap();
        assert_eq!(threads.iter().map(|thread| &thread.0).collect::<Vec<_>>(), ["01", "p01.02"]);
    }

    #[test]
    fn a_page_is_asked_for_once_and_an_unmapped_one_is_no_failure() {
        let half = "01".repeat(MAX_READ);
        let (ours, _theirs) = scripted(&replies(&[&half, &half, "E14", "E14"]));
        let mut stub = Stub::new(&ours, LONG);
        for _ in 0..2 {
            assert_eq!(stub.u32(TEXT + 8), Some(0x0101_0101));
            assert_eq!(stub.u32(TEXT + PAGE as u64 - 1), None);
        }
        stub.check().unwrap();
        assert_eq!(stub.u32(TEXT - 8), None);
        assert_eq!(stub.check().unwrap_err().to_string(), "the target has ended");
    }

    #[test]
    fn a_silent_stub_is_given_up() {
        let (ours, _theirs) = UnixStream::pair().unwrap();
        let error = Stub::new(&ours, Duration::from_millis(20)).threads().err().unwrap();
        assert!(error.to_string().contains("not answered in time"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn garbage_gives_no_registers(
            script in "(\\$(m|l|OK|E1|[0-9a-fé]{0,9})#00|[$#+é]){0,12}",
        ) {
            let (ours, _theirs) = scripted(script.as_bytes());
            let mut stub = Stub::new(&ours, LONG);
            prop_assert!(stub.threads().and_then(|threads| stub.select(&threads[0])).is_err());
        }
    }
}
