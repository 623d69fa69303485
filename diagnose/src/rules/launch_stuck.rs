//! `launch-stuck`: the job does not get going, because its processes cannot find each other.

mod obstacle;

use super::prelude::*;
use crate::job::whereabouts::Whereabouts;
use crate::model::launch::{Starter, starters};
use obstacle::Obstacle;

/// The processes that did connect wait for the rest.
const AWAITED: Causes = causes(&[Absence, Deadlock, Abort], Anywhere, Always);
pub const RULE: Rule = Rule::new("launch-stuck", Domain::Unknown, 22, Signal::Stacks)
    .shows(NoConnect)
    .causes(&[AWAITED])
    .restates()
    .guess();
pub const CHECK: Check = Check::job(&[RULE], |model| Vec::from_iter(judge(model)));

struct Held<'a> {
    starter: &'a Starter<'a>,
    whereabouts: Option<Whereabouts<'a>>,
    obstacle: Obstacle,
    since: Time,
}

/// The processes whose obstacle is not explained by what the others do.
fn held<'a>(model: &Model<'a>, starters: &'a [Starter<'a>]) -> Vec<Held<'a>> {
    let job = model.job;
    // A spare node waits at the rendezvous of a job that runs.
    let mut has_other_reason = job
        .ranks
        .iter()
        .any(|it| it.process.call_totals.is_some() && it.exit().is_none());
    let all = starters.iter().filter_map(|starter| {
        let whereabouts = starter.whereabouts(model);
        let found = Obstacle::of(job, starter, whereabouts);
        // A process that is slow to start explains why nobody answers. srun only waits for what it has started.
        let only_waits = match starter.rank {
            Some(_) => whereabouts.is_some_and(|it| it.library_wait().is_some()),
            None => starter.moment > starter.since,
        };
        has_other_reason |= found.is_none() && !only_waits;
        let (obstacle, since) = found?;
        Some(Held {
            starter,
            whereabouts,
            obstacle,
            since,
        })
    });
    let mut all = Vec::from_iter(all);
    all.retain(|it| it.obstacle.is_independent() || !has_other_reason);
    all
}

fn judge(model: &Model) -> Option<Finding> {
    let job = model.job;
    let starters = (!job.succeeded()).then(|| starters(job))?;
    let held = held(model, &starters);
    let Some(first) = held.iter().min_by_key(|it| it.obstacle.precedence()) else {
        return unexplained(model, &starters);
    };
    let lasted = first.starter.moment.since(first.since);
    (lasted >= job.thresholds.stall.min(job.thresholds.idle)).then_some(())?;
    let at_fault = held
        .iter()
        .filter(|it| it.obstacle.is_own())
        .map(|it| it.starter);
    let mut finding = Finding::blaming(
        job,
        RULE,
        first.since,
        at_fault.clone().filter_map(|it| it.rank),
    );
    finding.hosts.extend(at_fault.map(|it| it.node.host.into()));
    let is_running = |step| {
        !job.members(step)
            .iter()
            .all(|it| it.had_ended(first.starter.moment))
    };
    finding.step = job.steps.iter().rposition(is_running);
    let is_given_up = job.logs.exit.is_some() || !job.logs.endings.is_empty();
    finding.level = Level::suspect_or_note(lasted >= job.thresholds.idle || is_given_up);

    let (alike, rest): (Vec<_>, Vec<_>) = held.iter().partition(|it| it.obstacle == first.obstacle);
    let alike = who(job, alike.iter().map(|it| it.starter));
    (first.obstacle).explain(&mut finding, first.starter, &alike, &text::duration(lasted));
    if let Some(whereabouts) = first.whereabouts {
        let line = whereabouts
            .python_line()
            .filter(|_| first.starter.rank.is_some());
        finding.add_all(line.map(|it| format!("called from {it}")));
        finding.list(3, "place", whereabouts.children());
    }
    let groups = rest
        .iter()
        .map(|it| (it.obstacle.to_string(), it.starter))
        .grouped();
    let line = |(words, all)| format!("{}: {words}", who(job, all));
    finding.list(4, "group", groups.into_iter().map(line));
    Some(finding)
}

fn who<'s>(job: &Job, all: impl IntoIterator<Item = &'s Starter<'s>>) -> String {
    let all = Vec::from_iter(all);
    match all.iter().map(|it| it.rank).collect::<Option<Vec<_>>>() {
        Some(ranks) => job.placed(ranks),
        None => {
            let hosts = text::host_list(all.iter().map(|it| it.node.host));
            format!(
                "{} on {hosts}",
                text::launcher(&all[0].process.record.command)
            )
        }
    }
}

/// Says where the launcher was, if no rank ever came. It may just wait in a queue.
fn unexplained(model: &Model, starters: &[Starter]) -> Option<Finding> {
    let job = model.job;
    let launcher = starters.last().filter(|_| job.ranks.is_empty())?;
    let (since, whereabouts) = (launcher.rests_since()?, launcher.whereabouts(model)?);
    let span = launcher.timeline().at(launcher.moment)?;
    let mut finding = Finding::blaming(job, RULE, since, NO_RANKS);
    let is_blocked = span.activity.is_frozen() && launcher.rested() >= job.thresholds.idle;
    finding.level = Level::suspect_or_note(is_blocked);
    finding.hosts.insert(launcher.node.host.into());
    let (who, lasted) = (who(job, [launcher]), text::duration(launcher.rested()));
    finding.summary = format!("no rank was seen, and {who} has done nothing for {lasted}");
    finding.add(format!("it {span}{}", whereabouts.place()));
    finding.list(3, "place", whereabouts.children());
    finding.fix =
        "see its stack in the dump, unless it waits in a queue or fabwrap cannot see its ranks"
            .into();
    Some(finding)
}
