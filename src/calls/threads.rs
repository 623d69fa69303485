//! Gives each thread its cell on the board.

use core::cell::Cell;
use core::sync::atomic::{AtomicU8, Ordering::*};

use fabwrap_record::shared::calls::{CallBoard, ThreadCalls};

use super::list::LABELS;
use crate::session::{self, Moment};
use crate::sys::{self, syscall};

#[repr(C)]
struct Local {
    cell: Cell<Option<&'static ThreadCalls>>,
    /// Stands in when the board is full, so that the thread's collectives are still counted.
    spare: [AtomicU8; size_of::<ThreadCalls>() + align_of::<ThreadCalls>()],
}

impl Local {
    /// Aligned by hand. Under `LD_AUDIT` the loader refuses a preload whose thread-local variables
    /// need more alignment than its own, and the program does not start.
    fn spare(&self) -> &ThreadCalls {
        let start = self.spare.as_ptr();
        let aligned = start.map_addr(|it| it.next_multiple_of(align_of::<ThreadCalls>()));
        // SAFETY: there is room for it there, and it holds only atomics, for which zeroes are valid.
        unsafe { &*aligned.cast() }
    }
}

per_thread! {
    // SAFETY: zeroes are a valid `Local`.
    unsafe fn local() -> &Local
}

#[inline(always)]
pub fn current() -> &'static ThreadCalls {
    local().cell.get().unwrap_or_else(|| join(Moment::Unknown))
}

/// `None` for a thread that has made no MPI or NCCL call.
#[inline(always)]
pub fn known() -> Option<&'static ThreadCalls> {
    local().cell.get()
}

/// Makes the process a rank if it is none yet, which also holds for a forked child.
#[cold]
pub fn join(moment: Moment) -> &'static ThreadCalls {
    let local = local();
    let claimed = sys::keeping_errno(|| {
        let board = &session::start(moment)?.shared.head.calls;
        let on_board = |&cell: &&ThreadCalls| {
            let cells = board.threads.as_ptr_range();
            cells.contains(&core::ptr::from_ref(cell))
        };
        let cell = local.cell.get().filter(on_board).or_else(|| claim(board));
        if cell.is_none() {
            board.overflow.store(1, Relaxed);
        }
        cell
    });
    let cell = claimed.unwrap_or(local.spare());
    local.cell.set(Some(cell));
    cell
}

fn claim(board: &CallBoard) -> Option<&ThreadCalls> {
    open(board)?;
    // SAFETY: no arguments.
    let tid = unsafe { syscall!(SYS_gettid) }.ok()? as u32;
    let used = board.threads_used.load(Acquire) as usize;
    let mut used = board.threads.iter().take(used);
    let left_behind = used.find(|cell| {
        let former = cell.tid.load(Relaxed);
        former != 0
            && (former == tid || has_ended(former))
            && (cell.tid.compare_exchange(former, tid, Acquire, Relaxed)).is_ok()
    });
    let cell = left_behind.or_else(|| {
        let grow = |next: u32| sys::back(board.threads.get(next as usize)?).then_some(next + 1);
        let position = board.threads_used.fetch_update(AcqRel, Acquire, grow);
        board.threads.get(position.ok()? as usize)
    })?;
    cell.tid.store(tid, Relaxed);
    cell.groups.store(0, Relaxed);
    cell.gpu_call.store(0, Relaxed);
    cell.state.store(ThreadCalls::OUTSIDE, Release);
    Some(cell)
}

fn has_ended(tid: u32) -> bool {
    // SAFETY: signal 0 is never sent.
    unsafe { syscall!(SYS_tgkill, sys::pid(), tid, 0) == Err(libc::ESRCH) }
}

/// Threads that race write the same bytes.
fn open(board: &CallBoard) -> Option<()> {
    if board.open.load(Acquire) == 0 {
        sys::back(&board.names).then_some(())?;
        for (cells, label) in board.names.iter().zip(LABELS) {
            for (cell, byte) in cells.iter().zip(label.bytes()) {
                cell.store(byte, Relaxed);
            }
        }
        board.open.store(1, Release);
    }
    Some(())
}
