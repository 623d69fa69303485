//! A hash index into an array that lives elsewhere. It never blocks and never allocates.

use core::sync::atomic::{AtomicU32, Ordering::*};

const EMPTY: u32 = 0;
const REMOVED: u32 = u32::MAX;
/// Bounds the cost of a miss, however many entries have been removed.
const PROBES: u32 = 32;

/// Holds positions, not keys: the caller checks each candidate. `N` is a power of two.
#[repr(transparent)]
pub struct Index<const N: usize>([AtomicU32; N]);

/// The cells to try for `hash`. Close hashes start in close cells, which keeps runs of
/// queue-pair numbers in few cache lines. Their later probes use different steps.
#[inline(always)]
pub fn probe<T, const N: usize>(cells: &[T; N], hash: u32) -> impl Iterator<Item = &T> {
    (0..PROBES).filter_map(move |attempt| {
        let step = hash.wrapping_mul(0x9e37_79b9) >> 12 | 1;
        cells.get(hash.wrapping_add(attempt.wrapping_mul(step)) as usize & (N - 1))
    })
}

/// Spreads a key whose low bits alone say little.
#[inline(always)]
pub fn scatter(key: u64) -> u32 {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

impl<const N: usize> Index<N> {
    #[inline(always)]
    pub fn find<T>(&self, hash: u32, check: impl Fn(usize) -> Option<T>) -> Option<T> {
        for cell in probe(&self.0, hash) {
            match cell.load(Acquire) {
                EMPTY => return None,
                REMOVED => {}
                entry => {
                    if let Some(found) = check(entry as usize - 1) {
                        return Some(found);
                    }
                }
            }
        }
        None
    }

    pub fn insert(&self, hash: u32, position: u32) -> bool {
        let fill = |entry| matches!(entry, EMPTY | REMOVED).then_some(position + 1);
        probe(&self.0, hash).any(|cell| cell.fetch_update(Release, Relaxed, fill).is_ok())
    }

    pub fn remove(&self, hash: u32, position: u32) {
        let clear = |entry| (entry == position + 1).then_some(REMOVED);
        let _ = probe(&self.0, hash).any(|cell| cell.fetch_update(Release, Relaxed, clear).is_ok());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_behind_a_removed_one() {
        let index = Index([const { AtomicU32::new(0) }; 64]);
        let find = |wanted| index.find(7, |position| (position == wanted).then_some(position));
        assert!(index.insert(7, 0) && index.insert(7, 1));
        index.remove(7, 0);
        assert_eq!((find(0), find(1)), (None, Some(1)));
    }

    #[test]
    fn a_full_index_refuses() {
        let index = Index([const { AtomicU32::new(0) }; 4]);
        assert_eq!(
            (0..9)
                .filter(|&position| index.insert(position, position))
                .count(),
            4
        );
    }
}
