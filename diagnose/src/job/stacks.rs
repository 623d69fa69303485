//! Merges threads that are in the same place, and finds where a rank called its library.

use std::collections::BTreeSet;

use fabwrap_record::log::{Frame, Thread};

use super::dumps::{Dump, RankDump};
use super::{Job, RankId};

/// Threads of one or more ranks with the same stack.
pub struct Group<'a> {
    pub ranks: BTreeSet<RankId>,
    pub main_thread: bool,
    pub thread_name: &'a str,
    /// The deepest sample, innermost first.
    pub frames: Vec<&'a Frame>,
    /// How many of the innermost frames differ between samples, as they do while a thread spins.
    pub varying: usize,
    pub spinning: bool,
    pub python: Vec<&'a Frame>,
    /// Outermost first.
    place: Vec<Spot<'a>>,
    samples: BTreeSet<Vec<Spot<'a>>>,
}

/// A frame without what differs between hosts and builds of the same code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spot<'a> {
    Named(&'a str, Option<u32>),
    /// A module's file name, and for a caller the address in it.
    Unnamed(&'a str, Option<u64>),
}

impl<'a> Spot<'a> {
    fn of(frame: &'a Frame) -> Self {
        match &frame.function {
            Some(function) => Self::Named(function, frame.line),
            None => Self::Unnamed(module_name(frame), Some(frame.offset)),
        }
    }

    fn anywhere_in_it(self) -> Self {
        match self {
            Self::Named(function, _) => Self::Named(function, None),
            Self::Unnamed(module, _) => Self::Unnamed(module, None),
        }
    }
}

/// Whether `stack` goes through `place`, whose last frame stands for its whole function.
fn passes(stack: &[Spot], place: &[Spot]) -> bool {
    place.split_last().is_none_or(|(last, callers)| {
        stack.starts_with(callers)
            && stack
                .get(callers.len())
                .is_some_and(|spot| spot.anywhere_in_it() == *last)
    })
}

/// Main threads first, and among them the smallest group, since the odd one out is of most interest.
pub fn merged<'a>(job: &Job, dump: &Dump<'a>) -> Vec<Group<'a>> {
    let mut threads = Vec::new();
    for (&rank, part) in &dump.ranks {
        let all = part.stacks.iter().flat_map(|stacks| &stacks.threads);
        threads.extend(all.filter_map(|thread| {
            Group::of(
                rank,
                thread.tid == job[rank].process.record.pid,
                part,
                thread,
            )
        }));
    }
    threads.sort_by_key(|thread| thread.place.len());

    let mut groups: Vec<Group> = Vec::new();
    for thread in threads {
        match groups.iter_mut().find(|group| group.takes(&thread)) {
            Some(group) => {
                group.ranks.extend(thread.ranks);
                group.spinning |= thread.spinning;
            }
            None => groups.push(thread),
        }
    }
    groups.sort_by_key(|group| {
        (
            !group.main_thread,
            group.ranks.len(),
            group.ranks.first().copied(),
        )
    });
    groups
}

impl<'a> Group<'a> {
    fn of(
        rank: RankId,
        main_thread: bool,
        part: &RankDump<'a>,
        thread: &'a Thread,
    ) -> Option<Self> {
        let stacks: Vec<_> = thread
            .samples
            .iter()
            .map(|&stack| without_shim(part.frames(stack)))
            .collect();
        let samples: BTreeSet<Vec<_>> = stacks
            .iter()
            .map(|frames| frames.iter().rev().copied().map(Spot::of).collect())
            .collect();
        let spinning = thread
            .samples
            .iter()
            .any(|&stack| stack != thread.samples[0])
            || thread.state == 'R';
        let frames = stacks
            .into_iter()
            .max_by_key(Vec::len)
            .filter(|frames| !frames.is_empty())?;

        let deepest: Vec<_> = frames.iter().rev().copied().map(Spot::of).collect();
        // Where in a library's progress loop a sample falls is chance.
        let entry = frames
            .iter()
            .rev()
            .position(|frame| is_entry(frame))
            .filter(|_| spinning);
        let places = (0..=entry.unwrap_or(deepest.len() - 1))
            .rev()
            .map(|last| [&deepest[..last], &[deepest[last].anywhere_in_it()]].concat());
        let place = places
            .into_iter()
            .find(|place| samples.iter().all(|sample| passes(sample, place)))
            .unwrap_or_default();
        Some(Self {
            ranks: BTreeSet::from([rank]),
            main_thread,
            thread_name: &thread.name,
            varying: frames.len() - place.len(),
            frames,
            spinning,
            python: thread
                .python
                .map(|stack| part.frames(stack))
                .unwrap_or_default(),
            place,
            samples,
        })
    }

    /// A spinning thread may by chance have been in one callee in all its samples.
    fn takes(&self, thread: &Self) -> bool {
        let lines = |frames: &[&'a Frame]| frames.iter().copied().map(Spot::of).collect::<Vec<_>>();
        let seen_there = || {
            passes(&thread.place, &self.place)
                && self
                    .samples
                    .iter()
                    .any(|sample| passes(sample, &thread.place))
        };
        self.main_thread == thread.main_thread
            && (self.place == thread.place || (self.spinning && thread.spinning && seen_there()))
            && lines(&self.python) == lines(&thread.python)
    }
}

fn module_name(frame: &Frame) -> &str {
    frame
        .module
        .as_deref()
        .and_then(|path| path.rsplit('/').next())
        .unwrap_or("?")
}

fn is_in_shim(frame: &Frame) -> bool {
    module_name(frame).starts_with("libfabwrap")
}

/// Whether this is a public function of MPI or NCCL, in any language.
fn is_entry(frame: &Frame) -> bool {
    let prefixes = ["MPI_", "PMPI_", "mpi_", "pmpi_", "nccl", "pnccl"];
    let in_library = ["libmpi", "libnccl", "librccl", "libfabwrap"]
        .iter()
        .any(|name| module_name(frame).starts_with(name));
    in_library
        && frame
            .function
            .as_ref()
            .is_some_and(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

/// The hooks are of no interest, but for their names: the library's own frame may be gone after a tail call.
fn without_shim(mut frames: Vec<&Frame>) -> Vec<&Frame> {
    frames.retain(|frame| !is_in_shim(frame) || is_entry(frame));
    frames
}

/// Where the program called MPI or NCCL, in words.
pub fn call_site(part: &RankDump, tid: u32) -> Option<String> {
    let thread = part
        .stacks?
        .threads
        .iter()
        .find(|thread| thread.tid == tid)?;
    let python = thread
        .python
        .and_then(|stack| part.frames(stack).first().copied());
    let native = || {
        let frames = part.frames(*thread.samples.first()?);
        frames
            .get(
                frames
                    .iter()
                    .rposition(|frame| is_entry(frame) || is_in_shim(frame))?
                    + 1,
            )
            .copied()
    };
    python.or_else(native).map(describe)
}

/// Whether a thread runs, and was outside MPI and NCCL in every sample. `None` without samples.
pub fn computes(part: &RankDump, tid: u32) -> Option<bool> {
    let thread = part
        .stacks?
        .threads
        .iter()
        .find(|thread| thread.tid == tid && !thread.samples.is_empty())?;
    let mut frames = thread.samples.iter().flat_map(|&stack| part.frames(stack));
    Some(thread.state == 'R' && !frames.any(|frame| is_entry(frame) || is_in_shim(frame)))
}

/// Whether a thread waits for its GPU, which is where a rank waits for NCCL.
pub fn waits_for_gpu(part: &RankDump) -> bool {
    let threads = part.stacks.iter().flat_map(|stacks| &stacks.threads);
    threads
        .filter(|thread| !thread.samples.is_empty())
        .any(|thread| {
            thread.samples.iter().all(|&stack| {
                let mut names = part
                    .frames(stack)
                    .into_iter()
                    .filter_map(|frame| frame.function.as_deref());
                names.any(|name| {
                    (name.starts_with("cu") || name.starts_with("hip"))
                        && name.contains("Synchronize")
                })
            })
        })
}

/// As in `solve (src/solver.c:81)` and `poll (libc.so.6)`.
pub fn describe(frame: &Frame) -> String {
    match (&frame.function, &frame.file, frame.line) {
        (Some(function), Some(file), Some(line)) => format!("{function} ({file}:{line})"),
        (Some(function), ..) => format!("{function} ({})", module_name(frame)),
        (None, ..) => format!("{}+{:#x}", module_name(frame), frame.offset),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::dumps::dumps;
    use crate::simulation::Simulation;

    fn groups(samples: &[&[&str]]) -> Vec<String> {
        let mut simulation = Simulation::new(samples.len());
        samples
            .iter()
            .enumerate()
            .for_each(|(rank, samples)| _ = simulation.dump(rank, samples));
        let job = Job::new(&simulation.logs);
        merged(&job, &dumps(&job)[0])
            .into_iter()
            .map(|group| job.rank_list(group.ranks))
            .collect()
    }

    #[test]
    fn ranks_that_spin_in_one_call_merge_and_the_odd_one_comes_first() {
        let barrier = [
            "main MPI_Barrier@libmpi.so poll",
            "main MPI_Barrier@libmpi.so progress lock",
        ];
        assert_eq!(
            groups(&[
                &barrier,
                &barrier[..1],
                &["main MPI_Recv@libmpi.so poll"],
                &barrier[1..]
            ]),
            ["rank 2", "ranks 0-1,3"]
        );
    }

    #[test]
    fn a_loop_takes_in_only_the_places_that_it_was_seen_in() {
        assert_eq!(
            groups(&[
                &["main spin test", "main spin"],
                &["main spin test"],
                &["main spin write"]
            ]),
            ["rank 2", "ranks 0-1"]
        );
    }
}
