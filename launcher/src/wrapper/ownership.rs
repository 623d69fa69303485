//! Tells which of a folder's ranks, and which of a host's processes, a wrapper may end.
//!
//! Unrelated jobs can have one key, and so one id and even one folder. A wrapper therefore ends what
//! it has started itself, and the rest of the folder only if all ranks there make up one job.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::process::Command;
use std::time::SystemTime;

use fabwrap_diagnose::Job;
use fabwrap_diagnose::job::{Member, numbering};
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_record::log::Request;

/// Marks a wrapper's own processes where others have the same launch configuration.
pub const MARK: &str = "FABWRAP_WRAPPER";

/// How a wrapper knows the ranks that it has started.
#[derive(Clone)]
pub enum Ownership {
    /// Their agents log this token. Where no other wrapper shares the launch, it is the launch's id.
    Token(String),
    /// They run on this host, under an agent that serves other wrappers' ranks as well.
    Host(String),
}

pub fn new_token() -> String {
    format!("{:016x}", RandomState::new().hash_one(SystemTime::now()))
}

impl Ownership {
    /// The entry that `command`, all that it starts, and nothing else will have in its environment.
    pub fn mark(&self, config: &LaunchConfig, command: &mut Command) -> OsString {
        if !matches!(self, Self::Host(_)) {
            return config.entry();
        }
        let token = new_token();
        command.env(MARK, &token);
        format!("{MARK}={token}").into()
    }

    /// Those of this wrapper's job.
    pub fn ranks<'j, 'a>(&self, job: &'j Job<'a>) -> Vec<&'j Member<'a>> {
        let has_all = self.has_all(job);
        let ranks = job.ranks.iter();
        ranks.filter(|rank| has_all || self.owns(rank)).collect()
    }

    /// For the agents, to end what is left of this wrapper's job.
    pub fn request(&self, job: &Job) -> Request {
        let token = match self {
            Self::Token(token) => Some(token.clone()),
            Self::Host(_) => None,
        };
        // Where this wrapper shares its agent, that may serve other ranks which are still to be ended.
        let is_left =
            |rank: &&Member| rank.exit().is_none() && (token.is_none() || !self.owns(rank));
        let has_all = self.has_all(job);
        let ranks = job.ranks.iter().filter(|it| has_all && is_left(it));
        let logs = ranks.map(|rank| rank.node.name.into()).collect();
        Request::End { token, logs }
    }

    fn owns(&self, rank: &Member) -> bool {
        let logged = rank.node.log.token.as_ref();
        match self {
            Self::Token(token) => logged.or(launch(rank)) == Some(token),
            Self::Host(host) => rank.node.host == host && logged.is_none(),
        }
    }

    /// Whether the ranks that run make up one job with those of this wrapper, which may have ended.
    fn has_all(&self, job: &Job) -> bool {
        let own = job.ranks.iter().filter(|rank| self.owns(rank));
        own.max_by_key(|rank| rank.exit().is_none())
            .is_some_and(|own| {
                let counts = |rank: &&Member| rank.id == own.id || rank.exit().is_none();
                is_one_job(job.ranks.iter().filter(counts))
            })
    }
}

fn launch<'a>(rank: &Member<'a>) -> Option<&'a String> {
    Some(&rank.node.log.agent.as_ref()?.launch)
}

/// Whether they have one launch id and one size, and each number once. Two jobs would each have a rank 0.
fn is_one_job<'a>(mut ranks: impl Iterator<Item = &'a Member<'a>>) -> bool {
    let (mut numbers, mut jobs) = (BTreeSet::new(), BTreeSet::new());
    ranks.all(|rank| {
        let place = numbering::place_of(rank.record(), &BTreeMap::new());
        jobs.insert((launch(rank), place.size));
        // Ranks with the same number on one host are read as one rank with several processes.
        let processes = rank.processes.iter().map(|(_, process)| process);
        let outermost = processes.filter(|it| it.exit.is_none() && it.record.claimant.is_none());
        place.number.is_some_and(|number| numbers.insert(number))
            && jobs.len() == 1
            && outermost.count() <= 1
    })
}
