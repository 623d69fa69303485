//! `gpu-throttled`: heat, a power fault or a lower power limit holds a GPU's clock below its peers'.

use fabwrap_record::log::{CLOCK_WINDOW, GpuClock, Throttle};

use super::{Course, Occasion, Trouble};
use crate::job::gpus::HostGpu;
use crate::rules::prelude::*;

pub const RULE: Rule = Rule::new("gpu-throttled", Domain::Node, 57, Signal::Gpus).causes(&[
    causes(&[SlowRank], SomeHosts, Always),
    causes(&[LateSteps, SlowWork], Anywhere, Always),
]);

/// A GPU is slow below this share of its peers' clock. They wait for it, and so have the power to run
/// a little faster than usual.
const BESIDE_PEERS: f64 = 0.85;
/// The same, of its highest clock, when all are slowed. Healthy GPUs under load keep about three quarters.
const ALONE: f64 = 0.65;
/// More than two windows, since the agent logs a window's clock only at its end.
const SHORTEST: Duration = CLOCK_WINDOW.saturating_mul(3);
/// A slowdown that is over still matters if it took this share of the time watched.
const COSTLY: f64 = 0.1;

const MOST_PEERS: usize = 31;

/// What is usual among this job's GPUs of one model.
pub(super) struct Usual<'g> {
    /// A sample of those with the usual power limit.
    peers: Vec<&'g HostGpu<'g>>,
    watts: Option<u64>,
}

/// A period in which a GPU was slowed.
struct SlowPeriod {
    from: Time,
    until: Time,
    clock: GpuClock,
    throttle: Throttle,
    /// Absent if no peer worked without a slowdown.
    peers_megahertz: Option<u64>,
}

impl<'g> Usual<'g> {
    pub fn of(same_model: &[&'g HostGpu<'g>]) -> Self {
        let used = || same_model.iter().copied().filter(|it| it.is_in_use());
        let watts = median(
            used()
                .filter_map(|it| it.facts().most_watts.map(u64::from))
                .collect(),
        );
        let peers = used().filter(|it| !has_lower_limit(it, watts));
        let peers = peers.step_by(used().count() / MOST_PEERS + 1).collect();
        Self { peers, watts }
    }

    /// Clocks follow the work, so only those of the same time compare. Hosts' clocks differ by less than a window.
    fn megahertz_at(&self, at: Time) -> Option<u64> {
        let clocks = self
            .peers
            .iter()
            .filter_map(|it| it.log.clock_at(at + CLOCK_WINDOW));
        let sound = clocks.filter(|it| !it.is_idle() && it.slowdown().is_none());
        median(sound.map(|it| it.megahertz.into()).collect())
    }
}

/// A power cap by itself is no fault: the GPU with the most work reaches it first.
fn has_lower_limit(gpu: &HostGpu, usual: Option<u64>) -> bool {
    let both = gpu.facts().most_watts.zip(usual);
    both.is_some_and(|(own, usual)| u64::from(own) < usual * 9 / 10)
}

fn periods(gpu: &HostGpu, usual: &Usual, end: Time) -> Vec<SlowPeriod> {
    let (clocks, is_limited) = (&gpu.log.clocks, has_lower_limit(gpu, usual.watts));
    let ends = clocks.iter().skip(1).map(|it| it.0).chain([end]);
    let periods = clocks
        .iter()
        .zip(ends)
        .filter_map(|(&(from, clock), until)| {
            let capped = (is_limited && !clock.is_idle()).then_some(Throttle::PowerCap);
            let throttle = clock.slowdown().or(capped)?;
            let peers_megahertz = usual.megahertz_at(from);
            let least = match peers_megahertz {
                Some(peers) => peers as f64 * BESIDE_PEERS,
                None => f64::from(gpu.facts().most_megahertz?) * ALONE,
            };
            (f64::from(clock.megahertz) < least).then_some(SlowPeriod {
                from,
                until,
                clock,
                throttle,
                peers_megahertz,
            })
        });
    periods.collect()
}

fn length(periods: &[SlowPeriod]) -> Duration {
    periods.iter().map(|it| it.until.since(it.from)).sum()
}

pub(super) fn trouble(gpu: &HostGpu, usual: &Usual, occasion: Occasion) -> Option<Trouble> {
    let (node, facts) = (gpu.node.log, gpu.facts());
    let end = node.gpus.silent_since.unwrap_or(node.last_heard);
    let periods = periods(gpu, usual, end);
    let (since, lasted) = (periods.first()?.from, length(&periods));
    let &SlowPeriod {
        until,
        clock,
        throttle,
        peers_megahertz,
        ..
    } = periods.last()?;
    // The other throttles come for moments, as when a clock changes.
    let is_persistent = occasion == Occasion::Check && throttle == Throttle::PowerBrake;
    if (lasted < SHORTEST && !is_persistent) || !gpu.is_in_use() {
        return None;
    }
    // Only the latest changes of clock are kept.
    let (watched, goes_on) = (end.since(gpu.log.clocks[0].0), until == end);
    let last_run = periods
        .chunk_by(|one, next| one.until == next.from)
        .next_back()?;
    // Short slowdowns throughout a long run add up, too.
    let matters = is_persistent
        || lasted >= watched.mul_f64(COSTLY)
        || (goes_on && length(last_run) >= SHORTEST);

    let (reference, whose) = match peers_megahertz {
        Some(peers) => (peers, "its peers run at"),
        None => (facts.most_megahertz?.into(), "its highest clock is"),
    };
    let (words, advice) = match throttle {
        Throttle::Thermal => (
            "overheated and slowed down",
            "check its cooling: fans, air flow, heat sink or coolant",
        ),
        Throttle::PowerBrake => (
            "slowed down under the power brake",
            "check the host's power supplies and the GPU's power cables",
        ),
        Throttle::Hardware => (
            "got a hardware slowdown",
            "check its cooling, and the host's power supplies",
        ),
        Throttle::PowerCap | Throttle::Idle => (
            "had a lower power limit than the other GPUs",
            "give it the others' power limit",
        ),
    };
    let heat = clock
        .celsius
        .map_or(String::new(), |it| format!(" and {it} C"));
    let [own, reference] = [clock.megahertz.into(), reference].map(text::thousands);
    let mut details = vec![format!(
        "it ran at {own} MHz{heat}; {whose} {reference} MHz"
    )];
    details.extend((!is_persistent).then(|| {
        format!(
            "slowed for {} of {}",
            text::duration(lasted),
            text::duration(watched)
        )
    }));
    let limits = facts
        .most_watts
        .zip(usual.watts)
        .filter(|_| throttle == Throttle::PowerCap);
    details.extend(
        limits.map(|(own, usual)| format!("its power limit is {own} W, and theirs {usual} W")),
    );
    Some(Trouble {
        rule: RULE,
        level: Level::suspect_or_note(matters),
        words: words.into(),
        details,
        when: [since, until],
        course: if goes_on {
            Course::Lasting
        } else {
            Course::Passed
        },
        advice: advice.into(),
        // A site may have set it so.
        drains: throttle != Throttle::PowerCap,
    })
}
