//! Counts what completes. Completions are only read.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use fabwrap_record::shared::{QpSlot, flag};

use super::abi::*;
use super::context::ContextId;
use super::datagram;
use super::slots::{self, Key};
use crate::session::{self, Session};
use crate::sys;

/// # Safety
/// The arguments must be valid for `real`.
#[inline(always)]
pub unsafe fn poll_cq(
    cq: *mut c_void,
    room: c_int,
    out: *mut Completion,
    real: PollCq,
    context: ContextId,
) -> c_int {
    // SAFETY: up to the caller.
    let found = unsafe { real(cq, room, out) };
    if let Some(session) = session::current() {
        if found > 0 {
            // SAFETY: the provider has filled that many entries.
            let completions = unsafe { core::slice::from_raw_parts(out, found as usize) };
            if !matches!(completions, [only] if count_quickly(session, context, only)) {
                count_completions(session, context, completions);
            }
        } else if found == 0 && room > 0 {
            polled_in_vain(session, cq);
        }
    }
    found
}

#[inline(always)]
pub fn polled_in_vain(session: &Session, cq: *mut c_void) {
    session.shared.head.polls.polled_in_vain(cq as u64);
    if session.shared.head.status.stopwatch.is_running() {
        note_empty_poll(session, cq);
    }
}

#[cold]
#[inline(never)]
fn note_empty_poll(session: &Session, cq: *mut c_void) {
    session
        .shared
        .head
        .status
        .stopwatch
        .polled_in_vain(cq as u64, sys::quick_now());
}

/// False if this one needs more than counting, or comes from a second thread.
#[inline(always)]
fn count_quickly(session: &Session, context: ContextId, completion: &Completion) -> bool {
    let slot = slots::find_quickly(session, Key::new(context, completion.qp_number));
    let plain = slot.filter(|slot| {
        completion.status | (slot.flags.load(Relaxed) & (flag::DATAGRAM | flag::TIMING)) == 0
    });
    plain.is_some_and(|slot| {
        slot.completed.add_if_owner(
            sys::thread(),
            [!is_receive(completion), is_receive(completion)].map(u64::from),
        )
    })
}

#[inline(always)]
pub fn is_receive(completion: &Completion) -> bool {
    matches!(
        completion.opcode,
        IBV_WC_RECV | IBV_WC_RECV_RDMA_WITH_IMM | IBV_WC_TM_RECV | IBV_WC_TM_NO_TAG
    )
}

#[inline(never)]
fn count_completions(session: &Session, context: ContextId, completions: &[Completion]) {
    for completion in completions {
        if let Some(slot) = slots::find(session, Key::new(context, completion.qp_number)) {
            count_completion(session, slot, completion);
        }
    }
}

#[inline(always)]
pub fn count_completion(session: &Session, slot: &QpSlot, completion: &Completion) {
    // In a failed completion the opcode is undefined.
    if completion.status != 0 {
        note_error(slot, completion);
        session.shared.head.status.stopwatch.abandon(slot);
        return;
    }
    let received = is_receive(completion);
    slot.completed
        .add(sys::thread(), [u64::from(!received), u64::from(received)]);
    let flags = slot.flags.load(Relaxed);
    if received && flags & flag::DATAGRAM != 0 {
        count_arrival(session, slot, completion);
    } else if flags & flag::TIMING != 0 {
        note_timed_completion(session, slot);
    }
}

#[cold]
#[inline(never)]
fn note_timed_completion(session: &Session, slot: &QpSlot) {
    session
        .shared
        .head
        .status
        .stopwatch
        .stop_if_done(slot, sys::quick_now);
}

#[inline(never)]
fn count_arrival(session: &Session, slot: &QpSlot, completion: &Completion) {
    if let Some(flow) = datagram::inbound(session, slot, completion.source_number) {
        datagram::count(flow, completion.length.into(), 1);
    }
}

#[cold]
fn note_error(slot: &QpSlot, completion: &Completion) {
    slot.failed_completions.fetch_add(1, Relaxed);
    // Flushes follow from an error, but the receive queue's may be polled before it.
    let error = u64::from(completion.status) << 32 | u64::from(completion.vendor_error);
    let replaces =
        |known: u64| matches!((known >> 32) as u32, 0 | IBV_WC_WR_FLUSH_ERR).then_some(error);
    let _ = slot.first_error.fetch_update(Relaxed, Relaxed, replaces);
}
