//! Rules on what the ranks run with: limits, settings, libraries and hardware.

pub mod build_drift;
pub mod config_misread;
pub mod env_drift;
pub mod env_not_forwarded;
pub mod gpu_path;
pub mod limit_drift;
pub mod memlock_low;
pub mod scarcity;
pub mod singleton_world;
pub mod unsafe_fork;

use super::prelude::*;
use crate::job::limits::{self, Imposer};

/// After this time, a rank that has not communicated may never do so.
const GRACE: Duration = Duration::from_secs(30);

/// A rank that runs out of something dies, or fails to set itself up while the others wait for it.
const RUNS_OUT: [Causes; 4] = [
    causes(
        &[Death, Abort, Block, Absence, NoConnect],
        SomeHosts,
        Proved,
    ),
    causes(&[Absence, Deadlock], Anywhere, Halting),
    causes(&[SlowRank], Anywhere, Proved),
    causes(&[LimitDrift], Settings, Always),
];
/// The adapter refuses requests for memory that it cannot reach.
const BREAKS_MEMORY_ACCESS: &[Causes] = &[causes(&[AccessError, Mismatch], SomeHosts, Always)];
/// Peers that differ in their settings or builds may disagree on the size or kind of a request.
const DISAGREE: &[Causes] = &[causes(&[Mismatch], SomeHosts, Always)];

/// For a node without a job, which one idle rank represents: the rules that need neither peers nor a failure.
pub fn judge_idle(scope: &Scope) -> Vec<Finding> {
    let memlock = memlock_low::judge(scope).or_else(|| memlock_low::soft_in_daemon(scope));
    let (shm, files) = (scarcity::shm_idle(scope), config_misread::judge(scope));
    [memlock, shm, files].into_iter().flatten().collect()
}

/// Marks a finding as being about this limit, and sets its fix and domain by who imposes the limit.
pub fn set_limit(finding: &mut Finding, name: &str, imposer: Imposer) {
    finding.settings.insert(Subject::Limit(name.into()));
    finding.fix = limits::fix(name, imposer).into();
    if imposer == Imposer::SubmittingShell {
        finding.rule.domain = Domain::Settings;
    }
}

impl Scope<'_> {
    /// While ranks still start, only failures are reported.
    fn settled(&self, findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
        let is_settled = |it: &Finding| it.level == Level::Cause || self.has(Signal::Settings);
        findings.into_iter().filter(is_settled).collect()
    }

    /// Whether the rank has loaded its final program and libraries.
    fn has_started(&self, rank: &Member) -> bool {
        rank.communicates() || self.is_over() || self.step.last_heard >= self.step.started + GRACE
    }
}
