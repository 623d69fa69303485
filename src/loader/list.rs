//! The loader's list of objects, and the two ways to keep it still.
//!
//! glibc has two locks. `dlopen`, `dlclose` and `dlsym` hold the *load lock* throughout, also
//! while constructors run, and a forked child gets it back free. The *list lock* is held only
//! briefly, but a child that is forked meanwhile finds it taken for ever.

use core::cell::Cell;
use core::ffi::{CStr, c_int, c_void};
use core::marker::PhantomData;
use core::mem::transmute;
use core::ptr::{NonNull, null};
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::dlsym::Lookup;
use super::object::{Dynamic, Object};
use crate::sys;

/// The process in which the shim was loaded. Any other is a forked child.
static LOADED_IN: AtomicU32 = AtomicU32::new(0);

/// `r_debug`, where debuggers find the list.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *const Object,
    breakpoint: usize,
    state: c_int,
    loader_base: usize,
}

// glibc has the first, and musl the second.
weak_import!(_r_debug: NonNull<Rendezvous>);
weak_import!(_dl_debug_addr: NonNull<*const Rendezvous>);

unsafe extern "C" {
    /// The linker defines this in each object, here the shim.
    static _DYNAMIC: Dynamic;
}

/// With any other C library the shim only forwards.
pub fn is_glibc() -> bool {
    _r_debug().is_some()
}

pub fn note_start() {
    LOADED_IN.store(sys::pid(), Relaxed);
}

fn rendezvous() -> Option<*const Rendezvous> {
    let glibc = _r_debug().map(|it| it.as_ptr().cast_const());
    // SAFETY: musl sets the pointer before any code runs.
    glibc.or_else(|| Some(unsafe { _dl_debug_addr()?.read() }))
}

/// Proof that no object is unloaded during `'a`.
#[derive(Clone, Copy)]
pub struct Loaded<'a>(PhantomData<&'a Object>);

impl<'a> Loaded<'a> {
    /// In the order of loading.
    pub(super) fn all(self) -> impl Iterator<Item = &'a Object> + Clone {
        // SAFETY: the loader keeps the list valid.
        unsafe {
            let first = rendezvous().and_then(|it| (*it).first.as_ref());
            core::iter::successors(first, |object| object.next.as_ref())
        }
    }

    pub(super) fn behind_shim(self) -> impl Iterator<Item = &'a Object> + Clone {
        self.all().skip_while(|it| !is_shim(it)).skip(1)
    }

    /// The object that `address` is in, if it is in any.
    pub(super) fn around(self, address: usize) -> Option<&'a Object> {
        let below = self.all().filter(|it| it.base <= address);
        below.max_by_key(|it| it.base)
    }

    /// The library whose function `name` is at `address`.
    pub(super) fn with_function_at(self, name: &CStr, address: usize) -> Option<&'a Object> {
        self.behind_shim().find(|it| it.find(name) == Some(address))
    }

    pub(super) fn only_one_with(self, name: &CStr) -> Option<&'a Object> {
        let mut libraries = self.behind_shim().filter(|it| it.defines(name));
        libraries.next().filter(|_| libraries.next().is_none())
    }

    /// The dynamic loader's own entry.
    pub(super) fn loader(self) -> Option<&'a Object> {
        // SAFETY: the field is set before any code runs.
        let base = unsafe { (*rendezvous()?).loader_base };
        self.all().find(|it| it.base == base)
    }
}

fn is_shim(object: &Object) -> bool {
    object.dynamic == &raw const _DYNAMIC
}

/// Needs no lock: the search ends among the objects loaded at start, which are never unloaded.
pub fn shim() -> Option<&'static Object> {
    Loaded(PhantomData).all().find(|it| is_shim(it))
}

/// Only for a function that libc or libdl has, so that this too needs no lock and no call of libc.
pub fn library_with(name: &CStr) -> Option<&'static Object> {
    let mut libraries = Loaded(PhantomData).behind_shim();
    libraries.find(|it| it.defines(name))
}

/// For hooked calls, which a constructor may be waiting for and which must leave `dlerror` alone.
///
/// A forked child goes without the lock, and so must not unload a library at the same moment.
pub fn without_waiting<T>(work: impl FnOnce(Loaded) -> Option<T>) -> Option<T> {
    unsafe extern "C" fn run(_: *mut libc::dl_phdr_info, _: usize, work: *mut c_void) -> c_int {
        // SAFETY: `work` is the one below.
        unsafe { (*work.cast::<Work>())() };
        1
    }
    run_once(work, |mut work| {
        let loaded_in = LOADED_IN.load(Relaxed);
        if loaded_in != 0 && loaded_in != sys::pid() {
            return work();
        }
        // SAFETY: `work` outlives the call, which is the only public way to the list lock.
        unsafe { libc::dl_iterate_phdr(Some(run), (&raw mut work).cast()) };
    })
}

/// For use within `dlsym` only, which takes the load lock and resets `dlerror` anyway. No other
/// thread is then half way through loading an object.
pub fn between_loads<T>(work: impl FnOnce(Loaded) -> Option<T>) -> Option<T> {
    run_once(work, |mut work| {
        if let Some(dlsym) = glibc_dlsym() {
            let outer = pending().replace((&raw mut work).cast());
            // SAFETY: the name is a C string, and `work` outlives the call.
            unsafe { dlsym(libc::RTLD_DEFAULT, c"dlsym_fabwrap".as_ptr(), null(), 0) };
            pending().set(outer);
        }
        // musl never unloads a library. With glibc the work is done by now.
        work();
    })
}

/// Does its job on the first call, and nothing on later ones.
type Work<'a> = &'a mut dyn FnMut();

fn run_once<T>(work: impl FnOnce(Loaded) -> Option<T>, run: impl FnOnce(Work)) -> Option<T> {
    let (mut work, mut result) = (Some(work), None);
    sys::keeping_errno(|| {
        run(&mut || {
            if let Some(work) = work.take() {
                result = work(Loaded(PhantomData));
            }
        });
    });
    result
}

/// Not another preload's, which might call the shim's again.
fn glibc_dlsym() -> Option<Lookup> {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    if ADDRESS.load(Relaxed) == 0 && is_glibc() {
        let mut libraries = Loaded(PhantomData).behind_shim();
        let libdl = libraries.find(|it| it.defines(c"dlinfo") && it.defines(c"dlsym"))?;
        ADDRESS.store(libdl.find(c"dlsym")?, Relaxed);
    }
    // SAFETY: the address is null or that of `dlsym`.
    unsafe { transmute::<usize, Option<Lookup>>(ADDRESS.load(Relaxed)) }
}

per_thread! {
    // SAFETY: zeroes are a null pointer.
    unsafe fn pending() -> &Cell<*mut c_void>
}

// `dlsym` runs the resolver of an indirect function with the load lock held, which is the only
// public way to that lock.
#[cfg(fabwrap_shim)]
core::arch::global_asm!(
    ".globl dlsym_fabwrap",
    ".type dlsym_fabwrap, %gnu_indirect_function",
    ".set dlsym_fabwrap, {resolver}",
    resolver = sym run_pending,
);

extern "C" fn run_pending() -> usize {
    // SAFETY: `between_loads` has left its work there, and takes it away before it returns.
    if let Some(work) = unsafe { pending().get().cast::<Work>().as_mut() } {
        work();
    }
    run_pending as *const () as usize
}
