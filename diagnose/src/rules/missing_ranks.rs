//! `missing-ranks`: the launcher announced ranks that left no record.

use super::prelude::*;
use crate::model::coverage::missing_ranks;
use crate::model::standstill::Still;

/// Those who wait may well wait for a rank that nobody sees.
const AWAITED: Causes = causes(&[Block, Absence, Deadlock], Anywhere, Always);
pub const RULE: Rule = Rule::new("missing-ranks", Domain::Unknown, 20, Signal::Processes)
    .shows(Absence)
    .causes(&[AWAITED])
    .guess();
// Needing `Traffic` leaves out the probe, which reports its own missing ranks.
pub const CHECK: Check = Check::single(&[RULE], &[Signal::Traffic], judge);

fn judge(scope: &Scope) -> Option<Finding> {
    let (job, step, standstill) = (scope.job, scope.step, scope.standstill.as_ref());
    let missing = missing_ranks(job, step)?;
    let may_be_starting =
        job.exit.is_none() && step.last_heard < step.started + job.thresholds.idle;
    if may_be_starting && standstill.is_none() {
        return None;
    }
    // Ranks that merely go unseen do no harm.
    let mut stacks = standstill
        .iter()
        .flat_map(|it| it.ranks.values())
        .filter_map(Still::whereabouts);
    // A rank that has not even reached the store does not wait for them.
    let level =
        Level::suspect_or_note(standstill.is_some() && !stacks.any(|it| it.connects_to_store()));
    let mut finding = scope.finding(RULE, level, NO_RANKS);
    finding.summary = format!("{missing} left no record");
    let (all, seen) = (text::count(step.size?, "rank"), job.placed(scope.members));
    finding.add(format!("of {all} announced, these were seen: {seen}"));
    if let Some(standstill) = standstill {
        finding.summary += ", and the rest wait";
        finding.cite(Signal::Calls, standstill.all_evidence(job));
    }
    finding.fix = match job.is_attached() {
        true => "they have ended, or their hosts were not reached: see the job's output, and name further hosts with --host",
        false => "check that they started, that their nodes share the job folder and fabwrap's path, that the launcher passes the environment on, and that the program is not linked statically",
    }.into();
    Some(finding)
}

#[cfg(test)]
mod tests {
    use crate::simulation::*;

    #[test]
    fn ranks_that_are_still_starting_are_not_missed() {
        let mut job = Simulation::partly_seen(3, 4);
        assert_eq!(job.at(20).verdict(), "");
        assert_eq!(job.exit(0).verdict(), "note missing-ranks");
        assert!(job.text().contains("rank 3 left no record"));
    }

    #[test]
    fn those_who_wait_for_an_unseen_rank_are_not_blamed() {
        let mut job = Simulation::partly_seen(3, 4);
        job.at(10).all_wait_in(collective("MPI_Barrier"), 5);
        assert_eq!(job.at(200).verdict(), "suspect missing-ranks");
    }
}
