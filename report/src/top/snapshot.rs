//! All that `top` shows of a job at one time. It owns its data, so it can outlive the job's logs.

use fabwrap_diagnose::Level;
use fabwrap_diagnose::model::LinkState;
use fabwrap_diagnose::text::{self, count};
use fabwrap_record::log::Time;

use super::table::{Row, Table};
use crate::page::appearance::Tone;
use crate::page::fit;
use crate::text::dump;
use crate::text::verdict::Verdict;
use crate::value::Report;
use crate::value::pair::{Pair, PairEnd};
use crate::value::rank::RankGroup;
use crate::value::selection::Selection;
use crate::value::time::StepTime;

/// A job of 20,000 ranks has a million.
const MOST_PAIRS: usize = 50_000;
/// Of a group's ranks and hosts.
const LONGEST_LIST: usize = 16;

pub struct Snapshot {
    pub(super) status: String,
    /// When a node last wrote to its log, unless the job has ended.
    pub(super) last_heard: Option<Time>,
    pub(super) verdict: Verdict,
    /// Ranks that do the same, merged.
    pub(super) groups: Table,
    pub(super) ranks: Table,
    pub(super) pairs: Table,
    pub(super) dump: Table,
}

impl Snapshot {
    pub fn new(report: &Report) -> Self {
        let (job, groups) = (&report.job, report.rank_groups());
        let age = job.age(job.last_heard.unwrap_or_default());
        let status = match job.is_over {
            true => job.outcome.clone(),
            false => format!("running for {age}"),
        };
        // A job that has stopped making progress has no current step time.
        let is_current = |it: &&StepTime| {
            !job.is_over && job.last_heard <= Some(it.at + 3 * it.at.since(it.since))
        };
        let status = match report.time.steps.last().filter(is_current) {
            Some(step) => format!("{status}, {} a step", text::step(step.nanoseconds)),
            None => status,
        };
        Self {
            status: format!("{}, {status}", count(report.coverage.ranks_seen, "rank")),
            last_heard: job.last_heard.filter(|_| !job.is_over),
            verdict: Verdict::new(report),
            groups: group_table(report, &groups),
            ranks: rank_table(report, &groups),
            pairs: pair_table(report),
            dump: Table::of_text(None, |page| match report.dumps.last() {
                Some(latest) => dump::write_brief(page, latest),
                None => page.line(0, "no dump has been taken; d takes one"),
            }),
        }
    }
}

fn blame(group: &RankGroup) -> (Tone, String) {
    let blame = group.blame.map(|it| (Tone::Of(it), it.to_string()));
    blame.unwrap_or((Tone::Plain, String::new()))
}

fn group_table(report: &Report, groups: &[RankGroup]) -> Table {
    let rows = groups.iter().map(|group| {
        let (first, (tone, blame)) = (&group.ranks[0], blame(group));
        let numbers = text::ranges(group.ranks.iter().map(|it| it.number.0.into()));
        let hosts = text::host_list(group.ranks.iter().map(|it| it.host));
        let cells = [
            fit::clipped(&report.in_step(first.id, numbers), LONGEST_LIST),
            fit::clipped(&hosts, LONGEST_LIST),
            blame,
            group.idle().map(text::duration).unwrap_or_default(),
            first.doing.clone(),
        ];
        Row::new(tone, &cells)
    });
    Table::new(&["RANKS", "HOSTS", "BLAMED", "IDLE", "DOING"], rows)
}

fn rank_table(report: &Report, groups: &[RankGroup]) -> Table {
    let ranks = groups
        .iter()
        .flat_map(|group| group.ranks.iter().map(move |it| (it, blame(group))));
    let has_gpus = groups
        .iter()
        .flat_map(|it| &it.ranks)
        .any(|it| !it.gpus.is_empty());
    let rows = ranks.map(|(rank, (tone, blame))| {
        let in_calls = rank.in_calls.map(|it| format!("{:.0}%", 100.0 * it));
        let mut cells = vec![
            report.rank_label(rank.id),
            rank.host.into(),
            rank.pid.to_string(),
            blame,
            in_calls.unwrap_or_default(),
            rank.idle.map(text::duration).unwrap_or_default(),
        ];
        cells.extend(has_gpus.then(|| rank.gpus.clone()));
        cells.push(rank.doing.clone());
        Row::new(tone, &cells)
    });
    let mut titles = vec![
        "RANK", "HOST", "PID", "BLAMED", "CALLS", "IDLE", "GPU", "DOING",
    ];
    titles.retain(|&it| has_gpus || it != "GPU");
    Table::new(&titles, rows)
}

fn pair_table(report: &Report) -> Table {
    let end = |end: &PairEnd| match end.id {
        Some(rank) => format!("{} {}", report.rank_label(rank), end.place()),
        None => end.place(),
    };
    let pairs = report.worst_pairs(&Selection::ALL);
    let rows = pairs.iter().take(MOST_PAIRS).map(|&(pair, blamed)| {
        let ((tone, state), details) = (state(pair), pair.details());
        let from = end(&details.from) + if pair.is_tcp() { " TCP" } else { "" };
        let sent = details.is_counted().then(|| text::size(details.bytes));
        let sent = sent.unwrap_or("?".into());
        let blamed = ["", "one", "both"][blamed].into();
        Row::new(tone, &[state, from, end(&details.to), sent, blamed])
    });
    let mut table = Table::new(&["STATE", "FROM", "TO", "SENT", "BLAMED"], rows);
    if let left_out @ 1.. = pairs.len().saturating_sub(MOST_PAIRS) {
        let rest = format!("and {}", count(left_out, "more pair"));
        let cells = [&*rest, "none worse"];
        table.rows.push(Row::new(Tone::Plain, &cells));
    }
    table
}

fn state(pair: &Pair) -> (Tone, String) {
    let (failing, doubtful) = (Tone::Of(Level::Cause), Tone::Of(Level::Suspect));
    let stall = pair.stalled_for().map(text::duration);
    let (tone, degree) = match pair.state() {
        LinkState::Failed => (failing, None),
        LinkState::Stalled => (failing, stall.map(|it| format!(" {it}"))),
        LinkState::Slow => (doubtful, pair.slowdown().map(|it| format!(" {it:.1}x"))),
        LinkState::Ok | LinkState::Unobserved => (Tone::Plain, None),
    };
    let words = format!("{}{}", pair.state().id(), degree.unwrap_or_default());
    (tone, words)
}
