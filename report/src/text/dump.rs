//! A dump as text.

use fabwrap_diagnose::job::stacks::describe;
use fabwrap_diagnose::text::{self, count};
use itertools::Itertools;

use super::detail::Scope;
use crate::page::Page;
use crate::value::Report;
use crate::value::dump::{Dump, DumpContent, Thread};

/// Unless the scope is full.
const MOST_GROUPS: usize = 8;
const MOST_FRAMES: usize = 24;

pub fn write_brief(page: &mut Page, dump: &Dump) {
    write_merged(page, dump, &dump.whole, &Scope::default());
}

/// The latest of those that have the stacks of most chosen ranks.
pub(super) fn write_fullest(page: &mut Page, report: &Report, scope: &Scope) {
    let dumps = report.dumps.iter();
    let covering = dumps.filter_map(|it| Some((it.fullness(&scope.ranks)?, it)));
    if let Some((_, dump)) = covering.max_by_key(|it| it.0) {
        write_merged(page, dump, &dump.part(&scope.ranks), scope);
    }
}

/// Also each thread, communicator, queue pair and port.
pub(super) fn write_each(page: &mut Page, report: &Report, scope: &Scope) {
    let dumps = report.dumps.iter();
    for dump in dumps.filter(|it| it.fullness(&scope.ranks).is_some()) {
        let part = dump.part(&scope.ranks);
        write_merged(page, dump, &part, scope);
        write_details(page, &part);
    }
}

fn write_merged(page: &mut Page, dump: &Dump, part: &DumpContent, scope: &Scope) {
    let (groups, frames) = (scope.most(MOST_GROUPS), scope.most(MOST_FRAMES));
    page.heading(&dump.title);
    page.labelled("taken", &part.times);
    for (label, noun, lines) in [
        ("calls", "call", &part.calls),
        ("sends", "queue pair", &part.outstanding),
        ("not seen", "problem", &part.not_collected),
    ] {
        let lines = lines.iter().map(|line| scope.lists(line.clone()));
        page.labelled(label, text::at_most(groups, noun, lines));
    }

    // Main threads come first.
    let stacks = part.stacks.iter().take(groups);
    let shown = stacks
        .take_while(|it| scope.is_full || it.main_thread || it.child)
        .count();
    for stack in &part.stacks[..shown] {
        page.gap();
        page.line(2, scope.lists(stack.title.clone()));
        let python = stack.python.iter().copied().map(describe);
        let python = python.map(|frame| format!("python {frame}"));
        page.lines(4, text::at_most(frames, "frame", python));
        let native = stack.frames.iter().enumerate().map(|(depth, frame)| {
            let varies = depth < stack.varying_frames;
            let mark = if varies { '~' } else { ' ' };
            format!("{mark} {}", describe(frame))
        });
        page.lines(4, text::at_most(frames, "frame", native));
    }
    let rest = part.stacks[shown..].iter().map(|stack| {
        let names = stack.frames.iter().filter_map(|it| it.function.as_deref());
        let innermost = names.take(3).join(" < ");
        format!("{}: {innermost}", scope.lists(stack.title.clone()))
    });
    if rest.len() > 0 {
        page.gap();
        page.lines(2, text::at_most(MOST_GROUPS, "stack", rest));
    }
}

fn write_details(page: &mut Page, dump: &DumpContent) {
    for rank in &dump.ranks {
        page.gap();
        page.line(2, format!("rank {} on {}", rank.rank, rank.host));
        page.lines(4, rank.threads.iter().map(thread_line));
        for it in rank.communicators {
            let (ranks, entered) = (count(it.size, "rank"), count(it.collectives, "collective"));
            page.line(4, format!("{} of {ranks}: {entered} entered", it.id));
        }
        page.lines(4, rank.queue_pairs.iter().map(|it| it.words()));
    }
    for (host, port) in dump.ports.iter().map(|it| (it.host, it.port)) {
        let name = format!("{host} {}:{}", port.device, port.port);
        let state = port.state.as_deref().unwrap_or("unknown");
        let title = format!("{name}, state {state}; counters above zero, of all jobs");
        page.gap();
        page.line(2, title);
        for (name, &value) in port.counters.iter().filter(|(_, value)| **value > 0) {
            page.line(4, format!("{name} {}", text::thousands(value)));
        }
    }
}

fn thread_line(thread: &Thread) -> String {
    let mut state = format!("state {}", thread.state);
    state.extend(thread.kernel_wait.map(|it| format!(" in {it}")));
    let (tid, name, cpu) = (thread.tid, thread.name, thread.cpu_milliseconds);
    format!("thread {tid} {name}: {state}, {cpu} ms of CPU while sampled")
}
