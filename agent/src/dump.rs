//! Takes this node's part of a dump.

use std::time::Duration;

use anyhow::Result;
use fabwrap_node::worker::Worker;
use fabwrap_record::log::*;
use fabwrap_stacks as stacks;
use indexmap::IndexSet;

use crate::child;

const DEADLINE: Duration = Duration::from_secs(10);
const KILL_AFTER: Duration = Duration::from_secs(12);
/// Requests beyond these are dropped while the first is being served.
const MOST_QUEUED: usize = 4;

/// A task is a dump that lacks only its stacks; for each process, its pid and those of its descendants; and the
/// number of samples.
pub type Dumper = Worker<(NodeDump, Vec<Vec<u32>>, u32), NodeDump>;

pub fn start(frames: bool) -> std::io::Result<Dumper> {
    Dumper::start(MOST_QUEUED, move |(mut dump, families, samples)| {
        let taken = take_stacks(&families, frames, samples);
        dump.stacks = table(&dump.processes, &families, taken);
        dump
    })
}

/// The child's side: one line for each process, as soon as it is done.
pub fn print_stacks(frames: bool, samples: u32, pids: &[u32], children: &[u32]) -> Result<()> {
    child::prefer_for_oom_kill();
    let options = stacks::Options {
        frames,
        samples,
        deadline: DEADLINE,
        children: children.iter().copied().collect(),
        ..stacks::Options::default()
    };
    stacks::take(&[pids, children].concat(), &options, |it| {
        child::print_line(&it)
    });
    Ok(())
}

/// What the child has delivered in time.
type Taken = Result<Vec<stacks::ProcessStacks>, String>;

fn take_stacks(families: &[Vec<u32>], frames: bool, samples: u32) -> Taken {
    let children = families.iter().flat_map(|it| &it[1..]);
    let mut arguments = vec!["__stacks".to_owned(), format!("--samples={samples}")];
    arguments.extend(frames.then(|| "--frames".into()));
    arguments.extend(children.map(|pid| format!("--child={pid}")));
    arguments.extend(families.iter().map(|it| it[0].to_string()));
    child::lines(&arguments, KILL_AFTER)
        .map_err(|it| format!("no process could be started to take stacks: {it}"))
}

fn table(wanted: &[ProcessDump], families: &[Vec<u32>], taken: Taken) -> Stacks {
    let (mut taken, failure) = match taken {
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
