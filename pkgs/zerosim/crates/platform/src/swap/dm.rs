//! Asks the device mapper for a device's status, as `dmsetup status --noflush` does. The guard
//! does so ten times a second when memory may be short, which is no time to start a process.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// `struct dm_ioctl` of `linux/dm-ioctl.h`.
#[repr(C)]
struct Header {
    version: [u32; 3],
    data_size: u32,
    data_start: u32,
    target_count: u32,
    open_count: i32,
    flags: u32,
    event_nr: u32,
    padding: u32,
    dev: u64,
    name: [u8; 128],
    uuid_and_padding: [u8; 136],
}

/// The answer for a device with one target: a `struct dm_target_spec`, and then text.
#[repr(C)]
struct Message {
    header: Header,
    target_spec: [u8; 40],
    status: [u8; 512],
}

const DM_TABLE_STATUS: libc::Ioctl = libc::_IOWR::<Header>(0xfd, 12);
const DM_NOFLUSH_FLAG: u32 = 1 << 11;

pub fn status(name: &str) -> io::Result<String> {
    let control = File::open("/dev/mapper/control")?;
    // SAFETY: a `Message` is integers only, valid when zeroed.
    let mut message: Message = unsafe { std::mem::zeroed() };
    message.header.version = [4, 0, 0];
    message.header.data_size = size_of::<Message>() as u32;
    message.header.data_start = size_of::<Header>() as u32;
    message.header.flags = DM_NOFLUSH_FLAG;
    message.header.name[..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: the kernel reads and writes at most `data_size` bytes, which outlive the call.
    if unsafe { libc::ioctl(control.as_raw_fd(), DM_TABLE_STATUS, &raw mut message) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let status = CStr::from_bytes_until_nul(&message.status).map_err(io::Error::other)?;
    Ok(status.to_string_lossy().into())
}
