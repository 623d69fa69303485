//! Takes this node's part of a dump.
//!
//! Stacks are taken by a short-lived child, so that symbol tables never swell the agent, and a
//! crash or a hang over some odd file costs the stacks alone.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::Result;
use fabwrap_node::worker::Worker;
use fabwrap_record::log::*;
use fabwrap_stacks as stacks;
use indexmap::IndexSet;

const DEADLINE: Duration = Duration::from_secs(10);
const KILL_AFTER: Duration = Duration::from_secs(12);
/// Requests beyond these are dropped while the first is being served.
const MOST_QUEUED: usize = 4;

/// Is given a dump that lacks only its stacks, and for each process its pid and those of its descendants.
pub type Dumper = Worker<(NodeDump, Vec<Vec<u32>>), NodeDump>;

pub fn start(frames: bool) -> std::io::Result<Dumper> {
    Dumper::start(MOST_QUEUED, move |(mut dump, families)| {
        dump.stacks = table(&dump.processes, &families, frames);
        dump
    })
}

/// The child's side: one line for each process, as soon as it is done.
pub fn print_stacks(frames: bool, pids: &[u32], children: &[u32]) -> Result<()> {
    // Symbol tables count toward the job's memory limit. If that is reached, this process should go and no rank.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let options = stacks::Options {
        frames,
        deadline: DEADLINE,
        children: children.iter().copied().collect(),
        ..stacks::Options::default()
    };
    let mut out = std::io::stdout().lock();
    stacks::take(&[pids, children].concat(), &options, |process| {
        let _ = serde_json::to_writer(&mut out, &process);
        let _ = writeln!(out);
    });
    Ok(())
}

/// What the child has delivered in time.
fn take_stacks(families: &[Vec<u32>], frames: bool) -> Result<Vec<stacks::ProcessStacks>, String> {
    let children = families.iter().flat_map(|it| &it[1..]);
    let mut command = Command::new("/proc/self/exe");
    command
        .arg("__stacks")
        .args(frames.then_some("--frames"))
        .args(children.map(|pid| format!("--child={pid}")))
        .args(families.iter().map(|it| it[0].to_string()));
    let spawned = command.stdout(Stdio::piped()).spawn();
    let mut child =
        spawned.map_err(|it| format!("no process could be started to take stacks: {it}"))?;
    let (output, (sender, lines)) = (child.stdout.take(), channel());
    // The child may be beyond SIGKILL on a hung file system, so it is read and reaped aside.
    let pid = child.id();
    let (reap, may_reap) = channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        let all = output
            .into_iter()
            .flat_map(|output| BufReader::new(output).lines().map_while(Result::ok));
        all.filter_map(|line| serde_json::from_str(&line).ok())
            .for_each(|process| drop(sender.send(process)));
        drop(sender);
        let _ = may_reap.recv();
        let _ = child.wait();
    });
    let deadline = Instant::now() + KILL_AFTER;
    let left = || deadline.saturating_duration_since(Instant::now());
    let taken = std::iter::from_fn(|| lines.recv_timeout(left()).ok()).collect();
    fabwrap_node::processes::signal_all([pid], nix::sys::signal::Signal::SIGKILL);
    drop(reap);
    Ok(taken)
}

fn table(wanted: &[ProcessDump], families: &[Vec<u32>], frames: bool) -> Stacks {
    let (mut taken, failure) = match take_stacks(families, frames) {
        Ok(taken) => (taken, "taking its stacks failed or took too long".into()),
        Err(failure) => (Vec::new(), failure),
    };
    let (mut frames, mut all_stacks) = (IndexSet::new(), IndexSet::new());
    let mut index = |stack: Vec<Frame>| {
        let stack = stack.into_iter().map(|it| frames.insert_full(it).0 as u32);
        all_stacks.insert_full(Vec::from_iter(stack)).0 as u32
    };
    let mut store = |thread: stacks::Thread| Thread {
        tid: thread.tid,
        name: thread.name,
        state: thread.state,
        kernel_wait: thread.kernel_wait,
        cpu_milliseconds: thread.cpu_time.as_millis() as u64,
        samples: thread.samples.into_iter().map(&mut index).collect(),
        python: thread.python.map(&mut index),
        file: thread.file,
    };
    let mut processes = Vec::new();
    for (process, family) in wanted.iter().map(|state| state.process).zip(families) {
        let found = taken.extract_if(.., |it| it.pid == family[0]).next();
        let found = found.unwrap_or_else(|| stacks::ProcessStacks {
            problems: vec![failure.clone()],
            ..Default::default()
        });
        let children = taken.extract_if(.., |it| family.contains(&it.pid));
        processes.push(ProcessStacks {
            process,
            children: children.flat_map(|it| it.threads).map(&mut store).collect(),
            threads: found.threads.into_iter().map(&mut store).collect(),
            held_microseconds: 0,
            problems: found.problems,
        });
    }
    Stacks {
        frames: frames.into_iter().collect(),
        stacks: all_stacks.into_iter().collect(),
        processes,
    }
}
