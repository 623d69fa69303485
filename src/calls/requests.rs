//! Remembers whom MPI's requests are for, so that a wait can name them.
//!
//! This is a cache: a request that has been evicted only leaves a peer unnamed.

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::description::{Counterpart, Description, Peer};
use super::function::{Action, Arguments, Role};
use super::mpi::{Abi, Handle};

const CELLS: usize = 4096;
/// How many live requests of one call are looked at.
const MAX_FOLLOWED: usize = 32;
/// The bit above the peer's rank that marks a receive.
const RECEIVE: u32 = 1 << 31;
const ANY_PEER: u32 = RECEIVE - 1;
const UNKNOWN_PEER: u32 = RECEIVE - 2;

/// Both words of a cell start with part of the handle's hash, so racing writers cannot mix.
pub struct Lookup([[AtomicU64; 2]; CELLS]);

impl Lookup {
    #[inline(always)]
    fn cell(&self, request: Handle) -> Option<(&[AtomicU64; 2], u64)> {
        let hash = (request as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let cell = self.0.get((hash >> (64 - CELLS.ilog2())) as usize)?;
        Some((cell, hash << CELLS.ilog2() | 1 << 63))
    }

    #[inline(always)]
    pub fn remember(&self, request: Handle, other: Counterpart) -> Option<()> {
        let ([first, second], check) = self.cell(request)?;
        let peer = match other.peer {
            Peer::Rank(rank) => rank,
            Peer::Any => ANY_PEER,
            Peer::Unknown => UNKNOWN_PEER,
        };
        let peer = peer | if other.is_receive { RECEIVE } else { 0 };
        let communicator = u64::from(other.communicator.unwrap_or(u16::MAX));
        let rest = communicator << 32 | u64::from(other.tag as u32);
        first.store(check >> 32 << 32 | u64::from(peer), Relaxed);
        second.store(check >> 48 << 48 | rest, Relaxed);
        Some(())
    }

    #[inline(always)]
    pub fn recall(&self, request: Handle) -> Option<Counterpart> {
        let ([first, second], check) = self.cell(request)?;
        let (first, second) = (first.load(Relaxed), second.load(Relaxed));
        (first >> 32 == check >> 32 && second >> 48 == check >> 48).then_some(Counterpart {
            communicator: Some((second >> 32) as u16).filter(|&it| it != u16::MAX),
            peer: match first as u32 & !RECEIVE {
                ANY_PEER => Peer::Any,
                UNKNOWN_PEER => Peer::Unknown,
                rank => Peer::Rank(rank),
            },
            tag: second as i32,
            is_receive: first as u32 & RECEIVE != 0,
        })
    }

    #[inline(always)]
    fn forget(&self, request: Handle) {
        if let Some(([first, _], check)) = self.cell(request)
            && first.load(Relaxed) >> 32 == check >> 32
        {
            first.store(0, Relaxed);
        }
    }
}

/// The requests that a call was given, kept because completion overwrites them.
pub struct Awaited {
    array: usize,
    count: usize,
    /// Position in the array, and handle.
    followed: [MaybeUninit<(usize, Handle)>; MAX_FOLLOWED],
}

impl Awaited {
    #[inline(always)]
    pub fn none() -> Self {
        Self {
            array: 0,
            count: 0,
            followed: [const { MaybeUninit::uninit() }; MAX_FOLLOWED],
        }
    }

    /// Returns false if all requests are null, so that the call succeeds without doing anything.
    ///
    /// # Safety
    /// `array` must be the call's [`Role::Requests`].
    #[inline(always)]
    pub unsafe fn describe(
        &mut self,
        lookup: &Lookup,
        arguments: Arguments,
        array: usize,
        description: &mut Description,
    ) -> bool {
        let (abi, mut any_live) = (Abi::current(), false);
        let any_will_do = arguments.function.action == Action::WaitForAny;
        self.array = array;
        for position in 0..arguments.int(Role::Count).unwrap_or(1).max(0) as usize {
            // SAFETY: up to the caller.
            let request = unsafe { abi.handle_in(array, position) };
            any_live |= request != abi.null_request();
            if request == abi.null_request() || abi.is_shared_request(request) {
                continue;
            }
            let Some(place) = self.followed.get_mut(self.count) else {
                description.summary.any_peer |= any_will_do;
                break;
            };
            place.write((position, request));
            let other = lookup.recall(request).unwrap_or(Counterpart {
                communicator: None,
                peer: Peer::Unknown,
                tag: -1,
                is_receive: false,
            });
            description.add(other.peer);
            let summary = &mut description.summary;
            if self.count == 0 {
                (summary.communicator, description.tag) = (other.communicator, other.tag);
            }
            (summary.communicator).take_if(|it| Some(*it) != other.communicator);
            if description.tag != other.tag {
                description.tag = -1;
            }
            let several = summary.peer_count > 1 || (self.count > 0 && other.peer == Peer::Unknown);
            summary.any_peer |= any_will_do && several;
            self.count += 1;
        }
        any_live
    }

    /// A function that is not watched may get the same handle next.
    ///
    /// # Safety
    /// The array must still be there.
    #[inline(always)]
    pub unsafe fn forget_completed(&self, lookup: &Lookup) {
        let abi = Abi::current();
        for followed in self.followed.iter().take(self.count) {
            // SAFETY: `describe` wrote that many; the rest is up to the caller.
            unsafe {
                let (position, request) = followed.assume_init();
                if abi.handle_in(self.array, position) != request {
                    lookup.forget(request);
                }
            }
        }
    }
}
