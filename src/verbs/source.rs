//! Publishes the local addresses that queue pairs use, so that peers can be joined to them.

use core::ffi::CStr;
use core::mem::{transmute, zeroed};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fabwrap_record::shared::{MAX_SOURCES, Path, QpSlot, Source, flag};

use super::abi::{AhAttr, Context, PortAttr, QueryGid, QueryPort};
use crate::session::Session;
use crate::{loader, sys};

/// Stands for a source that there was no room for.
const UNKNOWN: u16 = u16::MAX;

/// In nanoseconds.
const RECENT: u64 = 1000 * sys::MILLISECOND;

/// When the library last confirmed each source, or zero.
pub struct Lookup([AtomicU64; MAX_SOURCES]);

/// The subnet manager can give a port another LID, and a GID goes with its address. But asking
/// takes a firmware command.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// For the address by which a queue pair's peers know it.
    Now,
    /// Where an answer of the last second will do.
    Recent,
}

impl Freshness {
    /// For the step that gives a queue pair its port. All but datagram ones are connected later.
    pub fn for_port_of(slot: &QpSlot) -> Self {
        match slot.flags.load(Relaxed) & flag::DATAGRAM {
            0 => Self::Recent,
            _ => Self::Now,
        }
    }
}

/// A real function that this thread is calling, by which its library is found.
#[derive(Clone, Copy)]
pub struct Library(pub &'static CStr, pub usize);

impl Library {
    pub fn function(self, name: &CStr) -> Option<usize> {
        // SAFETY: a `Library` is made within the call's hook, and does not outlive it.
        unsafe { loader::sibling_definition(self.0, self.1, name) }
    }
}

/// A port of an open device.
#[derive(Clone, Copy)]
pub struct Port {
    pub context: *mut Context,
    pub library: Library,
    pub number: u8,
}

/// The index of the context's device, with no port.
///
/// # Safety
/// `context` must be open.
pub unsafe fn of_device(session: &Session, context: *mut Context) -> u16 {
    // SAFETY: up to the caller.
    find_or_add(session, unsafe { without_addresses(context, 0, 0) })
}

/// The index of a port and GID.
///
/// # Safety
/// The port's context must be open and belong to its library.
pub unsafe fn of_port(session: &Session, port: Port, gid_index: u8, freshness: Freshness) -> u16 {
    // SAFETY: up to the caller.
    let mut source = unsafe { without_addresses(port.context, port.number, gid_index) };
    let (Lookup(confirmed), now) = (&session.lookups.sources, sys::now());
    if freshness == Freshness::Recent {
        let key = |it: Source| (it.device, it.port, it.gid_index);
        let cells = session
            .shared
            .head
            .sources
            .used()
            .iter()
            .zip(confirmed)
            .zip(0..);
        let same = cells.filter(|((cell, _), _)| cell.get().map(key) == Some(key(source)));
        let latest = same.map(|((_, at), index)| (at.load(Relaxed), index)).max();
        if let Some((_, index)) = latest.filter(|&(at, _)| at != 0 && now < at + RECENT) {
            return index;
        }
    }
    // SAFETY: up to the caller.
    let is_whole = unsafe { ask(port, &mut source) };
    let index = find_or_add(session, source);
    if let Some(at) = confirmed.get(usize::from(index)).filter(|_| is_whole) {
        at.store(now, Relaxed);
    }
    index
}

/// Fills in the addresses, and says whether no query failed.
unsafe fn ask(port: Port, source: &mut Source) -> bool {
    let Port {
        context,
        library,
        number,
    } = port;
    let mut is_whole = true;
    // SAFETY: both functions have these signatures, and only fill what they are given.
    unsafe {
        if let Some(query) = library.function(c"ibv_query_port") {
            let mut attr: PortAttr = zeroed();
            is_whole = transmute::<usize, QueryPort>(query)(context, number, &mut attr) == 0;
            if is_whole {
                (source.lid, source.lmc, source.link_layer) = (attr.lid, attr.lmc, attr.link_layer);
                source.active_mtu = attr.active_mtu as u8;
            }
        }
        if let Some(query) = library.function(c"ibv_query_gid") {
            let (index, mut gid) = (source.gid_index.into(), 0);
            let has_gid =
                transmute::<usize, QueryGid>(query)(context, number, index, &mut gid) == 0;
            source.gid = (has_gid && gid != 0).then_some(u128::from_be(gid));
            is_whole &= has_gid;
        }
    }
    is_whole
}

/// Where `attr` leads, leaving from `port`.
///
/// # Safety
/// As for [`of_port`].
pub unsafe fn path(session: &Session, port: Port, attr: &AhAttr, freshness: Freshness) -> Path {
    // Without a global route header its fields may hold anything.
    let global = attr.is_global != 0;
    let gid_index = if global { attr.gid_index } else { 0 };
    Path {
        gid: global.then(|| u128::from_be_bytes(attr.gid)),
        lid: attr.lid,
        service_level: attr.service_level,
        traffic_class: if global { attr.traffic_class } else { 0 },
        // SAFETY: up to the caller.
        source: unsafe { of_port(session, port, gid_index, freshness) },
    }
}

unsafe fn without_addresses(context: *mut Context, port: u8, gid_index: u8) -> Source {
    Source {
        // SAFETY: an open context keeps its device.
        device: unsafe { (*context).device.as_ref() }.map_or([0; 64], |device| device.name),
        port,
        gid_index,
        gid: None,
        lid: 0,
        lmc: 0,
        link_layer: 0,
        active_mtu: 0,
    }
}

/// Entries never change, so a queue pair keeps the address that it was connected with.
fn find_or_add(session: &Session, source: Source) -> u16 {
    let sources = &session.shared.head.sources;
    if let Some(index) = (sources.used().iter()).position(|cell| cell.get() == Some(source)) {
        return index as u16;
    }
    sources.reserve(16, sys::back);
    let Some((index, cell)) = sources.push() else {
        session.shared.head.status.note_overflow();
        return UNKNOWN;
    };
    cell.set(&source);
    index as u16
}
