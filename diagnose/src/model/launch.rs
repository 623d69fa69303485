//! The processes that a job's start depends on: launchers whose ranks have not appeared, and ranks that
//! have yet to meet.

use std::net::IpAddr;
use std::time::Duration;

use fabwrap_record::log::{HEARTBEAT, SocketState, Time};

use super::coverage::{is_running, missing_ranks};
use super::ending::TIE;
use super::{Activity, Model, Timeline};
use crate::job::whereabouts::Whereabouts;
use crate::job::{Job, Member, Node, RankId};
use crate::logs::{ProcessLog, SocketLog};
use crate::text;

/// They pass for ranks under srun, until they start their own.
const ELASTIC: [&str; 4] = [
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate",
];

#[derive(Clone, Copy)]
pub struct Starter<'a> {
    pub node: Node<'a>,
    pub process: &'a ProcessLog,
    /// A launcher that another has started passes for a rank until it starts its own.
    pub rank: Option<RankId>,
    /// The last moment before it ended or was told to, or else the latest that is known.
    pub moment: Time,
    /// Since when it has had no ranks running, and has not computed. A rendezvous has traffic and I/O of its own.
    pub since: Time,
}

/// The launchers that run now and have ranks to start.
pub fn pending_launchers<'a>(job: &Job<'a>) -> impl Iterator<Item = Starter<'a>> {
    let latest = job.nodes.iter().map(Node::last_heard).max();
    let is_elastic = |it: &&Member| {
        !it.communicates() && ELASTIC.contains(&text::launcher(&it.record().command))
    };
    let elastic = job
        .ranks
        .iter()
        .filter(is_elastic)
        .map(|it| Starter::new(job, it.node, it.process, Some(it.id)));
    let all = Vec::from_iter(launchers(job).into_iter().chain(elastic));
    all.into_iter().filter(move |it| {
        it.process.exit.is_none() && Some(it.node.last_heard() + HEARTBEAT * 4) >= latest
    })
}

/// Whether the wrapper's command has yet to start its ranks, or the rest of them.
pub fn awaits_ranks(job: &Job) -> bool {
    let mut running = job.ranks.iter().filter(|it| is_running(job, it)).peekable();
    let is_partial = || {
        job.steps
            .last()
            .is_some_and(|it| missing_ranks(job, it).is_some())
    };
    // Each torchrun has only its own node's ranks.
    let is_kept_waiting = |it: &Member| {
        !it.record().numbering.contains_key("RANK") && it.timeline().latest().is_some()
    };
    running.peek().is_none() || (is_partial() && running.all(is_kept_waiting))
}

fn launchers<'a>(job: &Job<'a>) -> Vec<Starter<'a>> {
    if job.launchers.is_empty() {
        return Vec::new();
    }
    let steps = job.steps.iter().map(|step| {
        let ends = job.members(step).iter().map(|it| Some(it.exit()?.0));
        let end = ends.reduce(|one, other| one.zip(other).map(|it| it.0.max(it.1)));
        (step, end.flatten(), missing_ranks(job, step).is_some())
    });
    let steps = Vec::from_iter(steps);
    let all = job.launchers.iter().filter_map(|&(node, process)| {
        let mut starter = Starter::new(job, node, process, None);
        for &(step, end, lacks_ranks) in &steps {
            // The wrapper stops watching its command when the ranks come.
            let is_watched =
                process.record.is_launcher && node.last_heard() + HEARTBEAT * 2 >= step.last_heard;
            match end.filter(|&it| it <= starter.moment) {
                Some(end) => starter.since = starter.since.max(end),
                None => (lacks_ranks && is_watched).then_some(())?,
            }
        }
        Some(starter)
    });
    all.collect()
}

/// Those launchers, and the ranks that have entered no collective.
pub fn starters<'a>(job: &'a Job<'a>) -> Vec<Starter<'a>> {
    let ranks = job
        .ranks
        .iter()
        .filter(|it| it.process.call_totals.is_none());
    let ranks = ranks.map(|it| Starter::new(job, it.node, it.process, Some(it.id)));
    launchers(job).into_iter().chain(ranks).collect()
}

impl<'a> Starter<'a> {
    fn new(job: &Job, node: Node<'a>, process: &'a ProcessLog, rank: Option<RankId>) -> Self {
        let exit = process.exit.map(|(at, _)| node.time(at));
        let ends = exit.into_iter().chain(job.logs.ending().map(|it| it.0));
        let moment = ends.map(|at| at - TIE).fold(node.last_heard(), Time::min);
        let spans = Timeline::of(node, process)
            .spans()
            .filter(|it| it.since <= moment);
        let work =
            spans.filter(|it| matches!(it.activity, Activity::Computing | Activity::UsingGpu));
        let worked = work.map(|it| it.until.unwrap_or(moment).min(moment));
        let since = worked.fold(node.time(process.first_seen), Time::max);
        Self {
            node,
            process,
            rank,
            moment,
            since,
        }
    }

    pub fn timeline(&self) -> Timeline<'a> {
        Timeline::of(self.node, self.process)
    }

    /// Since when it has neither made progress nor worked.
    pub fn rests_since(&self) -> Option<Time> {
        let last = self.timeline().at(self.moment)?;
        let mut spans = self.timeline().spans().filter(|it| it.since <= last.since);
        let work = spans.rfind(|it| it.activity.is_heavy_work());
        match work {
            Some(work) if work.since == last.since => None,
            work => Some(
                work.and_then(|it| it.until)
                    .unwrap_or_default()
                    .max(last.last_progress),
            ),
        }
    }

    /// When it may have turned to something new, such as a rendezvous after a slow start.
    pub fn changes(&self) -> impl Iterator<Item = Time> {
        let later = self.rests_since().into_iter().chain(self.connected_since());
        later.chain([self.since])
    }

    /// When it got the oldest of the listeners and connections that it has.
    pub fn connected_since(&self) -> Option<Time> {
        let open = self
            .open_sockets()
            .filter(|it| it.description.state != SocketState::Connecting);
        open.map(|it| self.node.time(it.description.since)).min()
    }

    pub fn rested(&self) -> Duration {
        self.rests_since()
            .map_or(Duration::ZERO, |it| self.moment.since(it))
    }

    /// From the latest dump since it last computed, unless it has got further since.
    pub fn whereabouts(&self, model: &Model<'a>) -> Option<Whereabouts<'a>> {
        let moved = match self.rank {
            Some(_) => Some(self.timeline().at(self.moment)?.last_progress),
            None => model.job.steps.last().map(|it| it.started),
        };
        let since = self.since.max(moved.unwrap_or_default());
        let dumps = model.dumps.iter().rev().take_while(|it| it.began >= since);
        let mut parts = dumps.filter_map(|it| it.part_of(self.node, self.process, self.rank));
        let dump = parts.find(|it| it.threads().next().is_some())?;
        let pid = self.process.record.pid;
        Some(Whereabouts { dump, pid })
    }

    /// Its own and its descendants'.
    pub fn sockets(&self) -> impl Iterator<Item = &'a SocketLog> + Clone + use<'a> {
        let (all, id) = (self.node.log.tcp.sockets.values(), self.process.record.id);
        all.filter(move |it| it.description.process == id)
    }

    fn open_sockets(&self) -> impl Iterator<Item = &'a SocketLog> + Clone + use<'a> {
        let (node, moment) = (self.node, self.moment);
        self.sockets().filter(move |it| {
            it.closed
                .is_none_or(|at| node.time(at) + HEARTBEAT >= moment)
        })
    }

    pub fn listeners(&self) -> impl Iterator<Item = &'a SocketLog> + Clone + use<'a> {
        self.open_sockets().filter(|it| it.is_listener())
    }

    /// The addresses of those that were still connected to its listeners at that time, or came later.
    pub fn clients(&self, at: Time) -> Vec<IpAddr> {
        let ports = Vec::from_iter(self.listeners().map(|it| it.description.local.port()));
        let accepted = self.sockets().filter(|it| {
            it.description.state == SocketState::Open
                && ports.contains(&it.description.local.port())
                && it.closed.is_none_or(|closed| self.node.time(closed) >= at)
        });
        accepted.map(|it| it.description.remote.ip()).collect()
    }
}
