//! Where the job's time went, and how long its steps took.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_diagnose::Job;
use fabwrap_diagnose::job::{Member, RankId};
use fabwrap_diagnose::model::time::{ALWAYS, Breakdown, StepTimes};
use fabwrap_diagnose::text::{self, count, percent};
use fabwrap_record::log::Time;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

/// For the summary: how many calls it names, and the smallest share of the time that it mentions.
const MOST_CALLS: usize = 3;
const LEAST: f64 = 0.005;

/// Of the ranks that call MPI, NCCL or Gloo, while that library was up. Shares are from 0 to 1.
#[derive(Serialize, JsonSchema)]
pub struct TimeSpent {
    /// The median step, or null if the job has no rhythm.
    pub step_milliseconds: Option<f64>,
    /// Mean steps over the job's life, ever more sparsely with age.
    pub steps: Vec<StepTime>,
    /// Of all ranks together.
    pub shares: Option<Shares>,
    /// The costliest first.
    pub calls: Vec<CallShare>,
    /// How many CPUs the average rank kept busy, with its children.
    cpus: Option<f64>,
    /// The most resident bytes of any rank.
    peak_memory: Option<u64>,
    #[serde(skip)]
    pub step_count: u64,
    #[serde(skip)]
    pub ranks: Vec<RankTime>,
    /// The same in a few lines.
    #[serde(skip)]
    pub lines: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct StepTime {
    /// The end of the steps that it is the mean of.
    pub at: Time,
    pub milliseconds: f64,
    #[serde(skip)]
    pub since: Time,
    #[serde(skip)]
    pub nanoseconds: u64,
}

/// They add up to 1.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Shares {
    pub compute: f64,
    /// With waiting for peers.
    pub communication: f64,
    pub io: f64,
    /// Asleep outside calls or, without `--nccl-events`, waiting for the GPU.
    pub other: f64,
}

#[derive(Serialize, JsonSchema)]
pub struct CallShare {
    pub name: String,
    pub share: f64,
}

pub struct RankTime {
    pub id: RankId,
    pub shares: Option<Shares>,
    pub length: Duration,
    pub cpus: Option<f64>,
    pub peak_memory: Option<u64>,
}

fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

pub fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

impl From<Breakdown> for Shares {
    fn from(it: Breakdown) -> Self {
        [it.compute, it.communication, it.io, it.other].into()
    }
}

impl From<[f64; 4]> for Shares {
    fn from(parts: [f64; 4]) -> Self {
        let [compute, communication, io, other] = parts.map(rounded);
        Self {
            compute,
            communication,
            io,
            other,
        }
    }
}

impl Shares {
    /// With their keys in JSON.
    pub fn parts(self) -> [(&'static str, f64); 4] {
        [
            ("compute", self.compute),
            ("communication", self.communication),
            ("io", self.io),
            ("other", self.other),
        ]
    }

    pub fn words(self) -> String {
        let [compute, communication, io, other] = self.parts().map(|it| percent(it.1));
        format!("computing {compute}, communication {communication}, I/O {io}, other {other}")
    }
}

impl RankTime {
    fn new(rank: &Member) -> Self {
        let cpu = rank.cpu_time();
        Self {
            id: rank.id,
            shares: rank.breakdown().map(Into::into),
            length: rank.shares(&ALWAYS).map_or(Duration::ZERO, |it| it.length),
            cpus: (!cpu.sampled.is_zero()).then(|| cpu.ran.div_duration_f64(cpu.sampled)),
            peak_memory: Some(rank.process.usage.resident).filter(|&it| it > 0),
        }
    }
}

impl TimeSpent {
    pub(super) fn new(job: &Job) -> Self {
        let (ranks, steps) = (
            Vec::from_iter(job.ranks.iter().map(RankTime::new)),
            StepTimes::of_job(job),
        );
        let seconds: f64 = ranks.iter().map(|it| it.length.as_secs_f64()).sum();
        let part = |index: usize| {
            let each = ranks
                .iter()
                .filter_map(|it| Some(it.shares?.parts()[index].1 * it.length.as_secs_f64()));
            each.sum::<f64>() / seconds
        };
        let cpus = Vec::from_iter(ranks.iter().filter_map(|it| it.cpus));
        let windows = steps.iter().flat_map(|it| &it.windows).map(|it| StepTime {
            at: it.end,
            milliseconds: milliseconds(it.steps.mean),
            since: it.end - it.weight,
            nanoseconds: it.steps.mean,
        });
        let mut time = Self {
            step_milliseconds: steps.as_ref().map(|it| milliseconds(it.median())),
            steps: windows.collect(),
            shares: (seconds > 0.0).then(|| std::array::from_fn(part).into()),
            calls: calls(job),
            cpus: (!cpus.is_empty()).then(|| rounded(cpus.iter().sum::<f64>() / cpus.len() as f64)),
            peak_memory: ranks.iter().filter_map(|it| it.peak_memory).max(),
            step_count: steps.as_ref().map_or(0, StepTimes::count),
            ranks,
            lines: Vec::new(),
        };
        time.lines = time.summary(job, steps.map(|it| it.median()));
        time
    }

    fn summary(&self, job: &Job, step: Option<u64>) -> Vec<String> {
        let unseen = || {
            (!job.ranks.is_empty())
                .then(|| "not measured: that takes calls of MPI, NCCL or Gloo".into())
        };
        let step = match step {
            Some(it) => format!(
                "a step takes {}, over about {}",
                text::step(it),
                count(self.step_count, "step")
            ),
            None => "no steps were found: the calls do not repeat regularly".into(),
        };
        let calls = self
            .calls
            .iter()
            .take(MOST_CALLS)
            .filter(|it| it.share >= LEAST);
        let calls = calls
            .map(|it| format!("{} {}", it.name, percent(it.share)))
            .join(", ");
        let waits_for_gpu = |it: &Member| {
            it.kernel_times().is_none() && it.node.log.calls.as_ref().is_some_and(|it| it.uses_nccl)
        };
        let lines = [
            self.shares.map(Shares::words).or_else(unseen),
            job.ranks.iter().any(waits_for_gpu).then(|| {
                "that is the CPUs' time, with waits for the GPU as other; --nccl-events gives the GPUs'".into()
            }),
            self.spread(job),
            (!calls.is_empty()).then(|| format!("the costliest calls: {calls}")),
            job.nodes
                .iter()
                .any(|it| it.log.calls.is_some())
                .then_some(step),
            Some(self.usage(job)).filter(|it| !it.is_empty()),
        ];
        lines.into_iter().flatten().collect()
    }

    fn spread(&self, job: &Job) -> Option<String> {
        let all = self
            .ranks
            .iter()
            .filter_map(|it| Some((it.shares?.communication, it.id)));
        let (least, most) = all
            .minmax_by(|one, other| one.0.total_cmp(&other.0))
            .into_option()?;
        let words = |(share, rank)| format!("{} on {}", percent(share), job.rank_list([rank]));
        (most.0 - least.0 >= 2.0 * LEAST).then(|| {
            format!(
                "communication goes from {} to {}",
                words(least),
                words(most)
            )
        })
    }

    fn usage(&self, job: &Job) -> String {
        let largest = self
            .ranks
            .iter()
            .find(|it| it.peak_memory == self.peak_memory);
        let parts = [
            self.cpus
                .map(|it| format!("a rank keeps {it:.2} CPUs busy")),
            (self.peak_memory.zip(largest)).map(|(bytes, it)| {
                format!(
                    "peak memory is {} on {}",
                    text::size(bytes),
                    job.rank_list([it.id])
                )
            }),
        ];
        parts.into_iter().flatten().join("; ")
    }
}

fn calls(job: &Job) -> Vec<CallShare> {
    let (mut total, mut sums) = (0.0, BTreeMap::<&str, f64>::new());
    for calls in job.nodes.iter().filter_map(|it| it.log.calls.as_ref()) {
        total += calls.total as f64;
        for (name, time) in &calls.functions {
            *sums.entry(name).or_default() += *time as f64;
        }
    }
    let sorted = sums
        .into_iter()
        .sorted_by(|one, other| other.1.total_cmp(&one.1));
    let share = |(name, time): (&str, f64)| CallShare {
        name: name.into(),
        share: rounded((time / total.max(1.0)).min(1.0)),
    };
    sorted.map(share).filter(|it| it.share > 0.0).collect()
}
