use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Counters that stay exact under many threads and need no locked instruction under one.
///
/// The first thread to count owns a set that it alone writes. Others share a second set.
#[repr(C)]
pub struct Tally<const N: usize> {
    owner: AtomicU64,
    own: [AtomicU64; N],
    shared: [AtomicU64; N],
}

impl<const N: usize> Tally<N> {
    /// `thread` is any non-zero number that no other live thread has.
    #[inline(always)]
    pub fn add(&self, thread: u64, amounts: [u64; N]) {
        if !self.add_if_owner(thread, amounts) {
            self.add_shared(thread, amounts);
        }
    }

    #[inline(always)]
    pub fn add_if_owner(&self, thread: u64, amounts: [u64; N]) -> bool {
        let is_owner = self.owner.load(Relaxed) == thread;
        if is_owner {
            for (counter, amount) in self.own.iter().zip(amounts) {
                counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
            }
        }
        is_owner
    }

    #[cold]
    fn add_shared(&self, thread: u64, amounts: [u64; N]) {
        if self.owner.load(Relaxed) == 0 {
            let _ = self.owner.compare_exchange(0, thread, Relaxed, Relaxed);
        }
        for (counter, amount) in self.shared.iter().zip(amounts) {
            counter.fetch_add(amount, Relaxed);
        }
    }

    pub fn read(&self) -> [u64; N] {
        core::array::from_fn(|i| {
            self.own[i]
                .load(Relaxed)
                .wrapping_add(self.shared[i].load(Relaxed))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_count_is_lost_between_threads() {
        let tally: Tally<2> = Tally {
            owner: 0.into(),
            own: Default::default(),
            shared: Default::default(),
        };
        std::thread::scope(|scope| {
            for thread in 1..=4 {
                let tally = &tally;
                scope.spawn(move || (0..100_000).for_each(|_| tally.add(thread, [1, 3])));
            }
        });
        assert_eq!(tally.read(), [400_000, 1_200_000]);
    }
}
