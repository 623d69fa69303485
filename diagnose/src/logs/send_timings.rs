//! Keeps a queue pair's send timings in bounded memory.

use fabwrap_record::log::thin::timings_to_keep;
use fabwrap_record::log::{STEADY_WINDOWS, Time, Traffic};
use smallvec::SmallVec;

/// About so many windows of one node are held, so that a wrapper's memory stays flat. Beyond its
/// share a series is thinned, as it will be in the log.
const WINDOWS_PER_NODE: usize = 4096;
const FEWEST_WINDOWS: usize = 3 * STEADY_WINDOWS;

/// A [`fabwrap_record::log::SendTiming`], which holds until the next.
///
/// Windows are a third of a large job's memory, so one takes 128 bits: 48 for its end, which lasts
/// for 8,000 years, and 40 for each bound, which is over a second for a byte.
pub struct Window([u64; 2]);

const BOUND_BITS: u32 = 40;
const HALF_END_BITS: u32 = 64 - BOUND_BITS;

impl Window {
    pub(super) fn new(end: Time, at_least: u64, at_most: u64) -> Self {
        let end = end.0.min((1 << (2 * HALF_END_BITS)) - 1);
        let word = |half: u64, bound: u64| half << BOUND_BITS | bound.min((1 << BOUND_BITS) - 1);
        Self([word(end, at_least), word(end >> HALF_END_BITS, at_most)])
    }

    pub fn end(&self) -> Time {
        let [low, high] = self.0.map(|word| word >> BOUND_BITS);
        Time(high << HALF_END_BITS | low)
    }

    pub fn at_least(&self) -> u64 {
        self.0[0] % (1 << BOUND_BITS)
    }

    pub fn at_most(&self) -> u64 {
        self.0[1] % (1 << BOUND_BITS)
    }
}

/// One queue pair's windows, sorted by traffic. Most have one kind, and a large job has so many
/// queue pairs that a map's spare room would be a good part of the wrapper's memory.
#[derive(Default)]
pub struct TimingLog(SmallVec<[(Traffic, Vec<Window>); 1]>);

impl TimingLog {
    /// `queue_pairs` is how many the node has.
    pub(super) fn add(&mut self, traffic: Traffic, window: Window, queue_pairs: usize) {
        let found = self.0.binary_search_by_key(&traffic, |(known, _)| *known);
        let place = found.unwrap_or_else(|place| {
            self.0.reserve_exact(1);
            self.0.insert(place, (traffic, Vec::new()));
            place
        });
        let (_, windows) = &mut self.0[place];
        if windows.len() >= FEWEST_WINDOWS.max(WINDOWS_PER_NODE / queue_pairs.max(1)) {
            let bounds = windows.iter().map(|it| [it.at_least(), it.at_most()]);
            let mut kept = timings_to_keep(&Vec::from_iter(bounds)).into_iter();
            windows.retain(|_| kept.next() == Some(true));
        }
        if windows.len() == windows.capacity() {
            windows.reserve_exact(FEWEST_WINDOWS.max(windows.len() / 4));
        }
        windows.push(window);
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Traffic, &Vec<Window>)> {
        self.0.iter().map(|(traffic, windows)| (traffic, windows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_holds_real_values_exactly_and_absurd_ones_as_its_largest() {
        let fields = |it: Window| (it.end(), it.at_least(), it.at_most());
        let (end, second) = (Time(1_798_210_222_674), 1_000_000_000_000);
        assert_eq!(fields(Window::new(end, 1, second)), (end, 1, second));
        assert_eq!(
            fields(Window::new(Time(1 << 48), 1 << 40, 0)),
            (Time((1 << 48) - 1), (1 << 40) - 1, 0)
        );
    }

    #[test]
    fn a_crowded_node_keeps_the_ends_of_a_series_and_its_slow_spell() {
        let traffic = Traffic {
            size: 1 << 16,
            is_read: false,
        };
        let held = |queue_pairs| {
            let mut log = TimingLog::default();
            for second in 0..1000 {
                let timing = if (500..600).contains(&second) {
                    400
                } else {
                    100
                };
                let window = Window::new(Time(second), timing, timing);
                log.add(traffic, window, queue_pairs);
            }
            let (_, windows) = log.iter().next().unwrap();
            Vec::from_iter(windows.iter().map(|window| window.end().0))
        };
        assert_eq!(held(4).len(), 1000);
        let few = held(512);
        assert!(few.len() <= 21, "{few:?}");
        assert!(
            [0, 499, 500, 502, 599, 600, 999]
                .iter()
                .all(|it| few.contains(it)),
            "{few:?}"
        );
    }
}
