//! Entry points that hand the real function to a handler, with the arguments as words.
//!
//! The same name has other argument types in each MPI. Whole words pass through unchanged whatever
//! they are, as long as none is a float. That leaves the float registers free to carry two more
//! values to the handler without moving any argument.

use core::mem::transmute;

/// How far apart the entry points of one function are.
pub const ENTRY_BYTES: usize = 32;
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
    #[inline(always)]
    pub fn new(registers: [usize; REGISTERS], real: f64, stack: f64) -> Self {
        Self {
            registers,
            stack: stack.to_bits() as *const usize,
            real: real.to_bits() as usize,
        }
    }

    /// Lower for a call that is made within another.
    #[inline(always)]
    pub fn depth(self) -> u64 {
        self.stack as u64
    }

    /// Tells the places apart from which a function is called, or on AArch64 most of them.
    #[inline(always)]
    pub fn site(self) -> u64 {
        match cfg!(target_arch = "x86_64") {
            // SAFETY: the return address lies below the arguments.
            true => unsafe { self.stack.sub(1).read() as u64 },
            false => self.depth(),
        }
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

/// Defines `$name` for trampolines to jump to. It returns what `$usual` gives, or else `$rest`, which is
/// compiled apart. Both see the call as `$frame`.
macro_rules! handler {
    ($name:ident($frame:ident) $usual:block else $rest:block) => {
        #[cfg(target_arch = "x86_64")]
        handler!($name($frame) $usual $rest a b c d e f);
        #[cfg(target_arch = "aarch64")]
        handler!($name($frame) $usual $rest a b c d e f g h);
    };
    ($name:ident($frame:ident) $usual:block $rest:block $($register:ident)+) => {
        unsafe extern "C" fn $name($($register: usize,)+ real: f64, stack: f64) -> usize {
            #[inline(never)]
            unsafe extern "C" fn rest($($register: usize,)+ real: f64, stack: f64) -> usize {
                let $frame = $crate::loader::Frame::new([$($register),+], real, stack);
                $rest
            }
            let $frame = $crate::loader::Frame::new([$($register),+], real, stack);
            // SAFETY: it is the same call.
            $usual.unwrap_or_else(|| unsafe { rest($($register,)+ real, stack) })
        }
    };
}

/// Defines `$name`: one entry point for each of `$bindings`, [`ENTRY_BYTES`] apart.
macro_rules! trampolines {
    ($name:ident => $handler:ident($bindings:ident)) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".irp index, 0, 1, 2, 3",
                "2:",
                "endbr64",
                "movq xmm0, qword ptr [rip + {bindings} + \\index * {size}]",
                "lea r11, [rsp + 8]",
                "movq xmm1, r11",
                "jmp {handler}",
                ".org 2b + {spacing}, 0xcc",
                ".endr",
                ".cfi_endproc",
                handler = sym $handler, bindings = sym $bindings,
                size = const size_of::<$crate::loader::Binding>(),
                spacing = const $crate::loader::ENTRY_BYTES,
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".irp index, 0, 1, 2, 3",
                "2:",
                "adrp x16, {bindings} + \\index * {size}",
                // See `real_function`.
                "dmb ishld",
                "ldr d0, [x16, :lo12:{bindings} + \\index * {size}]",
                "mov x16, sp",
                "fmov d1, x16",
                "b {handler}",
                ".org 2b + {spacing}",
                ".endr",
                ".cfi_endproc",
                handler = sym $handler, bindings = sym $bindings,
                size = const size_of::<$crate::loader::Binding>(),
                spacing = const $crate::loader::ENTRY_BYTES,
            );
        }
    };
}
