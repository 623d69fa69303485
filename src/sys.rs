//! System calls, made directly.
//!
//! libc's named wrappers are cancellation points, and sanitizers and other preloads replace them
//! with versions that may not be ready while the shim runs. None of these changes `errno`.

use core::ffi::{CStr, c_int};

pub const MILLISECOND: u64 = 1_000_000;
/// The smallest page size of the supported architectures.
pub const PAGE: usize = 4096;

/// Makes a system call, giving `Err(errno)` on failure. Unused arguments are zero.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::call(libc::$name, &[$($argument as usize),*])
    };
}
pub(crate) use syscall;

/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn call(number: libc::c_long, arguments: &[usize]) -> Result<usize, c_int> {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: usize;
    // SAFETY: up to the caller.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "syscall",
            inlateout("rax") number as usize => result,
            in("rdi") at(0), in("rsi") at(1), in("rdx") at(2),
            in("r10") at(3), in("r8") at(4), in("r9") at(5),
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            "svc 0",
            in("x8") number, inlateout("x0") at(0) => result,
            in("x1") at(1), in("x2") at(2), in("x3") at(3), in("x4") at(4), in("x5") at(5),
            options(nostack),
        );
    }
    match result.wrapping_neg() {
        error @ 1..4096 => Err(error as c_int),
        _ => Ok(result),
    }
}

pub fn errno() -> c_int {
    // SAFETY: libc gives each thread a valid location.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: libc gives each thread a valid location.
    unsafe { *libc::__errno_location() = value }
}

/// Runs the shim's own work so that the program finds errno as it was.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let saved = errno();
    let result = work();
    set_errno(saved);
    result
}

pub fn pid() -> u32 {
    // SAFETY: no arguments.
    unsafe { syscall!(SYS_getpid) }.unwrap_or(0) as u32
}

/// A non-zero number that no other live thread has.
#[inline(always)]
pub fn thread() -> u64 {
    let pointer: u64;
    // SAFETY: reads the thread pointer, which the ABI sets up before any code runs.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}

/// Nanoseconds of `CLOCK_MONOTONIC`.
pub fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is writable.
    let _ = unsafe { syscall!(SYS_clock_gettime, libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1000 * MILLISECOND + time.tv_nsec as u64
}

/// As [`now`], but through the C library, which needs no system call. Not for constructors: a
/// sanitizer may not be ready for it then.
pub fn quick_now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1000 * MILLISECOND + time.tv_nsec as u64
}

/// Waits at most `nanoseconds` for input on `fd`; with a negative `fd` it only sleeps.
pub fn wait_for_input(fd: c_int, nanoseconds: u64) -> bool {
    let mut watched = libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    };
    let mut limit = libc::timespec {
        tv_sec: (nanoseconds / (1000 * MILLISECOND)) as _,
        tv_nsec: (nanoseconds % (1000 * MILLISECOND)) as _,
    };
    let (watched, limit) = (&raw mut watched, &raw mut limit);
    // SAFETY: both structures are writable. It goes through libc so that tests can add up the waits.
    keeping_errno(|| unsafe { libc::syscall(libc::SYS_ppoll, watched, 1usize, limit, 0usize) == 1 })
}

pub fn open(path: &CStr, flags: c_int) -> Option<c_int> {
    // SAFETY: the path is a C string.
    let fd = unsafe {
        syscall!(
            SYS_openat,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags | libc::O_CLOEXEC
        )
    };
    Some(fd.ok()? as c_int)
}

/// Follows links.
pub fn status(path: &CStr) -> Option<libc::stat> {
    // SAFETY: the path is a C string, and libc's structure is the kernel's on both architectures.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        syscall!(
            SYS_newfstatat,
            libc::AT_FDCWD,
            path.as_ptr(),
            &raw mut status
        )
        .ok()?;
        Some(status)
    }
}

pub fn close(fd: c_int) {
    // SAFETY: callers pass only descriptors that the shim opened.
    let _ = unsafe { syscall!(SYS_close, fd) };
}

/// The soft and hard limit.
pub fn limit(resource: usize) -> Option<[u64; 2]> {
    let mut limits = [0; 2];
    // SAFETY: `limits` has the layout of `rlimit64`.
    unsafe { syscall!(SYS_prlimit64, 0, resource, 0, &raw mut limits) }.ok()?;
    Some(limits)
}

/// Maps `size` bytes of the file `fd`, or of private zeroes without one.
pub fn map(size: usize, fd: Option<c_int>) -> Option<*mut u8> {
    let flags = match fd {
        Some(_) => libc::MAP_SHARED,
        None => libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    };
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks the address, and all that follows concerns only the new mapping.
    unsafe {
        // Under `mlockall(MCL_FUTURE)` a new mapping is filled, and counts against the limit that
        // registered memory needs. One that grows after it has been unlocked does neither.
        let seed = syscall!(SYS_mmap, 0, PAGE, access, flags, fd.unwrap_or(-1)).ok()?;
        let _ = syscall!(SYS_munlock, seed, PAGE);
        let Ok(start) = syscall!(SYS_mremap, seed, PAGE, size, libc::MREMAP_MAYMOVE) else {
            unmap(seed as *const u8, PAGE);
            return None;
        };
        // The tables are sparse: huge pages would make them resident, and cores large.
        let _ = syscall!(SYS_madvise, start, size, libc::MADV_NOHUGEPAGE);
        let _ = syscall!(SYS_madvise, start, size, libc::MADV_DONTDUMP);
        Some(start as *mut u8)
    }
}

/// # Safety
/// The range must come from [`map`] and be out of use.
pub unsafe fn unmap(start: *const u8, size: usize) {
    // SAFETY: up to the caller.
    let _ = unsafe { syscall!(SYS_munmap, start, size) };
}

/// Lends `size` zeroed bytes to `work`. Threads of the program may have very small stacks.
pub fn with_scratch<T>(size: usize, work: impl FnOnce(&mut [u8]) -> Option<T>) -> Option<T> {
    let start = map(size, None)?;
    // SAFETY: the mapping is new, and the borrow ends before it is unmapped.
    unsafe {
        let result = work(core::slice::from_raw_parts_mut(start, size));
        unmap(start, size);
        result
    }
}

/// Puts memory behind part of the shared mapping, where a first touch could raise SIGBUS.
///
/// The kernel touches each page instead, as the argument of a call that changes nothing, and
/// answers EFAULT if there is no memory. Reading a page of shared memory allocates it.
pub fn back<T: ?Sized>(part: &T) -> bool {
    let start = core::ptr::from_ref(part).cast::<u8>() as usize;
    let mut pages = (start & !(PAGE - 1)..start + size_of_val(part)).step_by(PAGE);
    pages.all(is_readable)
}

/// Whether the page of `address` can be read. Memory checkers do not report this call.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: to find a futex that may be shared, the kernel faults its page in. Anyone who waits
    // on that very word must put up with waking for no reason anyway.
    unsafe { syscall!(SYS_futex, (address | (PAGE - 1)) - 3, libc::FUTEX_WAKE, 0).is_ok() }
}

/// Whether the aligned word at `place` can be written, or `None` if the kernel will not say.
pub fn is_writable(place: *mut usize) -> Option<bool> {
    const ADD_ZERO: usize = 1 << 28;
    let (unused, operation) = (0u32, libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG);
    // SAFETY: the kernel adds zero to the word, atomically, and nobody waits on either address.
    match unsafe {
        syscall!(
            SYS_futex,
            &raw const unused,
            operation,
            0,
            0,
            place,
            ADD_ZERO
        )
    } {
        Ok(_) => Some(true),
        Err(error) => (error == libc::EFAULT).then_some(false),
    }
}
