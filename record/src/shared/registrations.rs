use core::sync::atomic::{AtomicU32, AtomicU64};

/// What a process has done with registered memory.
#[repr(C)]
pub struct Registrations {
    /// The sum of all that were granted.
    pub bytes: AtomicU64,
    /// The largest that was refused for lack of memory or permission.
    pub refused: AtomicU64,
    /// The monotonic time of the first `fork` after one was granted.
    pub forked: AtomicU64,
    pub fork_protected: AtomicU32,
    pub dma_buf: AtomicU32,
}
