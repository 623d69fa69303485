//! Observes memory registration, and the forks that may corrupt registered memory.
//!
//! As in [`super::set_up`], each function makes the real call once with the program's arguments.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fabwrap_record::shared::{Call, Registrations};

use super::abi::{IBV_REG_MR_MASK_FD, MrInit, Pd};
use super::set_up::created;
use crate::{session, sys};

type ForkHandler = Option<extern "C" fn()>;
// `pthread_atfork` is a static stub around this.
weak_import!(__register_atfork: unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler, *mut c_void) -> c_int);

/// Apart from the session, since libraries ask for protection before they open a device.
static FORK_PROTECTED: AtomicBool = AtomicBool::new(false);

fn registrations() -> Option<&'static Registrations> {
    Some(&session::own()?.shared.head.status.registrations)
}

pub unsafe fn reg_mr(
    real: unsafe extern "C" fn(*mut Pd, usize, usize, c_int) -> *mut c_void,
    pd: *mut Pd,
    address: usize,
    length: usize,
    access: c_int,
) -> *mut c_void {
    // SAFETY: see the top of the file.
    registered(unsafe { real(pd, address, length, access) }, length)
}

pub unsafe fn reg_mr_iova<Access>(
    real: unsafe extern "C" fn(*mut Pd, usize, usize, u64, Access) -> *mut c_void,
    pd: *mut Pd,
    address: usize,
    length: usize,
    iova: u64,
    access: Access,
) -> *mut c_void {
    // SAFETY: see the top of the file.
    registered(unsafe { real(pd, address, length, iova, access) }, length)
}

pub unsafe fn reg_buf_mr(
    real: unsafe extern "C" fn(*mut Pd, usize, usize, usize, c_int) -> *mut c_void,
    pd: *mut Pd,
    buffer: usize,
    address: usize,
    length: usize,
    access: c_int,
) -> *mut c_void {
    // SAFETY: see the top of the file.
    registered(unsafe { real(pd, buffer, address, length, access) }, length)
}

pub unsafe fn reg_mr_ex(
    real: unsafe extern "C" fn(*mut Pd, *mut MrInit) -> *mut c_void,
    pd: *mut Pd,
    request: *mut MrInit,
) -> *mut c_void {
    // SAFETY: see the top of the file. The library reads these fields itself, also when it fails.
    let (region, request) = unsafe { (real(pd, request), request.as_ref()) };
    match request {
        Some(it) if it.mask & IBV_REG_MR_MASK_FD != 0 => registered_dma_buf(region),
        Some(it) => registered(region, it.length),
        None => region,
    }
}

fn registered(region: *mut c_void, length: usize) -> *mut c_void {
    // This length asks for all memory on demand, which pins nothing.
    let bytes = if length == usize::MAX {
        0
    } else {
        length as u64
    };
    if region.is_null() && matches!(sys::errno(), libc::ENOMEM | libc::EPERM) {
        sys::keeping_errno(|| registrations().map(|it| it.refused.fetch_max(bytes, Relaxed)));
    }
    created(Call::RegisterMemory, region, |session| {
        let registrations = &session.shared.head.status.registrations;
        registrations.bytes.fetch_add(bytes, Relaxed);
        None
    })
}

pub unsafe fn reg_dmabuf_mr(
    real: unsafe extern "C" fn(*mut Pd, u64, usize, u64, c_int, c_int) -> *mut c_void,
    pd: *mut Pd,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> *mut c_void {
    // SAFETY: see the top of the file.
    registered_dma_buf(unsafe { real(pd, offset, length, iova, fd, access) })
}

/// Failures are not noted: NCCL probes for support with a call that must fail.
pub fn registered_dma_buf(region: *mut c_void) -> *mut c_void {
    if !region.is_null() {
        sys::keeping_errno(|| registrations().map(|it| it.dma_buf.store(1, Relaxed)));
    }
    region
}

pub unsafe fn fork_init(real: unsafe extern "C" fn() -> c_int) -> c_int {
    // SAFETY: see the top of the file.
    let result = unsafe { real() };
    FORK_PROTECTED.fetch_or(result == 0, Relaxed);
    result
}

/// For the constructor, and never for a hook. glibc 2.28 to 2.35 keeps its list of handlers locked
/// while they run, and another thread's handler may wait for a lock that the hook's caller holds.
pub fn watch_forks() {
    if let Some(register) = __register_atfork() {
        // SAFETY: the library is never unloaded, so the handler stays valid.
        sys::keeping_errno(|| unsafe {
            let in_child = crate::process::allow_tracer_again;
            register(
                None,
                Some(after_fork),
                Some(in_child),
                core::ptr::null_mut(),
            )
        });
    }
}

/// Runs in the parent. `vfork` and `posix_spawn`, which do no harm, run no such handlers.
extern "C" fn after_fork() {
    sys::keeping_errno(|| {
        let registrations = registrations().filter(|it| it.bytes.load(Relaxed) != 0)?;
        let protected = FORK_PROTECTED.load(Relaxed).into();
        registrations.fork_protected.store(protected, Relaxed);
        let forked = &registrations.forked;
        forked
            .compare_exchange(0, sys::now(), Relaxed, Relaxed)
            .ok()
    });
}
