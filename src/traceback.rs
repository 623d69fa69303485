//! Keeps the latest of what Python writes to standard error, in which the agent looks for a traceback
//! when the rank fails. By then the interpreter is gone, and nothing else says where the exception was.

use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::*};

use fabwrap_record::handshake::{Tag, Writer};

use crate::sys::{self, MILLISECOND};

pub const MARK_OF_PYTHON: &CStr = c"Py_Initialize";
pub const ROOM: usize = 32 * 1024;
/// Older text has nothing to do with the rank's end.
const FRESH: u64 = 30_000 * MILLISECOND;

/// The `write` that the interpreter would have called.
pub static REAL: AtomicUsize = AtomicUsize::new(0);
/// A ring. Threads that race can only garble its text.
static TEXT: [AtomicU8; ROOM] = [const { AtomicU8::new(0) }; ROOM];
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
static WRITTEN_AT: AtomicU64 = AtomicU64::new(0);

/// # Safety
/// As for `write`, which [`REAL`] must hold.
pub unsafe extern "C" fn write(fd: c_int, start: *const u8, length: usize) -> isize {
    type Write = unsafe extern "C" fn(c_int, *const u8, usize) -> isize;
    let real = crate::loader::real_function(&REAL);
    // SAFETY: up to the caller.
    let written = unsafe { core::mem::transmute::<usize, Write>(real)(fd, start, length) };
    if fd == libc::STDERR_FILENO && written > 0 && !start.is_null() {
        // SAFETY: the interpreter writes only from its own objects, and so many bytes were taken.
        keep(unsafe { core::slice::from_raw_parts(start, written as usize) });
    }
    written
}

fn keep(text: &[u8]) {
    let now = sys::now();
    if now > WRITTEN_AT.swap(now, Relaxed) + FRESH {
        WRITTEN.store(0, Relaxed);
    }
    let end = text.get(text.len().saturating_sub(ROOM)..).unwrap_or(text);
    let first = WRITTEN.fetch_add(end.len(), Relaxed);
    for (offset, &byte) in end.iter().enumerate() {
        if let Some(cell) = TEXT.get(first.wrapping_add(offset) % ROOM) {
            cell.store(byte, Relaxed);
        }
    }
}

pub fn add_to(message: &mut Writer) {
    let written = WRITTEN.load(Relaxed);
    if written > 0 && sys::now() <= WRITTEN_AT.load(Relaxed) + FRESH {
        let kept = written.saturating_sub(ROOM)..written;
        let byte = |index| {
            TEXT.get(index % ROOM)
                .map_or(0, |it: &AtomicU8| it.load(Relaxed))
        };
        message.field(Tag::Errors, kept.len(), kept.map(byte));
    }
}
