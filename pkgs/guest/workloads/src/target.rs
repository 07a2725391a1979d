//! Detects whether a workload runs in a target, and tells the agent when it is measuring. Most
//! workloads also run on an ordinary machine, for comparison.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::Path;

use zerosim_shared::agent::PHASE_SOCKET;

/// Whether this is a target, whose kernel is ours to disturb.
pub fn is_here() -> bool {
    Path::new(PHASE_SOCKET).exists()
}

/// Tells the agent that measuring has begun. It lasts until the stream is dropped. Outside a
/// target, this returns `None`.
pub fn begin_measuring() -> Option<UnixStream> {
    let mut agent = UnixStream::connect(PHASE_SOCKET).ok()?;
    agent.read_exact(&mut [0]).ok().map(|()| agent)
}
