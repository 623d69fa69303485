//! The system calls that std lacks. All unsafe code is here.

use std::ffi::c_void;
use std::{io, mem, ptr};

use crate::arch::RawRegisters;

fn check(result: libc::c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

pub fn effective_user() -> u32 {
    // SAFETY: geteuid has no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// Reads up to the first unreadable page. Unlike /proc/PID/mem, this refuses device memory, where
/// a read can have effects.
pub fn read_memory(tid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote = libc::iovec {
        iov_base: ptr::without_provenance_mut(address as usize),
        iov_len: buffer.len(),
    };
    // SAFETY: `local` describes a buffer that we borrow; `remote` is an address in the target.
    check(unsafe { libc::process_vm_readv(tid as i32, &local, 1, &remote, 1, 0) } as _)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The stop that we asked for.
    Interrupt,
    /// The whole process is stopped, as by SIGSTOP.
    Group,
    /// The thread was about to take this signal.
    Signal(i32),
}

/// A thread that the calling thread traces, until [`Tracee::detach`] or the calling thread's end.
pub struct Tracee(libc::pid_t);

impl Tracee {
    pub fn seize(tid: u32) -> io::Result<Self> {
        // SAFETY: the request does not touch our memory.
        check(unsafe { libc::ptrace(libc::PTRACE_SEIZE, tid as i32, 0usize, 0usize) })?;
        Ok(Self(tid as i32))
    }

    /// Asks for a stop. No signal is sent, so none is left over if the tracer dies.
    pub fn interrupt(self) -> io::Result<Self> {
        // SAFETY: the request does not touch our memory.
        check(unsafe { libc::ptrace(libc::PTRACE_INTERRUPT, self.0, 0usize, 0usize) })?;
        Ok(self)
    }

    /// Whether it has stopped yet. Fails if it has ended.
    pub fn poll(&self) -> io::Result<Option<Stop>> {
        // Collecting a stop would clear its signal, which would then be lost if we were killed.
        let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: all zeros is a valid siginfo_t. waitid fills in the fields read here, or leaves
        // them zero.
        let (pid, code, status) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            check(libc::waitid(libc::P_PID, self.0 as _, &mut info, flags).into())?;
            (info.si_pid(), info.si_code, info.si_status())
        };
        if pid == 0 {
            return Ok(None);
        }
        if code != libc::CLD_TRAPPED {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        Ok(Some(match (status >> 8, status & 0xff) {
            (0, signal) => Stop::Signal(signal),
            (_, libc::SIGTRAP) => Stop::Interrupt,
            _ => Stop::Group,
        }))
    }

    pub fn registers(&self) -> io::Result<RawRegisters> {
        let mut registers = RawRegisters::default();
        let mut vector = libc::iovec {
            iov_base: registers.0.as_mut_ptr().cast(),
            iov_len: size_of::<RawRegisters>(),
        };
        let set = libc::NT_PRSTATUS as usize;
        let data: *mut c_void = (&raw mut vector).cast();
        // SAFETY: the kernel writes at most `iov_len` bytes to an array of integers.
        check(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.0, set, data) })?;
        if vector.iov_len != size_of::<RawRegisters>() {
            return Err(io::Error::other("it is not a 64-bit program"));
        }
        Ok(registers)
    }

    /// Sets one word of [`RawRegisters`].
    pub fn set_register(&self, index: usize, value: u64) -> io::Result<()> {
        // SAFETY: both arguments are plain numbers to the kernel.
        check(unsafe { libc::ptrace(libc::PTRACE_POKEUSER, self.0, index * 8, value) }).map(drop)
    }

    /// Lets it go on as it would have: with its signal, or back into its group's stop.
    pub fn detach(self, stop: Stop) {
        let signal = match stop {
            Stop::Signal(signal) => signal as usize,
            Stop::Interrupt | Stop::Group => 0,
        };
        // SAFETY: the request does not touch our memory. It fails only if the thread was killed.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0, 0usize, signal) };
    }
}
