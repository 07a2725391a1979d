//! `0sim stacks`: prints the backtrace of each of a target's vCPUs.

use std::io::{self, Write};

use anyhow::Result;

use crate::request::Request;
use crate::stacks;

pub fn run(name: Option<&str>) -> Result<()> {
    let target = super::find(name)?;
    let kernel = super::running_kernel(&target, &Request::KernelSoFar)?;
    let (_, stub) = super::ask(&target, &Request::Gdb)?;
    Ok(io::stdout().write_all(stacks::capture(stub, &kernel)?.as_bytes())?)
}
