//! The system calls that std lacks. All unsafe code is here.

use std::fs::File;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};
use std::{io, mem, ptr, slice};

use fabwrap_record::shared::calls::ThreadCalls;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings as perf;

fn check(result: libc::c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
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

/// A copy of the cell at this address in another process.
pub fn read_thread_calls(tid: u32, address: u64) -> Option<ThreadCalls> {
    let mut bytes = [0; size_of::<ThreadCalls>()];
    let is_whole = read_memory(tid, address, &mut bytes).ok()? == bytes.len();
    // SAFETY: the cell holds only atomic integers, for which any bytes are valid.
    is_whole.then(|| unsafe { bytes.as_ptr().cast::<ThreadCalls>().read_unaligned() })
}

pub fn page_size() -> usize {
    // SAFETY: sysconf takes a plain number, and always knows this one.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn memlock_limit() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the kernel fills in the structure that we lend it.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    limit.rlim_cur
}

/// The address that a thread has registered for its robust mutexes.
pub fn robust_list(tid: u32) -> Option<u64> {
    let (mut head, mut length) = (0u64, 0usize);
    // SAFETY: the kernel writes one word to each of the two variables.
    check(unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &mut head, &mut length) }).ok()?;
    (head != 0).then_some(head)
}

/// A perf event on one thread, with the buffer that it writes to.
pub struct PerfRing {
    mapping: MmapRaw,
    _event: File,
}

impl PerfRing {
    /// `bytes` is a power of two, and a whole number of pages.
    pub fn open(mut event: perf::perf_event_attr, tid: u32, bytes: usize) -> io::Result<Self> {
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the kernel reads the attributes, and the descriptor that it returns is ours alone.
        let event = unsafe {
            let fd = perf_event_open_sys::perf_event_open(&mut event, tid as i32, -1, -1, flags);
            File::from_raw_fd(check(fd.into())? as i32)
        };
        // Mapped for writing, the ring keeps its records until they are acknowledged: here never.
        let mapping = MmapOptions::new()
            .len(page_size() + bytes)
            .map_raw(&event)?;
        Ok(Self {
            mapping,
            _event: event,
        })
    }

    /// All that have been written.
    pub fn records(&self) -> &[u8] {
        let (start, page) = (self.mapping.as_mut_ptr(), page_size());
        let head = mem::offset_of!(perf::perf_event_mmap_page, data_head);
        // SAFETY: the first page holds `data_head`, and the records follow it. The kernel does not
        // write below the head again, since the tail stays at zero.
        unsafe {
            let head = AtomicU64::from_ptr(start.add(head).cast()).load(Acquire) as usize;
            slice::from_raw_parts(start.add(page), head.min(self.mapping.len() - page))
        }
    }
}
