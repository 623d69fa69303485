//! Follows the queue pairs whose requests a process writes straight to an mlx5 adapter.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use fabwrap_record::log::*;
use fabwrap_record::shared::{DirectCell, Question, Segment, mark};

use super::doorbells;
use super::queue_pairs::{QueuePairs, Tracked};
use crate::context::Context;

/// The direct side of one queue pair.
#[derive(Default)]
pub struct DirectSide {
    /// As last read from the doorbell record.
    count: Option<u16>,
    blocks: u64,
    /// Present if the rank may ask the adapter for sequence numbers.
    pub query: Option<PsnQuery>,
}

#[derive(Default)]
pub struct PsnQuery {
    pub wanted: bool,
    /// The PSNs of the next packet to send and to expect. `Some(None)` if the query failed.
    pub answer: Option<Option<(Psn, Psn)>>,
}

/// Returns how many blocks were posted since the last sample.
pub fn sample(
    pid: u32,
    segment: Segment,
    queue_pairs: &mut QueuePairs,
    is_quiet: bool,
    cx: &mut Context,
) -> u64 {
    let direct: Vec<_> = queue_pairs
        .with_slots(segment)
        .filter(|(qp, _)| qp.description.direct.is_some() && qp.counts.requests == 0)
        .map(|(qp, slot)| (qp, &slot.direct, slot.direct.doorbell.load(Acquire)))
        .collect();
    let is_readable = |qp: &Tracked| {
        qp.description
            .direct
            .is_some_and(|it| matches!(it.doorbell, Doorbell::Read | Doorbell::Refused))
    };
    let addresses = direct
        .iter()
        .filter(|(qp, _, address)| *address != 0 && is_readable(qp));
    let counts = doorbells::read(pid, addresses.map(|&(_, _, address)| address));

    let mut blocks = 0;
    for (qp, cell, address) in direct {
        // If it has been released meanwhile, the memory may have held anything.
        let count = counts
            .get(&address)
            .filter(|_| cell.doorbell.load(Acquire) == address);
        if let Some(&count) = count.filter(|_| is_readable(qp)) {
            blocks += take_count(qp, count, cx);
        }
        if cell.has(mark::DEVX) && exchange(qp, cell, is_quiet) {
            segment.head.status.has_questions.store(1, SeqCst);
        }
    }
    blocks
}

fn take_count(qp: &mut Tracked, count: Result<u16, Doorbell>, cx: &mut Context) -> u64 {
    let state = match count {
        Ok(_) => Doorbell::Read,
        Err(Doorbell::OutOfReach) if qp.direct.count.is_some() => Doorbell::Unmapped,
        Err(state) => state,
    };
    if let Some(direct) = &mut qp.description.direct
        && direct.doorbell != state
    {
        direct.doorbell = state;
        cx.log(NodeEvent::QueuePair(Box::new(qp.description.clone())));
    }
    // The record may still hold the count from before a reset.
    let can_send = qp.description.states.iter().any(|it| it.0 == QpState::Rts);
    let Ok(count) = count.map(|count| if can_send { count } else { 0 }) else {
        return 0;
    };
    let blocks = u64::from(count.wrapping_sub(qp.direct.count.replace(count).unwrap_or(0)));
    if blocks > 0 {
        qp.direct.blocks += blocks;
        qp.note_post(cx);
        let id = qp.description.id;
        let posts = Posts(id, qp.direct.blocks, cx.now);
        cx.unlogged.doorbells.insert(id, posts);
    }
    // A datagram leaves whether or not anyone gets it.
    if qp.description.kind == QpKind::Ud {
        0
    } else {
        blocks
    }
}

/// Passes a question to the rank, or takes its answer. Says whether it has asked.
fn exchange(qp: &mut Tracked, cell: &DirectCell, is_quiet: bool) -> bool {
    if cell.query.load(Relaxed) == 0 {
        qp.direct.query = None;
        return false;
    }
    // No stall is suspected of a rank that makes progress.
    if !is_quiet {
        qp.schedule.note_activity();
    }
    let query = qp.direct.query.get_or_insert_default();
    match cell.question() {
        Question::Open => return false,
        Question::Answered => query.answer = Some(Some(numbers(cell))),
        Question::Failed => query.answer = Some(None),
        Question::None => {}
    }
    let asks = std::mem::take(&mut query.wanted);
    cell.set_question(if asks { Question::Open } else { Question::None });
    asks
}

fn numbers(cell: &DirectCell) -> (Psn, Psn) {
    cell.numbers().map(Psn).into()
}

/// `before` is from the last description, which knows how reading the doorbell record went.
pub fn describe(cell: &DirectCell, before: Option<Direct>) -> Option<Direct> {
    cell.has(mark::DIRECT).then(|| Direct {
        devx: cell.has(mark::DEVX),
        doorbell: match cell.has(mark::HAS_DOORBELL) {
            true => before.unwrap_or_default().doorbell,
            false => Doorbell::OutOfReach,
        },
    })
}

pub fn held(cell: &DirectCell) -> Option<Held> {
    cell.has(mark::HELD).then(|| Held {
        dscp: cell
            .has(mark::HAS_DSCP)
            .then(|| Dscp(cell.dscp.load(Relaxed) & 63)),
        agrees: cell.has(mark::AGREES),
        last_numbers: cell.has(mark::HAS_LAST_NUMBERS).then(|| numbers(cell)),
    })
}
