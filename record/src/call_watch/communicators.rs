//! Follows the communicators that a process is a member of.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::CallWatch;
use crate::log::{Communicator, Rank};
use crate::shared::calls::{CallBoard, CommunicatorCell, GLOO, NCCL, WORLD};

const MAX_DESTROYED: usize = 16;

#[derive(Clone, Copy)]
pub struct Membership {
    pub id: u64,
    pub size: u32,
    pub rank: u32,
    pub collectives: u64,
    pub last_collective: u8,
}

impl Membership {
    pub fn is_mpi(&self) -> bool {
        self.id & (NCCL | GLOO) == 0
    }
}

impl CallWatch {
    /// Its rank in the first of its largest communicators, and that communicator's size.
    pub fn place(&self) -> Option<(Rank, u32)> {
        let largest = self
            .largest()
            .filter(|it| it.size > 1 && !self.is_several_ranks())?;
        Some((Rank(largest.rank), largest.size))
    }

    /// True for a process that drives several GPUs: NCCL gives it one rank for each.
    pub fn is_several_ranks(&self) -> bool {
        let (all, largest) = (self.communicators.iter().flatten(), self.largest());
        all.filter(|it| Some(it.id) == largest.map(|it| it.id))
            .count()
            > 1
    }

    fn largest(&self) -> Option<&Membership> {
        let all = self.communicators.iter().flatten();
        all.rev().max_by_key(|it| it.size)
    }

    pub(super) fn world(&self) -> Option<&Membership> {
        self.communicators
            .iter()
            .flatten()
            .find(|it| it.id == WORLD)
    }

    pub(super) fn read_communicators(&mut self, board: &CallBoard) {
        let used = board.communicators_used.load(Acquire) as usize;
        let cells = board.communicators.iter().take(used);
        self.communicators.resize(cells.len(), None);
        for (known, cell) in self.communicators.iter_mut().zip(cells) {
            let before = std::mem::replace(known, membership(cell));
            self.uses_gloo |= known.is_some_and(|it| it.id & GLOO != 0);
            let gone = before.filter(|it| known.is_none_or(|known| known.id != it.id));
            // After an abort, counts no longer say what the program meant to do.
            self.destroyed
                .extend(gone.filter(|it| it.id & NCCL != 0 && self.aborts == 0));
        }
        self.destroyed
            .drain(..self.destroyed.len().saturating_sub(MAX_DESTROYED));
    }

    pub(super) fn communicator(&self, it: &Membership) -> Communicator {
        Communicator {
            id: communicator_id(it.id),
            size: it.size,
            rank: it.rank,
            collectives: it.collectives,
            last_collective: (it.collectives > 0).then(|| self.name(it.last_collective)),
        }
    }
}

fn membership(cell: &CommunicatorCell) -> Option<Membership> {
    let id = cell.id.load(Acquire);
    (id != 0).then(|| Membership {
        id,
        size: cell.size.load(Relaxed),
        rank: cell.rank.load(Relaxed),
        collectives: cell.collectives.load(Acquire),
        last_collective: cell.last_collective.load(Relaxed),
    })
}

pub fn communicator_id(id: u64) -> String {
    match id {
        WORLD => "MPI_COMM_WORLD".to_owned(),
        _ if id & NCCL != 0 => format!("nccl-{:016x}", id & !NCCL),
        _ if id & GLOO != 0 => format!("gloo-{:016x}", id & !GLOO),
        _ => format!("mpi-{id:016x}"),
    }
}
