//! Gives each process a worker thread, so that one that blocks does not hold up the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use crate::module::Modules;
use crate::turns::{Turns, lock};
use crate::{Options, ProcessStacks, process};

const MAX_DEADLINE: Duration = Duration::from_secs(3600);
/// The demanglers and the DWARF reader recurse.
const WORKER_STACK_BYTES: usize = 8 << 20;

/// What the workers of one call share.
pub struct Call {
    pub options: Options,
    pub deadline: Instant,
    /// Half the time is kept for names and lines.
    pub last_sample: Instant,
    pub modules: Modules,
    pub sample_turn: Turns,
    pub python_turn: Turns,
}

/// The best result so far.
struct Draft {
    stacks: ProcessStacks,
    /// What is being done to better it. `None` when it is final.
    step: Option<&'static str>,
}

impl Draft {
    fn finish(&mut self, why_not_final: &str) -> ProcessStacks {
        let mut stacks = mem::take(&mut self.stacks);
        let problem = self
            .step
            .map(|step| format!("{why_not_final} while {step}"));
        stacks.problems.extend(problem);
        stacks
    }
}

/// Takes the stacks of all threads of `pids`, and calls `each` once for every distinct pid, as
/// soon as that process is done. Children are left out if the others have used up the time.
///
/// Call this in a process that exits afterwards: a worker that is blocked in the kernel at the
/// deadline is left behind.
pub fn take(pids: &[u32], options: &Options, mut each: impl FnMut(ProcessStacks)) {
    let began = Instant::now();
    let time = options.deadline.min(MAX_DEADLINE);
    let call = Arc::new(Call {
        options: options.clone(),
        deadline: began + time,
        last_sample: began + time / 2,
        modules: Modules::default(),
        sample_turn: Turns::new(Duration::from_millis(50)),
        python_turn: Turns::new(Duration::from_millis(200)),
    });
    let (children, parents): (BTreeSet<u32>, _) =
        pids.iter().partition(|it| options.children.contains(it));
    examine_all(parents, &call, &mut each);
    if Instant::now() < call.deadline {
        examine_all(children, &call, &mut each);
    }
}

fn examine_all(pids: BTreeSet<u32>, call: &Arc<Call>, each: &mut impl FnMut(ProcessStacks)) {
    let (done, finished) = mpsc::channel();
    let mut drafts = BTreeMap::new();
    for pid in pids {
        let mut stacks = ProcessStacks {
            pid,
            ..ProcessStacks::default()
        };
        match start(stacks.clone(), call.clone(), done.clone()) {
            Ok(draft) => drop(drafts.insert(pid, draft)),
            Err(error) => {
                stacks.problems = vec![format!("cannot start a thread to examine it: {error}")];
                each(stacks);
            }
        }
    }
    drop(done);

    let time_left = || call.deadline.saturating_duration_since(Instant::now());
    while let Ok(pid) = finished.recv_timeout(time_left()) {
        if let Some(draft) = drafts.remove(&pid) {
            let stacks = lock(&draft).finish("an internal error occurred");
            each(stacks);
        }
    }
    for draft in drafts.into_values() {
        let stacks = lock(&draft).finish("time ran out");
        each(stacks);
    }
}

fn start(
    stacks: ProcessStacks,
    call: Arc<Call>,
    done: Sender<u32>,
) -> io::Result<Arc<Mutex<Draft>>> {
    let pid = stacks.pid;
    let step = Some("reading the threads' states");
    let draft = Arc::new(Mutex::new(Draft { stacks, step }));
    let shared = draft.clone();
    let work = move || {
        let publish = |stacks, step| *lock(&shared) = Draft { stacks, step };
        // After a panic the last draft stands, and its step tells where it happened.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| {
            let interim = |stacks, step| publish(stacks, Some(step));
            publish(process::examine(pid, &call, interim), None);
        }));
        let _ = done.send(pid);
    };
    let builder = thread::Builder::new().stack_size(WORKER_STACK_BYTES);
    builder.spawn(work).map(|_| draft)
}
