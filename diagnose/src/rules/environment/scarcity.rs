//! `open-files` and `shm-small`: ranks run out of descriptors, or of room in /dev/shm.

use fabwrap_record::log::{Lack, SharedMemory, Status};

use super::{RUNS_OUT, set_limit};
use crate::job::limits;
use crate::rules::prelude::*;

const OPEN_FILES: Rule =
    Rule::new("open-files", Domain::Settings, 31, Signal::Limits).causes(&RUNS_OUT);
pub const SHM_SMALL: Rule = Rule::new("shm-small", Domain::Settings, 32, Signal::Limits)
    .causes(&[RUNS_OUT[0], RUNS_OUT[2]]);
pub const CHECK: Check = Check::step(&[OPEN_FILES, SHM_SMALL], &[], |scope| {
    scope.settled(open_files(scope).into_iter().chain(shm_small(scope)))
});

const EMFILE: u32 = 24;
const SIGBUS: u8 = 7;
/// What container runtimes give unless told otherwise.
const SMALL: u64 = 64 << 20;
/// Less than one of the segments that NCCL makes for each local peer.
const FULL: u64 = 4 << 20;
const SHM_FIX: &str = "enlarge it (docker --shm-size, a memory-backed emptyDir in Kubernetes, mount -o remount,size=), or remove stale segments";

fn open_files(scope: &Scope) -> Option<Finding> {
    let is_short =
        |rank: &&Member| refusal(rank).is_some() || rank.process.usage.is_near_descriptor_limit();
    let blamed = Vec::from_iter(scope.members.iter().filter(is_short));
    let imposer = limits::imposer(scope.job, blamed.first()?, "nofile");
    let was_refused = blamed.iter().any(|rank| refusal(rank).is_some());
    // The last few descriptors may be opened between two samples.
    let was_full =
        |rank| descriptors(rank).is_some_and(|(open, limit)| open.saturating_add(2) >= limit);
    let ran_out = was_refused || blamed.iter().any(|it| was_full(it) && has_failed(it));

    let mut finding = scope.finding(OPEN_FILES, Level::cause_or_suspect(ran_out), &blamed);
    finding.stops_job = was_refused;
    let state = if ran_out {
        "ran out"
    } else {
        "are running out"
    };
    finding.summary = format!("file descriptors {state} in {}", scope.job.placed(&blamed));
    let counts = blamed.iter().filter_map(|&it| Some((it, open_words(it)?)));
    let refusals = blamed.iter().filter_map(|&it| Some((it, refusal(it)?)));
    finding.add_by_hosts(counts.chain(refusals));
    set_limit(&mut finding, "nofile", imposer);
    let leak = "if the count grows steadily, the program leaks descriptors; otherwise ";
    finding.fix.advice.insert_str(0, leak);
    Some(finding)
}

/// The most that were open, and the limit.
fn descriptors(rank: &Member) -> Option<(u64, u64)> {
    let usage = &rank.process.usage;
    usage.descriptors.zip(usage.descriptor_limit)
}

fn open_words(rank: &Member) -> Option<String> {
    let (open, limit) = descriptors(rank)?;
    let growth = match rank.process.first_descriptors {
        Some(first) if first < open / 2 => format!(", up from {first}"),
        _ => String::new(),
    };
    let [open, limit] = [open, limit].map(text::thousands);
    Some(format!("{open} open of {limit}{growth}"))
}

fn refusal(rank: &Member) -> Option<String> {
    if rank
        .exit()
        .is_some_and(|(_, it)| it.lacked == Some(Lack::Descriptors))
    {
        return Some("its last system error was EMFILE".into());
    }
    let mut calls = rank.process.verbs.failed_calls.iter();
    let failed = calls.find(|failed| failed.errno == EMFILE)?;
    Some(format!("{} failed with EMFILE", failed.call))
}

fn has_failed(rank: &Member) -> bool {
    rank.status().is_some_and(|it| it != Status::Code(0))
}

fn shm_small(scope: &Scope) -> Option<Finding> {
    let by_host = scope.members.iter().grouped_by(|rank| rank.node.host);
    let short = by_host
        .into_values()
        .filter_map(|it| Some((shortage(&it)?, it)));
    let (level, blamed) = short.grouped().pop_first()?;
    let mut blamed = blamed.concat();
    if blamed.iter().any(|it| got_sigbus(it)) {
        blamed.retain(|it| got_sigbus(it));
    }

    let mut finding = scope.finding(SHM_SMALL, level, &blamed);
    let state = match level {
        Level::Cause => "full",
        _ => "short of room",
    };
    finding.summary = format!("/dev/shm is {state} on {}", finding.host_list());
    finding.add_by_hosts(blamed.iter().filter_map(|&rank| {
        let [first, least] = rank.node.log.shared_memory?;
        let [size, first, least] = [first.size, first.free, least.free].map(text::size);
        let line =
            format!("it holds {size}; {first} was free at the start, and {least} at the least");
        Some((rank, line))
    }));
    let killed = blamed.into_iter().filter(|rank| got_sigbus(rank));
    finding.add_by_hosts(killed.map(|rank| (rank, "a rank was killed by SIGBUS".into())));
    finding.fix = SHM_FIX.into();
    Some(finding)
}

/// For a node without a job. A small /dev/shm may well be enough for its jobs.
pub fn shm_idle(scope: &Scope) -> Option<Finding> {
    let rank = scope.members.first()?;
    let [space, _] = rank.node.log.shared_memory?;
    let mut finding = scope.finding(SHM_SMALL, Level::suspect_or_note(space.free < FULL), [rank]);
    finding.summary = format!("/dev/shm has only {} free", text::size(space.free));
    finding.add(format!("it holds {}", text::size(space.size)));
    finding.fix = SHM_FIX.into();
    (space.free <= SMALL).then_some(finding)
}

fn got_sigbus(rank: &Member) -> bool {
    rank.status() == Some(Status::Signal(SIGBUS))
}

/// For the ranks of one host.
fn shortage(ranks: &[&Member]) -> Option<Level> {
    let [first, SharedMemory { free: least, .. }] = ranks.first()?.node.log.shared_memory?;
    let used = first.free.saturating_sub(least);
    let communicating = ranks.iter().filter(|rank| rank.communicates()).count();
    let is_hit =
        |rank: &&Member| got_sigbus(rank) || (has_failed(rank) && (used > 0 || communicating > 1));
    if least < FULL && ranks.iter().any(is_hit) {
        Some(Level::Cause)
    } else if first.free > SMALL || ranks.len() < 2 {
        None
    } else if used >= first.free / 4 && used > 0
        || communicating > 1 && ranks.iter().any(|rank| rank.has_library("libnccl"))
    {
        Some(Level::Suspect)
    } else {
        (used > 0).then_some(Level::Note)
    }
}
