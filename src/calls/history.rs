//! Keeps the arguments of MPI's latest collectives and messages, on which ranks must agree.

use core::sync::atomic::Ordering::{Relaxed, Release};

use fabwrap_record::shared::mpi::{
    MpiBoard, PEER_CELLS, PeerCell, RECENT_COLLECTIVES, RECENT_MESSAGES,
};

use super::communicators::Communicator;
use super::description::{Counterpart, Peer};
use super::function::{Action, Arguments, Role};
use super::mpi::Abi;
use crate::session::Session;

/// A send is noted only when it returns. Until then the agent takes it from its thread's cell.
///
/// # Safety
/// `arguments` must be those of an MPI call that is under way.
#[inline(always)]
pub unsafe fn note_entry(
    session: &Session,
    arguments: Arguments,
    communicator: Option<Communicator>,
    other: Counterpart,
) -> Option<()> {
    let (function, head) = (arguments.function, session.shared.head);
    if function.frees() {
        head.calls.open_in_mpi.fetch_sub(1, Relaxed);
    }
    match function.action {
        // SAFETY: up to the caller.
        _ if arguments.is_collective() && head.calls.mpi_running.load(Relaxed) != 0 => unsafe {
            note_collective(&head.mpi, arguments, communicator?)
        },
        Action::Receive if arguments.position(Role::Found).is_none() => {
            note_message(&head.mpi, other)
        }
        Action::Exchange => {
            let sent = Counterpart {
                peer: Peer::of(arguments, Role::To, communicator),
                tag: arguments.int(Role::SendTag)?,
                is_receive: false,
                ..other
            };
            note_message(&head.mpi, sent);
            note_message(&head.mpi, other)
        }
        Action::Lock => {
            let is_exclusive =
                arguments.int(Role::LockType) == Some(Abi::current().exclusive_lock());
            communicator?
                .cell
                .is_exclusive
                .store(is_exclusive.into(), Relaxed);
            None
        }
        Action::Restart => {
            let array = arguments.address(Role::Requests)?;
            for position in 0..arguments.int(Role::Count).unwrap_or(1).max(0) as usize {
                // SAFETY: up to the caller.
                let request = unsafe { Abi::current().handle_in(array, position) };
                if let Some(other) = session.calls.requests.recall(request) {
                    note_message(&head.mpi, other);
                }
            }
            None
        }
        _ => None,
    }
}

/// Must run before the call is counted.
///
/// # Safety
/// `arguments` must be those of an MPI collective that is under way.
#[inline(always)]
unsafe fn note_collective(board: &MpiBoard, arguments: Arguments, on: Communicator) -> Option<()> {
    let cell =
        (board.recent).get(board.entered.fetch_add(1, Relaxed) as usize % RECENT_COLLECTIVES)?;
    let root = arguments.int(Role::Root);
    // Roles must be constants here, or no hook is compiled down to its own.
    let of_root = (arguments.int(Role::RootElements)).zip(arguments.word(Role::RootType));
    let of_rest = (arguments.int(Role::Elements)).zip(arguments.word(Role::Type));
    // With `MPI_IN_PLACE`, the root's `Elements` and `Type` may hold anything.
    let is_root = root == Some(on.size_and_rank().1 as i32);
    let size = match if is_root {
        of_root.or(of_rest)
    } else {
        of_rest
    } {
        Some((count @ 1.., of)) => {
            // SAFETY: the call itself is about to use that type.
            unsafe { Abi::current().type_size(of) }.map(|bytes| (count, bytes))
        }
        other => other.map(|(count, _)| (count, 0)),
    };
    let (elements, bytes) = size.unwrap_or((-1, 0));
    cell.number
        .store(on.cell.collectives.load(Relaxed).wrapping_add(1), Relaxed);
    cell.root.store(root.unwrap_or(-1), Relaxed);
    cell.count.store(elements, Relaxed);
    cell.bytes.store(bytes, Relaxed);
    cell.function.store(arguments.function.number, Relaxed);
    cell.communicator.store(on.cell.id.load(Relaxed), Release);
    Some(())
}

#[inline(always)]
pub fn note_message(board: &MpiBoard, other: Counterpart) -> Option<()> {
    let word = u64::from(other.communicator?) << 32 | u64::from(other.tag as u32);
    let messages = match other.peer {
        Peer::Unknown => return None,
        Peer::Any => &board.from_anyone,
        Peer::Rank(rank) => {
            let (cell, own) = (
                board.peers.get(rank as usize % PEER_CELLS)?,
                rank.wrapping_add(1),
            );
            match cell.owner.load(Relaxed) {
                owner if owner == own => {}
                0 => cell.owner.store(own, Relaxed),
                _ => cell.owner.store(PeerCell::SHARED, Relaxed),
            }
            if other.is_receive {
                &cell.received
            } else {
                &cell.sent
            }
        }
    };
    let before = messages.count.load(Relaxed);
    (messages.latest.get(before as usize % RECENT_MESSAGES)?).store(word, Relaxed);
    let sum = messages.tags.load(Relaxed).wrapping_add(other.tag as u32);
    messages.tags.store(sum, Relaxed);
    messages.count.store(before.wrapping_add(1), Relaxed);
    Some(())
}
