//! Reads from a process's stacks whether it waits inside a communication library, and where in the
//! user's own code it is. This needs no hook, so it holds for any library in the table.

use std::time::Duration;

use fabwrap_record::log::{Frame, Thread, own_frame, own_process};

use super::dumps::RankDump;
use super::stacks::describe;
use crate::grouping::Grouping;
use crate::text;

/// What shows that a wait is one long one, and not one of many.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitKind {
    /// It is made once, as the ranks meet.
    SetUp,
    /// Its thread does not wake.
    Asleep,
    /// Nothing, since it spins.
    Spinning,
}
use WaitKind::*;

/// By the starts of their functions' names. The first that is on a stack counts.
const LIBRARIES: [(&str, WaitKind); 18] = [
    ("c10d::TCPStore::TCPStore", SetUp),
    ("c10d::FileStore::", SetUp),
    ("c10d::ProcessGroupGloo::ProcessGroupGloo", SetUp),
    (
        "xla::DistributedRuntimeCoordinationServiceClient::Connect",
        SetUp,
    ),
    ("ncclCommInit", SetUp),
    ("c10d::", Asleep),
    ("gloo::", Asleep),
    ("xla::DistributedRuntime", Asleep),
    ("horovod::", Spinning),
    ("MPI_", Spinning),
    ("PMPI_", Spinning),
    ("PMIx_", Asleep),
    ("ccl::", Spinning),
    ("ucc_", Spinning),
    ("ucp_", Spinning),
    ("nvshmem", Spinning),
    ("shmem_", Spinning),
    ("gasnet", Spinning),
];
/// Parts of their names.
const MPI_COLLECTIVES: [&str; 8] = [
    "barrier", "bcast", "reduce", "gather", "scatter", "alltoall", "scan", "finalize",
];
const NAME_LOOK_UPS: [&str; 3] = ["getaddrinfo", "gethostby", "getnameinfo"];
/// PyTorch's store tries again and again, so most of the time there is no socket to see.
const CONNECTS: [&str; 2] = [
    "c10d::detail::Socket::connect",
    "c10d::detail::TCPClient::connect",
];

#[derive(Clone, Copy)]
pub struct LibraryWait<'a> {
    /// The library's outermost function.
    pub name: &'a str,
    pub kind: WaitKind,
    pub thread: u32,
    /// Every sample has that same function.
    pub is_steady: bool,
}

impl LibraryWait<'_> {
    pub fn is_mpi_collective(&self) -> bool {
        let name = self.name.to_ascii_lowercase();
        name.starts_with("mpi_") && MPI_COLLECTIVES.iter().any(|it| name.contains(it))
    }
}

/// One process's part of a dump, and its pid.
#[derive(Clone, Copy)]
pub struct Whereabouts<'a> {
    pub dump: RankDump<'a>,
    pub pid: u32,
}

fn name(frame: &Frame) -> &str {
    let function = frame.function.as_deref().unwrap_or_default();
    let mut brackets = function.match_indices('(').map(|it| it.0);
    let parameters = brackets.find(|&at| !function[at..].starts_with("(anonymous namespace)"));
    &function[..parameters.unwrap_or(function.len())]
}

fn file(frame: &Frame) -> &str {
    frame.file.as_deref().unwrap_or_default()
}

impl<'a> Whereabouts<'a> {
    fn main(&self) -> Option<&'a Thread> {
        self.dump.threads().find(|it| it.tid == self.pid)
    }

    fn python(&self, thread: &Thread) -> Vec<&'a Frame> {
        thread.python.map_or(Vec::new(), |it| self.dump.frames(it))
    }

    /// For each sample, the outermost function that satisfies `is_such`, if any.
    fn found(&self, thread: &Thread, is_such: impl Fn(&str) -> bool) -> Vec<&'a str> {
        let find = |&stack: &u32| {
            let names = self.dump.frames(stack).into_iter().map(name);
            names.rev().find(|it| is_such(it))
        };
        thread.samples.iter().filter_map(find).collect()
    }

    /// The same, if all samples have one. Of many, a quarter may lack it: a running thread's stack can lose frames.
    fn inside(&self, thread: &Thread, is_such: impl Fn(&str) -> bool) -> Option<&'a str> {
        let (mut found, samples) = (self.found(thread, is_such), thread.samples.len());
        (found.len() >= samples - samples / 4).then(|| found.pop())?
    }

    /// Its main thread and those of its children, since a script or a parent only waits for those.
    fn family(&self) -> impl Iterator<Item = &'a Thread> {
        self.main().into_iter().chain(self.dump.children())
    }

    fn any_is_in(&self, functions: &[&str]) -> bool {
        let is_such = |name: &str| functions.iter().any(|it| name.contains(it));
        self.family().any(|it| self.inside(it, is_such).is_some())
    }

    fn python_is_in(&self, thread: &Thread, path: &str) -> bool {
        self.python(thread).iter().any(|it| file(it).contains(path))
    }

    pub fn has_stack(&self) -> bool {
        self.main().is_some_and(|it| !it.samples.is_empty())
    }

    pub fn looks_up_name(&self) -> bool {
        self.any_is_in(&NAME_LOOK_UPS)
    }

    pub fn connects_to_store(&self) -> bool {
        self.any_is_in(&CONNECTS)
    }

    /// torchrun's, before it starts its ranks.
    pub fn is_in_rendezvous(&self) -> bool {
        self.family()
            .any(|it| self.python_is_in(it, "torch/distributed/elastic/rendezvous/"))
    }

    /// It serves PyTorch's store, and waits for all to connect.
    pub fn awaits_clients(&self) -> bool {
        self.any_is_in(&["c10d::TCPStore::waitForWorkers"])
    }

    pub fn library_wait(&self) -> Option<LibraryWait<'a>> {
        let main = self.main()?;
        let wait = |thread: &Thread, (start, kind)| {
            // A program may well spin on the clock.
            let name = self.inside(thread, |it| {
                it.starts_with(start) && !it.ends_with("MPI_Wtime")
            })?;
            let is_steady = self.found(thread, |it| it == name).len() == thread.samples.len();
            // MPI's functions have two names.
            let name = name
                .strip_prefix('P')
                .filter(|it| it.starts_with("MPI_"))
                .unwrap_or(name);
            let thread = thread.tid;
            Some(LibraryWait {
                name,
                kind,
                thread,
                is_steady,
            })
        };
        let is_idle = main.state != 'R';
        // Gloo's own threads do the waiting, while the program waits for a future.
        let in_gloo = self.dump.threads().filter(|thread| {
            let waits = |it: &str| it.starts_with("gloo::transport::") && it.contains("::wait");
            is_idle && thread.tid != self.pid && self.inside(thread, waits).is_some()
        });
        let possible = LIBRARIES.into_iter().filter(|it| is_idle || it.1 != Asleep);
        let in_rendezvous = self.is_in_rendezvous().then_some(LibraryWait {
            name: "torchrun's rendezvous",
            kind: SetUp,
            thread: self.pid,
            is_steady: true,
        });
        let own = possible.filter_map(|it| wait(main, it));
        let others = in_gloo.filter_map(|it| wait(it, ("gloo::", Asleep)));
        in_rendezvous.into_iter().chain(others).chain(own).next()
    }

    /// For at least this long before the dump, a thread had not woken.
    pub fn slept(&self, tid: u32) -> Duration {
        let thread = self.dump.state.asleep.iter().find(|it| it.0 == tid);
        thread.map_or(Duration::ZERO, |it| self.dump.began().since(it.1))
    }

    pub fn python_line(&self) -> Option<String> {
        own_frame(&self.python(self.main()?)).map(describe)
    }

    pub fn waits_for_loader(&self) -> bool {
        let is_in = |path| self.main().is_some_and(|it| self.python_is_in(it, path));
        is_in("torch/utils/data/dataloader.py") && is_in("/queue")
    }

    /// Where a process is that does not wait for others, as in `, at load (train.py:31)`.
    pub fn place(&self) -> String {
        self.main()
            .map_or(String::new(), |it| self.place_of(it, self.python(it)))
    }

    fn place_of(&self, thread: &Thread, python: Vec<&Frame>) -> String {
        let native = || {
            let is_own = |it: &&Frame| {
                let module = it.module.as_deref().unwrap_or_default();
                it.line.is_some() && !text::file_name(module).starts_with("lib")
            };
            let frames = self.dump.frames(*thread.samples.first()?);
            // Where a running thread is found is chance.
            frames
                .into_iter()
                .find(is_own)
                .filter(|_| thread.state != 'R' && thread.python.is_none())
        };
        let line = own_frame(&python).or_else(native);
        let file = thread.file.as_deref().map(text::awaited_file);
        let parts = [
            line.map(|it| format!(", at {}", describe(it))),
            file.map(|it| format!(", on {it}")),
        ];
        parts.into_iter().flatten().collect()
    }

    /// A line for each place at which its children are in the user's code, or wait for a file.
    pub fn children(&self) -> Vec<String> {
        let children = self.dump.children().map(|child| {
            let mut python = own_process(&self.python(child)).to_vec();
            python.retain(|it| !file(it).contains("-packages/"));
            (self.place_of(child, python), child)
        });
        let places = children.filter(|it| !it.0.is_empty()).grouped().into_iter();
        let line = |(place, all): (String, Vec<&Thread>)| {
            let Thread { name, tid, .. } = all[0];
            let more = (all.len() > 1).then(|| format!(" and {} more", all.len() - 1));
            format!(
                "child {name} (pid {tid}){}{place}",
                more.unwrap_or_default()
            )
        };
        places.map(line).collect()
    }
}
