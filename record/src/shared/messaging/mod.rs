//! What a process sends through UCX or libfabric, to whom, and what of it is outstanding.
//!
//! A *worker* is a UCP worker or a libfabric endpoint, and an *address* a 64-bit name for one.

mod ledger;

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::*};

use super::{Table, Tally};
pub use ledger::{Ledger, Operation, Role, Timing};

pub const MAX_PEERS: usize = 32_768;
const TAGS: usize = 4;
pub const ROUTE_BYTES: usize = 192;

#[repr(C)]
pub struct MessagingBoard {
    /// Set once all but the tables' entries has memory behind it.
    pub is_open: AtomicU32,
    pub ledger: Ledger,
    /// The addresses of the process's own workers.
    pub workers: Table<AtomicU64, 256>,
    pub peers: Table<Peer, MAX_PEERS>,
    pub routes: Table<Route, 128>,
}

#[repr(C)]
pub struct Peer {
    /// What the program calls it: a UCP endpoint and zero, or an address vector and an `fi_addr_t`.
    pub name: [AtomicU64; 2],
    /// Bytes and operations.
    pub sent: Tally<2>,
    /// A ring, and how often the tag has changed. A lost message may be followed by others.
    tags: [AtomicU64; TAGS],
    tag_changes: AtomicU64,
    /// Written last, and never zero.
    pub address: AtomicU64,
    /// Index into the routes.
    pub route: AtomicU32,
    /// Set once it was sent a datatype whose size only the program knows.
    pub has_unsized_sends: AtomicU32,
}

impl Peer {
    #[inline(always)]
    pub fn note_tag(&self, tag: u64) {
        let changes = self.tag_changes.load(Relaxed);
        if changes == 0 || self.tags[(changes - 1) as usize % TAGS].load(Relaxed) != tag {
            self.tags[changes as usize % TAGS].store(tag, Relaxed);
            self.tag_changes.store(changes.wrapping_add(1), Relaxed);
        }
    }

    pub fn last_tags(&self) -> impl Iterator<Item = u64> {
        let known = self
            .tags
            .iter()
            .take(self.tag_changes.load(Relaxed) as usize);
        known.map(|tag| tag.load(Relaxed))
    }
}

/// The library's name and then, each after a space, the `transport/device` of its lanes to a peer. Padded with NUL.
#[repr(C)]
pub struct Route([AtomicU8; ROUTE_BYTES]);

impl Route {
    pub fn set(&self, text: &[u8; ROUTE_BYTES]) {
        (self.0.iter().zip(text)).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
    }

    pub fn get(&self) -> [u8; ROUTE_BYTES] {
        self.0.each_ref().map(|cell| cell.load(Relaxed))
    }
}
