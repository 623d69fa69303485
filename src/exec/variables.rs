//! Finds the shim among a child's variables, and takes it out.

use core::ffi::{CStr, c_char};
use core::marker::PhantomData;

use fabwrap_record::launch::SHIM_PREFIX;

use crate::{environment, sys};

const PRELOAD: &[u8] = b"LD_PRELOAD=";

/// An array of C strings that ends with a null, or a null in its place.
#[derive(Clone, Copy)]
pub struct Words<'a>(*const *const c_char, PhantomData<&'a CStr>);

impl<'a> Words<'a> {
    /// # Safety
    /// It must be such an array, and stay one.
    pub unsafe fn at(address: usize) -> Self {
        Self(address as _, PhantomData)
    }

    pub fn texts(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        // SAFETY: see `at`.
        unsafe { environment::strings(self.0.cast()) }
    }
}

fn entries(preload: &[u8]) -> impl Iterator<Item = &[u8]> {
    let entries = preload.split(|&byte| byte == b':' || byte == b' ');
    entries.filter(|entry| !entry.is_empty())
}

fn is_shim(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next();
    name.is_some_and(|name| name.starts_with(SHIM_PREFIX.as_bytes()))
}

/// The paths by which `variables` preload a shim.
pub fn shims(variables: Words<'_>) -> impl Iterator<Item = &[u8]> {
    let preloads = variables.texts().filter_map(|it| it.strip_prefix(PRELOAD));
    preloads.flat_map(entries).filter(|it| is_shim(it))
}

/// An array of variables in a mapping of its own. After `vfork` and `exec` the mapping leaks in the parent.
pub struct Copy {
    start: *mut u8,
    size: usize,
}

impl Copy {
    pub fn start(&self) -> *const u8 {
        self.start
    }

    /// Changes the array that it was made from, as `unsetenv` would. The program may own that.
    ///
    /// # Safety
    /// `original` must be that array.
    pub unsafe fn put_into(self, original: *const *mut c_char) {
        let (from, to) = (self.start.cast::<usize>(), original as *mut usize);
        // SAFETY: the copy is no longer than the original, and is never freed.
        unsafe {
            let count = (0..).take_while(|&at| *from.add(at) != 0).count();
            if [0, count].map(|at| sys::is_writable(to.add(at))) == [Some(true); 2] {
                (0..=count).for_each(|at| to.add(at).write_volatile(*from.add(at)));
            } else {
                self.free();
            }
        }
    }

    pub fn free(self) {
        // SAFETY: the mapping is this value's alone.
        unsafe { sys::unmap(self.start, self.size) };
    }
}

/// Shells keep their variables in these very strings, also across `vfork`, so none is changed.
pub fn without_shim(variables: Words) -> Option<Copy> {
    let count = variables.texts().count();
    let preloads = variables.texts().filter(|it| it.starts_with(PRELOAD));
    let array_size = (count + 1) * size_of::<usize>();
    let text_size = preloads.map(|it| it.len() + 1).sum();
    let size = array_size + text_size;
    let start = sys::map(size, None)?;
    // SAFETY: the mapping is new, zeroed and aligned, and the two parts do not overlap.
    let (array, text) = unsafe {
        (
            core::slice::from_raw_parts_mut(start.cast::<*const u8>(), count),
            core::slice::from_raw_parts_mut(start.add(array_size), text_size),
        )
    };
    let mut text = text.iter_mut();
    let kept = variables.texts().filter_map(|variable| {
        let Some(preload) = variable.strip_prefix(PRELOAD) else {
            return Some(variable.as_ptr());
        };
        let mut others = entries(preload).filter(|it| !is_shim(it));
        let (first, begin) = (others.next()?, text.as_slice().as_ptr());
        let bytes = (PRELOAD.iter().chain(first))
            .chain(others.flat_map(|it| b":".iter().chain(it)))
            .chain(b"\0");
        bytes
            .zip(&mut text)
            .for_each(|(&byte, place)| *place = byte);
        Some(begin)
    });
    array
        .iter_mut()
        .zip(kept)
        .for_each(|(place, it)| *place = it);
    Some(Copy { start, size })
}
