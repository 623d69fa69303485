//! What a rank does over time. Between its spans it makes progress.

use std::fmt;

use fabwrap_record::log::{CallKind, Calls, Communicator, Doing, KernelState, Polls, Time};

use crate::job::{Member, Node};
use crate::logs::{ProcessLog, Spell};
use crate::text;

/// A view of one rank's logs, by the wrapper's clock.
#[derive(Clone, Copy)]
pub struct Timeline<'a> {
    node: Node<'a>,
    process: &'a ProcessLog,
}

/// A time in which a rank made no progress and did one thing instead.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub activity: Activity,
    pub since: Time,
    pub until: Option<Time>,
    /// At or before `since`.
    pub last_progress: Time,
    /// Since when it has been waiting and polling a completion queue, as far as is known.
    pub polls_since: Option<Time>,
    pub calls: Option<&'a Calls>,
    /// Where the kernel has its main thread wait.
    pub kernel_wait: Option<&'a str>,
    /// Where its GPU is, with `--nccl-events`.
    pub kernels: &'a [KernelState],
    /// It has no shim, so it may be inside a call whatever it seems to do.
    pub is_attached: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Computing,
    Io,
    /// It wakes several times a second, for light work or to poll.
    Intermittent,
    Sleeping,
    /// In an uninterruptible wait, and its I/O does not advance.
    Blocked,
    /// By a signal or a debugger.
    Stopped,
    /// In the span's calls or, outside any, polling for completions.
    Waiting,
    /// In one CUDA call.
    WaitingForGpu,
    /// Its CUDA calls return.
    UsingGpu,
}

impl<'a> Member<'a> {
    pub fn timeline(&self) -> Timeline<'a> {
        Timeline::of(self.node, self.process)
    }
}

impl<'a> Timeline<'a> {
    pub(super) fn of(node: Node<'a>, process: &'a ProcessLog) -> Self {
        Self { node, process }
    }

    /// Oldest first.
    pub fn spans(self) -> impl DoubleEndedIterator<Item = Span<'a>> {
        self.process.spells.iter().map(move |it| self.lower(it))
    }

    /// `None` if the rank was making progress then, or had ended.
    pub fn at(self, at: Time) -> Option<Span<'a>> {
        let span = self.spans().rfind(|span| span.since <= at)?;
        let exit = self.process.exit.map(|(at, _)| self.node.time(at));
        let mut ends = span.until.into_iter().chain(exit);
        ends.all(|end| at < end).then_some(span)
    }

    /// When its node was last heard from.
    pub fn latest(self) -> Option<Span<'a>> {
        self.at(self.node.last_heard())
    }

    pub fn waits_at(self, at: Time) -> bool {
        self.at(at).is_some_and(|span| span.activity.is_waiting())
    }

    fn lower(self, Spell { quiet, until }: &'a Spell) -> Span<'a> {
        let time = |at| self.node.time(at);
        let activity = match quiet.doing {
            Doing::Waiting => Activity::Waiting,
            Doing::WaitingForGpu => Activity::WaitingForGpu,
            Doing::UsingGpu => Activity::UsingGpu,
            Doing::Stopped => Activity::Stopped,
            Doing::Blocked => Activity::Blocked,
            Doing::Io => Activity::Io,
            Doing::Computing => Activity::Computing,
            Doing::Intermittent => Activity::Intermittent,
            Doing::Sleeping => Activity::Sleeping,
        };
        let polls_since = match quiet.polls {
            Polls::No => None,
            Polls::Since(first) => Some(first.max(quiet.doing_since)),
            Polls::Unknown => Some(quiet.doing_since),
        };
        Span {
            activity,
            since: time(quiet.doing_since),
            until: until.map(time),
            last_progress: time(quiet.since),
            polls_since: polls_since.filter(|_| activity.is_waiting()).map(time),
            calls: quiet.calls.as_ref(),
            kernel_wait: quiet.kernel_wait.as_deref(),
            kernels: &quiet.kernels,
            is_attached: self.process.record.is_attached,
        }
    }
}

impl<'a> Span<'a> {
    /// Whether it has got beyond starting NCCL, and so may have left work with it.
    pub fn has_enqueued(&self) -> bool {
        let Some((calls, last)) = self.calls.and_then(|it| Some((it, it.last.as_ref()?))) else {
            return false;
        };
        let is_used = |it: &Communicator| it.collectives > 0 || !last.peers.is_empty();
        last.kind != CallKind::SetUp
            && calls
                .communicators
                .iter()
                .any(|it| it.is_nccl() && is_used(it))
    }

    /// Whether its last call was of NCCL, and left no work: a non-blocking start goes on in other threads.
    pub fn may_be_starting_nccl(&self) -> bool {
        let last = self.calls.and_then(|it| it.last.as_ref());
        last.is_some_and(|it| it.name.starts_with("nccl")) && !self.has_enqueued()
    }
}

impl Activity {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting | Self::WaitingForGpu)
    }

    /// Whether it may be work.
    pub fn is_work(self) -> bool {
        self.is_heavy_work() || self == Self::Intermittent
    }

    pub fn is_heavy_work(self) -> bool {
        matches!(self, Self::Computing | Self::UsingGpu | Self::Io)
    }

    /// It cannot run.
    pub fn is_frozen(self) -> bool {
        matches!(self, Self::Stopped | Self::Blocked)
    }
}

/// As in `waits in MPI_Recv from rank 3, tag 7`.
impl fmt::Display for Span<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let in_kernel = self
            .kernel_wait
            .map(|it| format!(" (in the kernel's {it})"));
        let in_kernel = in_kernel.unwrap_or_default();
        let call = self
            .calls
            .and_then(|calls| Some(text::call(calls.current.first()?, calls)));
        let outside = if self.is_attached {
            ""
        } else {
            " outside any communication"
        };
        match (self.activity, call) {
            (Activity::WaitingForGpu, _) => match self.calls.and_then(|it| it.gpu.as_ref()) {
                Some(call) => write!(out, "waits for its GPU in {}", call.name),
                None => out.write_str("waits for its GPU"),
            },
            (Activity::UsingGpu, _) => out.write_str("uses its GPU outside any communication"),
            (Activity::Waiting, Some(call)) => write!(out, "waits in {call}"),
            (Activity::Waiting, None) => out.write_str("polls for completions"),
            (Activity::Stopped, _) => out.write_str("is stopped by a signal or a debugger"),
            (Activity::Blocked, _) => write!(out, "is in an uninterruptible wait{in_kernel}"),
            (Activity::Io, _) => out.write_str("reads or writes files"),
            (Activity::Computing, _) => write!(out, "uses the CPU{outside}"),
            (Activity::Intermittent, _) => {
                write!(out, "works or polls in short bursts{outside}")
            }
            (Activity::Sleeping, _) => write!(out, "sleeps{outside}{in_kernel}"),
        }
    }
}
