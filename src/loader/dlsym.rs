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

use super::hook::Hooked;
use super::list::{self, Loaded};
use super::references;
use super::route::NAME_BYTES;

/// `dlvsym`, or `dlsym` with an argument that it ignores. Only the shim's own use the last one,
/// which is the caller's address.
pub(super) type Lookup =
    unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char, usize) -> *mut c_void;

macro_rules! jump_to_choice {
    ($name:ident, $versioned:literal) => {
        #[cfg_attr(fabwrap_shim, unsafe(no_mangle))]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "mov rcx, [rsp]",
                "push rdi", ".cfi_adjust_cfa_offset 8",
                "push rsi", ".cfi_adjust_cfa_offset 8",
                "push rdx", ".cfi_adjust_cfa_offset 8",
                "call {choose}",
                "pop rdx", ".cfi_adjust_cfa_offset -8",
                "pop rsi", ".cfi_adjust_cfa_offset -8",
                "pop rdi", ".cfi_adjust_cfa_offset -8",
                "mov rcx, [rsp]",
                "jmp rax",
                ".cfi_endproc",
                choose = sym choose::<$versioned>,
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                "stp x0, x1, [sp, #-32]!", ".cfi_def_cfa_offset 32",
                "stp x2, x30, [sp, #16]", ".cfi_offset x30, -8",
                "mov x3, x30",
                "bl {choose}",
                "mov x16, x0",
                "ldp x2, x30, [sp, #16]", ".cfi_restore x30",
                "ldp x0, x1, [sp], #32", ".cfi_def_cfa_offset 0",
                "mov x3, x30",
                "br x16",
                ".cfi_endproc",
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
    caller: usize,
) -> Lookup {
    let in_library = handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT;
    if in_library {
        references::sweep_again();
    }
    // SAFETY: the caller of `dlsym` passes C strings.
    let Some(hook) = (unsafe { Hooked::named(name, if VERSIONED { version } else { null() }) })
    else {
        return real::<VERSIONED>();
    };
    if in_library {
        return look_up_in_library::<VERSIONED>;
    }
    let after = (handle == libc::RTLD_NEXT).then_some(caller);
    match list::between_loads(|loaded| Some(ends_at_bare_export(loaded, hook.name(), after))) {
        Some(true) => look_up_behind_shim::<VERSIONED>,
        _ => real::<VERSIONED>(),
    }
}

/// Whether the global search, or its part `after` some code, would end at the shim's export with
/// no library behind it that serves everyone.
fn ends_at_bare_export(loaded: Loaded, name: &CStr, after: Option<usize>) -> bool {
    let last_skipped = after.and_then(|caller| loaded.around(caller));
    let skipped = last_skipped.and_then(|last| loaded.all().position(|it| it == last));
    let mut searched = loaded.all().skip(skipped.map_or(0, |last| last + 1));
    searched.find(|it| it.defines(name)) == list::shim() && loaded.at_start_with(name).is_none()
}

unsafe extern "C" fn look_up_in_library<const VERSIONED: bool>(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
    _: usize,
) -> *mut c_void {
    // SAFETY: the program's own arguments.
    let (found, hook) = unsafe {
        let found = real::<VERSIONED>()(handle, name, version, 0);
        (found, Hooked::named(name, null()))
    };
    let Some(hook) = hook.filter(|_| !found.is_null()) else {
        return found;
    };
    // The main program's handle searches globally.
    let is_global = hook.export() == Some(found as usize);
    let answer = list::between_loads(|loaded| match is_global {
        true => (loaded.at_start_with(hook.name())).map(|_| found as usize),
        false => Some(hook.bind(loaded, found as usize)),
    });
    match answer {
        Some(address) => address as *mut c_void,
        // SAFETY: the program's own strings.
        None => unsafe { look_up_behind_shim::<VERSIONED>(handle, name, version, 0) },
    }
}

/// Searches as if the shim's export did not exist.
unsafe extern "C" fn look_up_behind_shim<const VERSIONED: bool>(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
    caller: usize,
) -> *mut c_void {
    // SAFETY: the program's own string.
    let hook = unsafe { Hooked::named(name, null()) };
    let visible = list::between_loads(|loaded| {
        let (hook, name) = (hook?, hook?.name());
        let caller = (loaded.around(caller)).filter(|_| handle == libc::RTLD_DEFAULT);
        let library = loaded.visible_with(name, caller)?;
        // The loader keeps a library only for `RTLD_DEFAULT`, and for good if the caller stays too.
        match caller {
            Some(user) if loaded.came_with_program(user) => _ = loaded.keep_if_global(library),
            Some(user) => loaded.keep_for(user, hook, library),
            None => {}
        }
        Some(hook.bind(loaded, library.resolve(name)?))
    });
    if let Some(address) = visible {
        return address as *mut c_void;
    }
    // SAFETY: the program's own strings.
    let found = unsafe { real::<VERSIONED>()(libc::RTLD_NEXT, name, version, 0) };
    if let Some(hook) = hook.filter(|_| found.is_null() && handle != libc::RTLD_NEXT) {
        report_missing(hook.name());
    }
    // Keeps the call from becoming a jump, so that "next" counts from the shim.
    core::hint::black_box(found)
}

/// Sets `dlerror`, which old versions of glibc fail to do for `RTLD_NEXT`, by a search for the
/// name with a space after it.
fn report_missing(name: &CStr) {
    let mut text = [0u8; NAME_BYTES + 1];
    for (place, &byte) in text.iter_mut().zip(name.to_bytes().iter().chain(b" ")) {
        *place = byte;
    }
    // SAFETY: a hooked name is shorter than `NAME_BYTES`, so the text ends with a zero.
    unsafe { real::<false>()(libc::RTLD_DEFAULT, text.as_ptr().cast(), null(), 0) };
}

fn real<const VERSIONED: bool>() -> Lookup {
    static DLSYM: AtomicUsize = AtomicUsize::new(0);
    static DLVSYM: AtomicUsize = AtomicUsize::new(0);
    let (cell, name): (_, &CStr) = if VERSIONED {
        (&DLVSYM, c"dlvsym")
    } else {
        (&DLSYM, c"dlsym")
    };
    if cell.load(Relaxed) == 0 {
        let next = list::library_with(name).and_then(|it| it.resolve(name));
        cell.store(next.unwrap_or(0), Relaxed);
    }
    match cell.load(Relaxed) {
        0 => find_nothing,
        // SAFETY: the address is that of the next `dlsym` or `dlvsym`.
        address => unsafe { core::mem::transmute::<usize, Lookup>(address) },
    }
}

extern "C" fn find_nothing(
    _: *mut c_void,
    _: *const c_char,
    _: *const c_char,
    _: usize,
) -> *mut c_void {
    null_mut()
}
