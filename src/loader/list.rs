//! The loader's list of objects, and when it is safe to read.
//!
//! glibc has two locks. `dlopen`, `dlclose` and `dlsym` hold the *load lock* throughout, also while
//! constructors run, and a forked child gets it back free. `dl_iterate_phdr` takes the *list lock*,
//! which a child that is forked meanwhile finds taken for ever. The shim never takes that one.

use core::cell::Cell;
use core::ffi::{CStr, c_char, c_void};
use core::marker::PhantomData;
use core::mem::transmute;
use core::ptr::null;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::object::{Dynamic, Object};
use super::rendezvous::{is_glibc, rendezvous};
use crate::sys;

/// `dlvsym`, or `dlsym` with an argument that it ignores.
pub type Lookup = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> *mut c_void;

/// The shim's dynamic section, found without a relocation.
fn own_dynamic() -> *const Dynamic {
    let address;
    // SAFETY: only works out an address. The linker defines the symbol in each object.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("lea {}, [rip + _DYNAMIC]", out(reg) address, options(nostack, pure, nomem));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("adrp {0}, _DYNAMIC", "add {0}, {0}, :lo12:_DYNAMIC", out(reg) address, options(nostack, pure, nomem));
    }
    address
}

/// The start of the list, with proof that none of it is unloaded during `'a`.
#[derive(Clone, Copy)]
pub struct Loaded<'a> {
    count: usize,
    lifetime: PhantomData<&'a Object>,
}

/// Without a lock, only a search that ends among the objects that came with the program is safe.
const WHOLE: Loaded = Loaded {
    count: usize::MAX,
    lifetime: PhantomData,
};

impl<'a> Loaded<'a> {
    /// In the order of loading.
    pub fn all(self) -> impl Iterator<Item = &'a Object> + Clone {
        // SAFETY: the loader keeps the list valid.
        let objects = unsafe {
            let first = rendezvous().and_then(|it| (*it).first.as_ref());
            core::iter::successors(first, |object| object.next.as_ref())
        };
        objects.take(self.count)
    }

    /// Those that did not come with the program.
    pub fn opened(self) -> impl Iterator<Item = &'a Object> {
        self.all().skip(at_start().count)
    }

    pub fn ahead_of_shim(self) -> impl Iterator<Item = &'a Object> {
        self.all().take_while(|it| it.dynamic != own_dynamic())
    }

    pub fn shim(self) -> Option<&'a Object> {
        self.all().find(|it| it.dynamic == own_dynamic())
    }

    pub fn behind_shim(self) -> impl Iterator<Item = &'a Object> {
        self.all()
            .skip_while(|it| it.dynamic != own_dynamic())
            .skip(1)
    }

    /// The object whose code `address` is in. Linkers put the dynamic section after the code.
    pub fn around(self, address: usize) -> Option<&'a Object> {
        let spans = |it: &&Object| (it.base..it.dynamic as usize).contains(&address);
        self.all().filter(spans).min_by_key(|it| it.dynamic)
    }

    pub fn only_one_with(self, name: &CStr) -> Option<&'a Object> {
        let mut libraries = self.all().filter(|it| it.defines(name));
        libraries.next().filter(|_| libraries.next().is_none())
    }

    /// Such an object is in every scope, and is never unloaded.
    pub fn came_with_program(self, object: &Object) -> bool {
        at_start().all().any(|it| it == object)
    }

    /// Objects that `user` can see and that stay loaded as long as it does, nearest first.
    pub fn kept_by(self, user: &'a Object) -> impl Iterator<Item = &'a Object> {
        let linked = self.opened().filter(move |it| user.needs(it));
        [user].into_iter().chain(linked).chain(at_start().all())
    }

    /// Where `user` would find `name` now, if no knowledge of the loader's scopes is needed to say.
    pub fn certain_source(self, user: &'a Object, name: &CStr) -> Option<&'a Object> {
        let library = self.only_one_with(name)?;
        (library == user || self.came_with_program(library) || user.needs(library))
            .then_some(library)
    }
}

/// The objects that came with the program, which need no lock.
///
/// A constructor may open libraries before the shim first runs, so the list cannot just be counted.
/// They are the list up to the loader, and all that is needed from there.
pub fn at_start() -> Loaded<'static> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    if COUNT.load(Relaxed) == 0 {
        // SAFETY: the field is set before any code runs.
        let loader = rendezvous().map(|it| unsafe { (*it).loader_base });
        let certain = WHOLE.all().position(|it| Some(it.base) == loader);
        let certain = certain.unwrap_or(0) + 1;
        let needed = WHOLE.all().skip(certain).take_while(|it| was_needed(it));
        COUNT.store(certain + needed.count(), Relaxed);
    }
    Loaded {
        count: COUNT.load(Relaxed),
        lifetime: PhantomData,
    }
}

/// Whether `library` was loaded for the sake of an earlier object.
fn was_needed(library: &Object) -> bool {
    let earlier = WHOLE.all().take_while(|&it| it != library);
    let mut names = earlier.clone().flat_map(Object::needed);
    names.any(|name| library.answers_to(name) && !earlier.clone().any(|it| it.answers_to(name)))
}

/// Only for a function of libc or libdl, which whoever calls it keeps loaded. Calls nothing in libc.
pub fn behind_shim(name: &CStr) -> Option<&'static Object> {
    WHOLE.behind_shim().find(|it| it.find(name).is_some())
}

/// `None` while the list has an object that is only half there, as it has for a child that was
/// forked at such a moment, or for a `malloc` that the loader calls.
///
/// # Safety
/// This thread must hold the load lock for as long as the result is used.
pub unsafe fn within_load<'a>() -> Option<Loaded<'a>> {
    // SAFETY: the structure is the loader's, and lasts.
    (unsafe { (&raw const (*rendezvous()?).state).read_volatile() } == 0).then_some(WHOLE)
}

/// Runs `work` under the load lock. Like any `dlsym`, it resets `dlerror`.
pub fn between_loads<T>(work: impl FnOnce(Loaded) -> Option<T>) -> Option<T> {
    let dlsym = loaders_own(c"dlsym")?;
    let (mut work, mut result) = (Some(work), None);
    let mut run = || {
        // SAFETY: only `run_pending` calls this.
        let loaded = unsafe { within_load() };
        result = work.take().zip(loaded).and_then(|(work, it)| work(it));
    };
    let mut run: Work = &mut run;
    let outer = pending().replace((&raw mut run).cast());
    // SAFETY: that is the function's type, the name is a C string, and `run` outlives the call.
    sys::keeping_errno(|| unsafe {
        transmute::<usize, Lookup>(dlsym)(libc::RTLD_DEFAULT, c"dlsym_fabwrap".as_ptr(), null())
    });
    pending().set(outer);
    result
}

type Work<'a> = &'a mut dyn FnMut();

/// Whether `function` is glibc's `dlsym` or `dlvsym`, and not another preload's.
pub fn is_loaders_own(function: usize) -> bool {
    [c"dlsym", c"dlvsym"]
        .map(loaders_own)
        .contains(&Some(function))
}

pub fn loaders_own(name: &CStr) -> Option<usize> {
    behind_shim(c"dlinfo").filter(|_| is_glibc())?.find(name)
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
