//! A dump as text.

use std::collections::BTreeMap;

use fabwrap_diagnose::Job;
use fabwrap_diagnose::job::RankId;
use fabwrap_diagnose::job::dumps::{Dump, RankDump};
use fabwrap_diagnose::job::stacks::{self, Group};
use fabwrap_diagnose::text::{self, count};
use fabwrap_record::log::{DumpReason, Time};

use super::page::Page;

/// Without `--verbose`.
const MOST_GROUPS: usize = 8;
const MOST_FRAMES: usize = 24;

pub fn write(page: &mut Page, job: &Job, dump: &Dump, verbose: bool) {
    let reason = match dump.reason {
        DumpReason::Stall => "on a stall",
        DumpReason::Idle => "for lack of progress",
        DumpReason::Timeout => "at --timeout",
        DumpReason::TimeLimit => "before the time limit",
        DumpReason::Sigterm => "on SIGTERM",
        DumpReason::Request => "on request",
    };
    let age = text::duration(dump.began.since(super::text::start(job)));
    page.heading(format!(
        "dump of {} {reason}, {age} into the job",
        count(dump.ranks.len(), "rank")
    ));
    let most = |limit| if verbose { usize::MAX } else { limit };
    page.labelled(
        "calls",
        text::at_most(most(MOST_GROUPS), "call", calls(job, dump)),
    );
    let owed = dump
        .ranks
        .iter()
        .flat_map(|(&rank, part)| queue_pairs(job, dump, rank, part, true));
    page.labelled("owed", text::at_most(most(MOST_GROUPS), "queue pair", owed));
    page.labelled(
        "not seen",
        text::at_most(most(MOST_GROUPS), "problem", dump.problems(job)),
    );

    let (shown, brief): (Vec<_>, Vec<_>) = stacks::merged(job, dump)
        .into_iter()
        .partition(|group| verbose || group.main_thread);
    for group in shown.iter().take(most(MOST_GROUPS)) {
        page.gap();
        page.line(2, title(job, group));
        page.lines(
            4,
            text::at_most(
                most(MOST_FRAMES),
                "frame",
                group
                    .python
                    .iter()
                    .map(|frame| format!("python {}", stacks::describe(frame))),
            ),
        );
        let frames = group.frames.iter().enumerate().map(|(depth, frame)| {
            format!(
                "{} {}",
                if depth < group.varying { '~' } else { ' ' },
                stacks::describe(frame)
            )
        });
        page.lines(4, text::at_most(most(MOST_FRAMES), "frame", frames));
    }
    let rest = shown
        .iter()
        .skip(most(MOST_GROUPS))
        .chain(&brief)
        .map(|group| {
            let innermost: Vec<_> = group
                .frames
                .iter()
                .filter_map(|frame| frame.function.as_deref())
                .take(3)
                .collect();
            format!("{}: {}", title(job, group), innermost.join(" < "))
        });
    let rest = text::at_most(MOST_GROUPS, "stack", rest);
    if !rest.is_empty() {
        page.gap();
        page.lines(2, rest);
    }
    if verbose {
        details(page, job, dump);
    }
}

fn title(job: &Job, group: &Group) -> String {
    let thread = if group.main_thread {
        "main thread".into()
    } else {
        format!("thread {}", group.thread_name)
    };
    let spin = match (group.spinning, group.varying) {
        (false, _) => "",
        (true, 0) => ", running",
        (true, _) => ", running (~ varies between samples)",
    };
    format!(
        "{}, {thread}{spin}",
        job.placed(group.ranks.iter().copied())
    )
}

/// Ranks in the same call are merged, smallest group first.
fn calls(job: &Job, dump: &Dump) -> Vec<String> {
    let mut groups = BTreeMap::<String, (Vec<RankId>, Option<Time>)>::new();
    for (&rank, calls) in dump
        .ranks
        .iter()
        .filter_map(|(rank, part)| Some((rank, part.state.calls.as_ref()?)))
    {
        let current = calls.current.iter().map(|call| {
            (
                format!("in {}", text::call(call, calls)),
                Some(job[rank].node.time(call.since)),
            )
        });
        let last = calls
            .last
            .iter()
            .filter(|_| calls.current.is_empty())
            .map(|call| {
                (
                    format!("in no call, after {}", text::call(call, calls)),
                    None,
                )
            });
        for (words, since) in current.chain(last) {
            let (ranks, latest) = groups.entry(words).or_default();
            ranks.push(rank);
            *latest = since.max(*latest);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (ranks, _))| (ranks.len(), ranks[0]));
    let lines = groups.into_iter().map(|(words, (ranks, since))| {
        let age = since.map(|since| format!(", for {}", text::duration(dump.began.since(since))));
        format!("{}: {words}{}", job.placed(ranks), age.unwrap_or_default())
    });
    lines.collect()
}

fn queue_pairs(
    job: &Job,
    dump: &Dump,
    rank: RankId,
    part: &RankDump,
    only_owing: bool,
) -> Vec<String> {
    let node = job[rank].node;
    let age = |at: Time| text::duration(dump.began.since(node.time(at)));
    // A send in flight is owed its completion too, for a moment.
    let is_overdue = |since: Time| dump.began.since(node.time(since)) >= job.thresholds.stall / 2;
    let wanted = part
        .state
        .queue_pairs
        .iter()
        .filter(|qp| !only_owing || qp.owed_since.is_some_and(is_overdue));
    let lines = wanted.filter_map(|qp| {
        let log = node.log.queue_pairs.get(&qp.queue_pair)?;
        let description = &log.description;
        let state = part
            .state_of(description)
            .map(|state| format!("{state:?}").to_uppercase());
        let parts = [
            Some(format!(
                "{} QP {} on {}",
                job.rank_list([rank]),
                description.number,
                description.local.device
            )),
            state,
            description
                .remote
                .map(|remote| format!("to QP {}", remote.number)),
            log.is_unobserved().then(|| "data path unobserved".into()),
            qp.owed_since.map(|since| {
                format!(
                    "owed {} for {}",
                    count(qp.counts.owed(), "completion"),
                    age(since)
                )
            }),
            qp.last_post.map(|at| format!("last post {} ago", age(at))),
            qp.last_completion
                .map(|at| format!("last completion {} ago", age(at))),
            description
                .first_error
                .map(|error| format!("first error: status {}", error.status)),
        ];
        Some(parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    });
    lines.collect()
}

fn details(page: &mut Page, job: &Job, dump: &Dump) {
    for (&rank, part) in &dump.ranks {
        page.gap();
        page.line(2, job.placed([rank]));
        let threads = part
            .stacks
            .iter()
            .flat_map(|stacks| &stacks.threads)
            .map(|thread| {
                let wait = thread
                    .kernel_wait
                    .as_ref()
                    .map(|name| format!(" in {name}"))
                    .unwrap_or_default();
                format!(
                    "thread {} {}: state {}{wait}, {} ms of CPU while sampled",
                    thread.tid, thread.name, thread.state, thread.cpu_milliseconds
                )
            });
        page.lines(4, threads);
        let communicators = part
            .state
            .calls
            .iter()
            .flat_map(|calls| &calls.communicators);
        page.lines(
            4,
            communicators.map(|it| {
                format!(
                    "{} of {}: {} entered",
                    it.id,
                    count(it.size, "rank"),
                    count(it.collectives, "collective")
                )
            }),
        );
        page.lines(4, queue_pairs(job, dump, rank, part, false));
    }
    for (node, port) in dump
        .nodes
        .iter()
        .flat_map(|(node, part)| part.ports.iter().map(move |port| (node, port)))
    {
        page.gap();
        page.line(
            2,
            format!(
                "{} {}:{}, state {}; counters above zero, of all jobs",
                node.host,
                port.device,
                port.port,
                port.state.as_deref().unwrap_or("unknown")
            ),
        );
        page.lines(
            4,
            port.counters
                .iter()
                .filter(|(_, value)| **value > 0)
                .map(|(name, value)| format!("{name} {}", text::thousands(*value))),
        );
    }
}
