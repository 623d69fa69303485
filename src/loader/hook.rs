use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicUsize, Ordering::*};

use super::list::{self, Loaded};
use super::object::same_name;
use super::route::Route;
use crate::{calls, mlx5, verbs};

/// How many copies of a library, loaded at the same time, one verb can be watched in.
pub const BINDINGS: usize = 4;

/// A verb that the shim exports.
pub struct Hook {
    pub name: &'static CStr,
    /// The symbol version whose signature the hook has.
    pub version: &'static CStr,
    /// Each of these entry points forwards to the address at the same index of `reals`.
    pub entries: [*const (); BINDINGS],
    pub reals: &'static [AtomicUsize; BINDINGS],
    /// Stands in when no library defines the function.
    pub missing: *const (),
}

// SAFETY: the raw pointers are addresses of functions.
unsafe impl Sync for Hook {}

/// Any export that stands in front of a library's function.
#[derive(Clone, Copy)]
pub(super) enum Hooked {
    Verb(&'static Hook),
    /// With the entry point that leads to the bound function.
    Call(&'static Route, usize),
}

impl Hooked {
    /// # Safety
    /// Both must be C strings where they are not null.
    pub unsafe fn named(name: *const c_char, version: *const c_char) -> Option<Self> {
        if name.is_null() {
            return None;
        }
        // SAFETY: up to the caller.
        unsafe {
            let verb = verbs::HOOKS.iter().chain(mlx5::HOOKS).find(|hook| {
                same_name(name, hook.name)
                    && (version.is_null() || same_name(version, hook.version))
            });
            verb.map(Self::Verb).or_else(|| {
                let (route, entry) = calls::route_named(name)?;
                Some(Self::Call(route, entry))
            })
        }
    }

    pub fn of(name: &CStr) -> Option<Self> {
        // SAFETY: a C string and null.
        unsafe { Self::named(name.as_ptr(), core::ptr::null()) }
    }

    pub fn name(self) -> &'static CStr {
        match self {
            Self::Verb(hook) => hook.name,
            Self::Call(route, _) => route.name(),
        }
    }

    pub fn export(self) -> Option<usize> {
        list::shim()?.find(self.name())
    }

    /// Whether the arguments of the function at `real` are what the hook takes them for.
    pub fn understands(self, loaded: Loaded, real: usize) -> bool {
        let library = loaded.with_function_at(self.name(), real);
        library.is_some_and(|library| match self {
            Self::Verb(_) => true,
            Self::Call(..) => calls::understands(self.name(), library, loaded),
        })
    }

    /// An entry point that forwards to exactly `real`, or `real` itself if it cannot be watched.
    pub fn bind(self, loaded: Loaded, real: usize) -> usize {
        // Nobody can still be using an entry point whose library has been unloaded.
        let is_free = |bound| bound == 0 || loaded.with_function_at(self.name(), bound).is_none();
        let take = |cell: &AtomicUsize| {
            let update = |bound| (bound == real || is_free(bound)).then_some(real);
            cell.fetch_update(AcqRel, Acquire, update).is_ok()
        };
        let entry = match self {
            _ if !self.understands(loaded, real) => None,
            Self::Verb(hook) => {
                let mut bindings = hook.reals.iter().zip(hook.entries);
                (bindings.find(|(cell, _)| take(cell))).map(|(_, entry)| entry as usize)
            }
            Self::Call(route, entry) => take(&route.bound).then_some(entry),
        };
        entry.unwrap_or(real)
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
            use core::sync::atomic::AtomicUsize;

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

            static ROUTE: $crate::loader::Route = $crate::loader::Route::new(stringify!($name));

            // A verb's target is always jumped to, so the handler is never reached.
            trampoline!(
                #[cfg_attr(fabwrap_shim, unsafe(no_mangle))]
                $name => missing(ROUTE, $crate::loader::Route::FOR_EVERYONE)
            );

            pub extern "C" fn missing() -> $result {
                $missing
            }

            pub unsafe extern "C" fn entry<const N: usize>($($argument: $type),*) -> $result {
                match REALS.get(N) {
                    // SAFETY: `Hooked::bind` filled the cell before it gave out this entry point.
                    Some(real) => unsafe { forward($crate::loader::real_function(real), $($argument),*) },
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
            missing: $name::missing as *const (),
        }),*];
    };
}
