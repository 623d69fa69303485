//! Replaces function pointers that each queue pair or completion queue has for itself.
//!
//! A provider picks them from a few variants. Each variant gets an entry point of its own, so a
//! call is forwarded without a search, whatever has become of the shim's other records.

use core::sync::atomic::{AtomicUsize, Ordering::*};

/// How many different functions one pointer can be watched with, over all providers.
pub const VARIANTS: usize = 8;

pub struct PointerHook {
    /// Each of these forwards to the address at the same index of `reals`.
    pub entries: [*const (); VARIANTS],
    pub reals: &'static [AtomicUsize; VARIANTS],
}

// SAFETY: the raw pointers are addresses of functions.
unsafe impl Sync for PointerHook {}

impl PointerHook {
    fn real_behind(&self, address: usize) -> Option<usize> {
        let mut variants = self.entries.iter().zip(self.reals);
        let (_, real) = variants.find(|(entry, _)| **entry as usize == address)?;
        Some(real.load(Relaxed))
    }

    /// False if calls still go past the shim. A null pointer stays null.
    pub fn install(&self, pointer: &AtomicUsize) -> bool {
        let real = pointer.load(Relaxed);
        if real == 0 || self.real_behind(real).is_some() {
            return true;
        }
        let take = |bound| (bound == 0 || bound == real).then_some(real);
        let mut variants = self.entries.iter().zip(self.reals);
        variants
            .find(|(_, cell)| cell.fetch_update(AcqRel, Acquire, take).is_ok())
            .is_some_and(|(&entry, _)| swap(pointer, real, entry as usize))
    }

    pub fn remove(&self, pointer: &AtomicUsize) {
        let entry = pointer.load(Relaxed);
        if let Some(real) = self.real_behind(entry) {
            swap(pointer, entry, real);
        }
    }
}

/// What the provider has written meanwhile stays.
fn swap(pointer: &AtomicUsize, old: usize, new: usize) -> bool {
    pointer.compare_exchange(old, new, Release, Relaxed).is_ok()
}

/// Defines `name::HOOK` for each pointer. Its body runs with the real function in `$real`, and may
/// rely on the arguments being valid for that.
macro_rules! pointer_hooks {
    ($(
        fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = |$real:ident| $body:expr;
    )*) => {$(
        pub mod $name {
            use core::sync::atomic::AtomicUsize;

            use super::*;
            use $crate::verbs::pointers::{PointerHook, VARIANTS};

            type Real = unsafe extern "C" fn($($type),*) $(-> $result)?;

            static REALS: [AtomicUsize; VARIANTS] = [const { AtomicUsize::new(0) }; VARIANTS];

            #[inline(never)]
            unsafe extern "C" fn forward($($argument: $type,)* real: usize) $(-> $result)? {
                // SAFETY: `real` stood in this pointer, and the arguments are the program's own.
                unsafe {
                    let $real = core::mem::transmute::<usize, Real>(real);
                    $body
                }
            }

            #[expect(clippy::indexing_slicing, reason = "the index is a constant")]
            unsafe extern "C" fn entry<const N: usize>($($argument: $type),*) $(-> $result)? {
                // SAFETY: `install` filled the cell before it gave out this entry point.
                unsafe { forward($($argument,)* $crate::loader::real_function(const { &REALS[N] })) }
            }

            pub static HOOK: PointerHook = PointerHook {
                entries: [
                    entry::<0> as *const (), entry::<1> as *const (),
                    entry::<2> as *const (), entry::<3> as *const (),
                    entry::<4> as *const (), entry::<5> as *const (),
                    entry::<6> as *const (), entry::<7> as *const (),
                ],
                reals: &REALS,
            };
        }
    )*};
}

#[cfg(test)]
mod tests {
    use super::*;

    pointer_hooks! {
        fn doubled(number: Number) -> Number = |real| 2 * real(number);
    }

    type Number = u32;
    type Function = extern "C" fn(Number) -> Number;

    extern "C" fn plus<const N: u32>(number: u32) -> u32 {
        number + N
    }

    fn call(pointer: &AtomicUsize) -> u32 {
        // SAFETY: it holds one of the functions above, or its hook.
        unsafe { core::mem::transmute::<usize, Function>(pointer.load(Relaxed))(10) }
    }

    #[test]
    fn each_variant_is_hooked_once_and_one_too_many_is_left_alone() {
        let variants: [Function; VARIANTS + 1] = [
            plus::<0>, plus::<1>, plus::<2>, plus::<3>, plus::<4>, plus::<5>, plus::<6>, plus::<7>,
            plus::<8>,
        ];
        let pointers = variants.map(|function| AtomicUsize::new(function as usize));
        for (index, pointer) in pointers.iter().enumerate().cycle().take(2 * pointers.len()) {
            assert_eq!(doubled::HOOK.install(pointer), index < VARIANTS);
        }
        assert_eq!(
            pointers.each_ref().map(call),
            [20, 22, 24, 26, 28, 30, 32, 34, 18]
        );
        pointers
            .iter()
            .for_each(|pointer| doubled::HOOK.remove(pointer));
        assert_eq!(
            pointers.each_ref().map(call),
            [10, 11, 12, 13, 14, 15, 16, 17, 18]
        );
    }
}
