//! `gpu-stuck`: the ranks wait for a collective in which one rank's GPU has not done its part.

use super::prelude::*;
use crate::model::nccl::Holdup;

const RULE: Rule = Rule::new("gpu-stuck", Domain::Unknown, 21, Signal::Calls)
    .shows(Absence)
    .causes(&[HANGS]);
pub const CHECK: Check = Check::single(&[RULE], &[Signal::Calls], judge);

fn judge(scope: &Scope) -> Option<Finding> {
    let (job, standstill) = (scope.job, scope.standstill.as_ref()?);
    let Holdup::Gpu {
        turn: Some(turn),
        may_work,
    } = scope.holdup.as_ref()?
    else {
        return None;
    };
    let mut finding = Finding::blaming(job, RULE, standstill.since, &turn.ranks);
    // A kernel that is merely long looks the same until it ends.
    finding.level = Level::suspect_or_note(!may_work || scope.was_given_up());
    let (ranks, lasted) = (job.placed(&turn.ranks), text::duration(standstill.lasted));
    let whose = if turn.ranks.len() == 1 {
        "the GPU of"
    } else {
        "a GPU among"
    };
    finding.summary = format!("{whose} {ranks} has held up NCCL for {lasted}");
    finding.cite(turn.source, [turn.evidence.clone()]);
    finding.add_all(standstill.all_evidence(job));
    finding.add_all(scope.watchdog_evidence());
    let advice =
        "a kernel queued before the collective does not end: look for an Xid in the kernel log";
    finding.fix = match (turn.is_one_place, turn.ranks.len()) {
        (false, _) => {
            format!("{advice} of these hosts, and run with --nccl-events to get the rank").into()
        }
        (true, ranks) => {
            let finer = if ranks > 1 {
                ", and run with --nccl-events to get the rank"
            } else {
                ""
            };
            let command = Command::Exclude(finding.hosts.iter().cloned().collect());
            Fix::with(
                format!("{advice} of that host{finer}. If the fault follows the host"),
                command,
            )
        }
    };
    Some(finding)
}
