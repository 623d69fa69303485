//! Counts completions that are read field by field, after `ibv_start_poll` or `ibv_next_poll`.
//!
//! Only the fields that the program asked for at creation can be read. A queue that does not name
//! the queue pair is unhooked, and its queue pairs get `COMPLETIONS_UNSEEN`.

use core::ffi::{c_int, c_void};
use core::mem::zeroed;
use core::sync::atomic::{AtomicU64, Ordering::*};

use fabwrap_record::shared::{Call, QpSlot, flag};

use super::abi::*;
use super::slots::{self, Key};
use super::{context, poll, set_up};
use crate::session::{self, Session};
use crate::sys;

/// The queues that have been unhooked, until another is made at the same address.
static ANONYMOUS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

pointer_hooks! {
    fn create(context: *mut Context, init: *mut CqInitEx) -> *mut CqEx = |real| created(real(context, init), init);
    fn start(cq: *mut CqEx, attr: *mut c_void) -> c_int = |real| {
        let result = real(cq, attr);
        match (session::current(), result) {
            (Some(session), 0) => count_current(session, &*cq),
            (Some(session), libc::ENOENT) => poll::polled_in_vain(session, cq.cast()),
            _ => {}
        }
        result
    };
    fn next(cq: *mut CqEx) -> c_int = |real| {
        let result = real(cq);
        if let (Some(session), 0) = (session::current(), result) {
            count_current(session, &*cq);
        }
        result
    };
}

unsafe fn created(cq: *mut CqEx, init: *const CqInitEx) -> *mut CqEx {
    // Libraries try this call, and fall back on the classic one.
    if cq.is_null() && matches!(sys::errno(), libc::EOPNOTSUPP | libc::ENOSYS) {
        return cq;
    }
    set_up::created(Call::CreateCq, cq, |session| {
        // SAFETY: the library has accepted `init`, and no other thread has the new queue yet.
        let (fields, cq) = unsafe { ((*init).fields, &mut *cq) };
        // mlx4 leaves the readers that were not asked for uninitialised.
        for (field, reader) in [
            (IBV_WC_EX_WITH_BYTE_LEN, &mut cq.read_length),
            (IBV_WC_EX_WITH_QP_NUM, &mut cq.read_qp_number),
            (IBV_WC_EX_WITH_SRC_QP, &mut cq.read_source_number),
        ] {
            if fields & field == 0 {
                *reader = None;
            }
        }
        watch(session, cq);
        None
    })
}

/// For a queue that has just been made.
pub fn watch(session: &Session, cq: &CqEx) {
    forget(address_of(cq));
    // Empty polls last: they count as evidence only if no completion can be missed.
    if !(next::HOOK.install(&cq.next_poll) && start::HOOK.install(&cq.start_poll)) {
        give_up(session, cq);
    }
}

/// For the address of a queue of any kind that has just been made.
pub fn forget(queue: u64) {
    for cell in ANONYMOUS.iter().filter(|cell| cell.load(Relaxed) == queue) {
        cell.store(0, Relaxed);
    }
}

pub fn is_anonymous(queue: u64) -> bool {
    queue != 0 && ANONYMOUS.iter().any(|cell| cell.load(Relaxed) == queue)
}

fn address_of(cq: &CqEx) -> u64 {
    core::ptr::from_ref(cq) as u64
}

/// The queue must have a current completion, from a poll that has just succeeded.
#[inline(always)]
unsafe fn count_current(session: &Session, cq: &CqEx) {
    // SAFETY: up to the caller. A reader only looks at the entry, and is null unless it was asked for.
    let read = |reader: Option<ReadField>| reader.map(|reader| unsafe { reader(cq) });
    let (Some(number), Some(_)) = (read(cq.read_qp_number), cq.read_opcode) else {
        return give_up(session, cq);
    };
    let slot = context::find(cq.context).and_then(|id| {
        let key = Key::new(id, number);
        slots::find_quickly(session, key).or_else(|| slots::find(session, key))
    });
    let Some(slot) = slot else { return };

    // SAFETY: it consists of integers.
    let mut completion: Completion = unsafe { zeroed() };
    completion.status = cq.status;
    if completion.status != 0 {
        completion.vendor_error = read(cq.read_vendor_error).unwrap_or(0);
        return poll::count_completion(session, slot, &completion);
    }
    completion.opcode = read(cq.read_opcode).unwrap_or(0);
    if slot.flags.load(Relaxed) & flag::DATAGRAM != 0 && poll::is_receive(&completion) {
        let Some(sender) = read(cq.read_source_number) else {
            return mark_unseen(slot);
        };
        completion.source_number = sender;
        completion.length = read(cq.read_length).unwrap_or(0);
    }
    poll::count_completion(session, slot, &completion);
}

/// Not at creation, since UCX makes such queues and then polls them with `ibv_poll_cq`.
#[cold]
#[inline(never)]
fn give_up(session: &Session, cq: &CqEx) {
    start::HOOK.remove(&cq.start_poll);
    next::HOOK.remove(&cq.next_poll);
    let queue = address_of(cq);
    if is_anonymous(queue) {
        return;
    }
    let take = |cell: &AtomicU64| cell.compare_exchange(0, queue, Relaxed, Relaxed).is_ok();
    if !ANONYMOUS.iter().any(take) {
        session.shared.head.status.note_overflow();
    }
    let used = session.shared.head.status.slots_used.load(Acquire) as usize;
    let uses_queue = |slot: &&QpSlot| {
        slot.key.load(Relaxed) != 0 && slot.queues.iter().any(|own| own.load(Relaxed) == queue)
    };
    let slots = session.shared.slots.iter().take(used);
    slots.filter(uses_queue).for_each(mark_unseen);
}

fn mark_unseen(slot: &QpSlot) {
    if slot.flags.load(Relaxed) & flag::COMPLETIONS_UNSEEN == 0 {
        slot.flags.fetch_or(flag::COMPLETIONS_UNSEEN, Relaxed);
        slot.revision.fetch_add(1, Release);
    }
}
