//! Stops threads, each for just as long as its own copy takes.

use std::time::{Duration, Instant};
use std::{io, thread};

use super::Snapshot;
use crate::maps::Maps;
use crate::sys::{Stop, Tracee};
use crate::task::Task;

/// A thread must get a CPU in order to stop, which takes a while on a crowded node.
const PATIENCE: Duration = Duration::from_millis(500);
/// A thread on another CPU stops within microseconds. Sleeping through that could cost our time
/// slice while it waits for us.
const SPIN: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_micros(50);

pub enum Outcome {
    Copied(Box<Snapshot>, Duration),
    /// It is now in a call that a stop would disturb.
    Asleep,
    DidNotStop,
    Failed(io::Error),
}

struct Awaited {
    task: Task,
    tracee: Tracee,
    /// When it was last known not to have stopped.
    free_at: Instant,
}

/// Gives an outcome for each task, in any order. `may_stop` is asked at the last moment.
///
/// ptrace cannot detach from a thread that has not stopped, and that thread would stop later, with
/// nobody to resume it. The kernel does let go of everything when a tracing thread ends, so every
/// call traces from a thread of its own.
pub fn hold(
    tasks: &[Task],
    maps: &Maps,
    deadline: Instant,
    may_stop: fn(Task) -> bool,
) -> io::Result<Vec<(Task, Outcome)>> {
    if tasks.is_empty() {
        return Ok(Vec::new());
    }
    thread::scope(|scope| {
        let work = || trace(tasks, maps, deadline, may_stop);
        let tracer = thread::Builder::new().spawn_scoped(scope, work)?;
        let outcomes = tracer.join();
        outcomes.map_err(|_| io::Error::other("the tracing thread failed"))
    })
}

fn trace(
    tasks: &[Task],
    maps: &Maps,
    deadline: Instant,
    may_stop: fn(Task) -> bool,
) -> Vec<(Task, Outcome)> {
    let mut outcomes = Vec::with_capacity(tasks.len());
    let mut awaited = Vec::new();
    for &task in tasks {
        if Instant::now() >= deadline {
            outcomes.push((task, Outcome::DidNotStop));
        } else if may_stop(task) {
            let free_at = Instant::now();
            match Tracee::seize(task.tid).and_then(Tracee::interrupt) {
                Ok(tracee) => awaited.push(Awaited {
                    task,
                    tracee,
                    free_at,
                }),
                Err(error) => outcomes.push((task, Outcome::Failed(error))),
            }
        } else {
            outcomes.push((task, Outcome::Asleep));
        }
        awaited = release_stopped(awaited, maps, &mut outcomes);
    }

    let began = Instant::now();
    let give_up = deadline.min(began + PATIENCE);
    while !awaited.is_empty() && Instant::now() < give_up {
        if began.elapsed() > SPIN {
            thread::sleep(NAP);
        }
        awaited = release_stopped(awaited, maps, &mut outcomes);
    }
    outcomes.extend(awaited.iter().map(|one| (one.task, Outcome::DidNotStop)));
    outcomes
}

/// Returns those that have yet to stop.
fn release_stopped(
    awaited: Vec<Awaited>,
    maps: &Maps,
    outcomes: &mut Vec<(Task, Outcome)>,
) -> Vec<Awaited> {
    let mut rest = Vec::new();
    for one in awaited {
        let free_at = Instant::now();
        match one.tracee.poll() {
            Ok(None) => rest.push(Awaited { free_at, ..one }),
            Ok(Some(stop)) => outcomes.push((one.task, copy_and_release(one, stop, maps))),
            Err(error) => outcomes.push((one.task, Outcome::Failed(error))),
        }
    }
    rest
}

fn copy_and_release(one: Awaited, stop: Stop, maps: &Maps) -> Outcome {
    let snapshot = one.tracee.registers().and_then(|registers| {
        // It may have entered such a call just after we saw it running. After a group stop, EINTR
        // is not our doing.
        if let Some((index, value)) = registers.undo_interruption()
            && stop != Stop::Group
        {
            one.tracee.set_register(index, value)?;
        }
        Ok(Snapshot::copy(one.task, registers.by_dwarf_number(), maps))
    });
    // Taken first, because the thread that wakes often takes our CPU.
    let held = one.free_at.elapsed();
    one.tracee.detach(stop);
    match snapshot {
        Ok(snapshot) => Outcome::Copied(Box::new(snapshot), held),
        Err(error) => Outcome::Failed(error),
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Command, Stdio};

    use super::*;
    use crate::task;

    const LONG: Duration = Duration::from_secs(60);

    fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
        let began = Instant::now();
        loop {
            if let Some(value) = attempt() {
                return value;
            }
            assert!(began.elapsed() < LONG);
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// The process, and its thread of that index.
    fn start(mode: &str, index: usize) -> (Child, Task) {
        let directory = tempfile::tempdir().unwrap();
        let program = directory.path().join("program");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/delicate.c");
        let mut cc = Command::new("cc");
        cc.args(["-w", "-pthread", source, "-o"]).arg(&program);
        assert!(cc.status().unwrap().success());
        let mut command = Command::new(program);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = command.arg(mode).spawn().unwrap();
        let task = wait_for(|| task::list(child.id()).unwrap().get(index).copied());
        (child, task)
    }

    /// The program ends only after that thread has run again.
    fn assert_unharmed(child: Child, task: Task) {
        wait_for(|| task.tracer().is_none().then_some(()));
        let output = child.wait_with_output().unwrap();
        assert!(output.stdout.ends_with(b"0 disturbed, 0 lost\n"));
    }

    /// As when a thread enters an uninterruptible wait just after it was seen running.
    #[test]
    fn a_thread_that_never_stopped_does_not_stop_later() {
        let (child, task) = start("vfork", 2);
        wait_for(|| task.status().filter(|status| status.state == 'D'));
        let maps = Maps::read(task).unwrap();
        let outcomes = hold(&[task], &maps, Instant::now() + LONG, |_| true).unwrap();
        assert!(matches!(outcomes[..], [(_, Outcome::DidNotStop)]));
        assert_unharmed(child, task);
    }

    #[test]
    fn a_signal_outlives_a_tracer_that_dies_holding_it() {
        let (child, task) = start("signals", 1);
        let tracer = thread::spawn(move || {
            let tracee = Tracee::seize(task.tid).unwrap();
            wait_for(|| tracee.poll().unwrap())
        });
        assert!(matches!(tracer.join().unwrap(), Stop::Signal(_)));
        assert_unharmed(child, task);
    }
}
