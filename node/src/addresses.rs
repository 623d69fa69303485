//! The host's IP addresses, and networks as people write them.

use std::net::IpAddr;

use fabwrap_record::log::{Gid, InterfaceAddress};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

/// Of the interfaces that have `flag`, without IPv6's link-local ones.
pub fn own(flag: InterfaceFlags) -> impl Iterator<Item = InterfaceAddress> {
    let ip = |address: SockaddrStorage| {
        let short = address.as_sockaddr_in().map(|it| IpAddr::V4(it.ip()));
        short.or(address.as_sockaddr_in6().map(|it| IpAddr::V6(it.ip())))
    };
    let all = nix::ifaddrs::getifaddrs().into_iter().flatten();
    all.filter_map(move |entry| {
        let address = ip(entry.address?)?;
        let prefix = match ip(entry.netmask?)? {
            IpAddr::V4(mask) => mask.to_bits().count_ones(),
            IpAddr::V6(mask) => mask.to_bits().count_ones(),
        };
        let is_link_local = matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
        (entry.flags.contains(flag) && !is_link_local).then_some(InterfaceAddress {
            interface: entry.interface_name,
            address,
            prefix: prefix as u8,
        })
    })
}

/// Parses an address, or a network like `10.0.1.0/24`. The prefix length is that of the 128-bit GID.
pub fn network(text: &str) -> Option<(Gid, u8)> {
    let (address, bits) = text.split_once('/').unzip();
    let (address, length) = match address.unwrap_or(text).parse().ok()? {
        IpAddr::V4(address) => (address.to_ipv6_mapped(), 32),
        IpAddr::V6(address) => (address, 128),
    };
    let bits: u8 = bits.map_or(Some(length), |bits| bits.parse().ok())?;
    (bits <= length).then(|| (Gid(address), 128 - length + bits))
}
