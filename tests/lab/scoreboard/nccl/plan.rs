//! Draws what a run is: its ranks, its collectives, and its fault or healthy look-alike.

use std::collections::BTreeSet;

use fastrand::Rng;
use strum::IntoStaticStr;

use super::score::{Due, Truth};

/// The modes of tests/gpu's `train`.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    GpuHang,
    CpuStuck,
    LoaderStuck,
    Skip,
    OtherCount,
    OtherType,
    OtherCollective,
    OtherOrder,
    CpuSlow,
    GpuSlow,
    Eval,
    GraphReplay,
    LateStart,
    SideTransfer,
}

/// Any twenty runs in a row have these.
const MODES: [Mode; 20] = {
    use Mode::*;
    [
        GpuHang,
        CpuStuck,
        Eval,
        GpuHang,
        Skip,
        CpuSlow,
        GpuHang,
        GraphReplay,
        OtherCount,
        LoaderStuck,
        GpuHang,
        OtherOrder,
        LateStart,
        GpuHang,
        OtherType,
        GpuSlow,
        CpuStuck,
        SideTransfer,
        GpuHang,
        OtherCollective,
    ]
};

/// Twice as many bytes take a second channel. At most other sizes the job runs on, with wrong values.
const BYTES_THAT_HANG_IF_DOUBLED: u32 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Ring,
    Tree,
    Grouped,
    WithBroadcasts,
    /// Of two rows.
    Grid,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    pub mode: Mode,
    pub ranks: u32,
    /// Whether each two ranks talk through shared memory. Otherwise NCCL takes every rank for a host.
    pub shares_hosts: bool,
    pub uses_rdma: bool,
    pub shape: Shape,
    pub bytes: u32,
    /// The CUDA call in which a rank waits, as `train --wait` names it.
    pub wait: &'static str,
    pub sync_every: u32,
    pub only_first_syncs: bool,
    pub has_logger: bool,
    pub has_static_runtime: bool,
    pub culprit: u32,
    pub at_step: u32,
    pub has_events: bool,
}

impl Mode {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// None if it is healthy.
    pub fn rule(self) -> Option<&'static str> {
        use Mode::*;
        match self {
            GpuHang => Some("gpu-stuck"),
            CpuStuck | LoaderStuck => Some("rank-stuck"),
            Skip | OtherCount | OtherType | OtherCollective | OtherOrder => Some("diverged-ranks"),
            CpuSlow | GpuSlow => Some("straggler"),
            Eval | GraphReplay | LateStart | SideTransfer => None,
        }
    }

    pub fn is_slowness(self) -> bool {
        matches!(self, Self::CpuSlow | Self::GpuSlow)
    }

    /// The lab's links are slow, so only a job that soon stands still can afford large messages.
    fn sizes(self) -> &'static [u32] {
        match self {
            Self::GpuHang | Self::CpuStuck | Self::LoaderStuck => {
                &[4, 32 << 10, 256 << 10, 4 << 20]
            }
            Self::OtherCount | Self::OtherType => &[BYTES_THAT_HANG_IF_DOUBLED],
            Self::CpuSlow | Self::GpuSlow => &[4, 32 << 10],
            _ => &[4, 32 << 10, 256 << 10],
        }
    }

    fn shapes(self, ranks: u32) -> &'static [Shape] {
        use Shape::*;
        match self {
            // In a group or a tree the doubled size need not change the channels.
            Self::OtherCount | Self::OtherType => &[Ring, WithBroadcasts],
            // In a row of two, neither rank is the odd one.
            Self::Skip | Self::OtherCollective | Self::OtherOrder => {
                &[Ring, Grouped, WithBroadcasts]
            }
            // `train` does not split a non-blocking communicator.
            _ if self == Self::LateStart || ranks % 2 == 1 => {
                &[Ring, Ring, Tree, Grouped, WithBroadcasts]
            }
            _ => &[Ring, Ring, Tree, Grouped, WithBroadcasts, Grid],
        }
    }
}

fn pick<T: Copy>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.u32(..choices.len() as u32) as usize]
}

fn one_in(dice: &mut Rng, runs: u32) -> bool {
    dice.u32(..runs) == 0
}

impl Plan {
    pub fn draw(seed: u32, number: u32, has_events: bool) -> Self {
        let dice = &mut Rng::with_seed(u64::from(seed) << 32 | u64::from(number)).fork();
        let mode = MODES[number as usize % MODES.len()];
        let (ranks, bytes) = (dice.u32(3..=8), pick(dice, mode.sizes()));
        Self {
            mode,
            ranks,
            shares_hosts: one_in(dice, 3),
            uses_rdma: dice.bool(),
            shape: pick(dice, mode.shapes(ranks)),
            bytes,
            wait: pick(
                dice,
                &["stream", "stream", "device", "event", "memcpy", "item"],
            ),
            sync_every: pick(dice, &[1, 5]),
            only_first_syncs: one_in(dice, 3),
            has_logger: one_in(dice, 4),
            has_static_runtime: one_in(dice, 5),
            culprit: dice.u32(..ranks),
            at_step: if bytes > 1 << 20 { 1 } else { dice.u32(2..=6) },
            has_events,
        }
    }

    pub fn truth(&self) -> Truth {
        let Some(rule) = self.mode.rule() else {
            return Truth::Healthy;
        };
        let hides_in_host = self.mode == Mode::GpuHang && self.shares_hosts && !self.has_events;
        let is_suspect =
            |&rank: &u32| rank == self.culprit || (hides_in_host && rank / 2 == self.culprit / 2);
        Truth::Fault {
            rule: rule.into(),
            culprit: self.culprit,
            suspects: (0..self.ranks).filter(is_suspect).collect(),
            due: match self.mode {
                Mode::GpuSlow if !self.has_events => Due::Never,
                mode if mode.is_slowness() => Due::Eventually,
                _ => Due::SoonAfterIdle,
            },
        }
    }
}

pub fn check_plans() {
    let plans = |seed| Vec::from_iter((1..=40).map(|number| Plan::draw(seed, number, false)));
    assert_eq!(plans(1), plans(1));
    assert_ne!(plans(1), plans(2));
    let all: Vec<_> = (1..=30).flat_map(plans).collect();
    let hangs = all.iter().filter(|plan| plan.mode == Mode::GpuHang);
    let places = BTreeSet::from_iter(hangs.map(|plan| (plan.ranks, plan.culprit)));
    assert_eq!(places.len(), (3..=8).sum::<usize>());
    assert!(
        all.iter()
            .all(|plan| plan.shape != Shape::Grid || plan.ranks % 2 == 0)
    );
}
