//! Stands in front of functions of the C library, which every program has anyway.
//!
//! `dlsym` answers by its return address, and `execl` takes any number of arguments. An ordinary
//! wrapper would change the first and could not forward the second. So an export looks at the call,
//! and then either jumps to the real function or returns in its place.
//!
//! Sanitizers call `dlsym` before their replacements of libc's functions work, so nothing here may
//! call libc, not even `strlen`.

use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{REGISTERS, list};

/// A call of an export, as [`enter`] lays it out on the stack.
#[repr(C)]
pub struct Call {
    registers: [usize; REGISTERS],
    #[cfg(target_arch = "aarch64")]
    frame_pointer: usize,
    return_address: usize,
}

impl Call {
    /// # Safety
    /// `call` must come from [`enter`], and have an argument at `position`.
    pub unsafe fn argument(call: *mut Self, position: usize) -> *mut usize {
        // SAFETY: the arguments that found no register follow the structure.
        unsafe {
            match position.checked_sub(REGISTERS) {
                None => call.cast::<usize>().add(position),
                Some(on_stack) => call.add(1).cast::<usize>().add(on_stack),
            }
        }
    }

    /// # Safety
    /// `call` must come from [`enter`].
    pub unsafe fn caller(call: *mut Self) -> usize {
        // SAFETY: up to the caller.
        unsafe { (*call).return_address }
    }
}

/// Returned in two registers.
#[repr(C)]
pub struct Outcome {
    function: usize,
    result: usize,
}

impl Outcome {
    /// Without a function the call returns zero.
    pub fn jump(function: Option<usize>) -> Self {
        Self {
            function: function.unwrap_or(0),
            result: 0,
        }
    }

    pub fn returning(result: usize) -> Self {
        Self {
            function: 0,
            result,
        }
    }
}

/// The definition that the program would have got without the shim.
pub struct Next {
    pub name: &'static CStr,
    /// Zero until it has been found.
    pub address: &'static AtomicUsize,
}

/// The [`Next`] of `$name`. It is no static, whose pointers would need the shim to be relocated.
macro_rules! next {
    ($name:ident) => {{
        static ADDRESS: core::sync::atomic::AtomicUsize = core::sync::atomic::AtomicUsize::new(0);
        $crate::loader::Next {
            name: const { c_name!($name) },
            address: core::hint::black_box(&ADDRESS),
        }
    }};
}

impl Next {
    pub fn address(&self) -> Option<usize> {
        if self.address.load(Relaxed) == 0 {
            self.address
                .store(list::behind_shim(self.name)?.find(self.name)?, Relaxed);
        }
        Some(self.address.load(Relaxed))
    }
}

/// Exports `$name`, whose calls end as `$outcome` says. That sees the [`Call`] as `$call` and the
/// [`Next`] definition as `$next`, and may rely on the arguments being valid for `$name`.
macro_rules! export {
    ($name:ident($call:ident, $next:ident) => $outcome:expr) => {
        front! {
            #[cfg_attr(fabwrap_shim, unsafe(export_name = stringify!($name)))]
            $name($call) => {
                let $next = &next!($name);
                $outcome
            }
        }
    };
}

/// As [`export!`], for a function that only diverted references lead to.
macro_rules! front {
    ($(#[$attribute:meta])* $name:ident($call:ident) => $outcome:expr) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn decide($call: *mut $crate::loader::Call) -> $crate::loader::Outcome {
                // SAFETY: `enter` has laid the call out, and it is one of `$name`.
                unsafe { $outcome }
            }
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "lea r11, [rip + {decide}]",
                "jmp {enter}",
                ".cfi_endproc",
                decide = sym decide, enter = sym $crate::loader::enter,
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                "adrp x9, {decide}",
                "add x9, x9, :lo12:{decide}",
                "b {enter}",
                ".cfi_endproc",
                decide = sym decide, enter = sym $crate::loader::enter,
            );
        }
    };
}

/// For exports only. Gives the [`Call`] to the function in `r11` or `x9`, and acts on its [`Outcome`].
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!(
        ".cfi_startproc",
        // For a variadic function `rax` is an argument too.
        ".irp register, r9, r8, rcx, rdx, rsi, rdi, rax",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "lea rdi, [rsp + 8]",
        "call r11",
        "mov r11, rax",
        "mov r10, rdx",
        ".irp register, rax, rdi, rsi, rdx, rcx, r8, r9",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "test r11, r11",
        "jz 2f",
        "jmp r11",
        "2:",
        "mov rax, r10",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!(
        ".cfi_startproc",
        "stp x0, x1, [sp, #-80]!",
        ".cfi_def_cfa_offset 80",
        "stp x2, x3, [sp, #16]",
        "stp x4, x5, [sp, #32]",
        "stp x6, x7, [sp, #48]",
        "stp x29, x30, [sp, #64]",
        ".cfi_offset x30, -8",
        "mov x0, sp",
        "blr x9",
        "mov x16, x0",
        "mov x17, x1",
        "ldp x2, x3, [sp, #16]",
        "ldp x4, x5, [sp, #32]",
        "ldp x6, x7, [sp, #48]",
        "ldr x30, [sp, #72]",
        ".cfi_restore x30",
        "ldp x0, x1, [sp], #80",
        ".cfi_def_cfa_offset 0",
        "cbz x16, 2f",
        "br x16",
        "2:",
        "mov x0, x17",
        "ret",
        ".cfi_endproc",
    );
}
