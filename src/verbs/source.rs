//! Publishes the local addresses that queue pairs use, so that peers can be joined to them.

use core::ffi::CStr;
use core::mem::{transmute, zeroed};

use fabwrap_record::shared::{Path, Source};

use super::abi::{AhAttr, Context, PortAttr, QueryGid, QueryPort};
use crate::session::Session;
use crate::{loader, sys};

/// Stands for a source that there was no room for.
const UNKNOWN: u16 = u16::MAX;

/// A real function that has just been called, by which its library is found.
#[derive(Clone, Copy)]
pub struct Library(pub &'static CStr, pub usize);

/// The index of the context's device, with no port.
///
/// # Safety
/// `context` must be open.
pub unsafe fn of_device(session: &Session, context: *mut Context) -> u16 {
    // SAFETY: up to the caller.
    unsafe { find_or_add(session, context, 0, 0, |_| {}) }
}

/// The index of a port and GID. The library is asked about each only once.
///
/// # Safety
/// `context` must be open and belong to `library`.
pub unsafe fn of_port(
    session: &Session,
    context: *mut Context,
    library: Library,
    port: u8,
    gid_index: u8,
) -> u16 {
    let function = |name| loader::sibling_definition(library.0, library.1, name);
    // SAFETY: both functions have these signatures, and only fill what they are given.
    unsafe {
        find_or_add(session, context, port, gid_index, |source| {
            let mut attr: PortAttr = zeroed();
            if let Some(query) = function(c"ibv_query_port")
                && transmute::<usize, QueryPort>(query)(context, port, &mut attr) == 0
            {
                (source.lid, source.lmc, source.link_layer) = (attr.lid, attr.lmc, attr.link_layer);
                source.active_mtu = attr.active_mtu as u8;
            }
            let mut gid = 0;
            if let Some(query) = function(c"ibv_query_gid")
                && transmute::<usize, QueryGid>(query)(context, port, gid_index.into(), &mut gid)
                    == 0
            {
                source.gid = (gid != 0).then_some(u128::from_be(gid));
            }
        })
    }
}

/// Where `attr` leads, leaving from `port`.
///
/// # Safety
/// As for [`of_port`].
pub unsafe fn path(
    session: &Session,
    context: *mut Context,
    library: Library,
    port: u8,
    attr: &AhAttr,
) -> Path {
    // Without a global route header its fields may hold anything.
    let global = attr.is_global != 0;
    Path {
        gid: global.then(|| u128::from_be_bytes(attr.gid)),
        lid: attr.lid,
        service_level: attr.service_level,
        traffic_class: if global { attr.traffic_class } else { 0 },
        // SAFETY: up to the caller.
        source: unsafe {
            of_port(
                session,
                context,
                library,
                port,
                if global { attr.gid_index } else { 0 },
            )
        },
    }
}

unsafe fn find_or_add(
    session: &Session,
    context: *mut Context,
    port: u8,
    gid_index: u8,
    query: impl FnOnce(&mut Source),
) -> u16 {
    // SAFETY: an open context keeps its device.
    let device = unsafe { (*context).device.as_ref() }.map_or([0; 64], |device| device.name);
    let sources = &session.shared.head.sources;
    let same =
        |known: Source| (known.port, known.gid_index, known.device) == (port, gid_index, device);
    if let Some(index) = sources
        .used()
        .iter()
        .position(|cell| cell.get().is_some_and(same))
    {
        return index as u16;
    }

    sources.reserve(16, sys::back);
    let Some((index, cell)) = sources.push() else {
        session.shared.head.status.note_overflow();
        return UNKNOWN;
    };
    let mut source = Source {
        device,
        port,
        gid_index,
        gid: None,
        lid: 0,
        lmc: 0,
        link_layer: 0,
        active_mtu: 0,
    };
    query(&mut source);
    cell.set(&source);
    index as u16
}
