//! Follows what one process sends through UCX or libfabric.

mod outstanding;
mod peers;
mod timings;

use std::sync::atomic::Ordering::Acquire;

use fabwrap_record::log::*;
use fabwrap_record::shared::messaging::{MessagingBoard, Operation};

use crate::budget::Budget;
use crate::context::Context;
use crate::process::Signs;

#[derive(Default)]
pub struct Messaging {
    workers_logged: usize,
    pub peers: peers::Peers,
    pub timings: timings::Timings,
    waits: outstanding::Waits,
}

/// What the parts need to sample a process once.
pub struct Sampling<'a> {
    pub process: ProcessId,
    pub pid: u32,
    pub has_queue_pairs: bool,
    pub board: &'a MessagingBoard,
    pub is_quiet: bool,
    /// For so long that what it waits for is logged whatever the budget.
    pub is_urgent: bool,
    pub signs: &'a mut Signs,
    pub last_id: &'a mut QpId,
    pub budget: &'a mut Budget,
    pub cx: &'a mut Context,
}

impl Messaging {
    pub fn sample(&mut self, sampling: &mut Sampling) {
        if sampling.board.is_open.load(Acquire) == 0 {
            return;
        }
        let new = sampling
            .board
            .workers
            .used()
            .iter()
            .skip(self.workers_logged);
        let new = new.map(|it| WorkerAddress(it.load(Acquire)));
        let new = Vec::from_iter(new.take_while(|it| it.0 != 0));
        if !new.is_empty() {
            self.workers_logged += new.len();
            sampling.log(MessagingEvent::Workers(new));
        }
        self.waits.sample(sampling);
        self.peers.sample(|it| self.waits.is_for(it), sampling);
        self.timings.sample(sampling);
    }
}

impl Sampling<'_> {
    fn log(&mut self, event: MessagingEvent) -> usize {
        self.cx.log(event.of(self.process))
    }

    fn new_id(&mut self) -> QpId {
        self.last_id.0 = self.last_id.0.wrapping_add(1);
        *self.last_id
    }
}

fn envelope(operation: &Operation) -> Envelope {
    Envelope {
        role: operation.role,
        to: WorkerAddress(operation.to),
        from: (operation.from != 0).then_some(WorkerAddress(operation.from)),
        tag: operation.tag,
        ignored: operation.ignored,
    }
}
