//! The exported `dlsym` and `dlvsym`.
//!
//! The real ones answer `RTLD_NEXT` and `RTLD_DEFAULT` by their return address. An ordinary
//! wrapper would make the shim the caller, and send other preloads into endless recursion. So the
//! exports only choose a function and jump to it.
//!
//! Sanitizers call `dlsym` before their replacements of libc's functions work. Until the
//! shim's constructor has run, nothing here may call libc for a name that is not hooked, not even
//! `strlen` or `memcmp`.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::symbols::{self, same_name};
use super::{Hook, Route, weak};

/// `dlvsym`, or `dlsym` with an argument that it ignores.
type Lookup = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> *mut c_void;

macro_rules! jump_to_choice {
    ($name:ident, $versioned:literal) => {
        #[cfg_attr(fabwrap_shim, unsafe(no_mangle))]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "push rdi", ".cfi_adjust_cfa_offset 8",
                "push rsi", ".cfi_adjust_cfa_offset 8",
                "push rdx", ".cfi_adjust_cfa_offset 8",
                "call {choose}",
                "pop rdx", ".cfi_adjust_cfa_offset -8",
                "pop rsi", ".cfi_adjust_cfa_offset -8",
                "pop rdi", ".cfi_adjust_cfa_offset -8",
                "jmp rax",
                ".cfi_endproc",
                choose = sym choose::<$versioned>,
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(
                "stp x0, x1, [sp, #-32]!",
                "stp x2, x30, [sp, #16]",
                "bl {choose}",
                "mov x16, x0",
                "ldp x2, x30, [sp, #16]",
                "ldp x0, x1, [sp], #32",
                "br x16",
                choose = sym choose::<$versioned>,
            );
        }
    };
}

jump_to_choice!(dlsym, false);
jump_to_choice!(dlvsym, true);

unsafe extern "C" fn choose<const VERSIONED: bool>(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
) -> Lookup {
    let in_library = handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT;
    if in_library {
        weak::sweep_again();
    }
    // SAFETY: the caller of `dlsym` passes C strings.
    let Some(hook) = (unsafe { hook_for(name, if VERSIONED { version } else { null() }) }) else {
        return real::<VERSIONED>();
    };
    if in_library {
        return look_up_in_library::<VERSIONED>;
    }
    // The global search finds the export, which is right only if something stands behind it.
    match symbols::next_definition(hook.name()) {
        Some(_) => real::<VERSIONED>(),
        None => look_up_behind_shim::<VERSIONED>,
    }
}

#[derive(Clone, Copy)]
pub(super) enum Hooked {
    Verb(&'static Hook),
    /// With the entry point that leads to the bound function.
    Call(&'static Route, usize),
}

impl Hooked {
    pub fn name(self) -> &'static CStr {
        match self {
            Self::Verb(hook) => hook.name,
            Self::Call(route, _) => route.name(),
        }
    }

    /// What to give a caller in place of `real`.
    fn bind(self, real: usize) -> usize {
        match self {
            Self::Verb(hook) => hook.bind(real),
            Self::Call(route, entry) if route.bind(real) => entry,
            Self::Call(..) => real,
        }
    }
}

/// # Safety
/// Both must be C strings where they are not null.
pub(super) unsafe fn hook_for(name: *const c_char, version: *const c_char) -> Option<Hooked> {
    if name.is_null() {
        return None;
    }
    // SAFETY: up to the caller.
    unsafe {
        let verb = crate::verbs::HOOKS.iter().find(|hook| {
            same_name(name, hook.name) && (version.is_null() || same_name(version, hook.version))
        });
        verb.map(Hooked::Verb).or_else(|| {
            let (route, entry) = crate::calls::route_named(name)?;
            Some(Hooked::Call(route, entry))
        })
    }
}

unsafe extern "C" fn look_up_in_library<const VERSIONED: bool>(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
) -> *mut c_void {
    // SAFETY: the program's own arguments.
    unsafe {
        let found = real::<VERSIONED>()(handle, name, version);
        match hook_for(name, null()) {
            _ if found.is_null() => found,
            // The main program's handle searches globally.
            Some(hook) if symbols::is_export(hook.name(), found as usize) => {
                match symbols::next_definition(hook.name()) {
                    Some(_) => found,
                    None => look_up_behind_shim::<VERSIONED>(handle, name, version),
                }
            }
            Some(hook) => hook.bind(found as usize) as *mut c_void,
            None => found,
        }
    }
}

/// Searches as if the shim's export did not exist, which also sets `dlerror` on failure.
unsafe extern "C" fn look_up_behind_shim<const VERSIONED: bool>(
    _: *mut c_void,
    name: *const c_char,
    version: *const c_char,
) -> *mut c_void {
    // SAFETY: the program's own strings.
    let found = unsafe { real::<VERSIONED>()(libc::RTLD_NEXT, name, version) };
    // Keeps the call from becoming a jump, so that "next" counts from the shim.
    core::hint::black_box(found)
}

pub(super) fn real<const VERSIONED: bool>() -> Lookup {
    static DLSYM: AtomicUsize = AtomicUsize::new(0);
    static DLVSYM: AtomicUsize = AtomicUsize::new(0);
    let (cell, name): (_, &CStr) = if VERSIONED {
        (&DLVSYM, c"dlvsym")
    } else {
        (&DLSYM, c"dlsym")
    };
    if cell.load(Relaxed) == 0 {
        cell.store(
            symbols::next_definition_at_start(name).unwrap_or(0),
            Relaxed,
        );
    }
    match cell.load(Relaxed) {
        0 => find_nothing,
        // SAFETY: the address is that of the next `dlsym` or `dlvsym`.
        address => unsafe { core::mem::transmute::<usize, Lookup>(address) },
    }
}

extern "C" fn find_nothing(_: *mut c_void, _: *const c_char, _: *const c_char) -> *mut c_void {
    null_mut()
}
