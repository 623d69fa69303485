//! Decides, for any transport, whether a link is slow beside comparable ones, and since when.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{STEADY_WINDOWS, Time};

use super::Link;
use super::comparison::{Group, Reading, groups, is_large};
use crate::job::ports::UsedPort;
use crate::statistics::median;

/// For large bursts. A link's lower bound is compared with the others' upper bound, so 1.5 times
/// slower shows as less.
const SLIGHTLY_SLOW: f64 = 1.35;
/// Slightly slow links on any hosts stand out if they are at most this share of the judged links.
const FEW: f64 = 0.02;

#[derive(Default)]
pub struct Slow {
    /// How many times slower than comparable links.
    pub times: f64,
    pub since: Time,
    /// How many windows were slow, and when enough had been to prove it.
    pub windows: usize,
    pub proved: Option<Time>,
    pub is_over: bool,
    /// Of the sends that the figures below are for.
    pub size: u64,
    pub is_read: bool,
    pub picoseconds_a_byte: u64,
    /// The same of comparable links, and of this one before it became slow.
    pub usual: u64,
    pub earlier: Option<u64>,
    pub is_noisy: bool,
    /// A test found its small messages late, whatever its rate.
    pub is_late: bool,
}

/// By index into `links`, which are of one step and transport: what has proved slow, and on the
/// same hosts what has begun to look so.
pub(super) fn judge<'a>(links: &[Link<'a>], ports: &[UsedPort<'a>]) -> BTreeMap<usize, Slow> {
    let transport = links[0].transport();
    let hosts = |index: usize| links[index].ends().map(|it| it.host);
    let tested = |index: usize| Some((index, links[index].source().tested_slowness()?));
    let mut found = Vec::from_iter((0..links.len()).filter_map(tested));
    for group in groups(links, ports) {
        // Most links need no closer look.
        let least = group.best() as f64 * transport.slow;
        // At a library's calls a time also holds the work of both CPUs.
        let slight = match links[0].messages() {
            Some(_) => BTreeSet::new(),
            None => standing_out(&group, links),
        };
        let candidates = group
            .judged
            .iter()
            .map(|&index| match slight.contains(&index) {
                true => (index, STEADY_WINDOWS),
                false => (index, group.count_above(index, least)),
            });
        let candidates = Vec::from_iter(candidates.filter(|&(_, windows)| windows > 0));
        let slowness = |&(index, _): &(usize, usize)| {
            let threshold =
                |it: &Reading| match slight.contains(&index) && is_large(it.usual_size, it.usual) {
                    true => SLIGHTLY_SLOW,
                    false => transport.slow,
                };
            Some((index, slowness(&group.readings(index), threshold)?))
        };

        let proved = candidates
            .iter()
            .filter(|(_, windows)| *windows >= STEADY_WINDOWS)
            .filter_map(slowness);
        let proved = Vec::from_iter(proved.filter(|(_, slow)| slow.proved.is_some()));
        let lasting = proved.iter().filter(|(_, slow)| !slow.is_over);
        let blamed = BTreeSet::from_iter(lasting.flat_map(|&(index, _)| hosts(index)));
        let near = candidates
            .iter()
            .filter(|&&(index, _)| hosts(index).iter().any(|it| blamed.contains(it)));
        found.extend(
            near.filter_map(slowness)
                .filter(|(_, slow)| slow.proved.is_none()),
        );
        found.extend(proved);
    }
    // Of a link's sends and its reads, the worse comes last and stays.
    found.sort_by_key(|(_, it)| (it.proved.is_some(), !it.is_over, it.times as u64));
    found.into_iter().collect()
}

/// The links that are slightly slow, if that sets them apart. Where a job's own traffic interferes,
/// as when requests queue behind the data of the other direction, many links are slightly slow now
/// and then.
fn standing_out(group: &Group, links: &[Link]) -> BTreeSet<usize> {
    let all = group.ever_slower(SLIGHTLY_SLOW);
    let hosts = |&(index, _): &(usize, bool)| links[index].ends().map(|it| it.host);
    let is_one_fault = |host| {
        let spares_some = group
            .judged
            .iter()
            .any(|&it| !hosts(&(it, true)).contains(&host));
        spares_some && all.iter().all(|it| it.1 && hosts(it).contains(&host))
    };
    let stands_out = all.len() as f64 <= FEW * group.judged.len() as f64
        || hosts(&all[0]).into_iter().any(is_one_fault);
    all.iter().filter(|_| stands_out).map(|it| it.0).collect()
}

/// From the first run of slow windows that is long enough, or else from one that has just begun. One
/// fast reading shows that a window was only unlucky, since a slow path holds up every burst.
fn slowness(readings: &[Reading], threshold: impl Fn(&Reading) -> f64) -> Option<Slow> {
    let is_above = |it: &Reading, by: &Reading| {
        it.window.at_least as f64 >= by.usual as f64 * threshold(by)
            && it.window.at_least >= by.usual.saturating_add(by.detour)
    };
    let is_slow = |it: &Reading| is_above(it, it);
    // Fast beyond doubt. Much of a smaller burst's time is latency, which makes a large one look
    // fast for each byte. So this compares the whole times of the two bursts.
    let is_fast = |it: &Reading| {
        it.window.at_least as f64 * (it.window.size as f64)
            < it.usual as f64 * it.usual_size as f64 * threshold(it)
    };
    // Latency may hide a low rate in a smaller burst, which then has to be fast by the larger one's reference.
    let refutes =
        |it: &Reading, slow: &Reading| it.window.size >= slow.window.size || !is_above(it, slow);

    let (mut run, mut is_proved, mut sound_since) = (Vec::<Reading>::new(), false, 0);
    for window in readings.chunk_by(|one, other| one.window.end == other.window.end) {
        let slow = window.iter().rfind(|it| is_slow(it));
        // It takes a fast reading to outweigh a slow one of the same window.
        let is_sound = |it: &&Reading| slow.map_or(!is_slow(it), |_| is_fast(it));
        let is_refuted =
            |slow: &Reading| window.iter().filter(is_sound).any(|it| refutes(it, slow));
        if slow.into_iter().chain(run.last()).any(is_refuted) {
            sound_since += 1;
            run.retain(|_| is_proved);
        } else if let Some(&slow) = slow.filter(|it| it.window.blames_path) {
            run.push(slow);
            (is_proved, sound_since) = (run.len() >= STEADY_WINDOWS, 0);
        } else if slow.is_some() {
            run.retain(|_| is_proved);
        }
    }
    let first = run.first()?.window;
    let size = run.iter().map(|it| it.window.size).max()?;
    let typical = || run.iter().filter(|it| it.window.size == size);
    let own = median(typical().map(|it| it.window.at_least).collect())?;
    let usual = median(typical().map(|it| it.usual).collect())?;
    // Smaller bursts take longer for each byte, so they too can show that it was faster.
    let earlier = [size / 2, 0].into_iter().find_map(|least| {
        let before = readings.iter().map(|it| it.window);
        let before = before.filter(|it| it.end < first.end && it.size >= least);
        median(before.map(|it| it.at_most).collect()).filter(|&it| it < own / 3 * 2)
    });
    let outliers = typical().filter(|it| it.window.at_least.abs_diff(own) > own / 3);
    Some(Slow {
        times: own as f64 / usual as f64,
        since: first.end,
        windows: run.len(),
        proved: run.get(STEADY_WINDOWS - 1).map(|it| it.window.end),
        is_over: sound_since >= STEADY_WINDOWS,
        size,
        is_read: first.is_read,
        picoseconds_a_byte: own,
        usual,
        earlier,
        is_noisy: outliers.count() * 3 > typical().count(),
        is_late: false,
    })
}
