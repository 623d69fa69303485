//! Gives each of NCCL's communicators a queue on the board, and finds which of the program's it is.

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicUsize, Ordering::*};

use fabwrap_record::shared::calls::NCCL;
use fabwrap_record::shared::kernels::{EventTrust, KernelBoard, MAX_QUEUES, Queue};

use super::abi::MASK;
use crate::calls::Communicator;
use crate::session::{self, Session};
use crate::sys;

/// NCCL's structure for a communicator takes a few megabytes.
const LARGEST_COMMUNICATOR: usize = 64 << 20;

/// Private to the process, at the index of the queue.
struct Entry {
    /// Where NCCL keeps the context, which is within its communicator. Zero while the entry is free.
    place: AtomicUsize,
    mask: AtomicPtr<AtomicI32>,
    size: AtomicU32,
    rank: AtomicU32,
    has_searched: AtomicBool,
}

// SAFETY: zeroes are valid for atomics.
static ENTRIES: [Entry; MAX_QUEUES] = unsafe { core::mem::zeroed() };

#[derive(Clone, Copy)]
pub struct Context {
    pub board: &'static KernelBoard,
    pub queue: &'static Queue,
    pub index: u8,
    session: &'static Session,
    entry: &'static Entry,
}

/// Returns what NCCL is to keep at `place`, which is never zero.
///
/// # Safety
/// `mask` must be NCCL's choice of events, and stay valid until [`close`].
pub unsafe fn open(place: usize, mask: *mut c_int, (size, rank): (u32, u32)) -> Option<usize> {
    super::note(EventTrust::Trusted)?;
    let board = &session::own()?.shared.head.kernels;
    // SAFETY: up to the caller. NCCL reads it atomically.
    let mask = unsafe { AtomicI32::from_ptr(mask) };
    let claim = |it: &Entry| (it.place.compare_exchange(0, place, Acquire, Relaxed)).is_ok();
    let index = ENTRIES.iter().position(claim);
    let Some(index) = index.filter(|&last| board.queues.get(..=last).is_some_and(sys::back)) else {
        // Without a queue, the shim would not see when this communicator needs events switched off.
        switch_off(board, mask, EventTrust::NoRoom);
        return None;
    };
    let entry = ENTRIES.get(index)?;
    board.queues.get(index)?.clear();
    (entry.mask).store(core::ptr::from_ref(mask).cast_mut(), Relaxed);
    entry.size.store(size, Relaxed);
    entry.rank.store(rank, Relaxed);
    entry.has_searched.store(false, Relaxed);
    (board.totals.queues_used).fetch_max(index as u32 + 1, Release);
    if board.totals.trust() == EventTrust::Trusted {
        mask.store(MASK, SeqCst);
        // Another thread may have switched off in between.
        core::sync::atomic::fence(SeqCst);
        if ![EventTrust::Trusted, EventTrust::Graphs].contains(&board.totals.trust()) {
            mask.store(0, Relaxed);
        }
    }
    Some(index + 1)
}

/// A forked child leaves its parent's queues alone.
pub fn close(context: usize) -> Option<()> {
    let context = session::own().and(Context::find(context))?;
    context.queue.close();
    context.entry.place.store(0, Release);
    Some(())
}

/// NCCL counts each channel's work on the GPU and on the host. After some operations the counts
/// differ for good. Its events are then those of other work, and its proxy can wait for one that
/// never comes, so that `ncclCommDestroy` hangs. With no events asked for, it waits for none.
///
/// Graphs are left as they are: one that was captured with only some of its events never gets them.
fn switch_off(board: &KernelBoard, mask: &AtomicI32, why: EventTrust) {
    board.totals.raise(why);
    core::sync::atomic::fence(SeqCst);
    if board.totals.trust() != EventTrust::Graphs {
        mask.store(0, Relaxed);
    }
}

impl Context {
    #[inline(always)]
    pub fn find(context: usize) -> Option<Self> {
        let (session, index) = (session::current()?, context.checked_sub(1)?);
        let board = &session.shared.head.kernels;
        Some(Self {
            board,
            queue: board.used().get(index)?,
            index: index as u8,
            session,
            entry: ENTRIES.get(index)?,
        })
    }

    pub fn rank(self) -> u32 {
        self.entry.rank.load(Relaxed)
    }

    #[cold]
    pub fn switch_off(self, why: EventTrust) {
        // SAFETY: see `open`.
        if let Some(mask) = unsafe { self.entry.mask.load(Relaxed).as_ref() } {
            switch_off(self.board, mask, why);
        }
    }

    /// How many the program has made on the communicator, or zero if that is unknown.
    #[inline(always)]
    pub fn collective_calls(self) -> u64 {
        if !self.entry.has_searched.load(Relaxed) {
            self.entry.has_searched.store(true, Relaxed);
            let position = self.search().map_or(0, |it| u32::from(it.position) + 1);
            self.queue.communicator.store(position, Release);
        }
        let position = self.queue.communicator.load(Relaxed).wrapping_sub(1);
        let cells = &self.session.shared.head.calls.communicators;
        (cells.get(position as usize)).map_or(0, |cell| cell.collectives.load(Relaxed))
    }

    /// NCCL names a communicator to its plugin only by a hash of its own, and on any thread. But the
    /// context lies within what the program's handle points to. By the first operation the program has that.
    #[cold]
    fn search(self) -> Option<Communicator> {
        let place = self.entry.place.load(Relaxed);
        let (handle, communicator) = Communicator::below(self.session, place)?;
        let is_within = |it: &&Entry| (handle..=place).contains(&it.place.load(Relaxed));
        let is_own = ENTRIES.iter().filter(is_within).count() == 1
            && place - handle < LARGEST_COMMUNICATOR
            && communicator.cell.id.load(Relaxed) & NCCL != 0
            && communicator.size_and_rank() == (self.entry.size.load(Relaxed), self.rank());
        is_own.then_some(communicator)
    }
}
