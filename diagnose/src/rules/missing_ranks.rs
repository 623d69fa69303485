//! `missing-ranks`: the launcher announced ranks that left no record.

use super::standstill::Standstill;
use crate::job::coverage::missing_ranks;
use crate::job::{Job, Step};
use crate::{Finding, Level, Rule, text};

pub fn judge(job: &Job, step: &Step, standstill: Option<&Standstill>) -> Option<Finding> {
    let missing = missing_ranks(job, step)?;
    let may_be_starting =
        job.logs.exit.is_none() && step.last_heard < step.started + job.thresholds.idle;
    if may_be_starting && standstill.is_none() {
        return None;
    }
    let seen = job.members(step).iter().map(|rank| rank.id);
    let mut evidence = vec![format!(
        "of {} announced, these were seen: {}",
        text::count(step.size?, "rank"),
        job.placed(seen)
    )];
    evidence.extend(
        standstill
            .into_iter()
            .flat_map(|standstill| standstill.evidence(job, standstill.ranks.keys().copied())),
    );
    Some(Finding {
        // Ranks that merely go unseen do no harm.
        level: standstill.map_or(Level::Note, |_| Level::Suspect),
        summary: format!("{missing} left no record{}", standstill.map_or("", |_| ", and the rest wait")),
        evidence,
        fix: "check that they started, that their nodes share the job folder and fabwrap's path, that the launcher passes the environment on, and that the program is not linked statically".into(),
        ..Finding::blaming(job, Rule::MissingRanks, step.started, [])
    })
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
