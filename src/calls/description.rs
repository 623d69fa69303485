//! Writes down whom a call waits for.

use core::sync::atomic::Ordering::*;

use fabwrap_record::shared::calls::{CallCell, Kind, Summary};

use super::communicators::Communicator;
use super::function::{Arguments, Family, Function, Role};
use super::mpi::Abi;

/// The other end of one operation.
#[derive(Clone, Copy)]
pub struct Counterpart {
    pub communicator: Option<u16>,
    pub peer: Peer,
    /// Negative if there is none.
    pub tag: i32,
    pub is_receive: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Rank(u32),
    Any,
    Unknown,
}

impl Counterpart {
    #[inline(always)]
    pub fn of(arguments: Arguments, communicator: Option<Communicator>) -> Self {
        let role = arguments
            .position(Role::From)
            .map_or(Role::To, |_| Role::From);
        Self::with(
            arguments,
            communicator,
            Peer::of(arguments, role, communicator),
        )
    }

    #[inline(always)]
    pub fn with(arguments: Arguments, communicator: Option<Communicator>, peer: Peer) -> Self {
        Self {
            communicator: communicator.map(|it| it.position),
            peer,
            tag: arguments.int(Role::Tag).unwrap_or(-1),
            is_receive: arguments.position(Role::From).is_some(),
        }
    }
}

impl Peer {
    #[inline(always)]
    pub fn of(arguments: Arguments, role: Role, communicator: Option<Communicator>) -> Self {
        let receives_in_mpi = role == Role::From && arguments.function.family == Family::Mpi;
        match (arguments.int(role), communicator) {
            (Some(rank), _) if receives_in_mpi && rank == Abi::current().any_source() => Self::Any,
            (Some(rank), Some(known)) => known.peer(rank).map_or(Self::Unknown, Self::Rank),
            _ => Self::Unknown,
        }
    }
}

pub struct Description {
    cell: &'static CallCell,
    pub summary: Summary,
    pub tag: i32,
}

impl Description {
    #[inline(always)]
    pub fn new(function: &Function, cell: &'static CallCell) -> Self {
        let summary = Summary {
            function: function.number,
            kind: function.kind(),
            communicator: None,
            peer_count: 0,
            any_peer: false,
        };
        Self {
            cell,
            summary,
            tag: -1,
        }
    }

    /// Peers beyond the cell's room are left out.
    #[inline(always)]
    pub fn add(&mut self, peer: Peer) {
        let (count, peers) = (usize::from(self.summary.peer_count), &self.cell.peers);
        self.summary.any_peer |= peer == Peer::Any;
        if let Peer::Rank(rank) = peer
            && let Some(free) = peers.get(count)
            && !peers.iter().take(count).any(|it| it.load(Relaxed) == rank)
        {
            free.store(rank, Relaxed);
            self.summary.peer_count += 1;
        }
    }

    /// NCCL does a group's work in `ncclGroupEnd`. So that call waits for the peers and the collectives
    /// of all calls in the group.
    pub fn continue_group(&mut self, previous: &CallCell) {
        let before = Summary::unpack(previous.summary.load(Relaxed));
        self.summary.communicator = self.summary.communicator.or(before.communicator);
        if self.summary.communicator == before.communicator {
            if before.kind == Kind::Collective {
                self.summary.kind = Kind::Collective;
            }
            for peer in previous.peers.iter().take(before.peer_count.into()) {
                self.add(Peer::Rank(peer.load(Relaxed)));
            }
        }
    }

    #[inline(always)]
    pub fn publish(&self) {
        self.cell.tag.store(self.tag, Relaxed);
        self.cell.summary.store(self.summary.pack(), Release);
    }
}
