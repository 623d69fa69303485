//! Finds the two calls in a row that come once in each of a program's steps.
//!
//! Loops are nested, so many pairs recur. Those of a loop within the step come in bursts, and those of
//! something that is done every few steps come more rarely. So the marker is the most frequent pair that comes evenly.

use fabwrap_record::shared::calls::CallSignatures;

/// A call's signature, and when it returned, in milliseconds.
pub type Call = (u16, f64);

const FEWEST: usize = 6;
const MOST_TRIED: usize = 32;
/// A gap is a break if it is this many times as long as two of the four around it.
const BREAK: f64 = 3.0;
/// The share of the time that breaks may take. A simulation's are costly steps, such as those that rebuild its
/// lists. In training, the forward pass is a break between the gradients' collectives.
pub const BREAKS_IN_MPI: f64 = 0.5;
pub const BREAKS_IN_TRAINING: f64 = 0.25;
/// Added to that share for the known marker, so that it does not flap.
const LEEWAY: f64 = 0.15;
/// The known marker gives way only to one that is this many times as frequent.
const KNOWN_BONUS: f64 = 1.5;
/// The same preference for a marker that ends in a wait, since ranks leave a wait together.
const WAIT_BONUS: f64 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepMarker {
    pub pair: [u16; 2],
    /// How often the pair comes in one step.
    pub stride: usize,
}

impl StepMarker {
    pub fn id(self) -> u32 {
        (u32::from(self.pair[0]) << 16 | u32::from(self.pair[1]))
            .rotate_left(self.stride as u32 - 1)
    }

    pub fn find(calls: &[Call], known: Option<Self>, breaks: f64) -> Option<Self> {
        let pairs = calls.windows(2).map(|two| [two[0].0, two[1].0]);
        let mut pairs = Vec::from_iter(pairs.zip(1..));
        pairs.sort_unstable();
        let groups = pairs.chunk_by(|one, next| one.0 == next.0);
        let mut groups = Vec::from_iter(groups.filter(|it| it.len() >= FEWEST));
        let is_known = |pair| known.is_some_and(|it| it.pair == pair);
        groups.sort_by_key(|it| (!is_known(it[0].0), std::cmp::Reverse(it.len())));
        let even = groups.into_iter().take(MOST_TRIED).filter_map(|group| {
            let (pair, places) = (group[0].0, Vec::from_iter(group.iter().map(|it| it.1)));
            let (bonus, leeway) = match known.filter(|it| it.pair == pair) {
                Some(known) => (
                    KNOWN_BONUS,
                    if known.stride == 1 { LEEWAY } else { -LEEWAY },
                ),
                None => (1.0, 0.0),
            };
            let stride = stride(calls, &places, breaks + leeway)?;
            let bonus = bonus
                * if pair[1] & CallSignatures::WAITS != 0 {
                    WAIT_BONUS
                } else {
                    1.0
                };
            Some((
                bonus * places.len() as f64 / stride as f64,
                Self { pair, stride },
            ))
        });
        Some(even.max_by(|one, other| one.0.total_cmp(&other.0))?.1)
    }
}

/// How many of the calls at `places` make a step, if they still come and do so evenly or in even bursts.
fn stride(calls: &[Call], places: &[usize], breaks_allowed: f64) -> Option<usize> {
    let lengths = Vec::from_iter(places.windows(2).map(|two| two[1] - two[0]));
    let alike = lengths.windows(2).filter(|two| two[0] == two[1]).count();
    let still_comes = calls.len() - places.last()? <= 4 * lengths.iter().max()?;
    (still_comes && alike * 2 >= lengths.len()).then_some(())?;

    let gaps = Vec::from_iter(
        places
            .windows(2)
            .map(|two| calls[two[1]].1 - calls[two[0]].1),
    );
    let is_break = |&at: &usize| {
        let around = &gaps[at.saturating_sub(2)..gaps.len().min(at + 3)];
        around.iter().filter(|&it| gaps[at] > BREAK * it).count() >= 2
    };
    let breaks = Vec::from_iter((1..gaps.len() - 1).filter(is_break));
    // One long break is a checkpoint, or the end of the start.
    let longest = breaks.iter().map(|&at| gaps[at]).fold(0.0, f64::max);
    let lost = breaks.iter().map(|&at| gaps[at]).sum::<f64>() - longest;
    if lost <= breaks_allowed * (gaps.iter().sum::<f64>() - longest) {
        return Some(1);
    }
    let mut bursts = Vec::from_iter(breaks.windows(2).map(|two| two[1] - two[0]));
    bursts.sort_unstable();
    let usual = bursts.chunk_by(usize::eq).max_by_key(|it| it.len())?;
    (usual.len() >= 2 && usual.len() * 3 >= bursts.len() * 2).then_some(usual[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In how many steps the marker is found, in calls that are written as letters. A dot is ten times a call's time.
    fn steps(text: &str) -> Option<usize> {
        let (mut calls, mut now) = (Vec::new(), 0.0);
        for letter in text.bytes() {
            now += if letter == b'.' { 10.0 } else { 1.0 };
            calls.extend((letter != b'.').then_some((u16::from(letter) << 1, now)));
        }
        let marker = StepMarker::find(&calls, None, BREAKS_IN_TRAINING)?;
        let marks = calls
            .windows(2)
            .filter(|it| [it[0].0, it[1].0] == marker.pair);
        Some(marks.count().div_ceil(marker.stride))
    }

    #[test]
    fn a_step_is_neither_a_loop_within_it_nor_what_comes_every_few() {
        let halo = "iswisw.ISWISW";
        let with_neighbour_lists = format!("{}xyxy..ISWISW", halo.repeat(9));
        assert_eq!(steps(&with_neighbour_lists.repeat(4)), Some(40));
        let layers = format!("{}{}.", "g".repeat(12), "gr".repeat(12));
        assert_eq!(steps(&layers.repeat(10)), Some(10));
        assert_eq!(steps(&"aaaa.".repeat(20)), Some(20));
    }

    #[test]
    fn a_checkpoint_and_a_slowdown_leave_the_marker_as_it_was() {
        let (fast, slow) = ("a.".repeat(10), "a......".repeat(10));
        assert_eq!(
            steps(&format!("a.{fast}{}{fast}", ".".repeat(99))),
            Some(20)
        );
        assert_eq!(steps(&format!("a.{fast}{slow}")), Some(20));
    }

    #[test]
    fn a_phase_that_is_over_and_calls_without_order_have_none() {
        assert_eq!(steps(&format!("{}cdefghijklmn", "ab".repeat(20))), None);
        let mut random = fastrand::Rng::with_seed(1);
        let requests = (0..500).flat_map(|_| ['r', random.char('a'..='f')]);
        assert_eq!(steps(&String::from_iter(requests)), None);
    }
}
