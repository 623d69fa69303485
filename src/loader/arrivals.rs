//! Learns of each object as it is loaded.
//!
//! The start files of nearly every object call `__gmon_start__` if there is one. That happens once
//! the loader has bound the object, before its constructors, and with the load lock held. Objects
//! that make no such call are found at the next one, or at the next `dlsym` on a handle.
//! Until then a plug-in's first call binds as under `LD_BIND_NOW`.

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*};

use super::list::{self, Loaded};
use super::{Call, Object, Outcome, divert, lazy, plugin};
use crate::calls::aborts;
use crate::{environment, sys, traceback};

const ANNOUNCEMENT: &CStr = c"__gmon_start__";
/// Libraries that may let any process trace this one, for copies between ranks.
const PTRACER_SETTERS: [&CStr; 4] = [c"PMPI_Init", c"uct_md_open", c"fi_getinfo", c"psm2_init"];

static STARTED: AtomicBool = AtomicBool::new(false);
static MAY_HAVE_CHOSEN_TRACER: AtomicBool = AtomicBool::new(false);
/// The opened objects that have been hooked, in the order of the list. Only for comparing.
static KNOWN: [AtomicPtr<Object>; 4096] = [const { AtomicPtr::new(core::ptr::null_mut()) }; 4096];
static KNOWN_COUNT: AtomicUsize = AtomicUsize::new(0);

export!(__gmon_start__(call, _next) => on_initialisation(Call::caller(call)));

fn on_initialisation(caller: usize) -> Outcome {
    start();
    let at_start = list::at_start();
    if has_started() && at_start.around(caller).is_none() {
        // SAFETY: the caller has been opened, and `dlopen` has not returned yet.
        if let Some(loaded) = unsafe { list::within_load() } {
            sys::keeping_errno(|| catch_up(loaded, loaded.around(caller)));
        }
    }
    Outcome::jump(at_start.behind_shim().find_map(|it| it.find(ANNOUNCEMENT)))
}

/// Hooks the objects that came with the program, as soon as libc has started.
pub fn start() {
    if super::is_glibc() && environment::is_set_up() && !STARTED.swap(true, AcqRel) {
        let loaded = list::at_start();
        sys::keeping_errno(|| loaded.all().for_each(|object| hook_object(loaded, object)));
    }
}

pub fn has_started() -> bool {
    STARTED.load(Acquire)
}

/// False in a program that was built with `-pg`, which defines `__gmon_start__` itself.
pub fn are_announced() -> bool {
    let mut ahead = list::at_start().ahead_of_shim();
    !ahead.any(|it| it.defines(ANNOUNCEMENT))
}

pub fn may_have_chosen_tracer() -> bool {
    MAY_HAVE_CHOSEN_TRACER.load(Relaxed)
}

/// Hooks the opened objects that are new. One that is loaded again tends to get its old
/// addresses, so the one that is `starting` counts as new in any case.
pub fn catch_up(loaded: Loaded, starting: Option<&Object>) {
    let (known, mut compared, mut count) = (KNOWN_COUNT.load(Relaxed), 0, 0);
    for object in loaded.opened() {
        let pointer = core::ptr::from_ref(object).cast_mut();
        // The list keeps its order, so the search goes on from the last match.
        let mut rest = KNOWN.get(compared..known).unwrap_or_default().iter();
        let distance = rest.position(|it| it.load(Relaxed) == pointer);
        compared = distance.map_or(known, |distance| compared + distance + 1);
        let place = KNOWN.get(count);
        if (distance.is_none() && place.is_some()) || starting == Some(object) {
            lazy::yield_to(loaded, object);
            hook_object(loaded, object);
        }
        if let Some(place) = place {
            place.store(pointer, Relaxed);
            count += 1;
        }
    }
    KNOWN_COUNT.store(count, Relaxed);
}

fn hook_object(loaded: Loaded, object: &Object) {
    if PTRACER_SETTERS.iter().any(|name| object.defines(name)) {
        MAY_HAVE_CHOSEN_TRACER.store(true, Relaxed);
    }
    divert::references_of(loaded, object);
    plugin::offer_to(loaded, object);
    if object.defines(traceback::MARK_OF_PYTHON) {
        let front = traceback::write as *const ();
        divert::one_name(loaded, object, c"write", &traceback::REAL, front);
    } else if object.defines(aborts::MARK_OF_MPICH) {
        let front = aborts::write as *const ();
        divert::one_name(loaded, object, c"write", &aborts::REAL_WRITE, front);
    } else if (aborts::CRASH_HANDLERS.iter()).any(|it| object.file_name().starts_with(it)) {
        let front = aborts::raise as *const ();
        divert::one_name(loaded, object, c"raise", &aborts::REAL_RAISE, front);
    }
}
