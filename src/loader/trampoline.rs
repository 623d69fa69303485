//! Entry points that hand over their arguments as words, together with the caller's address.
//!
//! The same name has other argument types in each MPI, and in a stub library maybe others again.
//! Whole words pass through unchanged whatever they are, as long as none is a float.

use core::mem::transmute;

/// How many arguments travel in registers, and the words between those and the rest.
#[cfg(target_arch = "x86_64")]
const SHAPE: (usize, usize) = (6, 1);
#[cfg(target_arch = "aarch64")]
const SHAPE: (usize, usize) = (8, 2);
pub const REGISTERS: usize = SHAPE.0;

/// The saved argument registers, the return address, then the caller's stack.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Frame(*const usize);

impl Frame {
    /// Lower for a call that is made within another.
    #[inline(always)]
    pub fn depth(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn caller(self) -> usize {
        // SAFETY: only a trampoline makes a frame, which lasts as long as its handler runs.
        unsafe { *self.0.add(SHAPE.0 + SHAPE.1 - 1) }
    }

    #[inline(always)]
    pub fn place(self, position: usize) -> *const usize {
        let gap = if position < REGISTERS { 0 } else { SHAPE.1 };
        self.0.wrapping_add(position + gap)
    }

    /// # Safety
    /// The stack must have that many words. A few past the last argument are always there.
    #[inline(always)]
    pub unsafe fn word(self, position: usize) -> usize {
        // SAFETY: up to the caller. Volatile, since one wide load of two fresh words would stall.
        unsafe { self.place(position).read_volatile() }
    }

    /// Calls `real` with the first `count` words, or a few more.
    ///
    /// # Safety
    /// `real` must be the function that the program called, and `count` at most 22.
    #[inline(always)]
    pub unsafe fn forward(self, real: usize, count: usize) -> usize {
        macro_rules! call {
            (@word $position:literal) => { usize };
            ($($position:literal)*) => {
                transmute::<usize, unsafe extern "C" fn($(call!(@word $position)),*) -> usize>(real)(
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

/// Defines `$name`, which returns `$handler(frame, &$route, $bound)`.
macro_rules! trampoline {
    ($(#[$attribute:meta])* $name:ident => $handler:ident($route:ident, $bound:literal)) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "sub rsp, 56", ".cfi_adjust_cfa_offset 56",
                "mov [rsp + 8], rdi",
                "mov [rsp + 16], rsi",
                "mov [rsp + 24], rdx",
                "mov [rsp + 32], rcx",
                "mov [rsp + 40], r8",
                "mov [rsp + 48], r9",
                "lea rdi, [rsp + 8]",
                "lea rsi, [rip + {route}]",
                "mov edx, {bound}",
                "call {handler}",
                "add rsp, 56", ".cfi_adjust_cfa_offset -56",
                "ret",
                ".cfi_endproc",
                handler = sym $handler, route = sym $route, bound = const $bound as u8,
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub sp, sp, #80", ".cfi_def_cfa_offset 80",
                "stp x29, x30, [sp, #64]", ".cfi_offset x29, -16", ".cfi_offset x30, -8",
                "add x29, sp, #64",
                "stp x0, x1, [sp]",
                "stp x2, x3, [sp, #16]",
                "stp x4, x5, [sp, #32]",
                "stp x6, x7, [sp, #48]",
                "mov x0, sp",
                "adrp x1, {route}",
                "add x1, x1, :lo12:{route}",
                "mov w2, #{bound}",
                "bl {handler}",
                "ldp x29, x30, [sp, #64]", ".cfi_restore x29", ".cfi_restore x30",
                "add sp, sp, #80", ".cfi_def_cfa_offset 0",
                "ret",
                ".cfi_endproc",
                handler = sym $handler, route = sym $route, bound = const $bound as u8,
            );
        }
    };
}
