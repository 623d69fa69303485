//! Reads the process's variables without `getenv`, which shells replace with their own.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::sys;

static MAY_CHANGE: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static mut environ: *const *mut c_char;
}

/// One `NAME=value` entry. Valid until the program next changes its environment.
#[derive(Clone, Copy)]
pub struct Variable {
    pub start: *mut c_char,
    pub entry: &'static [u8],
    pub name: &'static [u8],
    pub value: &'static [u8],
}

/// False until libc's constructor has run.
pub fn is_set_up() -> bool {
    !current().is_null()
}

pub fn current() -> *const *mut c_char {
    // SAFETY: a plain read of libc's pointer.
    unsafe { environ }
}

/// From now on the program may have threads.
pub fn expect_changes() {
    MAY_CHANGE.store(true, Relaxed);
}

/// Remembers the last page that the kernel could read, since neighbours tend to share one.
#[derive(Clone, Default)]
struct Readable(usize);

impl Readable {
    fn has(&mut self, address: usize) -> bool {
        let page = address & !(sys::PAGE - 1);
        let is_known = || page == self.0 || !MAY_CHANGE.load(Relaxed);
        let is_readable = page != 0 && (is_known() || sys::is_readable(page));
        if is_readable {
            self.0 = page;
        }
        is_readable
    }
}

/// The strings of an array that ends with a null, as far as they can be read.
///
/// Another thread's `setenv` frees the array under a reader, and `malloc` then writes over it. A
/// variable may then be missed, but the process must not crash.
///
/// # Safety
/// The strings must last for `'a`. libc never frees those of its variables.
pub unsafe fn strings<'a>(mut next: *const *mut c_char) -> impl Iterator<Item = &'a [u8]> + Clone {
    let (mut array, mut strings) = (Readable::default(), Readable::default());
    let starts = core::iter::from_fn(move || {
        // SAFETY: the word is aligned and readable.
        let start = array
            .has(next as usize)
            .then(|| unsafe { next.read_volatile() })?;
        next = next.wrapping_add(1);
        (!start.is_null()).then_some(start)
    });
    starts
        .filter(move |&start| strings.has(start as usize))
        // SAFETY: it is readable, and the rest is up to the caller.
        .map(|start| unsafe { CStr::from_ptr(start) }.to_bytes())
}

pub fn all() -> impl Iterator<Item = Variable> {
    // SAFETY: they are libc's variables.
    unsafe { strings(current()) }.filter_map(|entry| {
        let (name, rest) = entry.split_at_checked(entry.iter().position(|&byte| byte == b'=')?)?;
        Some(Variable {
            start: entry.as_ptr().cast_mut().cast(),
            entry,
            name,
            value: rest.get(1..)?,
        })
    })
}

pub fn find(name: &str) -> Option<Variable> {
    all().find(|variable| variable.name == name.as_bytes())
}
