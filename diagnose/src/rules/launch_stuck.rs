//! `launch-stuck`: the job does not get going, because its processes cannot find each other.

mod obstacle;

use super::prelude::*;
use crate::model::launch::{Starter, starters};
use obstacle::Obstacle;

/// Those who did get through wait for the rest.
const AWAITED: Causes = causes(&[Absence, Deadlock, Abort], Anywhere, Always);
pub const RULE: Rule = Rule::new("launch-stuck", Domain::Unknown, 30, Signal::Stacks)
    .shows(NoConnect)
    .causes(&[AWAITED])
    .restates()
    .guess();
pub const CHECK: Check = Check::job(&[RULE], judge);

fn judge(model: &Model) -> Vec<Finding> {
    let job = model.job;
    let starters = if job.succeeded() {
        Vec::new()
    } else {
        starters(job)
    };
    let is_given_up = job.logs.exit.is_some() || !job.logs.endings.is_empty();
    let found = starters.iter().filter_map(|starter| {
        let whereabouts = starter.whereabouts(model);
        Some((
            Obstacle::of(job, starter, whereabouts)?,
            starter,
            whereabouts,
        ))
    });
    let mut found = Vec::from_iter(found);
    // A server that is slow to start explains why nobody answers, and why nodes are missing.
    let others = starters.len() > found.len() + idle_launchers(&starters, &found);
    found.retain(|(obstacle, ..)| obstacle.is_seen() || !others);
    let Some(clearest) = found.iter().map(|it| it.0.clarity()).min() else {
        return Vec::from_iter(unexplained(model, &starters));
    };
    let (blamed, waiting): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|it| it.0.clarity() == clearest);

    let (obstacle, first, whereabouts) = &blamed[0];
    // Ranks that wait for the missing ones keep their launcher's family busy.
    let since = match obstacle {
        Obstacle::Daemons(..) => first.node.time(first.process.first_seen),
        _ => first.since,
    };
    let lasted = first.moment.since(since);
    if lasted < job.thresholds.stall.min(job.thresholds.idle) {
        return Vec::new();
    }
    let at_fault = blamed.iter().filter(|it| it.0.is_own()).map(|it| it.1);
    let mut finding = Finding::blaming(job, RULE, since, at_fault.clone().filter_map(|it| it.rank));
    finding.hosts.extend(at_fault.map(|it| it.node.host.into()));
    finding.step = match first.rank {
        Some(rank) => Some(job[rank].step),
        None => job
            .steps
            .iter()
            .rposition(|it| !job.members(it).iter().all(|it| it.had_ended(first.moment))),
    };
    finding.level = Level::suspect_or_note(lasted >= job.thresholds.idle || is_given_up);
    let alike = blamed.iter().filter(|it| it.0 == *obstacle).map(|it| it.1);
    obstacle.explain(
        &mut finding,
        first,
        &who(job, alike),
        &text::duration(lasted),
    );
    if let Some(line) = whereabouts
        .filter(|_| first.rank.is_some())
        .and_then(|it| it.python_line())
    {
        finding.add(format!("called from {line}"));
    }
    finding.list(3, "place", whereabouts.iter().flat_map(|it| it.children()));
    let rest = blamed.iter().chain(&waiting).filter(|it| it.0 != *obstacle);
    let lines = rest
        .map(|it| (it.0.to_string(), it.1))
        .grouped()
        .into_iter();
    finding.list(
        4,
        "group",
        lines.map(|(words, all)| format!("{}: {words}", who(job, all))),
    );
    vec![finding]
}

/// Such as srun, which only waits for what it has started.
fn idle_launchers<W>(starters: &[Starter], found: &[(Obstacle, &Starter, W)]) -> usize {
    let is_idle = |it: &Starter| {
        it.rank.is_none()
            && it.moment > it.since
            && (it.process.record.is_launcher || it.rests_since().is_some())
    };
    starters.iter().filter(|it| is_idle(it)).count()
        - found.iter().filter(|it| is_idle(it.1)).count()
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
    finding.fix = "nothing, if it waits in a queue or its ranks are out of fabwrap's sight; otherwise see its stack in the dump".into();
    Some(finding)
}
