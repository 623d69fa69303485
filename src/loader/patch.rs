//! Changes words that the loader has filled, which it may have made read-only since.
//!
//! UCX and profilers patch the same pages, by making them writable for a moment. Whoever protects a
//! page again can crash another thread that is about to write to it. So the kernel does the
//! writing, which changes no protection. Where it will not, the page is made writable and stays so.

use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering::*};

use super::Object;
use crate::sys::{self, syscall};

pub struct Patcher<'a> {
    object: &'a Object,
    /// /proc/self/mem, once opening it has been tried.
    memory: Option<Option<c_int>>,
}

impl<'a> Patcher<'a> {
    pub fn new(object: &'a Object) -> Self {
        Self {
            object,
            memory: None,
        }
    }

    /// `place` must be an aligned word of the object. It is left alone unless it holds `old`.
    pub fn replace(&mut self, place: *mut usize, old: usize, new: usize) -> Option<()> {
        (!self.object.has_references_in_code()).then_some(())?;
        let open = || sys::open(c"/proc/self/mem", libc::O_WRONLY);
        let memory = *self.memory.get_or_insert_with(open);
        // SAFETY: the word is the object's, and is written directly only once it is writable.
        unsafe {
            (place.read_volatile() == old).then_some(())?;
            let write = |fd| syscall!(SYS_pwrite64, fd, &raw const new, size_of::<usize>(), place);
            if memory.is_some_and(|fd| write(fd).is_ok()) {
                return Some(());
            }
            if !sys::is_writable(place)? {
                let size = libc::getauxval(libc::AT_PAGESZ) as usize;
                let page = place as usize & size.wrapping_neg();
                syscall!(SYS_mprotect, page, size, libc::PROT_READ | libc::PROT_WRITE).ok()?;
            }
            let replaced =
                AtomicUsize::from_ptr(place).compare_exchange(old, new, Release, Relaxed);
            replaced.ok().map(drop)
        }
    }

    pub fn finish(self) {
        self.memory.flatten().inspect(|&fd| sys::close(fd));
    }
}
