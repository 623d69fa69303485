//! Hands out the communicators' cells on the board, and finds them again by handle.

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

use fabwrap_record::shared::calls::{CommunicatorCell, MAX_COMMUNICATORS};

use super::function::{Family, Function};
use super::mpi::Handle;
use crate::index::{Index, scatter};
use crate::session::Session;
use crate::sys;

/// The most members that a communicator can have whose world ranks are not evenly spaced.
const MAX_LISTED: usize = 2048;
/// The handle of an entry that is taken but cannot be found.
const RESERVED: Handle = usize::MAX;

per_thread! {
    // SAFETY: zero is a valid number.
    unsafe fn latest_position() -> &Cell<usize>
}

pub struct Lookup {
    index: Index<{ 4 * MAX_COMMUNICATORS }>,
    entries: [Entry; MAX_COMMUNICATORS],
    /// Touched only by communicators with [`Members::Listed`].
    lists: [[AtomicU32; MAX_LISTED]; MAX_COMMUNICATORS],
}

struct Entry {
    /// Zero while the entry is free.
    handle: AtomicUsize,
    /// Calls so far that made communicators from this one.
    children: AtomicU64,
    first: AtomicU32,
    step: AtomicU32,
}

/// How ranks in a communicator map to the ranks that are reported.
#[derive(Clone, Copy, PartialEq)]
pub enum Members {
    /// The step is never zero, and wraps around for a falling order.
    Spaced {
        first: u32,
        step: u32,
    },
    Listed,
    Unknown,
}

impl Members {
    pub const SAME: Self = Self::Spaced { first: 0, step: 1 };
}

#[derive(Clone, Copy)]
pub struct Communicator {
    pub position: u16,
    pub cell: &'static CommunicatorCell,
    entry: &'static Entry,
    list: &'static [AtomicU32; MAX_LISTED],
}

impl Communicator {
    #[inline(always)]
    fn at(session: &'static Session, position: usize) -> Option<Self> {
        let lookup = &session.calls.communicators;
        Some(Self {
            position: position as u16,
            cell: session.shared.head.calls.communicators.get(position)?,
            entry: lookup.entries.get(position)?,
            list: lookup.lists.get(position)?,
        })
    }

    #[inline(always)]
    fn at_if(session: &'static Session, position: usize, handle: Handle) -> Option<Self> {
        // Zero would match a free entry.
        Self::at(session, position)
            .filter(|it| it.entry.handle.load(Relaxed) == handle && handle != 0)
    }

    /// Only if `handle` names the communicator that this thread found last.
    #[inline(always)]
    pub fn latest(session: &'static Session, handle: Handle) -> Option<Self> {
        Self::at_if(session, latest_position().get() % MAX_COMMUNICATORS, handle)
    }

    #[inline(always)]
    pub fn find(session: &'static Session, handle: Handle) -> Option<Self> {
        Self::latest(session, handle).or_else(|| {
            let index = &session.calls.communicators.index;
            let found = index.find(scatter(handle as u64), |it| {
                Self::at_if(session, it, handle)
            })?;
            latest_position().set(found.position.into());
            Some(found)
        })
    }

    /// The one whose handle is the nearest at or below `address`, and that handle.
    pub fn below(session: &'static Session, address: usize) -> Option<(Handle, Self)> {
        let used = session.shared.head.calls.communicators_used.load(Acquire);
        let all = (0..used as usize).filter_map(|position| Self::at(session, position));
        let all = all.map(|it| (it.entry.handle.load(Acquire), it));
        all.filter(|(handle, _)| (1..=address).contains(handle))
            .max_by_key(|&(handle, _)| handle)
    }

    /// A blank communicator, to be either published or released.
    pub fn reserve(session: &'static Session) -> Option<Self> {
        let board = &session.shared.head.calls;
        let mut entries = session.calls.communicators.entries.iter();
        let position = entries.position(|Entry { handle, .. }| {
            handle.load(Relaxed) == 0
                && (handle.compare_exchange(0, RESERVED, Acquire, Relaxed)).is_ok()
        });
        // The agent reads every cell up to the highest.
        let backed = position.filter(|&last| {
            let used = board.communicators_used.load(Acquire) as usize;
            last < used || board.communicators.get(used..=last).is_some_and(sys::back)
        });
        let Some(position) = backed else {
            board.overflow.store(1, Relaxed);
            return None;
        };
        (board.communicators_used).fetch_max(position as u32 + 1, Release);
        let new = Self::at(session, position)?;
        new.entry.children.store(0, Relaxed);
        new.cell.collectives.store(0, Relaxed);
        new.cell.locks.store(0, Relaxed);
        new.cell.is_exclusive.store(0, Relaxed);
        new.set_members(Members::Unknown);
        Some(new)
    }

    pub fn publish(self, session: &Session, handle: Handle, id: u64, (size, rank): (u32, u32)) {
        self.cell.size.store(size, Relaxed);
        self.cell.rank.store(rank, Relaxed);
        self.cell.id.store(id, Release);
        self.entry.handle.store(handle, Release);
        let index = &session.calls.communicators.index;
        if !index.insert(scatter(handle as u64), self.position.into()) {
            session.shared.head.calls.overflow.store(1, Relaxed);
            self.release();
        }
    }

    /// Gives up the handle, which the library may hand to another thread before its call returns.
    pub fn unlist(self, session: &Session) {
        let handle = self.entry.handle.swap(RESERVED, Relaxed);
        let index = &session.calls.communicators.index;
        index.remove(scatter(handle as u64), self.position.into());
    }

    pub fn release(self) {
        self.cell.id.store(0, Relaxed);
        self.entry.handle.store(0, Release);
    }

    /// Drops the stale entry of a handle that the library has just reused.
    pub fn forget(session: &'static Session, handle: Handle) {
        if let Some(stale) = Self::find(session, handle) {
            stale.unlist(session);
            stale.release();
        }
    }

    /// MPI and NCCL require that one thread at a time starts collectives on a communicator.
    #[inline(always)]
    pub fn count_collective(self, function: &Function) {
        let count = &self.cell.collectives;
        self.cell.last_collective.store(function.number, Relaxed);
        match function.family {
            Family::Gloo => _ = count.fetch_add(1, Release),
            _ => count.store(count.load(Relaxed).wrapping_add(1), Release),
        }
    }

    pub fn count_child(self) -> u64 {
        self.entry.children.fetch_add(1, Relaxed)
    }

    pub fn size_and_rank(self) -> (u32, u32) {
        (self.cell.size.load(Relaxed), self.cell.rank.load(Relaxed))
    }

    #[inline(always)]
    pub fn peer(self, rank: i32) -> Option<u32> {
        let rank = Some(rank as u32).filter(|&rank| rank < self.cell.size.load(Relaxed))?;
        match self.members() {
            Members::Spaced { first, step } => Some(first.wrapping_add(step.wrapping_mul(rank))),
            Members::Listed => Some(self.list.get(rank as usize)?.load(Relaxed)),
            Members::Unknown => None,
        }
    }

    /// As [`Self::peer`], but only where members are evenly spaced.
    #[inline(always)]
    pub fn spaced_peer(self, rank: i32) -> Option<u32> {
        let (first, step) = (
            self.entry.first.load(Relaxed),
            self.entry.step.load(Relaxed),
        );
        let is_known = step != 0 && (rank as u32) < self.cell.size.load(Relaxed);
        is_known.then(|| first.wrapping_add(step.wrapping_mul(rank as u32)))
    }

    #[inline(always)]
    fn members(self) -> Members {
        let Entry { first, step, .. } = self.entry;
        match (first.load(Relaxed), step.load(Relaxed)) {
            (0, 0) => Members::Unknown,
            (_, 0) => Members::Listed,
            (first, step) => Members::Spaced { first, step },
        }
    }

    pub fn set_members(self, members: Members) {
        let (first, step) = match members {
            Members::Unknown => (0, 0),
            Members::Listed => (1, 0),
            Members::Spaced { first, step } => (first, step),
        };
        self.entry.first.store(first, Relaxed);
        self.entry.step.store(step, Relaxed);
    }

    pub fn copy_members(self, original: Self) {
        self.set_members(original.members());
        if original.members() == Members::Listed {
            let size = original.cell.size.load(Relaxed) as usize;
            for (to, from) in self.list.iter().zip(original.list).take(size) {
                to.store(from.load(Relaxed), Relaxed);
            }
        }
    }

    /// Takes the members one by one, from rank 0 up.
    pub fn add_member(self, rank: u32, in_world: u32) {
        let members = match self.members() {
            _ if rank == 0 => Members::Spaced {
                first: in_world,
                step: 1,
            },
            Members::Spaced { first, .. } if rank == 1 => Members::Spaced {
                first,
                step: in_world.wrapping_sub(first),
            },
            Members::Spaced { first, step } => {
                let spaced = |rank: u32| first.wrapping_add(step.wrapping_mul(rank));
                if spaced(rank) == in_world {
                    return;
                }
                for (cell, earlier) in self.list.iter().zip(0..rank) {
                    cell.store(spaced(earlier), Relaxed);
                }
                self.list_member(rank, in_world)
            }
            Members::Listed => self.list_member(rank, in_world),
            Members::Unknown => return,
        };
        self.set_members(members);
    }

    fn list_member(self, rank: u32, in_world: u32) -> Members {
        let Some(cell) = self.list.get(rank as usize) else {
            return Members::Unknown;
        };
        cell.store(in_world, Relaxed);
        Members::Listed
    }
}
