//! Gives each thread its cell on the board.

use core::cell::Cell;
use core::sync::atomic::Ordering::*;

use fabwrap_record::shared::calls::{CallBoard, ThreadCalls};

use super::list::NAMES;
use crate::session::{self, Moment};
use crate::sys::{self, syscall};

#[repr(C)]
struct Local {
    cell: Cell<Option<&'static ThreadCalls>>,
    /// Stands in when the board is full, so that the thread's collectives are still counted.
    spare: ThreadCalls,
}

// Stable Rust has no thread-local variables without std.
core::arch::global_asm!(
    ".pushsection .tbss.fabwrap_thread, \"awT\", %nobits",
    ".globl fabwrap_thread",
    ".hidden fabwrap_thread",
    ".type fabwrap_thread, %tls_object",
    ".balign {align}",
    "fabwrap_thread: .zero {size}",
    ".popsection",
    align = const align_of::<Local>(),
    size = const size_of::<Local>(),
);

#[inline(always)]
fn local() -> &'static Local {
    let offset: u64;
    // SAFETY: a preloaded library's variables lie at a fixed distance from the thread pointer.
    // Zeroes are a valid `Local`, and the reference cannot leave the thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "mov {}, qword ptr [rip + fabwrap_thread@GOTTPOFF]",
            out(reg) offset, options(nostack, pure, nomem, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            "adrp {0}, :gottprel:fabwrap_thread",
            "ldr {0}, [{0}, :gottprel_lo12:fabwrap_thread]",
            out(reg) offset, options(nostack, pure, nomem, preserves_flags),
        );
        &*(sys::thread().wrapping_add(offset) as *const Local)
    }
}

#[inline(always)]
pub fn current() -> &'static ThreadCalls {
    local().cell.get().unwrap_or_else(|| join(Moment::Unknown))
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
    let cell = claimed.unwrap_or(&local.spare);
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
        for (cell, &byte) in board.names.as_flattened().iter().zip(NAMES.as_flattened()) {
            cell.store(byte, Relaxed);
        }
        board.open.store(1, Release);
    }
    Some(())
}
