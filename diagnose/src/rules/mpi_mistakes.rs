//! Reports a mistake in MPI's calls, as `diverged-ranks` or `idle-hang`.

use fabwrap_record::log::{Call, CallKind};

use super::prelude::*;
use super::{diverged_ranks, idle_hang};
use crate::model::ending::{TIE, abnormal_end, exception, fatal_calls};
use crate::model::mpi::{Mismatch, Mistake, collectives};
use crate::model::standstill::{Standstill, Still};

pub const CHECK: Check = Check::single(&[], &[], |scope| {
    match (&scope.mistake, &scope.standstill) {
        (Some(mistake), Some(standstill)) => Some(hang(scope, mistake, standstill)),
        (_, None) => fatal_disagreement(scope),
        _ => None,
    }
});

fn hang(scope: &Scope, mistake: &Mistake, standstill: &Standstill) -> Finding {
    let (job, lasted) = (scope.job, text::duration(standstill.lasted));
    let blaming = |rule, ranks| Finding::blaming(job, rule, standstill.since, ranks);
    let mut finding = match mistake {
        Mistake::Collective(it) => diverged_ranks::explain(scope, it, "called", standstill.since),
        Mistake::Messages(all) => unmatched(job, all, standstill),
        Mistake::Locked(ranks) => Finding {
            summary: format!(
                "others have waited for {lasted} for a window that {} locked",
                job.placed(ranks)
            ),
            fix:
                "unlock the window before a call that waits for other ranks, or take a shared lock"
                    .into(),
            ..blaming(idle_hang::RULE, ranks)
        },
        Mistake::Left(ranks) => {
            let mut finding = blaming(diverged_ranks::RULE, ranks);
            let who = job.placed(ranks);
            finding.summary =
                format!("{who} left for MPI_Finalize while others still wait, for {lasted}");
            let raised = ranks.iter().filter_map(|&rank| {
                let (_, raised) = job[rank].process.raised.as_ref()?;
                Some((exception(raised)?, rank))
            });
            let line = |(words, ranks)| format!("{} {words}", job.rank_list(ranks));
            finding.list(3, "exception", raised.grouped().into_iter().map(line));
            finding.fix = match ranks.iter().any(|&it| job[it].program().starts_with("python")) {
                true => "see its output for an exception; python -m mpi4py SCRIPT ends the whole job at one",
                false => "find why it finished before its peers; an error path should call MPI_Abort",
            }
            .into();
            finding
        }
    };
    finding.add_all(standstill.all_evidence(job));
    // A file system may hold up the rank that would end the wait. That cannot explain a mismatched collective.
    let is_on_file = |it: &Still| it.blocking_calls().iter().any(Call::is_on_file);
    let may_end =
        |it: &Still| it.in_doubt || (is_on_file(it) && !matches!(mistake, Mistake::Collective(_)));
    if standstill.ranks.values().any(may_end) {
        finding.level = Level::Suspect;
    }
    finding
}

fn unmatched(job: &Job, all: &[Mismatch], standstill: &Standstill) -> Finding {
    let ranks = all.iter().flat_map(|it| [it.receiver, it.sender]);
    let mut finding = Finding::blaming(
        job,
        idle_hang::RULE.domain(Domain::Program),
        standstill.since,
        ranks,
    );
    let (who, lasted) = (
        job.placed(all.iter().map(|it| it.receiver)),
        text::duration(standstill.lasted),
    );
    finding.summary =
        format!("no message has matched the receive of {who} for {lasted}, though one was sent");
    finding.list(4, "pair", all.iter().map(|it| it.words.clone()));
    finding.fix = "this is the program, not the fabric: give the send and the receive the same tag and communicator".into();
    finding
}

/// A rank that receives more data than it expects fails, while one that receives less hangs.
fn fatal_disagreement(scope: &Scope) -> Option<Finding> {
    let deaths = scope
        .members
        .iter()
        .filter_map(|rank| Some((abnormal_end(rank)?, rank)));
    let own_doing = deaths.filter(|((_, exit), rank)| super::rank_died::is_own_doing(rank, exit));
    let (times, stuck): (Vec<_>, Vec<_>) = own_doing
        .filter_map(|((at, _), rank)| {
            let last = rank.process.last_calls.as_ref()?;
            let call = fatal_calls(last).find(|it| it.kind == CallKind::Collective)?;
            let on = last
                .calls
                .communicators
                .iter()
                .find(|it| Some(&it.id) == call.communicator.as_ref())?;
            Some((at, (&*on.id, Some(on.collectives))))
        })
        .unzip();
    let ended = scope.members.iter().filter(|it| it.exit().is_some());
    let histories = ended.filter_map(|it| Some((it.id, &*it.process.mpi.as_ref()?.1)));
    let found = collectives::disagreement(histories, &stuck.into_iter().collect())?;
    let first = scope
        .members
        .iter()
        .filter_map(abnormal_end)
        .map(|it| it.0)
        .min()?;
    let is_first = times.into_iter().min()? <= first + TIE;
    (is_first && scope.ending().is_none_or(|at| at > first))
        .then(|| diverged_ranks::explain(scope, &found, "called", first))
}
