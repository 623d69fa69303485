//! A watched function, and the real ones that its entry points lead to.

use core::ffi::{CStr, c_char};
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};

use super::list::Loaded;
use super::object::{Definition, Object};
use crate::messaging::{libfabric, ucp};
use crate::{calls, mlx5, verbs};

/// How many real functions one hook can watch at a time: those of several copies of a library, or
/// the `PMPI_` and large-count variants of one.
const BINDINGS: usize = 4;
/// What makes a library the real libibverbs, and not a tool in front of it.
const MARK_OF_VERBS: &CStr = c"ibv_query_port";

pub struct Hook {
    pub name: &'static CStr,
    pub watched: Watched,
    /// Each of these forwards to the binding at the same index.
    pub entries: [*const (); BINDINGS],
    pub bindings: &'static Bindings,
}

// SAFETY: the raw pointers are addresses of functions.
unsafe impl Sync for Hook {}

#[derive(Clone, Copy, PartialEq)]
pub enum Watched {
    /// Also as `PMPI_`, and with `_c` if it has a large-count variant.
    Mpi { large_count: bool },
    /// NCCL, CUDA and PMI, which keep their signatures, and C++, whose mangled names include them.
    Always,
    /// With the symbol version whose signature the hook has.
    Verbs(&'static CStr),
    /// As `Always`, but not for the library's calls of itself: its older functions call its newer ones.
    Messaging,
}

pub type Bindings = [Binding; BINDINGS];

/// Entry points read the first field.
#[repr(C)]
pub struct Binding {
    pub real: AtomicUsize,
    /// The function's library, and the libibverbs that it keeps loaded.
    libraries: [AtomicPtr<Object>; 2],
}

impl Binding {
    pub const fn all_free() -> Bindings {
        [const {
            Self {
                real: AtomicUsize::new(0),
                libraries: [const { AtomicPtr::new(null_mut()) }; 2],
            }
        }; BINDINGS]
    }

    /// Nobody can still be using an entry point whose library has been unloaded.
    fn is_free(&self, loaded: Loaded) -> bool {
        let [library, _] = &self.libraries;
        !(loaded.all()).any(|it| it.id() == library.load(Relaxed) as usize)
    }
}

impl Hook {
    /// # Safety
    /// `name` must be null or a C string.
    pub unsafe fn named(name: *const c_char) -> Option<&'static Self> {
        // Every reference of every object comes here, and most end at their first letter.
        // SAFETY: up to the caller.
        let name = unsafe {
            let first = name.cast::<u8>().as_ref()?;
            // It stops at the first difference, which the end of the name would be.
            let starts_with = |start: &[u8]| {
                let mut letters = start.iter().enumerate();
                letters.all(|(at, &letter)| *name.cast::<u8>().add(at) == letter)
            };
            let may_be_watched = match first {
                b'_' => starts_with(b"_ZN4gloo") || starts_with(b"_ZN4c10d1"),
                b'f' => starts_with(b"fi_fabric"),
                _ => matches!(first, b'M' | b'P' | b'n' | b'c' | b'i' | b'm' | b'u'),
            };
            may_be_watched.then_some(())?;
            CStr::from_ptr(name).to_bytes()
        };
        let (hooks, name): (&[Self], _) = match name {
            [b'M', b'P', b'I', b'_', ..]
            | [b'_', ..]
            | [b'P', b'M', b'I', .., b'A', b'b', b'o', b'r', b't']
            | [b'n', b'c', b'c', b'l', ..]
            | [b'c', b'u', b'd', b'a', ..] => (&calls::HOOKS, name),
            [b'P', b'M', b'P', b'I', b'_', ..] => (&calls::HOOKS, name.get(1..)?),
            [b'i', b'b', b'v', b'_', ..] => (verbs::HOOKS, name),
            [b'm', b'l', b'x', b'5', ..] => (mlx5::HOOKS, name),
            [b'u', b'c', b'p', b'_', ..] => (ucp::HOOKS, name),
            [b'f', ..] => (libfabric::HOOKS, name),
            _ => return None,
        };
        hooks.iter().find(|hook| {
            let has_large_count = hook.watched == Watched::Mpi { large_count: true };
            let rest = name.strip_prefix(hook.name.to_bytes());
            rest.is_some_and(|rest| rest.is_empty() || (has_large_count && rest == b"_c"))
        })
    }

    /// The real function, if `address` is an entry point.
    pub fn behind_entry(address: usize) -> Option<usize> {
        let others = [verbs::HOOKS, mlx5::HOOKS, ucp::HOOKS, libfabric::HOOKS];
        let hooks = calls::HOOKS.iter().chain(others.into_iter().flatten());
        let mut ways = hooks.flat_map(|hook| hook.entries.iter().zip(hook.bindings));
        let (_, binding) = ways.find(|&(&entry, _)| entry as usize == address)?;
        Some(binding.real.load(Acquire))
    }

    /// An entry point for `real`, if that is some library's function `name`.
    pub fn entry_for(&self, loaded: Loaded, name: &CStr, real: usize) -> Option<usize> {
        let (library, definition) = loaded.all().find_map(|library| {
            let mut definitions = library.definitions(name);
            Some((library, definitions.find(|it| it.address == Some(real))?))
        })?;
        self.bind(loaded, library, name, definition)
    }

    /// An entry point that forwards to exactly `definition`. One function always gets the same, so
    /// that pointers to it compare as they did.
    pub fn bind(
        &self,
        loaded: Loaded,
        library: &Object,
        name: &CStr,
        definition: Definition,
    ) -> Option<usize> {
        let real = definition.address?;
        let mut verbs = None;
        let is_understood = match self.watched {
            Watched::Mpi { .. } => calls::adopt_mpi(library).is_some(),
            Watched::Always | Watched::Messaging => true,
            Watched::Verbs(version) => {
                verbs = loaded.kept_by(library).find(|it| it.defines(MARK_OF_VERBS));
                definition.version().is_none_or(|it| it == version)
                    && (verbs.is_some() || loaded.only_one_with(name).is_some())
            }
        };
        is_understood.then_some(())?;
        let mut ways = self.bindings.iter().zip(self.entries);
        let (binding, entry) = (ways.clone().find(|(it, _)| it.real.load(Relaxed) == real))
            .or_else(|| ways.find(|(it, _)| it.is_free(loaded)))?;
        for (cell, object) in binding.libraries.iter().zip([Some(library), verbs]) {
            cell.store(
                object.map_or(null_mut(), |it| from_ref(it).cast_mut()),
                Relaxed,
            );
        }
        binding.real.store(real, Release);
        Some(entry as usize)
    }

    /// # Safety
    /// The function at `real` must stay loaded for as long as the result is used.
    pub unsafe fn libraries_of(&self, real: usize) -> impl Iterator<Item = &Object> {
        let binding = (self.bindings.iter()).find(|it| it.real.load(Acquire) == real);
        let cells = binding.into_iter().flat_map(|it| &it.libraries);
        // SAFETY: up to the caller.
        cells.filter_map(|cell| unsafe { cell.load(Relaxed).as_ref() })
    }
}

/// For [`c_name!`] only.
pub const fn c_name(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(name) => name,
        Err(_) => c"",
    }
}

macro_rules! c_name {
    ($name:ident) => {
        $crate::loader::c_name(concat!(stringify!($name), "\0"))
    };
}

/// Lists functions with a fixed signature in `HOOKS`. `observer` gets the real function and the
/// arguments. In the second form the body has the real function in `$real`.
macro_rules! hooks {
    ($(
        $watched:ident $(($version:literal))? fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty
            => $observer:path;
    )*) => {
        hooks! {$(
            $watched $(($version))? fn $name($($argument: $type),*) -> $result
                = |real| $observer(real, $($argument),*);
        )*}
    };
    ($(
        $watched:ident $(($version:literal))? fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty
            = |$real:ident| $body:expr;
    )*) => {
        $(mod $name {
            use super::*;

            type Real = unsafe extern "C" fn($($type),*) -> $result;

            pub static BINDINGS: $crate::loader::Bindings = $crate::loader::Binding::all_free();

            #[inline(never)]
            unsafe extern "C" fn forward($($argument: $type,)* real: usize) -> $result {
                // SAFETY: `real` is a library's function of this name and version, and the
                // arguments are the program's own.
                unsafe {
                    let $real = core::mem::transmute::<usize, Real>(real);
                    $body
                }
            }

            #[allow(clippy::indexing_slicing, reason = "the index is a constant")]
            pub unsafe extern "C" fn entry<const N: usize>($($argument: $type),*) -> $result {
                let real = $crate::loader::real_function(const { &BINDINGS[N].real });
                // SAFETY: `Hook::bind` filled the cell before it gave out this entry point.
                unsafe { forward($($argument,)* real) }
            }
        })*

        pub static HOOKS: &[$crate::loader::Hook] = &[$($crate::loader::Hook {
            name: c_name!($name),
            watched: $crate::loader::Watched::$watched $(($version))?,
            entries: [
                $name::entry::<0> as *const (),
                $name::entry::<1> as *const (),
                $name::entry::<2> as *const (),
                $name::entry::<3> as *const (),
            ],
            bindings: &$name::BINDINGS,
        }),*];
    };
}
