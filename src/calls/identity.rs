//! Gives MPI's communicators ids on which their members agree without any communication.
//!
//! All members of a communicator make its children in the same order, and the children of one call
//! have no member in common. So the parent, the call's place in that order and the first member suffice.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fabwrap_record::shared::calls::WORLD;

use super::communicators::{Communicator, Members};
use super::function::{Action, Arguments, Role};
use super::mpi::{self, Abi, Handle};
use crate::session::Session;
use crate::{index, sys};

/// Open MPI may search all of `MPI_COMM_WORLD` for each member. This many steps take some milliseconds.
const MAX_SEARCH: u64 = 1 << 24;

/// How often `MPI_Comm_create_group` has been called with the same parent, tag and members.
pub struct CreateGroupCounts([(AtomicU64, AtomicU64); 1024]);

impl CreateGroupCounts {
    fn count(&self, key: u64) -> Option<u64> {
        let (_, count) = index::probe(&self.0, index::scatter(key)).find(|(owner, _)| {
            let taken = owner.compare_exchange(0, key, Relaxed, Relaxed).err();
            taken.is_none_or(|owner| owner == key)
        })?;
        Some(count.fetch_add(1, Relaxed))
    }
}

/// A hash that is never zero, [`WORLD`] or marked as NCCL's or Gloo's.
pub fn mix(id: u64, part: u64) -> u64 {
    let round = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    round(round(round(id) ^ part)) >> 2 | 2
}

/// # Safety
/// An `MPI_Init` must just have succeeded.
pub unsafe fn note_start(session: &'static Session) -> Option<()> {
    let abi = Abi::current();
    (abi.confirm_start() && sys::back(&session.shared.head.mpi)).then_some(())?;
    // SAFETY: MPI is running.
    let (handles, (size, rank)) = unsafe {
        let handles = abi.predefined();
        let shape = mpi::size_and_rank(handles.world)?;
        (handles, shape)
    };
    let add = |handle, id, first, shape| {
        Communicator::forget(session, handle);
        let new = Communicator::reserve(session)?;
        new.set_members(Members::Spaced { first, step: 1 });
        new.publish(session, handle, id, shape);
        Some(())
    };
    add(handles.world, WORLD, 0, (size, rank));
    add(handles.alone, mix(0, rank.into()), rank, (1, 0))
}

/// # Safety
/// The call must just have succeeded, and made `handle` from `parent`.
pub unsafe fn note_child(
    session: &'static Session,
    arguments: Arguments,
    parent: Communicator,
    handle: Handle,
) -> Option<()> {
    let action = arguments.function.action;
    let mut id = parent.cell.id.load(Relaxed);
    if action != Action::CreateGroup {
        id = mix(id, parent.count_child());
    }
    // SAFETY: a parent is known, so MPI is running.
    let predefined = unsafe { Abi::current().predefined() };
    (handle != predefined.null).then_some(())?;
    session.shared.head.calls.open_in_mpi.fetch_add(1, Relaxed);
    (action != Action::Connect).then_some(())?;
    let new = Communicator::reserve(session);
    // It must not be asked about: after `MPI_Comm_idup` it is not ready.
    if action == Action::Duplicate {
        new?.copy_members(parent);
        new?.publish(session, handle, id, parent.size_and_rank());
        return Some(());
    }

    // SAFETY: up to the caller.
    let described = unsafe { describe(session, new, handle, predefined.world) };
    let identified = described.and_then(|members| {
        let id = match arguments.int(Role::Tag) {
            Some(tag) => {
                let key = mix(mix(id, tag as u64), members.all?);
                mix(key, session.calls.create_group_counts.count(key)?)
            }
            None => mix(id, members.first.into()),
        };
        Some((id, members.shape))
    });
    match identified {
        Some((id, shape)) => new?.publish(session, handle, id, shape),
        None => new?.release(),
    }
    Some(())
}

struct Membership {
    shape: (u32, u32),
    /// The world rank of rank 0.
    first: u32,
    /// A hash of all world ranks, unless finding them takes too long.
    all: Option<u64>,
}

/// # Safety
/// Both handles must be valid communicators.
unsafe fn describe(
    session: &'static Session,
    new: Option<Communicator>,
    handle: Handle,
    world: Handle,
) -> Option<Membership> {
    // SAFETY: up to the caller.
    let shape @ (size, _) = unsafe { mpi::size_and_rank(handle) }?;
    let (world_size, _) = Communicator::find(session, world)?.size_and_rank();
    let affordable =
        Abi::current() == Abi::Mpich || u64::from(size) * u64::from(world_size) <= MAX_SEARCH;
    let (mut first, mut all) = (0, 0);
    let note = |rank, in_world: u32| {
        first = if rank == 0 { in_world } else { first };
        all = mix(all, in_world.into());
        if let Some(new) = new.filter(|_| affordable) {
            new.add_member(rank, in_world);
        }
    };
    // SAFETY: up to the caller; every communicator has a rank 0.
    unsafe { mpi::world_ranks(handle, world, if affordable { size } else { 1 }, note) }?;
    Some(Membership {
        shape,
        first,
        all: affordable.then_some(all),
    })
}
