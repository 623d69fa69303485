use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::*};

/// How many different real functions, from copies or reloads of a library, one name can stand for.
pub const BINDINGS: usize = 4;

/// A function that the shim exports, as `dlsym` must know it.
pub struct Hook {
    pub name: &'static CStr,
    /// The symbol version whose signature the hook has; empty for an unversioned function.
    pub version: &'static CStr,
    /// Entry points for `dlsym` callers. Each forwards to the address at the same index of `reals`.
    pub entries: [*const (); BINDINGS],
    pub reals: &'static [AtomicUsize; BINDINGS],
}

// SAFETY: the raw pointers are addresses of functions.
unsafe impl Sync for Hook {}

impl Hook {
    /// An entry point that forwards to exactly `real`, or `real` itself if none is left.
    pub fn bind(&self, real: usize) -> usize {
        let takes_it = |cell: &AtomicUsize| {
            cell.compare_exchange(0, real, AcqRel, Acquire)
                .err()
                .is_none_or(|bound| bound == real)
        };
        let bound = self
            .reals
            .iter()
            .zip(self.entries)
            .find(|(cell, _)| takes_it(cell));
        bound.map_or(real, |(_, entry)| entry as usize)
    }
}

/// Exports each function and lists them all in `HOOKS`.
///
/// `observer` gets the real function and the arguments. `otherwise` is the result when no library
/// defines the function, as for a weak reference in a program that does not use it.
macro_rules! hooks {
    ($(
        $version:literal fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty
            => $observer:path, otherwise $missing:expr;
    )*) => {
        $(mod $name {
            use core::sync::atomic::{AtomicUsize, Ordering::Acquire};

            use super::*;

            type Real = unsafe extern "C" fn($($type),*) -> $result;

            pub const NAME: &core::ffi::CStr =
                match core::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                    Ok(name) => name,
                    Err(_) => c"",
                };
            pub static REALS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

            #[inline(never)]
            unsafe fn forward(real: usize, $($argument: $type),*) -> $result {
                // SAFETY: `real` is a library's function of this name and version, and the
                // arguments are the program's own.
                unsafe { $observer(core::mem::transmute::<usize, Real>(real), $($argument),*) }
            }

            #[cfg_attr(fabwrap_shim, unsafe(no_mangle))]
            unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                // Looked up on each call, since the library may have been unloaded and loaded again.
                match $crate::loader::next_definition(NAME) {
                    // SAFETY: see `forward`.
                    Some(real) => unsafe { forward(real, $($argument),*) },
                    None => $missing,
                }
            }

            pub unsafe extern "C" fn entry<const N: usize>($($argument: $type),*) -> $result {
                match REALS.get(N) {
                    // SAFETY: `Hook::bind` filled the cell before it gave out this entry point.
                    Some(real) => unsafe { forward(real.load(Acquire), $($argument),*) },
                    None => $missing,
                }
            }
        })*

        pub static HOOKS: &[$crate::loader::Hook] = &[$($crate::loader::Hook {
            name: $name::NAME,
            version: $version,
            entries: [
                $name::entry::<0> as *const (),
                $name::entry::<1> as *const (),
                $name::entry::<2> as *const (),
                $name::entry::<3> as *const (),
            ],
            reals: &$name::REALS,
        }),*];
    };
}
