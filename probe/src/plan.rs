//! Who is tested with whom, and for how long. Nothing here does any I/O.

use std::collections::BTreeMap;
use std::time::Duration;

/// A congested test aims at this many times a pair's duration.
pub const CONGESTED: u32 = 4;
/// With an odd number of hosts one sits out each round, so it takes two to cover all.
pub const FEWEST_ROUNDS: usize = 2;
/// The time for the congested tests and their repeats, in multiples of a pair's duration.
const AFTER_PAIRS: u32 = 8 * CONGESTED;
const SHORTEST: Duration = Duration::from_millis(10);
/// One more than it takes to tell a host's fault from a pair's.
const REPEATS_PER_HOST: usize = 4;

/// At most `most` rounds of disjoint pairs, with no pair twice. With enough, they hold all pairs.
///
/// Two hosts meet in the round that is the sum of their numbers, modulo an odd number. Rounds are
/// taken in long strides, so that even the first few give each host peers from all over the list.
pub fn rounds(hosts: usize, most: usize) -> Vec<Vec<[usize; 2]>> {
    if hosts < 2 {
        return Vec::new();
    }
    let modulus = (hosts - 1) | 1;
    let near_golden = modulus * 618 / 1000..;
    let stride = near_golden.into_iter().find(|&it| gcd(it, modulus) == 1);
    let stride = stride.expect("numbers do not run out");
    let round = |number: usize| {
        let sum = number * stride % modulus;
        let pairs = (0..modulus).map(|one| match (sum + modulus - one) % modulus {
            // Whoever would meet itself meets the last host, if their number is even.
            other if other == one => [one, modulus],
            other => [one, other],
        });
        Vec::from_iter(pairs.filter(|&[one, other]| one < other && other < hosts))
    };
    (0..modulus.min(most)).map(round).collect()
}

fn gcd(one: usize, other: usize) -> usize {
    match other {
        0 => one,
        _ => gcd(other, one % other),
    }
}

/// How a rail spends its time. Limits count from its start.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Of one direction of a pair.
    pub duration: Duration,
    pub rounds_until: Duration,
    pub repeats_until: Duration,
    pub until: Duration,
}

impl Schedule {
    /// What a rail does not use goes to those after it.
    pub fn new(left: Duration, rails_left: usize, wanted: Duration) -> Self {
        let until = left / rails_left as u32;
        let duration = wanted.min((until / (2 * AFTER_PAIRS)).max(SHORTEST));
        let for_pairs = until.saturating_sub(duration * AFTER_PAIRS).max(until / 2);
        Self {
            duration,
            rounds_until: for_pairs * 7 / 8,
            repeats_until: for_pairs,
            until,
        }
    }
}

/// Picks the slow pairs to measure again, from a list with the worst first. Each host gets only a few
/// repeats, so that one slow host leaves time for another.
pub fn repeats(slow: impl IntoIterator<Item = [usize; 2]>) -> Vec<[usize; 2]> {
    let mut turns = BTreeMap::<usize, usize>::new();
    let has_turn = |pair: &[usize; 2]| {
        let is_free = pair
            .iter()
            .all(|it| turns.get(it) < Some(&REPEATS_PER_HOST));
        for &host in pair.iter().filter(|_| is_free) {
            *turns.entry(host).or_default() += 1;
        }
        is_free
    };
    slow.into_iter().filter(has_turn).collect()
}

/// How many messages each flow sends, if the busiest port has `flows` and should be busy for `time`.
pub fn volume(rate: u64, time: Duration, flows: usize, message_bytes: u32) -> u64 {
    const FEWEST: u64 = 8;
    let bytes = rate as f64 * time.as_secs_f64() / flows.max(1) as f64;
    (bytes as u64 / u64::from(message_bytes)).max(FEWEST)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn hosts_in(rounds: &[Vec<[usize; 2]>]) -> BTreeSet<usize> {
        rounds.iter().flatten().flatten().copied().collect()
    }

    #[test]
    fn all_pairs_meet_once_in_about_as_many_rounds_as_there_are_hosts() {
        for hosts in (2..=66).chain([255, 256, 257]) {
            let rounds = rounds(hosts, usize::MAX);
            assert_eq!(rounds.len(), hosts - 1 + hosts % 2);
            for round in rounds.chunks(1) {
                assert_eq!(round[0].len(), hosts / 2, "{hosts}");
                assert_eq!(hosts_in(round).len(), hosts / 2 * 2, "{hosts}");
            }
            let pairs = BTreeSet::from_iter(rounds.iter().flatten());
            assert_eq!(pairs.len(), hosts * (hosts - 1) / 2);
        }
        assert!(rounds(0, 64).is_empty() && rounds(1, 64).is_empty());
    }

    #[test]
    fn the_shortest_sample_covers_every_host() {
        for hosts in (2..300).chain([4095, 4096]) {
            let covered = hosts_in(&rounds(hosts, FEWEST_ROUNDS));
            assert_eq!(covered, BTreeSet::from_iter(0..hosts));
        }
    }

    #[test]
    fn a_sample_takes_each_host_to_every_leaf_switch() {
        for hosts in [256, 257, 1024] {
            let mut leaves = vec![BTreeSet::new(); hosts];
            for [one, other] in rounds(hosts, 64).into_iter().flatten() {
                leaves[one].insert(other / 32);
                leaves[other].insert(one / 32);
            }
            let fewest = leaves.iter().map(BTreeSet::len).min();
            assert!(fewest >= Some(hosts / 32 - 1), "{hosts}: {fewest:?}");
        }
    }

    #[test]
    fn the_default_budget_holds_all_pairs_of_64_hosts_on_8_rails() {
        let wanted = Duration::from_millis(200);
        let schedule = Schedule::new(Duration::from_secs(300), 8, wanted);
        assert_eq!(schedule.duration, wanted);
        assert!(63 * 2 * wanted < schedule.rounds_until);
    }

    #[test]
    fn a_small_budget_shortens_the_tests_and_leaves_time_for_each_kind() {
        for (seconds, rails) in [(0, 1), (1, 8), (10, 1), (10, 8), (3600, 2)] {
            let left = Duration::from_secs(seconds);
            let it = Schedule::new(left, rails, Duration::from_secs(1));
            assert!(it.rounds_until <= it.repeats_until && it.repeats_until <= it.until);
            assert!(it.until * rails as u32 <= left);
            let fits = it.duration * 3 * FEWEST_ROUNDS as u32 <= it.rounds_until
                && it.repeats_until + it.duration * AFTER_PAIRS <= it.until;
            assert!(fits || it.duration == SHORTEST, "{it:?}");
        }
    }

    #[test]
    fn each_of_two_slow_hosts_is_measured_again() {
        let slow = [0, 1]
            .into_iter()
            .flat_map(|it| (2..64).map(move |peer| [it, peer]));
        let hosts = Vec::from_iter(repeats(slow).into_iter().map(|[host, _]| host));
        assert_eq!(hosts, [0, 0, 0, 0, 1, 1, 1, 1]);
    }

    #[test]
    fn flows_share_a_ports_volume() {
        let second = Duration::from_secs(1);
        assert_eq!(volume(6400 << 16, second, 64, 1 << 16), 100);
        assert_eq!(volume(0, second, 0, 1 << 16), 8);
    }
}
