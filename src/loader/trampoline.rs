//! Entry points that find the real function, and hand it to a handler with the arguments as words.
//!
//! The same name has other argument types in each MPI. Whole words pass through unchanged whatever
//! they are, as long as none is a float. That leaves the float registers free to carry two more
//! values to the handler without moving any argument. A call that is not watched is a plain jump.

use core::mem::transmute;

use super::route::resolve;

/// How many arguments travel in registers.
#[cfg(target_arch = "x86_64")]
pub const REGISTERS: usize = 6;
#[cfg(target_arch = "aarch64")]
pub const REGISTERS: usize = 8;

/// A call that is under way.
#[derive(Clone, Copy)]
pub struct Frame {
    pub registers: [usize; REGISTERS],
    /// The arguments that follow those.
    pub stack: *const usize,
    pub real: usize,
}

impl Frame {
    /// Lower for a call that is made within another.
    #[inline(always)]
    pub fn depth(self) -> u64 {
        self.stack as u64
    }

    /// # Safety
    /// The stack must have that many words. A few past the last argument are always there.
    #[inline(always)]
    pub unsafe fn word(self, position: usize) -> usize {
        match self.registers.get(position) {
            Some(&word) => word,
            // SAFETY: up to the caller. Volatile, since one wide load of fresh words would stall.
            None => unsafe { self.stack.add(position - REGISTERS).read_volatile() },
        }
    }

    /// Calls the real function with the first `count` words, or a few more.
    ///
    /// # Safety
    /// The function must take at most `count` words, and `count` be at most 22.
    #[inline(always)]
    pub unsafe fn forward(self, count: usize) -> usize {
        macro_rules! call {
            (@word $position:literal) => { usize };
            ($($position:literal)*) => {
                transmute::<usize, unsafe extern "C" fn($(call!(@word $position)),*) -> usize>(self.real)(
                    $(self.word($position)),*
                )
            };
        }
        // SAFETY: callers clean up the stack in both ABIs, so spare arguments do no harm.
        unsafe {
            match count {
                0..=6 => call!(0 1 2 3 4 5),
                7..=8 => call!(0 1 2 3 4 5 6 7),
                9..=12 => call!(0 1 2 3 4 5 6 7 8 9 10 11),
                _ => call!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21),
            }
        }
    }
}

/// Defines `$name` for trampolines to jump to. It returns `$body`, which sees the call as `$frame`.
macro_rules! handler {
    ($name:ident($frame:ident) $body:block) => {
        #[cfg(target_arch = "x86_64")]
        handler!($name($frame) $body a b c d e f);
        #[cfg(target_arch = "aarch64")]
        handler!($name($frame) $body a b c d e f g h);
    };
    ($name:ident($frame:ident) $body:block $($register:ident)+) => {
        unsafe extern "C" fn $name($($register: usize,)+ real: f64, stack: f64) -> usize {
            let $frame = $crate::loader::Frame {
                registers: [$($register),+],
                stack: stack.to_bits() as *const usize,
                real: real.to_bits() as usize,
            };
            $body
        }
    };
}

/// Defines `$name`, which follows the target at `$offset` in `$route`, or else resolves the route.
macro_rules! trampoline {
    ($(#[$attribute:meta])* $name:ident => $handler:ident($route:ident, $offset:expr)) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "mov rax, [rip + {route} + {offset}]",
                "test rax, rax",
                "jle 3f",
                "2:",
                "lea r11, [rsp + 8]",
                "movq xmm0, rax",
                "movq xmm1, r11",
                "jmp {handler}",
                "3:",
                "jl 4f",
                "lea rax, [rip + {route}]",
                "call {resolve}",
                "test rax, rax",
                "jg 2b",
                "4:",
                "btr rax, 63",
                "jmp rax",
                ".cfi_endproc",
                handler = sym $handler, route = sym $route, offset = const $offset,
                resolve = sym $crate::loader::resolve_keeping_arguments,
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                "adrp x9, {route}",
                "add x9, x9, :lo12:{route}",
                "add x16, x9, #{offset}",
                "ldar x16, [x16]",
                "cbnz x16, 2f",
                "mov x10, x30", ".cfi_register x30, x10",
                "bl {resolve}",
                "mov x30, x10", ".cfi_restore x30",
                "2:",
                "tbnz x16, #63, 3f",
                "mov x9, sp",
                "fmov d0, x16",
                "fmov d1, x9",
                "b {handler}",
                "3:",
                "and x16, x16, #0x7fffffffffffffff",
                "br x16",
                ".cfi_endproc",
                handler = sym $handler, route = sym $route, offset = const $offset,
                resolve = sym $crate::loader::resolve_keeping_arguments,
            );
        }
    };
}

/// For trampolines only. Turns the route in `rax` into a target there, or on AArch64 the route in
/// `x9` and the caller in `x10` into a target in `x16`.
#[unsafe(naked)]
pub unsafe extern "C" fn resolve_keeping_arguments() {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!(
        ".cfi_startproc",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9",
        "push \\register", ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, rax",
        "mov rsi, [rsp + 56]",
        "call {resolve}",
        ".irp register, r9, r8, rcx, rdx, rsi, rdi",
        "pop \\register", ".cfi_adjust_cfa_offset -8",
        ".endr",
        "ret",
        ".cfi_endproc",
        resolve = sym resolve,
    );
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!(
        ".cfi_startproc",
        "stp x10, x30, [sp, #-80]!", ".cfi_def_cfa_offset 80",
        ".cfi_offset x10, -80", ".cfi_offset x30, -72",
        "stp x0, x1, [sp, #16]",
        "stp x2, x3, [sp, #32]",
        "stp x4, x5, [sp, #48]",
        "stp x6, x7, [sp, #64]",
        "mov x0, x9",
        "mov x1, x10",
        "bl {resolve}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x2, x3, [sp, #32]",
        "ldp x4, x5, [sp, #48]",
        "ldp x6, x7, [sp, #64]",
        "ldp x10, x30, [sp], #80", ".cfi_def_cfa_offset 0",
        ".cfi_restore x10", ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        resolve = sym resolve,
    );
}
