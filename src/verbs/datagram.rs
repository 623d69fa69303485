//! Counts datagrams by peer. Each request names its peer, through an address handle and a number.

use core::sync::atomic::{AtomicU64, Ordering::*};

use fabwrap_record::launch::hash;
use fabwrap_record::shared::{Flow, FlowKey, Path, QpSlot, Share};

use crate::index::{Index, probe, scatter};
use crate::session::Session;
use crate::sys;

/// New flows appear on the data path, where no memory can be reserved, so this many are kept ready.
const SPARE_FLOWS: usize = 2048;
const NO_DESTINATION: u16 = u16::MAX;

pub struct Lookup {
    /// An address handle's pointer, above the 16-bit index of its destination. A handle that is
    /// destroyed keeps its cell, with no destination, for the next one at its address.
    handles: [AtomicU64; 65_536],
    destinations: Index<65_536>,
    flows: Index<131_072>,
}

pub fn reserve_flows(session: &Session) {
    session.shared.head.flows.reserve(SPARE_FLOWS, sys::back);
}

pub fn note_handle(session: &Session, handle: usize, path: Path) {
    reserve_flows(session);
    let destination = destination_of(session, path);
    let tag = (handle as u64) << 16;
    let entry = tag | u64::from(destination.unwrap_or(NO_DESTINATION));
    let fill = |old: u64| (old == 0 || old & !0xffff == tag).then_some(entry);
    let mut cells = probe(&session.lookups.datagrams.handles, scatter(tag >> 16));
    if !cells.any(|cell| cell.fetch_update(Release, Relaxed, fill).is_ok()) || destination.is_none()
    {
        session.shared.head.status.note_overflow();
    }
}

/// The next handle at this address may be made in a way that is not seen.
pub fn forget_handle(session: &Session, handle: usize) {
    if let Some(cell) = cell_of(session, handle) {
        cell.fetch_or(NO_DESTINATION.into(), Release);
    }
}

#[inline(always)]
fn cell_of(session: &Session, handle: usize) -> Option<&AtomicU64> {
    let tag = (handle as u64) << 16;
    let cells = probe(&session.lookups.datagrams.handles, scatter(tag >> 16));
    let entries = cells.map(|cell| (cell, cell.load(Relaxed)));
    let mut used = entries.take_while(|&(_, entry)| entry != 0);
    Some(used.find(|(_, entry)| entry & !0xffff == tag)?.0)
}

fn destination_of(session: &Session, path: Path) -> Option<u16> {
    let (index, table) = (
        &session.lookups.datagrams.destinations,
        &session.shared.head.destinations,
    );
    let address = hash(
        u64::from(path.lid) << 16 | u64::from(path.source),
        &path.gid.unwrap_or(0).to_le_bytes(),
    );
    let same =
        |position: usize| (table.used().get(position)?.get()? == path).then_some(position as u16);
    index.find(scatter(address), same).or_else(|| {
        table.reserve(16, sys::back);
        let (position, cell) = table.push()?;
        cell.set(path);
        index.insert(scatter(address), position);
        Some(position as u16)
    })
}

/// The flow that a request with this handle and number belongs to.
pub fn outbound(
    session: &Session,
    slot: &QpSlot,
    handle: usize,
    peer_number: u32,
) -> Option<&'static Flow> {
    let destination = cell_of(session, handle)?.load(Acquire) as u16;
    (destination != NO_DESTINATION).then(|| flow(session, slot, Some(destination), peer_number))?
}

pub fn inbound(session: &Session, slot: &QpSlot, peer_number: u32) -> Option<&'static Flow> {
    flow(session, slot, None, peer_number)
}

/// Counts one datagram, or with a `sign` of -1 takes one back.
pub fn count(flow: &Flow, bytes: u64, sign: i64) {
    flow.datagrams.fetch_add(sign as u64, Relaxed);
    flow.bytes
        .fetch_add(bytes.wrapping_mul(sign as u64), Relaxed);
}

/// Where `flow` lies among the flows, of which there are at most 2^16.
pub fn position(session: &Session, flow: &Flow) -> u16 {
    let first = session.shared.head.flows.used().as_ptr() as usize;
    ((core::ptr::from_ref(flow) as usize).wrapping_sub(first) / size_of::<Flow>()) as u16
}

pub fn count_share(session: &Session, share: Share) {
    if let Some(flow) = session
        .shared
        .head
        .flows
        .used()
        .get(usize::from(share.flow))
    {
        flow.datagrams.fetch_add(share.datagrams.into(), Relaxed);
        flow.bytes.fetch_add(share.bytes.into(), Relaxed);
    }
}

fn flow(
    session: &Session,
    slot: &QpSlot,
    destination: Option<u16>,
    peer_number: u32,
) -> Option<&'static Flow> {
    let (index, table) = (&session.lookups.datagrams.flows, &session.shared.head.flows);
    let key = FlowKey {
        serial: slot.serial.load(Relaxed),
        destination,
        peer_number,
    }
    .pack();
    let found = key.and_then(|key| {
        let same = |position: usize| {
            table
                .used()
                .get(position)
                .filter(|flow| flow.key.load(Relaxed) == key)
        };
        index.find(scatter(key), same).or_else(|| {
            let (position, flow) = table.push()?;
            flow.key.store(key, Release);
            index.insert(scatter(key), position);
            Some(flow)
        })
    });
    if found.is_none() {
        session.shared.head.status.note_overflow();
    }
    found
}
