//! Records the MPI or NCCL call that each thread is in.
//!
//! [`list`] names the functions and [`observe`] is the body that they share.

#[macro_use]
mod function;
mod communicators;
mod description;
mod identity;
mod list;
mod mpi;
mod nccl;
mod observe;
mod requests;
mod threads;

use core::ffi::{CStr, c_char};

use crate::loader::{Loaded, Object, Route, same_name};

/// What a process needs to make sense of its own handles.
pub struct Lookups {
    communicators: communicators::Lookup,
    gatherings: identity::Gatherings,
    requests: requests::Lookup,
}

/// The export of that name, and its entry point for `dlsym` callers. Calls nothing in libc unless
/// the name starts like one of ours.
///
/// # Safety
/// `name` must be a C string.
pub unsafe fn route_named(name: *const c_char) -> Option<(&'static Route, usize)> {
    let starts_with = |prefix: &[u8; 4]| {
        let mut letters = prefix.iter().enumerate();
        // SAFETY: reading stops at the first difference, so at the end of `name` at the latest.
        letters.all(|(at, &letter)| unsafe { name.cast::<u8>().add(at).read_volatile() } == letter)
    };
    if !(starts_with(b"MPI_") || starts_with(b"PMPI") || starts_with(b"nccl")) {
        return None;
    }
    // SAFETY: up to the caller.
    list::route(&|route| unsafe { same_name(name, route.name()) })
}

/// Whether the arguments of `library`'s function `name` are what [`list`] takes them for.
pub fn understands(name: &CStr, library: &Object, loaded: Loaded) -> bool {
    name.to_bytes().starts_with(b"nccl") || mpi::adopt(library, loaded).is_some()
}
