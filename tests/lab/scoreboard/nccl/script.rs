//! Turns a plan into a script for the lab.

use std::fmt;

use super::plan::{Mode, Plan, Shape};
use super::score::{Due, IDLE_SECONDS, Truth};

/// How long a look-alike lasts: as long as a verdict on a hang may take.
const HEALTHY_SECONDS: u32 = IDLE_SECONDS + 10;
/// What a slow rank adds to each step. It must outlast a collective, which grows with the ranks on emulated CPUs.
const SLOW_MILLISECONDS_PER_RANK: u32 = 175;
/// How long after a fault the script waits for its finding.
const SECONDS_FOR_SLOWNESS: u32 = 50;
const SECONDS_FOR_A_HANG: u32 = IDLE_SECONDS + 15;

impl Plan {
    fn steps(&self) -> u32 {
        match self.mode {
            Mode::CpuSlow | Mode::GpuSlow => 200,
            // The peers take the next collective's data for the missing one, so these hang only at the end.
            Mode::Skip | Mode::OtherCollective => self.at_step + 2,
            mode if mode.rule().is_none() => self.at_step + 3,
            // Ranks that never wait for their GPU run this far ahead.
            _ => self.at_step + 20,
        }
    }

    fn program(&self) -> String {
        let Self {
            bytes,
            wait,
            sync_every,
            culprit,
            at_step,
            ..
        } = self;
        let name = if self.has_static_runtime {
            "train-static"
        } else {
            "train"
        };
        let seconds = if self.mode.is_slowness() {
            f64::from(SLOW_MILLISECONDS_PER_RANK * self.ranks) / 1000.0
        } else {
            HEALTHY_SECONDS.into()
        };
        let shape = match self.shape {
            Shape::Ring | Shape::Tree => String::new(),
            Shape::Grouped => " --group".into(),
            Shape::WithBroadcasts => " --broadcast".into(),
            Shape::Grid => format!(" --grid {}", self.ranks / 2),
        };
        let only_first = if self.only_first_syncs { " -0" } else { "" };
        let logger = if self.has_logger { " --logger" } else { "" };
        format!(
            "{name} -n {} -b {bytes} -e {sync_every}{only_first} --wait {wait}{shape}{logger} \
             -r {culprit} -a {at_step} -t {seconds} {}",
            self.steps(),
            self.mode.name()
        )
    }

    fn settings(&self) -> String {
        let net = if self.uses_rdma { "IB" } else { "Socket" };
        let algorithm = if self.shape == Shape::Tree {
            "Tree"
        } else {
            "Ring"
        };
        format!("NCCL_NET={net} NCCL_ALGO={algorithm}")
    }

    fn launcher(&self) -> String {
        let ranks = self.ranks;
        let (per_host, nodes) = if self.shares_hosts {
            (2, ranks.div_ceil(2))
        } else {
            (1, ranks.min(4))
        };
        format!("srun -N{nodes} -n{ranks} /opt/gpu/launch --per-host {per_host} {ranks}")
    }

    /// RAS is asked last, since its messages between the ranks could pass for progress.
    fn ending(&self) -> String {
        let Truth::Fault { rule, due, .. } = self.truth() else {
            let seconds = if self.mode == Mode::SideTransfer {
                0
            } else {
                HEALTHY_SECONDS - 4
            };
            return format!("pause {seconds}; ask_ras; finish");
        };
        let seconds = match due {
            Due::SoonAfterIdle => SECONDS_FOR_A_HANG,
            Due::Eventually => SECONDS_FOR_SLOWNESS,
            Due::Never => HEALTHY_SECONDS,
        };
        format!("await_all {seconds} '[{rule}]'; ask_ras; abandon")
    }

    pub fn script(&self) -> String {
        let kill = if self.mode.rule().is_none() {
            " --on-hang kill"
        } else {
            ""
        };
        let events = if self.has_events {
            " --nccl-events"
        } else {
            ""
        };
        format!(
            "export {}\n\
             launch --idle {IDLE_SECONDS}s --timeout 180s{kill}{events} {} {}\n\
             await 'the mode begins' out\n\
             {}",
            self.settings(),
            self.launcher(),
            self.program(),
            self.ending()
        )
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sharing = if self.shares_hosts {
            ", two a host"
        } else {
            ""
        };
        write!(
            out,
            "{} ranks{sharing}: {} {}",
            self.ranks,
            self.settings(),
            self.program()
        )
    }
}
