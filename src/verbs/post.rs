//! Counts what is posted. Requests are only read.

use core::ffi::c_int;
use core::ptr::null;
use core::sync::atomic::Ordering::{Relaxed, Release};

use fabwrap_record::shared::{LARGE, Probe, QpSlot, flag};

use super::abi::*;
use super::context::ContextId;
use super::datagram;
use super::slots::{self, Key};
use crate::session::{self, Session};
use crate::sys;

/// More than any provider accepts. Such a request is refused without its list being read.
pub const MAX_SGES: u32 = 1024;

/// Counts the commonest call in a few instructions: one request with one buffer, from the thread
/// that always posts there.
///
/// # Safety
/// The arguments must be valid for `real`.
#[inline(always)]
pub unsafe fn post_send(
    qp: *mut Qp,
    first: *const SendWr,
    bad: *mut *const SendWr,
    real: PostSend,
    context: ContextId,
) -> c_int {
    // SAFETY: up to the caller.
    unsafe {
        if let Some(session) = session::current()
            && let Some(slot) = slots::find_quickly(session, Key::new(context, (*qp).number))
            && let Some(request) = first.as_ref()
            && request.next.is_null()
            && request.sge_count == 1
            && request.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD
            && let Some(buffer) = request.sges.as_ref()
            && let (bytes, flags) = (u64::from(buffer.length), slot.flags.load(Relaxed))
            && flags & flag::DATAGRAM == 0
            && !is_noteworthy(bytes, flags)
            && slot.posted.add_if_owner(
                sys::thread(),
                [bytes, 1, is_signalled(request.flags, flags).into()],
            )
        {
            return match real(qp, first, bad) {
                0 => 0,
                errno => take_back_sends(slot, first, bad, errno),
            };
        }
        post_any_sends(qp, first, bad, real, context)
    }
}

#[inline(always)]
pub fn is_signalled(request_flags: u32, slot_flags: u32) -> bool {
    (request_flags & IBV_SEND_SIGNALED) | (slot_flags & flag::SIGNAL_ALL) != 0
}

/// True for the first large send. Once the agent wants one timed, also for all large ones up to the next signalled one.
#[inline(always)]
fn is_noteworthy(bytes: u64, flags: u32) -> bool {
    bytes >= LARGE && flags & (flag::ARMED | flag::SENT_LARGE) != flag::SENT_LARGE
}

#[inline(never)]
unsafe extern "C" fn post_any_sends(
    qp: *mut Qp,
    first: *const SendWr,
    bad: *mut *const SendWr,
    real: PostSend,
    context: ContextId,
) -> c_int {
    // SAFETY: up to the caller. The chain is read before the call, because once it is posted
    // another thread may see it complete and reuse it.
    unsafe {
        let Some((session, slot)) = slot_of(qp, context) else {
            return real(qp, first, bad);
        };
        let counts = count_sends(session, slot, first, 1);
        count_posted(session, slot, counts, || {
            (*first).opcode == IBV_WR_RDMA_READ
        });
        match real(qp, first, bad) {
            0 => 0,
            errno => take_back_sends(slot, first, bad, errno),
        }
    }
}

/// For requests that are about to be posted. `is_read` is asked only if they carry bytes.
#[inline(always)]
pub fn count_posted(
    session: &Session,
    slot: &QpSlot,
    counts: [u64; 3],
    is_read: impl FnOnce() -> bool,
) {
    slot.posted.add(sys::thread(), counts);
    if is_noteworthy(counts[0], slot.flags.load(Relaxed)) {
        note_large_send(session, slot, counts, is_read());
    }
}

#[cold]
fn note_large_send(session: &Session, slot: &QpSlot, counts: [u64; 3], is_read: bool) {
    let (flags, [bytes, _, signalled]) = (slot.flags.load(Relaxed), counts);
    if flags & flag::SENT_LARGE == 0 {
        for ((cell, total), own) in slot.before_large.iter().zip(slot.posted.read()).zip(counts) {
            cell.store(total.wrapping_sub(own), Relaxed);
        }
        let kind = if signalled > 0 {
            flag::FIRST_LARGE_SIGNALLED
        } else {
            0
        };
        slot.flags.fetch_or(flag::SENT_LARGE | kind, Release);
    }
    if flags & flag::ARMED != 0 {
        session.shared.head.status.stopwatch.note_post(
            slot,
            bytes,
            signalled,
            is_read,
            sys::quick_now(),
        );
    }
}

/// Only the requests before the bad one were posted. Returns `errno`.
#[cold]
#[inline(never)]
unsafe fn take_back_sends(
    slot: &QpSlot,
    first: *const SendWr,
    bad: *mut *const SendWr,
    errno: c_int,
) -> c_int {
    let Some(session) = session::current() else {
        return errno;
    };
    // SAFETY: the call has returned the chain to its caller.
    let counts = unsafe {
        let refused = first_refused(first, bad, |request| request.next);
        count_sends(session, slot, refused, -1)
    };
    take_back(session, slot, counts, errno);
    errno
}

/// For requests that were counted and then refused.
#[cold]
pub fn take_back(session: &Session, slot: &QpSlot, counts: [u64; 3], errno: c_int) {
    slot.failed_send.note(errno);
    if session.shared.head.status.stopwatch.abandon(slot) {
        Probe::arm(slot);
    }
    slot.posted
        .add(sys::thread(), counts.map(u64::wrapping_neg));
}

/// `*bad` if it is part of the chain. A provider that refuses the whole call may not have set it.
unsafe fn first_refused<T>(
    first: *const T,
    bad: *mut *const T,
    next: impl Fn(&T) -> *const T,
) -> *const T {
    // SAFETY: only members of the chain are followed; `*bad` is merely compared.
    unsafe {
        let bad = if bad.is_null() {
            null()
        } else {
            bad.read_volatile()
        };
        let mut chain = core::iter::successors(first.as_ref(), |request| next(request).as_ref());
        if chain.any(|request| core::ptr::eq(request, bad)) {
            bad
        } else {
            first
        }
    }
}

/// The chain's bytes, requests and signalled requests. Datagrams are added to their flows.
#[inline(always)]
unsafe fn count_sends(
    session: &Session,
    slot: &QpSlot,
    mut next: *const SendWr,
    sign: i64,
) -> [u64; 3] {
    let flags = slot.flags.load(Relaxed);
    let [mut bytes, mut requests, mut signalled] = [0; 3];
    // SAFETY: the chain is valid for the provider, which reads the same fields.
    while let Some(request) = unsafe { next.as_ref() } {
        // SAFETY: as above.
        let length = unsafe { length_of(request) };
        bytes += length;
        requests += 1;
        signalled += u64::from(is_signalled(request.flags, flags));
        if flags & flag::DATAGRAM != 0 {
            count_datagram(session, slot, request, length, sign);
        }
        next = request.next;
    }
    [bytes, requests, signalled]
}

#[inline(never)]
fn count_datagram(session: &Session, slot: &QpSlot, request: &SendWr, length: u64, sign: i64) {
    if let Some(flow) = datagram::outbound(session, slot, request.ah, request.remote_number) {
        datagram::count(flow, length, sign);
    }
}

#[inline(always)]
unsafe fn length_of(request: &SendWr) -> u64 {
    // Other opcodes, such as binding a window, may leave the list unset.
    let has_data = matches!(
        request.opcode,
        0..=IBV_WR_ATOMIC_FETCH_AND_ADD | IBV_WR_SEND_WITH_INV | IBV_WR_TSO
    );
    let count = request.sge_count as u32;
    if !has_data || count > MAX_SGES || request.sges.is_null() {
        return 0;
    }
    // SAFETY: the list has that many entries.
    let length = |index| u64::from(unsafe { (*request.sges.add(index)).length });
    if count == 1 {
        length(0)
    } else {
        (0..count as usize).map(length).sum()
    }
}

/// # Safety
/// The arguments must be valid for `real`.
#[inline(never)]
pub unsafe extern "C" fn post_recv(
    qp: *mut Qp,
    first: *const RecvWr,
    bad: *mut *const RecvWr,
    real: PostRecv,
    context: ContextId,
) -> c_int {
    // SAFETY: as in `post_send`.
    unsafe {
        let Some((_, slot)) = slot_of(qp, context) else {
            return real(qp, first, bad);
        };
        let length = |from: *const RecvWr| {
            core::iter::successors(from.as_ref(), |request| request.next.as_ref()).count() as u64
        };
        slot.receives_posted.add(sys::thread(), [length(first)]);
        let result = real(qp, first, bad);
        if result != 0 {
            slot.failed_receive.note(result);
            let refused = length(first_refused(first, bad, |request| request.next));
            slot.receives_posted
                .add(sys::thread(), [refused.wrapping_neg()]);
        }
        result
    }
}

#[inline(always)]
unsafe fn slot_of(qp: *mut Qp, context: ContextId) -> Option<(&'static Session, &'static QpSlot)> {
    let session = session::current()?;
    // SAFETY: the caller of a post function passes a live queue pair.
    Some((
        session,
        slots::find(session, Key::new(context, unsafe { (*qp).number }))?,
    ))
}
