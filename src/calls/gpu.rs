//! The body of the hooks on CUDA's waiting calls, which is where a rank waits for NCCL.
//!
//! Such a call never makes a process a rank. It is noted only on a thread that has called MPI or
//! NCCL, so that a logger's copies do not pass for the rank's work.

use core::sync::atomic::Ordering::{Relaxed, Release};

use super::function::{Action, Arguments};
use super::observe::{count, is_nccl_up};
use super::threads;

/// # Safety
/// `arguments` must be those of a call that is under way.
#[inline(always)]
pub unsafe fn observe(Arguments { function, frame }: Arguments) -> usize {
    let thread =
        threads::known().filter(|it| is_nccl_up() && it.state.load(Relaxed) <= frame.depth());
    if let Some(thread) = thread {
        let call = u32::from(function.number) + 1;
        thread.gpu_call.store(call, Relaxed);
    }
    // SAFETY: up to the caller.
    let result = unsafe { frame.forward(function.words) };
    if let Some(thread) = thread {
        thread.gpu_call.store(0, Release);
        count(&thread.gpu_calls_done);
        // The graph may hold collectives, for which NCCL is not called again.
        if function.action == Action::Replay {
            count(&thread.done_within);
        }
    }
    result
}
