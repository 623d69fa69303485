//! Reads what a process has enqueued with NCCL.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::communicators::Membership;
use super::{CallWatch, ordinal};
use crate::log::{Collective, Enqueued, ProcessId};
use crate::shared::Segment;
use crate::shared::calls::{NCCL, RECENT};

impl CallWatch {
    pub fn uses_nccl(&self) -> bool {
        self.nccl_communicators().next().is_some()
    }

    /// As of the latest sample, with up to `most` of the collectives that are on the board now.
    pub fn enqueued(&self, process: ProcessId, segment: Segment, most: usize) -> Enqueued {
        let board = &segment.head.calls;
        let all = Vec::from_iter(self.nccl_communicators());
        let end = board.enqueued.load(Acquire);
        let length = most.min(RECENT) as u64;
        let (mut streams, mut groups) = (Vec::new(), Vec::new());
        let recent = (end.saturating_sub(length)..end).filter_map(|index| {
            let cell = &board.recent[index as usize % RECENT];
            let id = cell.communicator.load(Acquire);
            Some(Collective {
                communicator: all.iter().position(|it| it.id == id)?,
                number: cell.number.load(Relaxed),
                name: self.name(cell.function.load(Relaxed)),
                elements: cell.elements.load(Relaxed),
                data_type: cell.data_type.load(Relaxed),
                root: cell.root.load(Relaxed).try_into().ok(),
                stream: ordinal(&mut streams, cell.stream.load(Relaxed)),
                group: ordinal(&mut groups, cell.group.load(Relaxed)),
            })
        });
        Enqueued {
            process,
            recent: recent.collect(),
            communicators: all.iter().map(|it| self.communicator(it)).collect(),
            open: all.len() - self.destroyed.len(),
            has_rooted: board.has_rooted.load(Relaxed) != 0,
            has_transfers: board.has_transfers.load(Relaxed) != 0,
        }
    }

    fn nccl_communicators(&self) -> impl Iterator<Item = &Membership> {
        let open = self.communicators.iter().flatten();
        open.filter(|it| it.id & NCCL != 0).chain(&self.destroyed)
    }
}
