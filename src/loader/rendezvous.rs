//! Finds `r_debug`, the loader's public view of its list.

use core::ffi::c_int;
use core::ptr::NonNull;

use libc::Elf64_Phdr;

use super::object::{Dynamic, Object};
use crate::sys::{self, syscall};

#[repr(C)]
pub struct Rendezvous {
    version: c_int,
    pub first: *const Object,
    breakpoint: usize,
    /// Zero unless objects are being mapped or unmapped.
    pub state: c_int,
    pub loader_base: usize,
}

// glibc has the first, and musl the second.
weak_import!(_r_debug: NonNull<Rendezvous>);
weak_import!(_dl_debug_addr: NonNull<*const Rendezvous>);

/// With any other C library the shim only forwards.
pub fn is_glibc() -> bool {
    _r_debug().is_some()
}

pub fn rendezvous() -> Option<*const Rendezvous> {
    let glibc = _r_debug().map(|it| it.as_ptr().cast_const());
    // SAFETY: musl sets the pointer before any code runs.
    let musl = || Some(unsafe { _dl_debug_addr()?.read() });
    glibc.or_else(musl).or_else(from_dt_debug)
}

/// For a call that comes before the loader has relocated the shim, from the resolver of a library's
/// indirect function.
#[cold]
fn from_dt_debug() -> Option<*const Rendezvous> {
    const DT_DEBUG: i64 = 21;
    let start = auxiliary(libc::AT_PHDR)?;
    // SAFETY: the kernel has mapped the program's headers there.
    let headers = unsafe {
        core::slice::from_raw_parts(start as *const Elf64_Phdr, auxiliary(libc::AT_PHNUM)?)
    };
    let address = |kind| Some(headers.iter().find(|it| it.p_type == kind)?.p_vaddr as usize);
    let base = start.wrapping_sub(address(libc::PT_PHDR)?);
    let dynamic = base.wrapping_add(address(libc::PT_DYNAMIC)?) as *const Dynamic;
    // SAFETY: that is the program's dynamic section.
    let found = unsafe { Dynamic::values(dynamic, DT_DEBUG) }.next()?;
    (found != 0).then_some(found as *const Rendezvous)
}

/// `getauxval` without libc.
fn auxiliary(wanted: u64) -> Option<usize> {
    let fd = sys::open(c"/proc/self/auxv", libc::O_RDONLY)?;
    let mut entries = core::iter::from_fn(|| {
        let mut entry = [0u64; 2];
        // SAFETY: there is room for that many bytes.
        let read = unsafe { syscall!(SYS_read, fd, &raw mut entry, size_of_val(&entry)) };
        (read == Ok(size_of_val(&entry))).then_some(entry)
    });
    let value = entries.find_map(|[kind, value]| (kind == wanted).then_some(value as usize));
    sys::close(fd);
    value
}
