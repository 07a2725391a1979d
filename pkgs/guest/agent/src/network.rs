//! Brings up the loopback interface, and QEMU's user-mode network. That network's addresses are
//! fixed, so no DHCP is needed.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::{io, mem};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketType, socket};

use crate::machine;

const INTERFACE: &str = "eth0";
/// The contents of `resolv.conf`. The QEMU on the user's machine answers at this address, whether
/// it runs the target or its platform.
const NAME_SERVER: &str = "nameserver 10.0.2.3\n";

pub fn start(subnet: Option<u8>) -> Result<()> {
    if let Err(error) = UnixDatagram::unbound().and_then(|socket| raise(&socket, "lo")) {
        eprintln!("The target has no loopback interface: {error}");
    }
    let Some(subnet) = subnet else { return Ok(()) };
    connect(subnet).context("no network: the kernel needs CONFIG_INET and CONFIG_VIRTIO_NET")?;
    if let Err(error) = machine::replace("/etc/resolv.conf", NAME_SERVER, 0o644) {
        eprintln!("The target has no name server: {error:#}");
    }
    Ok(())
}

fn connect(subnet: u8) -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut request = request(INTERFACE);
    request.ifr_ifru.ifru_addr = address([10, 0, subnet, 15]);
    ioctl(&socket, libc::SIOCSIFADDR, &request)?;
    request.ifr_ifru.ifru_netmask = address([255, 255, 255, 0]);
    ioctl(&socket, libc::SIOCSIFNETMASK, &request)?;
    raise(&socket, INTERFACE)?;

    // SAFETY: `rtentry` is plain data, valid when zeroed.
    let mut route: libc::rtentry = unsafe { mem::zeroed() };
    route.rt_dst = address([0; 4]);
    route.rt_genmask = address([0; 4]);
    route.rt_gateway = address([10, 0, subnet, 2]);
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    ioctl(&socket, libc::SIOCADDRT, &route)
}

fn raise(socket: &impl AsRawFd, interface: &str) -> io::Result<()> {
    let mut request = request(interface);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    ioctl(socket, libc::SIOCSIFFLAGS, &request)
}

fn request(interface: &str) -> libc::ifreq {
    // SAFETY: `ifreq` is plain data, valid when zeroed.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name.iter_mut().zip(interface.bytes()).for_each(|(to, from)| *to = from as _);
    request
}

/// Builds a `sockaddr_in`, in which the address follows two bytes of port.
fn address(octets: [u8; 4]) -> libc::sockaddr {
    let mut address = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data: [0; 14] };
    address.sa_data[2..6].copy_from_slice(&octets.map(|octet| octet as _));
    address
}

fn ioctl<T>(socket: &impl AsRawFd, request: libc::c_ulong, argument: &T) -> io::Result<()> {
    // SAFETY: each request in this file only reads one `T`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request as _, argument) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
