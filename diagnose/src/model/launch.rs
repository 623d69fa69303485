//! The processes that a job's start depends on: launchers whose ranks have not appeared, and ranks that
//! have yet to meet.

use std::time::Duration;

use fabwrap_record::log::{HEARTBEAT, SocketState, Time};

use super::coverage::{is_running, missing_ranks};
use super::ending::TIE;
use super::{Model, Timeline};
use crate::job::whereabouts::Whereabouts;
use crate::job::{Job, Node, RankId};
use crate::logs::{ProcessLog, SocketLog};

#[derive(Clone, Copy)]
pub struct Starter<'a> {
    pub node: Node<'a>,
    pub process: &'a ProcessLog,
    /// A launcher that another has started passes for a rank until it starts its own.
    pub rank: Option<RankId>,
    /// The last moment before it ended or was told to, or else the latest that is known.
    pub moment: Time,
}

/// The launchers that run now and have ranks to start.
pub fn pending_launchers<'a>(job: &Job<'a>) -> impl Iterator<Item = Starter<'a>> {
    let latest = job.nodes.iter().map(Node::last_heard).max();
    launchers(job).into_iter().filter(move |it| {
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
    let is_kept_waiting = |it: &crate::job::Member| {
        !it.record().numbering.contains_key("RANK") && it.timeline().latest().is_some()
    };
    running.peek().is_none() || (is_partial() && running.all(is_kept_waiting))
}

fn launchers<'a>(job: &Job<'a>) -> Vec<Starter<'a>> {
    let all = job
        .launchers
        .iter()
        .map(|&(node, process)| Starter::new(job, node, process, None));
    let is_pending = |it: &Starter| {
        let is_done = |step| {
            let has_ended = job
                .members(step)
                .iter()
                .all(|rank| rank.had_ended(it.moment));
            let lacks_ranks = it.process.record.is_launcher && missing_ranks(job, step).is_some();
            // The wrapper stops watching its command when the ranks come.
            (has_ended && step.started <= it.moment) || (lacks_ranks && !has_ended)
        };
        job.steps.iter().all(is_done)
    };
    all.filter(is_pending).collect()
}

/// Those launchers, and the ranks that have entered no collective.
pub fn starters<'a>(job: &'a Job<'a>) -> Vec<Starter<'a>> {
    let ranks = job.ranks.iter().filter(|it| it.process.rounds.is_none());
    let ranks = ranks.map(|it| Starter::new(job, it.node, it.process, Some(it.id)));
    launchers(job).into_iter().chain(ranks).collect()
}

impl<'a> Starter<'a> {
    fn new(job: &Job, node: Node<'a>, process: &'a ProcessLog, rank: Option<RankId>) -> Self {
        let exit = process.exit.map(|(at, _)| node.time(at));
        let ends = exit.into_iter().chain(job.logs.ending().map(|it| it.0));
        let moment = ends.map(|at| at - TIE).fold(node.last_heard(), Time::min);
        Self {
            node,
            process,
            rank,
            moment,
        }
    }

    pub fn timeline(&self) -> Timeline<'a> {
        Timeline::of(self.node, self.process)
    }

    /// Since when it has neither made progress nor worked.
    pub fn rests_since(&self) -> Option<Time> {
        let last = self.timeline().at(self.moment)?;
        let spans = self.timeline().spans().filter(|it| it.since <= last.since);
        let work = spans.filter(|it| it.activity.is_heavy_work()).last();
        match work {
            Some(work) if work.since == last.since => None,
            work => Some(
                work.and_then(|it| it.until)
                    .unwrap_or_default()
                    .max(last.last_progress),
            ),
        }
    }

    pub fn rested(&self) -> Duration {
        self.rests_since()
            .map_or(Duration::ZERO, |it| self.moment.since(it))
    }

    /// From the latest dump of its rest.
    pub fn whereabouts(&self, model: &Model<'a>) -> Option<Whereabouts<'a>> {
        let since = self.rests_since()?;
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

    /// Its connections: those that it has accepted, and those that it has made.
    pub fn connections(&self) -> (Vec<&'a SocketLog>, Vec<&'a SocketLog>) {
        let ports = Vec::from_iter(self.listeners().map(|it| it.description.local.port()));
        let open = self
            .open_sockets()
            .filter(|it| it.description.state == SocketState::Open);
        open.partition(|it| ports.contains(&it.description.local.port()))
    }
}
