//! Counts sends through `ibv_wr_*`, which builds a batch of requests call by call.
//!
//! A batch is posted whole by `wr_complete`, or not at all. Until then it is kept in the slot,
//! which needs no lock: the interface lets one thread at a time into a queue pair's batch.

use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::*};

use fabwrap_record::shared::{QpSlot, flag};

use super::abi::*;
use super::pointers::PointerHook;
use super::post::{self, MAX_SGES};
use super::slots::{self, Key};
use super::source::Library;
use super::{context, datagram};
use crate::session::{self, Session};
use crate::sys;

/// An atomic write has no list of buffers.
const ATOMIC_WRITE_BYTES: u64 = 8;

pointer_hooks! {
    fn compare_and_swap(qp: *mut QpEx, key: u32, address: u64, compare: u64, swap: u64) = |real| {
        begin_request(qp);
        real(qp, key, address, compare, swap)
    };
    fn fetch_and_add(qp: *mut QpEx, key: u32, address: u64, amount: u64) = |real| {
        begin_request(qp);
        real(qp, key, address, amount)
    };
    fn bind_window(qp: *mut QpEx, window: usize, key: u32, binding: usize) = |real| {
        begin_request(qp);
        real(qp, window, key, binding)
    };
    fn invalidate(qp: *mut QpEx, key: u32) = |real| {
        begin_request(qp);
        real(qp, key)
    };
    fn read(qp: *mut QpEx, key: u32, address: u64) = |real| {
        if let Some(slot) = begin_request(qp) {
            slot.batch.note_read();
        }
        real(qp, key, address)
    };
    fn write(qp: *mut QpEx, key: u32, address: u64) = |real| {
        begin_request(qp);
        real(qp, key, address)
    };
    fn write_immediate(qp: *mut QpEx, key: u32, address: u64, immediate: u32) = |real| {
        begin_request(qp);
        real(qp, key, address, immediate)
    };
    fn send(qp: *mut QpEx) = |real| {
        begin_request(qp);
        real(qp)
    };
    fn send_immediate(qp: *mut QpEx, immediate: u32) = |real| {
        begin_request(qp);
        real(qp, immediate)
    };
    fn send_invalidate(qp: *mut QpEx, key: u32) = |real| {
        begin_request(qp);
        real(qp, key)
    };
    fn send_segmented(qp: *mut QpEx, header: usize, header_size: u16, segment_size: u16) = |real| {
        begin_request(qp);
        real(qp, header, header_size, segment_size)
    };
    fn atomic_write(qp: *mut QpEx, key: u32, address: u64, value: usize) = |real| {
        if let Some(slot) = begin_request(qp) {
            slot.batch.add_bytes(ATOMIC_WRITE_BYTES);
        }
        real(qp, key, address, value)
    };
    fn flush(qp: *mut QpEx, key: u32, address: u64, length: usize, kind: u8, level: u8) = |real| {
        begin_request(qp);
        real(qp, key, address, length, kind, level)
    };
    fn set_address(qp: *mut QpEx, handle: usize, number: u32, key: u32) = |real| {
        note_address(qp, handle, number);
        real(qp, handle, number, key)
    };
    fn set_inline(qp: *mut QpEx, data: usize, length: usize) = |real| {
        add_bytes(qp, length as u64);
        real(qp, data, length)
    };
    fn set_inline_list(qp: *mut QpEx, count: usize, list: *const InlineBuffer) = |real| {
        add_bytes(qp, total(list, count, |buffer| buffer.length as u64));
        real(qp, count, list)
    };
    fn set_buffer(qp: *mut QpEx, key: u32, address: u64, length: u32) = |real| {
        add_bytes(qp, length.into());
        real(qp, key, address, length)
    };
    fn set_buffer_list(qp: *mut QpEx, count: usize, list: *const Sge) = |real| {
        add_bytes(qp, total(list, count, |buffer| buffer.length.into()));
        real(qp, count, list)
    };
    fn complete(qp: *mut QpEx) -> c_int = |real| post_batch(qp, real);
    fn abort(qp: *mut QpEx) = |real| {
        discard_batch(qp);
        real(qp)
    };
}

#[inline(always)]
unsafe fn slot_of(qp: *mut QpEx) -> Option<(&'static Session, &'static QpSlot)> {
    let session = session::current()?;
    // SAFETY: the caller of a hook passes a live queue pair.
    let qp = unsafe { &(*qp).base };
    let key = Key::new(context::find(qp.context)?, qp.number);
    let slot = slots::find_quickly(session, key).or_else(|| find_slowly(session, key))?;
    Some((session, slot))
}

#[cold]
#[inline(never)]
fn find_slowly(session: &Session, key: Key) -> Option<&'static QpSlot> {
    slots::find(session, key)
}

#[inline(always)]
unsafe fn begin_request(qp: *mut QpEx) -> Option<&'static QpSlot> {
    // SAFETY: as in `slot_of`.
    let ((session, slot), own_flags) = unsafe { (slot_of(qp)?, (*qp).flags) };
    let flags = slot.flags.load(Relaxed);
    if flags & flag::DATAGRAM != 0 {
        end_datagram(session, slot);
    }
    slot.batch
        .begin_request(post::is_signalled(own_flags, flags));
    Some(slot)
}

#[inline(always)]
unsafe fn add_bytes(qp: *mut QpEx, bytes: u64) {
    // SAFETY: up to the caller.
    if let Some((_, slot)) = unsafe { slot_of(qp) } {
        slot.batch.add_bytes(bytes);
    }
}

unsafe fn total<T>(list: *const T, count: usize, length: impl Fn(&T) -> u64) -> u64 {
    if list.is_null() || count > MAX_SGES as usize {
        return 0;
    }
    // SAFETY: the list has that many entries.
    let buffers = unsafe { core::slice::from_raw_parts(list, count) };
    buffers.iter().map(length).fold(0, u64::wrapping_add)
}

unsafe fn note_address(qp: *mut QpEx, handle: usize, number: u32) {
    // SAFETY: up to the caller.
    if let Some((session, slot)) = unsafe { slot_of(qp) }
        && slot.flags.load(Relaxed) & flag::DATAGRAM != 0
        && let Some(flow) = datagram::outbound(session, slot, handle, number)
    {
        slot.batch.address(datagram::position(session, flow));
    }
}

/// Address and data may be set in either order, so a datagram is known only once it is over.
#[inline(never)]
fn end_datagram(session: &Session, slot: &QpSlot) {
    if let Some(unlisted) = slot.batch.end_datagram() {
        datagram::count_share(session, unlisted);
    }
}

#[inline(always)]
unsafe fn post_batch(qp: *mut QpEx, real: unsafe extern "C" fn(*mut QpEx) -> c_int) -> c_int {
    // SAFETY: up to the caller. The batch is taken before the call, which lets the next thread in.
    unsafe {
        let Some((session, slot)) = slot_of(qp) else {
            return real(qp);
        };
        if slot.flags.load(Relaxed) & flag::DATAGRAM != 0 {
            return post_datagrams(session, slot, || real(qp));
        }
        post_counted(session, slot, || real(qp))
    }
}

#[inline(always)]
fn post_counted(session: &Session, slot: &QpSlot, real: impl FnOnce() -> c_int) -> c_int {
    let (counts, is_read) = slot.batch.take();
    post::count_posted(session, slot, counts, || is_read);
    let errno = real();
    if errno != 0 {
        post::take_back(session, slot, counts, errno);
    }
    errno
}

#[inline(never)]
fn post_datagrams(session: &Session, slot: &QpSlot, real: impl FnOnce() -> c_int) -> c_int {
    end_datagram(session, slot);
    let (shares, is_whole) = slot.batch.take_shares();
    let errno = post_counted(session, slot, real);
    if errno == 0 {
        shares.for_each(|share| datagram::count_share(session, share));
    } else if !is_whole {
        session.shared.head.status.note_overflow();
    }
    errno
}

unsafe fn discard_batch(qp: *mut QpEx) {
    // SAFETY: up to the caller.
    if let Some((session, slot)) = unsafe { slot_of(qp) } {
        let (_, is_whole) = slot.batch.take_shares();
        slot.batch.take();
        if !is_whole {
            session.shared.head.status.note_overflow();
        }
    }
}

/// The slot's flags that say which pointers a queue pair has.
///
/// # Safety
/// The library must have accepted `init`.
pub unsafe fn flags_for(init: *const QpInitEx) -> u32 {
    // SAFETY: the mask says whether the structure is long enough to have the operations.
    let operations = unsafe {
        if (*init).mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS == 0 {
            return 0;
        }
        (*init).send_operations
    };
    let with = |operation: u64, flag: u32| if operations & operation != 0 { flag } else { 0 };
    flag::EXTENDED
        | with(IBV_QP_EX_WITH_ATOMIC_WRITE, flag::HAS_ATOMIC_WRITE)
        | with(IBV_QP_EX_WITH_FLUSH, flag::HAS_FLUSH)
}

/// Notes that the counts of an extended queue pair may be incomplete.
pub fn mark_posts_unseen(slot: &QpSlot) {
    if slot.flags.load(Relaxed) & flag::EXTENDED != 0 {
        slot.flags.fetch_or(flag::POSTS_UNSEEN, Relaxed);
        slot.revision.fetch_add(1, Release);
    }
}

const POINTERS: usize = 20;

/// Each pointer with its hook. Those that end a batch come first, as the others need them.
unsafe fn pointers<'a>(
    qp: *const QpEx,
    flags: u32,
) -> [(Option<&'a AtomicUsize>, &'static PointerHook); POINTERS] {
    // SAFETY: up to the caller. The last two exist only in a library that has accepted them.
    unsafe {
        let later = |flag: u32, index: usize| {
            (flags & flag != 0).then(|| &*qp.add(1).cast::<AtomicUsize>().add(index))
        };
        let qp = &*qp;
        [
            (Some(&qp.abort), &abort::HOOK),
            (Some(&qp.complete), &complete::HOOK),
            (Some(&qp.compare_and_swap), &compare_and_swap::HOOK),
            (Some(&qp.fetch_and_add), &fetch_and_add::HOOK),
            (Some(&qp.bind_window), &bind_window::HOOK),
            (Some(&qp.invalidate), &invalidate::HOOK),
            (Some(&qp.read), &read::HOOK),
            (Some(&qp.write), &write::HOOK),
            (Some(&qp.write_immediate), &write_immediate::HOOK),
            (Some(&qp.send), &send::HOOK),
            (Some(&qp.send_immediate), &send_immediate::HOOK),
            (Some(&qp.send_invalidate), &send_invalidate::HOOK),
            (Some(&qp.send_segmented), &send_segmented::HOOK),
            (Some(&qp.set_address), &set_address::HOOK),
            (Some(&qp.set_inline), &set_inline::HOOK),
            (Some(&qp.set_inline_list), &set_inline_list::HOOK),
            (Some(&qp.set_buffer), &set_buffer::HOOK),
            (Some(&qp.set_buffer_list), &set_buffer_list::HOOK),
            (later(flag::HAS_ATOMIC_WRITE, 0), &atomic_write::HOOK),
            (later(flag::HAS_FLUSH, 1), &flush::HOOK),
        ]
    }
}

/// Runs `change`, which changes the state of `qp`, and hooks the pointers that it leaves.
///
/// mlx5 rewrites `wr_complete` then. No request can be posted before the first such change. A
/// pointer that it has not touched is left alone, since another tool may have wrapped the hook.
///
/// # Safety
/// `qp` must be null or live, and belong to `library`.
pub unsafe fn keeping_hooks<T>(qp: *mut Qp, library: Library, change: impl FnOnce() -> T) -> T {
    // SAFETY: up to the caller.
    let Some((slot, qp)) = sys::keeping_errno(|| unsafe { extended(qp, library) }) else {
        return change();
    };
    let flags = slot.flags.fetch_or(flag::BUILDERS_HOOKED, Relaxed);
    // SAFETY: the library has said that the queue pair is extended.
    let pointers = unsafe { pointers(qp, flags) };
    let value = |pointer: Option<&AtomicUsize>| pointer.map_or(0, |it| it.load(Relaxed));
    let before = pointers.map(|(pointer, _)| value(pointer));
    let result = change();
    let all_hooked = pointers
        .into_iter()
        .zip(before)
        .all(|((pointer, hook), before)| {
            let is_kept = flags & flag::BUILDERS_HOOKED != 0 && value(pointer) == before;
            is_kept || pointer.is_none_or(|pointer| hook.install(pointer))
        });
    if !all_hooked {
        slot.flags.fetch_or(flag::POSTS_UNSEEN, Relaxed);
    }
    result
}

/// A provider may ignore the request for an extended queue pair, so the library is asked.
unsafe fn extended(qp: *mut Qp, library: Library) -> Option<(&'static QpSlot, *const QpEx)> {
    // SAFETY: up to the caller.
    let base = unsafe { qp.as_ref() }?;
    let key = Key::new(context::find(base.context)?, base.number);
    let slot = slots::find(session::own()?, key)?;
    if slot.flags.load(Relaxed) & flag::EXTENDED == 0 {
        return None;
    }
    let Some(convert) = library.function(c"ibv_qp_to_qp_ex") else {
        slot.flags.fetch_or(flag::POSTS_UNSEEN, Relaxed);
        return None;
    };
    // SAFETY: the function has this signature, and only reads the queue pair.
    let qp = unsafe { transmute::<usize, QpToQpEx>(convert)(qp) };
    (!qp.is_null()).then_some((slot, qp))
}
