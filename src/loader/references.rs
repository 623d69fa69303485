//! Corrects the references that the loader has bound to the shim's exports.
//!
//! The loader does that for every object, whichever library the object would have got. Where that
//! library did not come with the program, the reference is pointed at an entry point for just that
//! library. The way is then right for a tail call too, and goes when the object is unloaded.
//!
//! A weak reference that would have stayed null is cleared. Programs test such a reference to
//! learn whether they have MPI, and mpi4py to learn which functions its MPI lacks.
//!
//! The shim does not see loads. So it sweeps at start, and when `dlsym` is asked for the way into
//! a library. What is bound later, or used earlier, is corrected by its first call.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

use fabwrap_record::launch::hash;

use super::hook::Hooked;
use super::list::{self, Loaded};
use super::object::{Object, Reference, Table};
use crate::sys::{self, MILLISECOND, syscall};

const TABLES: [Table; 2] = [Table::Addresses, Table::Calls];

static STARTED: AtomicBool = AtomicBool::new(false);
/// How many objects the last sweep has covered, and their fingerprint.
static SWEPT: AtomicUsize = AtomicUsize::new(0);
static FINGERPRINT: AtomicU64 = AtomicU64::new(0);
/// The last corrected reference in the list, and what it held. A library that is loaded again
/// tends to get the same addresses, so only this shows that it is new.
static WITNESS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

pub fn sweep_at_start() {
    list::without_waiting(|loaded| sweep(loaded, |_, _, _| {}));
    STARTED.store(true, Release);
}

/// Does nothing before the first sweep, when libc may not be usable yet.
pub fn sweep_again() {
    if STARTED.load(Acquire) {
        list::between_loads(|loaded| {
            sweep(loaded, |user, hook, library| {
                loaded.keep_for(user, hook, library)
            })
        });
    }
}

/// Redirects the references through which a call has reached the export, and returns their owner.
pub fn redirect_call<'a>(
    loaded: Loaded<'a>,
    hook: Hooked,
    caller: &'a Object,
) -> Option<&'a Object> {
    let export = hook.export()?;
    let redirect_all = |object: &'a Object, tables: &[Table]| {
        let references = tables.iter().flat_map(|&table| object.references(table));
        let bound = references.filter(|it| it.value() == export);
        let redirected = bound.filter_map(|it| {
            let library = loaded.serving(hook.name(), object)?;
            redirect(loaded, object, it, hook, library)
        });
        redirected.count() > 0
    };
    if redirect_all(caller, &TABLES) {
        return Some(caller);
    }
    // After a tail call the return address is in another object. Any of those may be half loaded,
    // so only words that will stay writable are touched.
    let mut lazy = loaded.all().filter(|it| it.allows_lazy_binding());
    lazy.find(|it| redirect_all(it, &[Table::Calls]))
}

fn sweep<'a>(loaded: Loaded<'a>, now_in_use: impl Fn(&'a Object, Hooked, &Object)) -> Option<()> {
    let shim = list::shim()?;
    let in_shim = shim.base..shim.dynamic as usize;
    let may_be_hooked = |it: &Reference| it.value() == 0 || in_shim.contains(&it.value());
    let swept = still_swept(loaded);
    if swept == 0 {
        note_witness([0, 0]);
    }
    for object in loaded.all().skip(swept).filter(|&it| it != shim) {
        for table in TABLES {
            for reference in object.references(table).filter(may_be_hooked) {
                correct(loaded, object, table, reference, &now_in_use);
            }
        }
    }
    let count = loaded.all().count();
    if count != swept {
        if let Some(diversion) = list::is_glibc().then(crate::mlx5::diversion).flatten() {
            diversion.apply(loaded, loaded.all().skip(swept));
        }
        SWEPT.store(count, Relaxed);
        FINGERPRINT.store(fingerprint(loaded, count), Relaxed);
    }
    Some(())
}

/// How many objects at the start of the list need no sweep.
fn still_swept(loaded: Loaded) -> usize {
    let swept = SWEPT.load(Relaxed);
    let [place, export] = WITNESS.each_ref().map(|it| it.load(Relaxed));
    // SAFETY: the word is aligned, and the kernel has just been able to read it.
    let is_back = || sys::is_readable(place) && unsafe { *(place as *const usize) } == export;
    let same = fingerprint(loaded, swept) == FINGERPRINT.load(Relaxed);
    if same && (place == 0 || !is_back()) {
        swept
    } else {
        0
    }
}

/// New objects go to the end of the list, so the last one's name shows a swap.
fn fingerprint(loaded: Loaded, count: usize) -> u64 {
    let objects = loaded.all().take(count);
    let name = objects
        .clone()
        .last()
        .map_or(0, |it| hash(0, it.file_name()));
    objects.fold(name, |sum, it| {
        hash(sum, &(it.dynamic as usize).to_ne_bytes())
    })
}

fn correct<'a>(
    loaded: Loaded<'a>,
    object: &'a Object,
    table: Table,
    reference: Reference,
    now_in_use: impl Fn(&'a Object, Hooked, &Object),
) -> Option<()> {
    let name = reference.name()?;
    let hook = Hooked::of(name)?;
    let export = hook.export()?;
    if reference.value() == export {
        if table == Table::Addresses && reference.is_weak() && loaded.hides(name, object) {
            replace(object, reference, export, 0)?;
        } else if loaded.at_start_with(name).is_none() {
            let library = loaded.serving_at_load(name, object)?;
            redirect(loaded, object, reference, hook, library)?;
            now_in_use(object, hook, library);
        }
    }
    (reference.value() != export).then(|| note_witness([reference.place as usize, export]))
}

fn note_witness(words: [usize; 2]) {
    for (cell, word) in WITNESS.iter().zip(words) {
        cell.store(word, Relaxed);
    }
}

fn redirect(
    loaded: Loaded,
    object: &Object,
    reference: Reference,
    hook: Hooked,
    library: &Object,
) -> Option<()> {
    let entry = hook.bind(loaded, library.resolve(hook.name())?);
    replace(object, reference, hook.export()?, entry)
}

/// Leaves the word alone if the program has changed it meanwhile.
pub(super) fn replace(object: &Object, reference: Reference, old: usize, new: usize) -> Option<()> {
    // SAFETY: the word is aligned and writable by then. A page that was not is data which the
    // loader has finished with, and gets its protection back.
    taking_turns(|| unsafe {
        let size = libc::getauxval(libc::AT_PAGESZ) as usize;
        let page = reference.place as usize & size.wrapping_neg();
        let protect = |access: i32| syscall!(SYS_mprotect, page, size, access).ok();
        let locked = !sys::is_writable(reference.place)?;
        if locked {
            (!object.has_references_in_code()).then_some(())?;
            protect(libc::PROT_READ | libc::PROT_WRITE)?;
        }
        let word = AtomicUsize::from_ptr(reference.place);
        let replaced = word.compare_exchange(old, new, Release, Relaxed);
        if locked {
            protect(libc::PROT_READ);
        }
        replaced.ok().map(drop)
    })
}

/// Keeps one thread from protecting a page that another is about to write to. Gives up rather
/// than wait for long.
fn taking_turns(work: impl FnOnce() -> Option<()>) -> Option<()> {
    /// A pid, so that a turn which was taken at a fork means nothing in the child.
    static TAKEN_IN: AtomicU32 = AtomicU32::new(0);
    let pid = sys::pid();
    for _ in 0..100 {
        if TAKEN_IN.swap(pid, Acquire) != pid {
            let result = work();
            TAKEN_IN.store(0, Release);
            return result;
        }
        sys::wait_for_input(-1, MILLISECOND);
    }
    None
}
