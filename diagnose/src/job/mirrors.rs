//! Finds the peers of queue pairs that have no address for them, as the kernel lists them.
//!
//! A peer has the same two queue-pair numbers, swapped. Identical hosts give out the same numbers,
//! so several queue pairs may match. Among those, the ends of a connection with no packets in
//! flight also mirror each other's sequence numbers. Those that are left over belong together.

use fabwrap_record::log::QpNumber;
use foldhash::HashMap;
use itertools::Itertools;

use super::End;

/// Its own and its peer's.
type Numbers = [QpNumber; 2];
/// Of the next packet that it sends, and of the next that it expects.
type Sequences = [u32; 2];

#[derive(Default)]
pub struct Mirrors<'a> {
    alike: HashMap<(Numbers, Sequences), Vec<End<'a>>>,
    left_over: HashMap<Numbers, Vec<End<'a>>>,
}

fn key(end: &End) -> Option<(Numbers, Sequences)> {
    let qp = end.qp;
    let remote = qp.description.remote.filter(|it| !it.has_address())?;
    let sequences = [qp.sendings.last()?.next, qp.expectations.last()?.next];
    Some((
        [qp.description.number, remote.number],
        sequences.map(|it| it.0),
    ))
}

fn swapped<T>([own, other]: [T; 2]) -> [T; 2] {
    [other, own]
}

fn is_own_mirror((numbers, sequences): (Numbers, Sequences)) -> bool {
    numbers[0] == numbers[1] && sequences[0] == sequences[1]
}

/// Libraries also connect queue pairs to themselves.
pub(super) fn may_be_loop(end: &End) -> bool {
    key(end).is_some_and(is_own_mirror)
}

impl<'a> Mirrors<'a> {
    pub(super) fn new(ends: &[End<'a>]) -> Self {
        let mut mirrors = Self::default();
        let keyed = || ends.iter().filter_map(|end| Some((key(end)?, *end)));
        for (key, end) in keyed() {
            mirrors.alike.entry(key).or_default().push(end);
        }
        for (key, end) in keyed() {
            if mirrors.is_left_over(key) {
                mirrors.left_over.entry(key.0).or_default().push(end);
            }
        }
        mirrors
    }

    fn exact(&self, (numbers, sequences): (Numbers, Sequences)) -> &[End<'a>] {
        let found = self.alike.get(&(swapped(numbers), swapped(sequences)));
        found.map_or(&[], Vec::as_slice)
    }

    fn is_left_over(&self, key: (Numbers, Sequences)) -> bool {
        let alike = self.alike[&key].len();
        match is_own_mirror(key) {
            true => alike % 2 == 1,
            false => self.exact(key).len() < alike,
        }
    }

    pub fn possible_peers(&self, end: &End<'a>) -> impl Iterator<Item = End<'a>> + use<'_, 'a> {
        let (key, own) = (key(end), end.qp);
        let exact = key.into_iter().flat_map(|key| self.exact(key));
        let left_over = key.filter(|&key| self.is_left_over(key));
        let left_over = left_over.and_then(|key| self.left_over.get(&swapped(key.0)));
        // Two that each mirror themselves cannot be peers: one would have received more than the other sent.
        let is_loop = may_be_loop(end);
        let left_over = left_over
            .into_iter()
            .flatten()
            .filter(move |it| !(is_loop && may_be_loop(it)));
        let all = exact.chain(left_over).copied();
        all.filter(move |it| !std::ptr::eq(it.qp, own))
    }

    /// If neither end has another choice.
    pub(super) fn peer(&self, end: &End<'a>) -> Option<End<'a>> {
        let only = |end: &End<'a>| self.possible_peers(end).exactly_one().ok();
        only(end).filter(|peer| only(peer).is_some_and(|back| std::ptr::eq(back.qp, end.qp)))
    }
}
