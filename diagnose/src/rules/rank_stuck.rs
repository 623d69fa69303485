//! `rank-stuck`: some ranks are stopped, blocked or asleep outside communication while the rest wait.

use fabwrap_record::log::HEARTBEAT;

use super::prelude::*;
use crate::job::whereabouts::Whereabouts;
use crate::model::Span;
use crate::model::ending::TIE;
use crate::model::nccl::Holdup;
use crate::model::standstill::Still;

pub const RULE: Rule = Rule::new("rank-stuck", Domain::Program, 11, Signal::Processes)
    .shows(Absence)
    .causes(&[HANGS]);
const STOPPED: Rule = RULE.shows(Stop).causes(&[HALTS]).domain(Domain::Unknown);
const FROZEN: Rule = RULE.shows(Block).domain(Domain::Unknown);
pub const CHECK: Check = Check::step(&[RULE], &[], |scope| {
    Vec::from_iter(stopped(scope).into_iter().chain(absent(scope)))
});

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
fn stopped(scope: &Scope) -> Vec<Finding> {
    let (job, moment, limit) = (scope.job, scope.moment, scope.job.thresholds.stall);
    let waiting_at = |at: Time| {
        scope.members.iter().filter(move |rank| {
            let is_long = |span: Span| {
                let may_wait = span.is_attached && span.activity != Activity::Stopped;
                (span.activity.is_waiting() || may_wait) && span.since + limit / 2 <= at
            };
            rank.node.last_heard() + limit / 2 + HEARTBEAT >= at
                && rank.timeline().at(at).is_some_and(is_long)
        })
    };
    // The ranks of a suspended job resume at only a few distinct times, so the search is cached by time.
    let mut any_waits = BTreeMap::new();
    let mut by_state = BTreeMap::<State, Vec<(&Member, Time, Time)>>::new();
    for rank in scope.members {
        let spans = rank.timeline().spans();
        for span in spans.filter(|it| it.activity == Activity::Stopped) {
            let (state, last) = match span.until.map(|it| it - Duration::from_millis(1)) {
                Some(until) if until < moment => (State::Cleared, until),
                _ => (State::Ongoing, moment),
            };
            let search = || waiting_at(last).next().is_some();
            if last >= span.since + limit && *any_waits.entry(last).or_insert_with(search) {
                let stops = by_state.entry(state).or_default();
                stops.push((rank, span.since, last));
            }
        }
    }
    let findings = by_state.into_iter().map(|(state, stops)| {
        let (first, since, last) = stops[0];
        let mut finding = Finding::blaming(job, STOPPED, since, stops.iter().map(|it| it.0));
        let ranks = job.placed(&finding.ranks);
        let lasted = text::duration(last.since(since));
        finding.summary = format!("{ranks}: stopped for {lasted} while the rest wait");
        if state == State::Cleared {
            finding.clear(Level::Suspect);
            finding.summary += ", and then continued";
        }
        let (host, pid) = (first.node.host, first.record().pid);
        let dumps = scope
            .dumps
            .iter()
            .rev()
            .filter(|it| (since..=last + TIE * 2).contains(&it.began));
        let dump = dumps
            .filter_map(|it| it.ranks.get(&first.id).copied())
            .next();
        let place = dump
            .map(|dump| Whereabouts { dump, pid }.place())
            .unwrap_or_default();
        finding.add(format!(
            "pid {pid} on {host} was stopped by a signal or a debugger{place}"
        ));
        finding.add(format!("only waiting: {}", job.rank_list(waiting_at(last))));
        let command = format!("ssh -- {} kill -CONT {pid}", text::host_argument([host]));
        let advice = "find what stopped it; to let it go on";
        finding.fix = Fix::with(advice, Command::Run(command));
        finding
    });
    findings.collect()
}

/// For a standstill in which some ranks do not wait: the others wait for them.
fn absent(scope: &Scope) -> Option<Finding> {
    let (job, standstill) = (scope.job, scope.standstill.as_ref()?);
    let (awaited, turn, is_mid_step) = match &scope.holdup {
        Some(Holdup::Absent {
            ranks,
            turn,
            is_mid_step,
        }) => (Some(ranks), turn.as_ref(), *is_mid_step),
        Some(_) => return None,
        None => (None, None, standstill.is_mid_step()),
    };
    let is_absent = |rank, still: &Still| awaited.map_or(!still.waits(), |it| it.contains(rank));
    let absent = || {
        standstill
            .ranks
            .iter()
            .filter(|(rank, still)| is_absent(rank, still))
    };
    let is_meeting = standstill.is_meeting();
    let may_mean_to_sleep = |still: &Still| {
        // Ranks often stagger their start.
        let is_timed = still
            .span
            .kernel_wait
            .is_some_and(|it| it.contains("nanosleep"));
        let is_starved = still.whereabouts().is_some_and(|it| it.waits_for_loader());
        (is_meeting && is_timed) || (awaits_input(&still.span) && !is_mid_step && !is_starved)
    };
    let was_given_up = scope.was_given_up();
    let level_of = |still: &Still| match still.activity {
        Activity::Stopped => Level::Cause,
        Activity::Blocked if standstill.overdue => Level::Cause,
        Activity::Blocked => Level::Suspect,
        Activity::Sleeping if standstill.overdue && !may_mean_to_sleep(still) => Level::Suspect,
        // Work may well end, but someone gave up on this.
        Activity::Sleeping | Activity::Intermittent | Activity::Computing | Activity::UsingGpu
            if was_given_up =>
        {
            Level::Suspect
        }
        _ => Level::Note,
    };
    // Sleepers may in turn wait for a rank that works.
    let some_work = absent().any(|(_, still)| still.activity.is_work());
    let suspects =
        || absent().filter(|(_, still)| !(some_work && still.activity == Activity::Sleeping));
    let by_level = suspects().map(|(rank, still)| (level_of(still), rank));
    let (level, blamed) = by_level.grouped().pop_first()?;
    let activity = |rank| standstill.ranks[rank].activity;
    let is_frozen = blamed.iter().any(|it| activity(it).is_frozen());
    let rule = if is_frozen { FROZEN } else { RULE };

    let mut finding = Finding::blaming(job, rule, standstill.since, &blamed);
    finding.level = level;
    let (ranks, lasted) = (job.placed(&blamed), text::duration(standstill.lasted));
    finding.summary = format!("the job has waited for {ranks} for {lasted}");
    finding.add_all(standstill.all_evidence(job));
    if let Some(turn) = turn.filter(|it| it.ranks.iter().eq(blamed.iter().copied())) {
        finding.cite(turn.source, [turn.evidence.clone()]);
    }
    finding.add_all(scope.watchdog_evidence());
    finding.fix = match activity(blamed[0]) {
        Activity::Blocked => {
            "a file system or a device driver holds it: see that host's kernel log and mounts"
        }
        activity if activity.is_work() => {
            "if this work should not take that long, see its stack in a dump"
        }
        _ if standstill.ranks[blamed[0]].whereabouts().is_some_and(|it| it.waits_for_loader()) => {
            "see its workers' stacks in the dump; num_workers=0 shows whether forking them is the cause"
        }
        _ => "see its stack in the dump for what it waits on",
    }
    .into();

    Some(finding)
}

fn awaits_input(span: &Span) -> bool {
    span.kernel_wait
        .is_some_and(|name| WAITS_FOR_INPUT.iter().any(|part| name.contains(part)))
}
