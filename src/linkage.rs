//! Kinds of symbol that stable Rust cannot declare without std.

/// Defines `$name()`, which gives the address of the C library's `$name` if it has one.
///
/// musl takes the shim's need for `libc.so.6` as met by itself, and ends the process if an
/// ordinary import is then missing.
macro_rules! weak_import {
    ($name:ident: $type:ty) => {
        fn $name() -> Option<$type> {
            let address: usize;
            // SAFETY: reads a word that the loader has filled with null or the symbol's address,
            // and `$type` is a pointer to what the symbol is.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                core::arch::asm!(
                    concat!(".weak ", stringify!($name)),
                    concat!("mov {}, qword ptr [rip + ", stringify!($name), "@GOTPCREL]"),
                    out(reg) address, options(nostack, pure, nomem, preserves_flags),
                );
                #[cfg(target_arch = "aarch64")]
                core::arch::asm!(
                    concat!(".weak ", stringify!($name)),
                    concat!("adrp {0}, :got:", stringify!($name)),
                    concat!("ldr {0}, [{0}, :got_lo12:", stringify!($name), "]"),
                    out(reg) address, options(nostack, pure, nomem, preserves_flags),
                );
                core::mem::transmute::<usize, Option<$type>>(address)
            }
        }
    };
}

/// Defines `$name()`, which gives this thread's own `$type`. That starts as zeroes, which must be
/// valid for it, and must not be `Sync` unless it may outlive the thread.
macro_rules! per_thread {
    (unsafe fn $name:ident() -> &$type:ty) => {
        core::arch::global_asm!(
            concat!(".pushsection .tbss.fabwrap_", stringify!($name), ", \"awT\", %nobits"),
            concat!(".globl fabwrap_", stringify!($name)),
            concat!(".hidden fabwrap_", stringify!($name)),
            concat!(".type fabwrap_", stringify!($name), ", %tls_object"),
            ".balign {align}",
            concat!("fabwrap_", stringify!($name), ": .zero {size}"),
            ".popsection",
            align = const align_of::<$type>(),
            size = const size_of::<$type>(),
        );

        #[inline(always)]
        fn $name() -> &'static $type {
            let offset: u64;
            // SAFETY: a preloaded library's variables lie at a fixed distance from the thread
            // pointer. The rest is up to the macro's user.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                core::arch::asm!(
                    concat!("mov {}, qword ptr [rip + fabwrap_", stringify!($name), "@GOTTPOFF]"),
                    out(reg) offset, options(nostack, pure, nomem, preserves_flags),
                );
                #[cfg(target_arch = "aarch64")]
                core::arch::asm!(
                    concat!("adrp {0}, :gottprel:fabwrap_", stringify!($name)),
                    concat!("ldr {0}, [{0}, :gottprel_lo12:fabwrap_", stringify!($name), "]"),
                    out(reg) offset, options(nostack, pure, nomem, preserves_flags),
                );
                &*($crate::sys::thread().wrapping_add(offset) as *const $type)
            }
        }
    };
}
