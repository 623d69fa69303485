//! Finds the ranks that the others wait for.
//!
//! Whatever calls tie the ranks together, all end up waiting for the slowest, which waits least.
//! The time that even the slowest waits is the transfer itself.

use std::ops::Range;
use std::time::Duration;

use fabwrap_record::log::Time;

use super::{ALWAYS, Shares, StepTimes};
use crate::job::Member;

const SHORTEST: Duration = Duration::from_secs(6);
/// The shortest final part of a run that is judged by itself. Anything shorter may be a phase of the program.
const SHORTEST_END: Duration = Duration::from_secs(120);
const FEWEST_CALLS: u64 = 20;
/// Shares of the time. A CPU that waits less for its GPU than others may still be ahead of it, so that takes more.
const LEAST_COST: f64 = 0.08;
const LEAST_COST_ON_GPU: f64 = 0.4;
/// Any rank is late for this share of its time, which must not add up over thousands.
const JITTER: f64 = 0.003;

/// The share of its time for which a rank is held up, the rank, and all its shares.
type Held<'a> = (f64, &'a Member<'a>, Shares);

/// All ranks' shares in one period.
pub struct Waits<'a> {
    /// By how long they are held up, the least first.
    ranks: Vec<Held<'a>>,
}

pub struct Lateness<'a> {
    pub ranks: Vec<&'a Member<'a>>,
    /// The share of its time that the job would save if they were like the rest.
    pub cost: f64,
    /// They take turns: each is the last in some steps.
    pub is_by_turns: bool,
    pub is_on_gpu: bool,
    /// The shares of the rank that is most late, and the share for which the others wait.
    pub own: Shares,
    pub usual: f64,
}

fn upper_median(values: impl Iterator<Item = f64>) -> f64 {
    let mut all = Vec::from_iter(values);
    let middle = all.len() / 2;
    *all.select_nth_unstable_by(middle, f64::total_cmp).1
}

impl<'a> Waits<'a> {
    /// `None` unless all of at least two ranks run one program and were seen then.
    pub fn of(members: &'a [Member<'a>], period: &Range<Time>) -> Option<Self> {
        let program = members.get(1)?.program();
        // Nodes log at different times, and a pause that only some have logged would set the others apart.
        let logged = |it: &Member| Some(it.node.time(it.process.time.marks.last()?.at));
        let period = &(period.start..period.end.min(members.iter().map(logged).min()??));
        let shares =
            |it: &'a Member| Some((it, it.shares(period).filter(|_| it.program() == program)?));
        let all: Vec<_> = members.iter().map(shares).collect::<Option<_>>()?;
        // While one rank evaluates or saves a checkpoint the rest wait, which does not make it slow at its steps.
        let common = all.iter().map(|it| it.1.paused).fold(1.0, f64::min);
        let held = |(rank, it): (_, Shares)| (it.in_calls() + it.paused - common, rank, it);
        let mut ranks = Vec::from_iter(all.into_iter().map(held));
        ranks.sort_by(|one, other| one.0.total_cmp(&other.0));
        Some(Self { ranks })
    }

    pub fn typical(&self, of: impl Fn(&Shares) -> f64) -> f64 {
        upper_median(self.ranks.iter().map(|it| of(&it.2)))
    }

    /// A manager that waits for any of its workers is not held up by them.
    fn usual(&self) -> f64 {
        self.typical(|it| it.waiting + it.gpu)
    }

    fn steady_cost(&self) -> f64 {
        (self.usual() - self.ranks[0].0).max(0.0)
    }

    /// Several may be late in one step, so the sum is bounded by what the ranks wait.
    fn cost_of_turns(&self) -> f64 {
        let sum: f64 = self
            .ranks
            .iter()
            .map(|it| (it.2.late - JITTER).max(0.0))
            .sum();
        sum.min(self.usual() + sum / self.ranks.len() as f64)
    }

    /// The shares of the time that go to waiting for late ranks, and to the transfer itself.
    pub fn split(&self) -> [f64; 2] {
        let (steady, turns) = (self.steady_cost(), self.cost_of_turns());
        let in_calls = self.typical(|it| it.in_calls() + it.late);
        let late = steady.max(turns);
        [late, (in_calls - late).max(0.0)]
    }

    pub fn lateness(&self) -> Option<Lateness<'a>> {
        let (steady, turns) = (self.steady_cost(), self.cost_of_turns());
        let is_by_turns = turns > steady;
        let mean_late =
            self.ranks.iter().map(|it| it.2.late).sum::<f64>() / self.ranks.len() as f64;
        let (late, rest): (Vec<&Held>, Vec<&Held>) =
            self.ranks.iter().partition(|it| match is_by_turns {
                true => it.2.late >= mean_late / 2.0,
                false => it.0 <= self.ranks[0].0 + steady / 3.0,
            });
        let (own, is_on_gpu) = (
            late.first()?.2,
            self.typical(|it| it.gpu - it.waiting) > 0.0,
        );

        // The more ranks there are, the less the luckiest of them seems to wait.
        let deviations = 1.0 + (2.0 * (self.ranks.len() as f64).ln()).sqrt();
        let chance = deviations * 0.5 / (own.glances as f64).sqrt();
        let (cost, least) = (
            steady.max(turns),
            if is_on_gpu {
                LEAST_COST_ON_GPU
            } else {
                LEAST_COST
            },
        );
        // A rank that never synchronises with its GPU waits unseen, for room to launch.
        let gpu_calls = |it: &&Held| it.1.process.call_totals.map_or(0, |it| it.gpu_calls);
        let waits_unseen =
            late.iter().map(gpu_calls).min() < rest.iter().map(gpu_calls).min().map(|it| it / 2);
        let is_clear = cost >= least + chance
            && own.length.mul_f64(1.0 - own.paused) >= SHORTEST
            && own.calls >= FEWEST_CALLS
            && !(is_on_gpu && (waits_unseen || late.len() > (self.ranks.len() / 4).max(1)));
        is_clear.then(|| Lateness {
            ranks: late.iter().map(|it| it.1).collect(),
            cost,
            is_by_turns,
            is_on_gpu,
            own,
            usual: self.usual(),
        })
    }
}

impl<'a> Lateness<'a> {
    /// Over the whole run from its first `steps` or, if it is markedly worse there, over its last half, quarter and so on.
    pub fn of(members: &'a [Member<'a>], steps: Option<&StepTimes>, until: Time) -> Option<Self> {
        let start = steps.map_or(ALWAYS.start, |it| it.windows[0].start());
        let whole = members.first()?.shares(&(start..until))?;
        let lengths = std::iter::successors(Some(whole.length / 2), |&it| Some(it / 2));
        let ends = lengths.take_while(|&it| it >= SHORTEST_END);
        let starts = ends.map(|it| whole.since + (whole.length - it));
        let periods = [start].into_iter().chain(starts).map(|it| it..until);
        let all = Vec::from_iter(periods.filter_map(|it| Waits::of(members, &it)?.lateness()));
        let worst = all.iter().map(|it| it.cost).fold(0.0, f64::max);
        all.into_iter().find(|it| it.cost >= worst * 0.8)
    }
}
