//! Reads the process's variables without `getenv`, which shells replace with their own.

use core::ffi::{CStr, c_char};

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

pub fn all() -> impl Iterator<Item = Variable> {
    // SAFETY: a plain read of libc's pointer.
    let mut next = unsafe { environ };
    let entries = core::iter::from_fn(move || {
        // SAFETY: `environ` is null or a null-terminated array of C strings.
        unsafe {
            let start = next.as_ref().copied().filter(|start| !start.is_null())?;
            next = next.add(1);
            Some((start, CStr::from_ptr(start).to_bytes()))
        }
    });
    entries.filter_map(|(start, entry)| {
        let (name, rest) = entry.split_at_checked(entry.iter().position(|&byte| byte == b'=')?)?;
        Some(Variable {
            start,
            entry,
            name,
            value: rest.get(1..)?,
        })
    })
}

pub fn find(name: &str) -> Option<Variable> {
    all().find(|variable| variable.name == name.as_bytes())
}
