//! A rule is a pure function from the model to findings. Its file also declares its id and properties.
//! It never sees another rule's findings: the resolver relates them afterwards.

mod blame;
mod completion_errors;
mod diverged_ranks;
pub mod environment;
pub mod fabric;
pub mod gpu;
mod gpu_stuck;
mod idle_hang;
mod launch_failed;
pub mod launch_stuck;
mod missing_ranks;
mod mpi_mistakes;
pub mod placement;
mod places;
mod prelude;
mod probe;
pub mod proof;
mod rank_died;
mod rank_stuck;
pub mod references;
mod slow_pair;
mod slowdown;
mod stalled_pair;
pub mod straggler;
mod suspected_stall;
mod tcp;
#[cfg(test)]
mod tests;
mod unobserved_transport;

use crate::finding::{Finding, Rule};
use crate::model::{Model, Scope, Signal};

/// Their order means nothing.
const CHECKS: &[Check] = &[
    completion_errors::GAVE_UP,
    completion_errors::REFUSED,
    diverged_ranks::CHECK,
    environment::config_misread::CHECK,
    environment::env_drift::CHECK,
    environment::env_not_forwarded::CHECK,
    environment::gpu_path::CHECK,
    environment::limit_drift::CHECK,
    environment::memlock_low::CHECK,
    environment::scarcity::CHECK,
    environment::singleton_world::CHECK,
    environment::build_drift::LIBRARIES,
    environment::build_drift::HARDWARE,
    environment::unsafe_fork::CHECK,
    fabric::addressing::CHECK,
    fabric::host_qos_drift::CHECK,
    fabric::links::CHECK,
    fabric::packet_loss::CHECK,
    fabric::port_congested::CHECK,
    fabric::traffic_class_drift::CHECK,
    gpu::CHECK,
    gpu::driver::CHECK,
    gpu_stuck::CHECK,
    idle_hang::CHECK,
    launch_failed::CHECK,
    launch_stuck::CHECK,
    missing_ranks::CHECK,
    mpi_mistakes::CHECK,
    placement::contended::CHECK,
    placement::nic_far::CHECK,
    placement::throttled::CHECK,
    placement::wording::CHECK,
    probe::CHECK,
    rank_died::CHECK,
    rank_stuck::CHECK,
    references::DEPARTURES,
    references::SPEEDS,
    slow_pair::CHECK,
    slowdown::CHECK,
    stalled_pair::CHECK,
    straggler::CHECK,
    suspected_stall::CHECK,
    tcp::connect_stuck::CHECK,
    tcp::fallback::CHECK,
    tcp::wrong_interface::CHECK,
    unobserved_transport::CHECK,
];

/// A function that judges, with the rules that its file declares.
pub struct Check {
    rules: &'static [Rule],
    run: Run,
}

enum Run {
    /// For each step that has these signals.
    Step(&'static [Signal], fn(&Scope) -> Vec<Finding>),
    /// The same, where a step has one finding at most.
    Single(&'static [Signal], fn(&Scope) -> Option<Finding>),
    /// Once, for what is not bound to one step. It sets each finding's step itself.
    Job(fn(&Model) -> Vec<Finding>),
}

impl Check {
    const fn step(
        rules: &'static [Rule],
        needs: &'static [Signal],
        judge: fn(&Scope) -> Vec<Finding>,
    ) -> Self {
        let run = Run::Step(needs, judge);
        Self { rules, run }
    }

    const fn single(
        rules: &'static [Rule],
        needs: &'static [Signal],
        judge: fn(&Scope) -> Option<Finding>,
    ) -> Self {
        let run = Run::Single(needs, judge);
        Self { rules, run }
    }

    const fn job(rules: &'static [Rule], judge: fn(&Model) -> Vec<Finding>) -> Self {
        let run = Run::Job(judge);
        Self { rules, run }
    }
}

impl Rule {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        CHECKS.iter().flat_map(|check| check.rules).copied()
    }
}

pub fn run<'a>(model: &'a Model<'a>) -> Vec<Finding> {
    let (scopes, mut findings) = (Scope::all(model), Vec::new());
    for check in CHECKS {
        if let Run::Job(judge) = check.run {
            findings.extend(judge(model));
        }
        for scope in &scopes {
            let has = |needs: &[Signal]| needs.iter().all(|&it| scope.has(it));
            let own = match check.run {
                Run::Step(needs, judge) if has(needs) => judge(scope),
                Run::Single(needs, judge) if has(needs) => Vec::from_iter(judge(scope)),
                _ => continue,
            };
            let step = Some(scope.index);
            findings.extend(own.into_iter().map(|it| Finding { step, ..it }));
        }
    }
    findings
}
