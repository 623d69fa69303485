//! `rank-stuck`: some ranks are stopped, blocked or asleep outside communication while the rest wait.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_record::log::{Doing, Quiet, Time};

use super::standstill::{self, Standstill, Still};
use crate::job::{Job, Member, RankId, Step};
use crate::{Finding, Level, Rule, State, text};

/// Parts of the names of kernel functions in which a server waits for its next request.
const WAITS_FOR_INPUT: &[&str] = &[
    "poll",
    "select",
    "pipe_read",
    "tty",
    "accept",
    "wait_woken",
    "sk_wait",
    "unix_stream",
];

/// A stopped rank is at fault at once. If all are stopped, the job is suspended and nobody waits.
pub fn stopped(job: &Job, step: &Step) -> Vec<Finding> {
    let (moment, limit) = (standstill::moment(job, step), job.thresholds.stall);
    let waits_at = |rank: &Member, at: Time| {
        let is_long = |quiet: &Quiet| {
            quiet.doing == Doing::Waiting && rank.node.time(quiet.doing_since) + limit / 2 <= at
        };
        rank.node.last_heard() + limit / 2 + fabwrap_record::log::HEARTBEAT >= at
            && rank.quiet_at(at).is_some_and(is_long)
    };
    let mut by_state = BTreeMap::<State, Vec<(RankId, Time, Time)>>::new();
    for rank in job.members(step) {
        for spell in rank
            .process
            .spells
            .iter()
            .filter(|spell| spell.quiet.doing == Doing::Stopped)
        {
            let since = rank.node.time(spell.quiet.doing_since);
            let until = spell
                .until
                .map(|until| rank.node.time(until) - Duration::from_millis(1))
                .filter(|&until| until < moment);
            let last = until.unwrap_or(moment);
            if last >= since + limit && job.members(step).iter().any(|other| waits_at(other, last))
            {
                by_state
                    .entry(until.map_or(State::Ongoing, |_| State::Cleared))
                    .or_default()
                    .push((rank.id, since, last));
            }
        }
    }
    let findings = by_state.into_iter().map(|(state, spells)| {
        let (first, since, last) = spells[0];
        let mut finding = Finding::blaming(
            job,
            Rule::RankStuck,
            since,
            spells.iter().map(|&(rank, ..)| rank),
        );
        let (ranks, lasted) = (
            job.placed(finding.ranks.iter().copied()),
            text::duration(last.since(since)),
        );
        finding.summary = format!("{ranks}: stopped for {lasted} while the rest wait");
        if state == State::Cleared {
            (finding.level, finding.state) = (Level::Suspect, state);
            finding.summary += ", and then continued";
        }
        let (host, pid) = (job[first].node.host, job[first].process.record.pid);
        let waiting = job
            .members(step)
            .iter()
            .filter(|other| waits_at(other, last))
            .map(|other| other.id);
        finding.evidence = vec![
            format!("pid {pid} on {host} was stopped by a signal or a debugger"),
            format!("only waiting: {}", job.rank_list(waiting)),
        ];
        finding.fix = format!(
            "find what stopped it; to let it go on: ssh -- {} kill -CONT {pid}",
            text::host_argument([host])
        );
        finding
    });
    findings.collect()
}

/// For a standstill in which some ranks do not wait: the others wait for them.
pub fn absent(job: &Job, standstill: &Standstill) -> Vec<Finding> {
    let absent = || standstill.ranks.iter().filter(|(_, still)| !still.waits());
    let level_of = |still: &Still| match still.doing {
        Doing::Stopped => Level::Cause,
        Doing::Blocked if standstill.overdue => Level::Cause,
        Doing::Blocked => Level::Suspect,
        Doing::Sleeping if !awaits_input(still.quiet) && standstill.overdue => Level::Suspect,
        // Work may well end, but someone gave up on this.
        Doing::Sleeping | Doing::Computing if standstill.overdue && job.logs.ending.is_some() => {
            Level::Suspect
        }
        _ => Level::Note,
    };
    // Sleepers may in turn wait for a rank that works.
    let some_work = absent().any(|(_, still)| matches!(still.doing, Doing::Io | Doing::Computing));
    let suspects = || absent().filter(|(_, still)| !(some_work && still.doing == Doing::Sleeping));
    let Some(level) = suspects().map(|(_, still)| level_of(still)).min() else {
        return Vec::new();
    };
    let blamed = suspects()
        .filter(|(_, still)| level_of(still) == level)
        .map(|(&rank, _)| rank);

    let mut finding = Finding {
        level,
        ..Finding::blaming(job, Rule::RankStuck, standstill.since, blamed)
    };
    finding.summary = format!(
        "the job has waited for {} for {}",
        job.placed(finding.ranks.iter().copied()),
        text::duration(standstill.lasted)
    );
    finding.evidence = standstill.evidence(job, standstill.ranks.keys().copied());
    finding.fix = match finding
        .ranks
        .first()
        .map(|rank| standstill.ranks[rank].doing)
    {
        Some(Doing::Blocked) => {
            "a file system or a device driver holds it: see that host's kernel log and mounts"
        }
        Some(Doing::Io | Doing::Computing) => {
            "nothing, if this work is expected to take that long; otherwise see its stack in a dump"
        }
        _ => "see its stack in the dump for what it waits on",
    }
    .into();
    vec![finding]
}

fn awaits_input(quiet: &Quiet) -> bool {
    quiet
        .kernel_wait
        .as_ref()
        .is_some_and(|name| WAITS_FOR_INPUT.iter().any(|part| name.contains(part)))
}

#[cfg(test)]
#[path = "tests/rank_stuck.rs"]
mod tests;
