//! Notes that a rank aborts the job or has crashed, in the moment before it is gone.
//!
//! The launcher kills all ranks at an abort, so their statuses do not say which of them asked for it.

use core::ffi::{CStr, c_int};
use core::mem::transmute;
use core::sync::atomic::{AtomicI32, AtomicUsize, Ordering::*};

use fabwrap_record::shared::calls::CallBoard;

use super::function::{Arguments, Family, Role};
use crate::sys::{self, syscall};
use crate::{environment, loader, process, session};

/// MPICH has a PMI client built in, so its abort shows only as a `write` to `PMI_FD`.
pub const MARK_OF_MPICH: &CStr = c"MPIR_Dup_fn";
const ABORT_COMMAND: &[u8] = b"cmd=abort exitcode=";
/// By the starts of their names: libraries whose handlers for SIGSEGV print a trace, and raise it again.
pub const CRASH_HANDLERS: [&[u8]; 3] = [b"libopen-pal", b"libgfortran", b"libucs"];

/// The functions that those libraries would have called.
pub static REAL_WRITE: AtomicUsize = AtomicUsize::new(0);
pub static REAL_RAISE: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `arguments` must be those of a call that is under way.
#[inline(always)]
pub unsafe fn observe(arguments: Arguments) -> usize {
    let by = match arguments.function.family {
        Family::Mpi => CallBoard::PROGRAM,
        _ => CallBoard::LIBRARY,
    };
    // `PMIx_Abort` with a list of processes may leave this one running.
    if arguments.word(Role::Count).is_none_or(|it| it == 0) {
        note_abort(by, arguments.int(Role::Code).unwrap_or(1));
    }
    // SAFETY: up to the caller.
    unsafe { arguments.frame.forward(arguments.function.words) }
}

#[cold]
fn note_abort(by: u32, code: c_int) -> Option<()> {
    let board = &session::own()?.shared.head.calls;
    // Only the first counts, since `MPI_Abort` then calls PMI's abort.
    (board.aborted_by.compare_exchange(0, by, AcqRel, Relaxed)).ok()?;
    board.abort_code.store(code, Release);
    process::say_goodbye(code, true);
    Some(())
}

/// # Safety
/// As for `write`, which [`REAL_WRITE`] must hold.
pub unsafe extern "C" fn write(fd: c_int, start: *const u8, length: usize) -> isize {
    if is_launchers(fd) && !start.is_null() {
        // SAFETY: to its launcher MPICH writes only from its own buffers.
        let text = unsafe { core::slice::from_raw_parts(start, length) };
        if let Some(number) = text.strip_prefix(ABORT_COMMAND) {
            let (sign, number) = number.strip_prefix(b"-").map_or((1, number), |it| (-1, it));
            let digits = number.iter().take_while(|it| it.is_ascii_digit());
            let add =
                |sum: c_int, digit: &u8| sum.wrapping_mul(10).wrapping_add((digit & 15).into());
            note_abort(CallBoard::LIBRARY, digits.fold(0, add).wrapping_mul(sign));
        }
    }
    type Write = unsafe extern "C" fn(c_int, *const u8, usize) -> isize;
    // SAFETY: up to the caller.
    unsafe { transmute::<usize, Write>(loader::real_function(&REAL_WRITE))(fd, start, length) }
}

/// The same `write` carries the program's data, which is never looked at.
fn is_launchers(fd: c_int) -> bool {
    static KNOWN: AtomicI32 = AtomicI32::new(0);
    if KNOWN.load(Relaxed) == 0 {
        let text = environment::find("PMI_FD").and_then(|it| str::from_utf8(it.value).ok());
        KNOWN.store(text.and_then(|it| it.parse().ok()).unwrap_or(-1), Relaxed);
    }
    KNOWN.load(Relaxed) == fd
}

/// Notes whether one of [`CRASH_HANDLERS`] would get a SIGSEGV on the thread's own stack.
pub fn note_handler(board: &CallBoard) -> Option<()> {
    // The kernel's `sigaction` starts with the handler and the flags.
    let mut action = [0usize; 4];
    // SAFETY: it only fills in those four words.
    unsafe { syscall!(SYS_rt_sigaction, libc::SIGSEGV, 0, &raw mut action, 8) }.ok()?;
    let [handler, flags, ..] = action;
    if flags & libc::SA_ONSTACK as usize == 0 && loader::is_in_library(handler, &CRASH_HANDLERS) {
        board.handler_stack.store(CallBoard::NOT_RUN, Relaxed);
    }
    Some(())
}

/// A handler that gets this far on its thread's own stack shows that the stack had not run out.
///
/// # Safety
/// [`REAL_RAISE`] must hold `raise`.
pub unsafe extern "C" fn raise(signal: c_int) -> c_int {
    if let Some(session) = session::own().filter(|_| signal == libc::SIGSEGV) {
        // SAFETY: zeroes are a valid `stack_t`, which the call only fills in.
        let flags = sys::keeping_errno(|| unsafe {
            let mut stack: libc::stack_t = core::mem::zeroed();
            syscall!(SYS_sigaltstack, 0, &raw mut stack).map(|_| stack.ss_flags)
        });
        let stack = match flags {
            Ok(flags) if flags & libc::SS_ONSTACK == 0 => CallBoard::OWN_STACK,
            _ => CallBoard::ALTERNATE_STACK,
        };
        // One handler may pass the signal on to the next.
        let cell = &session.shared.head.calls.handler_stack;
        if matches!(cell.load(Relaxed), 0 | CallBoard::NOT_RUN) {
            cell.store(stack, Relaxed);
        }
    }
    if matches!(signal, libc::SIGSEGV | libc::SIGBUS | libc::SIGABRT) {
        process::announce_crash();
    }
    type Raise = unsafe extern "C" fn(c_int) -> c_int;
    // SAFETY: up to the caller.
    unsafe { transmute::<usize, Raise>(loader::real_function(&REAL_RAISE))(signal) }
}
