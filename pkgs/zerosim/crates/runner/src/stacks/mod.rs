//! Takes each vCPU's backtrace from outside the target, so that it works whatever state that is in.
//!
//! The `stub` gives registers and `memory`. The kernel's symbols and `orc` tables come from its
//! file, and `slide` finds where that has been loaded. With them and those of the `modules`, `code`
//! can name any address, and `unwind` can walk a stack. Only this file and `stub` know of gdb.

mod btf;
mod code;
mod memory;
mod modules;
mod orc;
mod registers;
pub(crate) mod sampled;
#[cfg(test)]
mod samples;
mod slide;
mod stub;
mod unit;
mod unwind;

use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use zerosim_model::text::tame;

use self::code::Code;
use self::registers::Vcpu;
use self::stub::{PATIENCE, Stub, Thread};
use crate::kernel::executable::Executable;
use crate::request::RunningKernel;

const NOT_FOUND: &str = "the kernel is not in the target's memory; \
                         it has not started yet, or its file has changed since";

/// Stops the target, and returns the backtraces of all its vCPUs as text. `stub` carries gdb's
/// remote protocol, and closing it lets the target go on.
///
/// It fails only if the stub gives nothing. Whatever else goes wrong is told in the text.
pub fn capture(stub: UnixStream, kernel: &RunningKernel) -> Result<String> {
    let text = read_all(&stub, kernel);
    stub::part(&stub);
    text
}

/// Stops the target, and returns the address of its kernel's `_text`. The stream stays fit for gdb.
pub fn find_text(stub: &UnixStream, executable: &Executable) -> Result<u64> {
    let mut stub = Stub::new(stub, PATIENCE);
    let threads = stub.threads()?;
    Ok(executable.text.wrapping_add(find_slide(&mut stub, &threads, executable, None)?))
}

fn read_all(stream: &UnixStream, kernel: &RunningKernel) -> Result<String> {
    let vmlinux = kernel.vmlinux.iter().map(|path| Executable::of_vmlinux(Path::new(path)));
    let image = kernel.image.iter().map(|path| Executable::of_image(Path::new(path)));
    let mut files = (vmlinux.chain(image))
        .map(|opened| opened.map(|executable| (Code::of(&executable), executable)))
        .peekable();
    // Reading a file is slow, so the one that is likely to fit is read while the target still runs.
    files.peek();

    let mut stub = Stub::new(stream, PATIENCE);
    let threads = stub.threads()?;
    let mut placed = Err(anyhow!("the run does not tell where its kernel's image is"));
    for file in files {
        placed = file.and_then(|(mut code, executable)| {
            code.kernel.slide = find_slide(&mut stub, &threads, &executable, kernel.text_address)?;
            Ok(code)
        });
        if placed.is_ok() {
            break;
        }
    }

    let mut paragraphs = Vec::new();
    let mut code = placed.unwrap_or_else(|error| {
        paragraphs.push(tame(&format!("There are no symbols: {error:#}")));
        Code::default()
    });
    for (number, thread) in threads.iter().enumerate() {
        let described = stub.select(thread).and_then(|vcpu| {
            paragraphs.push(format!("vCPU {number}: {}", describe(&vcpu, &mut code, &mut stub)));
            stub.check()
        });
        if let Err(error) = described {
            paragraphs.push(format!("The rest is missing: {error:#}"));
            break;
        }
    }
    Ok(paragraphs.join("\n\n") + "\n")
}

fn find_slide(
    stub: &mut Stub,
    threads: &[Thread],
    executable: &Executable,
    text: Option<u64>,
) -> Result<u64> {
    let ip = stub.select_kernel(threads)?.registers.ip;
    let slide = slide::find(stub, executable, text, ip);
    stub.check()?;
    slide.context(NOT_FOUND)
}

fn describe(vcpu: &Vcpu, code: &mut Code, stub: &mut Stub) -> String {
    let ip = vcpu.registers.ip;
    if !vcpu.is_64_bit {
        return format!("not started by the kernel, and not in 64-bit mode, at {ip:#x}");
    }
    if vcpu.registers.is_user {
        return format!("in user mode, at {ip:#x}");
    }
    let interrupts = if vcpu.takes_interrupts { "on" } else { "off" };
    let frames = unwind::unwind(code, stub, vcpu.registers);
    let lines: Vec<_> = frames.iter().map(|frame| format!("  {frame}")).collect();
    format!("in the kernel, with interrupts {interrupts}\n{}", lines.join("\n"))
}
