//! Joins the nodes' parts of each dump.

use std::collections::{BTreeMap, HashMap};

use fabwrap_record::log::{
    DumpReason, Frame, NodeDump, ProcessDump, ProcessStacks, QpState, Thread, Time,
};

use super::{Job, Member, Node, RankId};
use crate::logs::{Description, ProcessLog};

pub struct Dump<'a> {
    pub id: &'a str,
    pub reason: DumpReason,
    pub began: Time,
    pub nodes: Vec<(Node<'a>, &'a NodeDump)>,
    pub ranks: BTreeMap<RankId, RankDump<'a>>,
    /// The processes that stand for no rank.
    pub others: Vec<(Node<'a>, RankDump<'a>)>,
}

#[derive(Clone, Copy)]
pub struct RankDump<'a> {
    pub state: &'a ProcessDump,
    pub stacks: Option<&'a ProcessStacks>,
    /// When its state was read. Its stacks were sampled between then and `finished`.
    pub read: Time,
    pub finished: Time,
    part: &'a NodeDump,
}

impl<'a> RankDump<'a> {
    /// Innermost first.
    pub fn frames(&self, stack: u32) -> Vec<&'a Frame> {
        let all = &self.part.stacks;
        let indexes = all.stacks.get(stack as usize).into_iter().flatten();
        Vec::from_iter(indexes.filter_map(|&index| all.frames.get(index as usize)))
    }

    pub fn threads(&self) -> impl Iterator<Item = &'a Thread> + use<'a> {
        self.stacks.into_iter().flat_map(|stacks| &stacks.threads)
    }

    pub fn children(&self) -> impl Iterator<Item = &'a Thread> + use<'a> {
        self.stacks.into_iter().flat_map(|stacks| &stacks.children)
    }

    /// By its node's clock.
    pub(super) fn began(&self) -> Time {
        self.part.began
    }

    /// The state that one of the rank's queue pairs was in.
    pub fn state_of(&self, qp: &Description) -> Option<QpState> {
        let began = self.part.began;
        if qp.first_error.is_some_and(|error| error.at <= began) {
            return Some(QpState::Err);
        }
        Some(qp.states.iter().rfind(|(_, at)| *at <= began)?.0)
    }
}

/// Oldest first.
pub fn dumps<'a>(job: &Job<'a>) -> Vec<Dump<'a>> {
    let ranks: HashMap<_, _> = job
        .ranks
        .iter()
        .map(|rank| ((rank.node.name, rank.process.record.id), rank.id))
        .collect();
    let mut dumps = BTreeMap::new();
    for &node in &job.nodes {
        for (finished, part) in &node.log.dumps {
            let began = node.time(part.began);
            let dump = dumps.entry(&part.id).or_insert_with(|| Dump {
                id: &part.id,
                reason: part.reason,
                began,
                nodes: Vec::new(),
                ranks: BTreeMap::new(),
                others: Vec::new(),
            });
            dump.began = dump.began.min(began);
            dump.nodes.push((node, part));
            for state in &part.processes {
                let mut stacks = part.stacks.processes.iter();
                let own = RankDump {
                    state,
                    stacks: stacks.find(|it| it.process == state.process),
                    read: began,
                    finished: node.time(*finished),
                    part,
                };
                match ranks.get(&(node.name, state.process)) {
                    Some(&rank) => _ = dump.ranks.insert(rank, own),
                    None => dump.others.push((node, own)),
                }
            }
        }
    }
    let mut dumps: Vec<_> = dumps.into_values().collect();
    dumps.sort_by_key(|dump| dump.began);
    dumps
}

impl<'a> Dump<'a> {
    pub fn part_of(
        &self,
        node: Node,
        process: &ProcessLog,
        rank: Option<RankId>,
    ) -> Option<RankDump<'a>> {
        let is_its = |it: &&(Node, RankDump)| {
            it.0.name == node.name && it.1.state.process == process.record.id
        };
        match rank {
            Some(rank) => self.ranks.get(&rank).copied(),
            None => Some(self.others.iter().find(is_its)?.1),
        }
    }

    /// What could not be collected of a rank, and why.
    pub fn problems_of(&self, job: &Job, rank: &Member) -> Vec<&'a str> {
        let was_running = rank.node.time(rank.process.first_seen) < self.began
            && !rank.had_ended(self.began)
            && job.steps[rank.step].last_heard >= self.began;
        match self.ranks.get(&rank.id).map(|part| part.stacks) {
            Some(Some(stacks)) => stacks.problems.iter().map(String::as_str).collect(),
            Some(None) => vec!["no stacks were taken in time"],
            None if !was_running => Vec::new(),
            None if self.reason == DumpReason::Stall => {
                vec!["not asked, or no answer: a stall's first dump is of the ranks involved"]
            }
            None => vec!["no answer from the node"],
        }
    }

    /// The same of all ranks, in words.
    pub fn problems(&self, job: &Job) -> Vec<String> {
        let mut problems = BTreeMap::<&str, Vec<RankId>>::new();
        for rank in &job.ranks {
            for problem in self.problems_of(job, rank) {
                problems.entry(problem).or_default().push(rank.id);
            }
        }
        let line = |(problem, ranks)| format!("{}: {problem}", job.placed(ranks));
        problems.into_iter().map(line).collect()
    }
}
