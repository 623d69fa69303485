//! Sends a call that has reached an export on to where it would have gone without the shim.
//!
//! A library that is loaded at start serves every caller, for good, so the export remembers it.
//! Later ones may have local scope and may be unloaded, and one Python process can hold both a
//! real MPI and a serial stub. For those the way is kept in the caller: see [`references`].

use core::ffi::CStr;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::*};

use super::hook::Hooked;
use super::list::{self, Loaded};
use super::references;

pub(super) const NAME_BYTES: usize = 36;

/// The address of a real function for the handler, or with the sign bit set one to jump to.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Target(usize);

impl Target {
    fn jump(address: usize) -> Self {
        Self(address | 1 << 63)
    }
}

/// Where a call from the code at `caller` goes, if the route has no target for everyone.
pub extern "C" fn resolve(route: &Route, caller: usize) -> Target {
    /// An error in both MPIs, and NCCL's system error.
    extern "C" fn no_library() -> usize {
        2
    }
    let hook = Hooked::of(route.name());
    let found = list::without_waiting(|loaded| route.look_up(loaded, hook?, caller));
    found.unwrap_or(Target::jump(match hook {
        Some(Hooked::Verb(hook)) => hook.missing as usize,
        _ => no_library as *const () as usize,
    }))
}

/// One export. It holds no pointer, since relocating hundreds would slow each process's start.
pub struct Route {
    for_everyone: AtomicUsize,
    /// The function in a library that the second entry point leads to.
    pub(super) bound: AtomicUsize,
    /// How many calls in a row have come through no reference that could be redirected.
    strays: AtomicU32,
    name: [u8; NAME_BYTES],
}

impl Route {
    pub const FOR_EVERYONE: usize = offset_of!(Self, for_everyone);
    pub const BOUND: usize = offset_of!(Self, bound);

    pub const fn new(name: &str) -> Self {
        Self {
            for_everyone: AtomicUsize::new(0),
            bound: AtomicUsize::new(0),
            strays: AtomicU32::new(0),
            name: padded(name),
        }
    }

    pub fn name(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.name).unwrap_or_default()
    }

    fn look_up(&self, loaded: Loaded, hook: Hooked, caller: usize) -> Option<Target> {
        let name = self.name();
        if let Some(library) = loaded.at_start_with(name) {
            let real = library.resolve(name)?;
            let target = match hook {
                Hooked::Verb(_) => Target::jump(hook.bind(loaded, real)),
                Hooked::Call(..) if hook.understands(loaded, real) => Target(real),
                Hooked::Call(..) => Target::jump(real),
            };
            self.for_everyone.store(target.0, Release);
            return Some(target);
        }
        let mut source = loaded.around(caller)?;
        // A copy of the export's address comes here on each call, and searching for
        // references is slow. So it gets rarer, unless the call's way depends on it.
        let strays = self.strays.fetch_add(1, Relaxed);
        if (strays == 0 || strays.is_power_of_two() || loaded.has_rivals_for(name))
            && let Some(owner) = references::redirect_call(loaded, hook, source)
        {
            self.strays.store(0, Relaxed);
            source = owner;
        }
        let real = loaded.serving(name, source)?.resolve(name)?;
        Some(Target::jump(hook.bind(loaded, real)))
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
