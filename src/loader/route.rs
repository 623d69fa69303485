//! Sends a call on to where it would have gone without the shim, and remembers the way.
//!
//! A library that is loaded at start serves every caller. Later ones may have local scope, and one
//! Python process can hold both a real MPI and a serial stub. So those are looked up by caller.

use core::ffi::CStr;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};

use super::scope;
use crate::{calls, index, sys};

const NAME_BYTES: usize = 40;

/// By export and the caller's page. Entries stay for good, as do the libraries that they lead to.
static BY_CALLER: [(AtomicU64, AtomicUsize); 2048] =
    [const { (AtomicU64::new(0), AtomicUsize::new(0)) }; 2048];

/// The address of a real function, with the sign bit set unless its arguments are understood.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Target(usize);

impl Target {
    const UNWATCHED: usize = 1 << 63;

    fn new(name: &CStr, address: usize) -> Self {
        match scope::keep_loaded(name, address) {
            Some(library) if calls::understands(name, library) => Self(address),
            _ => Self(address | Self::UNWATCHED),
        }
    }

    fn stored_in(cell: &AtomicUsize) -> Option<Self> {
        Some(Self(cell.load(Acquire))).filter(|target| target.0 != 0)
    }

    fn is_watched(self) -> bool {
        self.0 & Self::UNWATCHED == 0
    }
}

/// Where a call from the code at `caller` goes, if the route has no target for everyone.
pub extern "C" fn resolve(route: &Route, caller: usize) -> Target {
    /// An error in both MPIs, and NCCL's system error.
    extern "C" fn no_library() -> usize {
        2
    }
    let missing = Target(no_library as *const () as usize | Target::UNWATCHED);
    route.target_for(caller).unwrap_or(missing)
}

/// One export. It holds no pointer, since relocating hundreds would slow each process's start.
pub struct Route {
    for_everyone: AtomicUsize,
    /// What `dlsym` found in a library, for those who were given the second entry point instead.
    bound: AtomicUsize,
    name: [u8; NAME_BYTES],
}

impl Route {
    pub const FOR_EVERYONE: usize = offset_of!(Self, for_everyone);
    pub const BOUND: usize = offset_of!(Self, bound);

    pub const fn new(name: &str) -> Self {
        Self {
            for_everyone: AtomicUsize::new(0),
            bound: AtomicUsize::new(0),
            name: padded(name),
        }
    }

    pub fn name(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.name).unwrap_or_default()
    }

    /// Whether the second entry point now leads to `real`. It serves one library only.
    pub fn bind(&self, real: usize) -> bool {
        let target = sys::keeping_errno(|| Target::new(self.name(), real));
        target.is_watched() && {
            let taken = self.bound.compare_exchange(0, target.0, AcqRel, Acquire);
            taken.err().is_none_or(|bound| bound == target.0)
        }
    }

    fn target_for(&self, caller: usize) -> Option<Target> {
        // All routes lie within a megabyte.
        let key = (caller as u64 >> 12) << 20 | core::ptr::from_ref(self) as u64 & 0xf_ffff;
        let cell = index::probe(&BY_CALLER, index::scatter(key)).find(|(owner, _)| {
            let taken = match owner.load(Relaxed) {
                0 => owner.compare_exchange(0, key, Relaxed, Relaxed).err(),
                other => Some(other),
            };
            taken.is_none_or(|owner| owner == key)
        });
        let cell = cell.map(|(_, target)| target);
        cell.and_then(Target::stored_in)
            .or_else(|| sys::keeping_errno(|| self.look_up(caller, cell)))
    }

    #[cold]
    fn look_up(&self, caller: usize, for_caller: Option<&AtomicUsize>) -> Option<Target> {
        let name = self.name();
        let (address, cell) = match scope::definition_at_start(name) {
            Some(address) => (address, Some(&self.for_everyone)),
            None => (scope::later_definition(name, caller)?, for_caller),
        };
        let target = Target::new(name, address);
        if let Some(cell) = cell {
            cell.store(target.0, Release);
        }
        Some(target)
    }
}

/// For constants only: a text that leaves no room for a zero fails the build.
#[allow(clippy::indexing_slicing)]
pub const fn padded<const N: usize>(text: &str) -> [u8; N] {
    assert!(text.len() < N);
    let (mut bytes, mut at) = ([0; N], 0);
    while at < text.len() {
        bytes[at] = text.as_bytes()[at];
        at += 1;
    }
    bytes
}
