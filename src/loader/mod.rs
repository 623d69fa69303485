//! How hooks get between a caller and the real function.
//!
//! A linked caller binds to the shim's export. NCCL and MVAPICH2 instead ask `dlvsym` or `dlsym`
//! for a function in a library that they opened, which ignores preloads, so those are hooked too.

#[macro_use]
mod trampoline;
#[macro_use]
mod hook;
mod diversion;
mod dlsym;
mod list;
mod object;
mod references;
mod route;
mod scope;

use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering, fence};

pub use diversion::Diversion;
pub use hook::Hook;
pub use list::{Loaded, is_glibc};
pub use object::{Object, same_name};
pub use route::{Route, padded};
pub use trampoline::{Frame, REGISTERS, resolve_keeping_arguments};

pub fn on_load() {
    list::note_start();
    references::sweep_at_start();
}

/// The real function of an entry point, which was stored before the entry point was given out.
///
/// The program may have found the entry point with a plain load while another thread installed it.
/// On AArch64 a later load may overtake that one, and find null. On x86-64 the fence is no code.
#[inline(always)]
pub fn real_function(cell: &AtomicUsize) -> usize {
    fence(Ordering::Acquire);
    cell.load(Ordering::Relaxed)
}

/// Whether any library behind the shim defines one of `names`, whatever its scope.
pub fn has_any(names: &[&CStr]) -> bool {
    let has = |object: &Object| names.iter().any(|name| object.defines(name));
    list::without_waiting(|loaded| loaded.behind_shim().any(has).then_some(())).is_some()
}

/// `name` from the library whose function `known` is at `address`, or else as that one sees it.
pub fn sibling_definition(known: &CStr, address: usize, name: &CStr) -> Option<usize> {
    list::without_waiting(|loaded| {
        let library = loaded.with_function_at(known, address)?;
        (library.find(name)).or_else(|| loaded.serving(name, library)?.find(name))
    })
}

/// `name`, if exactly one library defines it.
pub fn only_definition(name: &CStr) -> Option<usize> {
    list::without_waiting(|loaded| loaded.only_one_with(name)?.find(name))
}
