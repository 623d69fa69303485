use std::collections::BTreeSet;
use std::fmt;

use fabwrap_record::log::Time;

use crate::job::{Job, RankId};

/// In the order in which findings of one level and time are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    RankDied,
    RankStuck,
    AccessError,
    PeerUnreachable,
    RetryExceeded,
    ReceiverNotReady,
    StalledPair,
    DivergedRanks,
    IdleHang,
    MissingRanks,
    Straggler,
}

impl Rule {
    /// Scripts depend on these.
    pub fn id(self) -> &'static str {
        match self {
            Self::RankDied => "rank-died",
            Self::RankStuck => "rank-stuck",
            Self::AccessError => "access-error",
            Self::PeerUnreachable => "peer-unreachable",
            Self::RetryExceeded => "retry-exceeded",
            Self::ReceiverNotReady => "receiver-not-ready",
            Self::StalledPair => "stalled-pair",
            Self::DivergedRanks => "diverged-ranks",
            Self::IdleHang => "idle-hang",
            Self::MissingRanks => "missing-ranks",
            Self::Straggler => "straggler",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// A failure was seen, and the evidence explains it.
    Cause,
    /// Known to do harm, though none is proved.
    Suspect,
    /// Worth knowing. It stays out of the job's output.
    Note,
}

impl fmt::Display for Level {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Cause => "cause",
            Self::Suspect => "suspect",
            Self::Note => "note",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// It held when the logs end.
    Ongoing,
    Cleared,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: Rule,
    pub level: Level,
    pub state: State,
    /// When the fault began.
    pub since: Time,
    /// The blamed, never those who only wait.
    pub ranks: BTreeSet<RankId>,
    pub hosts: BTreeSet<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub fix: String,
}

impl Finding {
    /// An ongoing cause that blames `ranks` and their hosts, yet to be put into words.
    pub(crate) fn blaming(
        job: &Job,
        rule: Rule,
        since: Time,
        ranks: impl IntoIterator<Item = RankId>,
    ) -> Self {
        let ranks: BTreeSet<_> = ranks.into_iter().collect();
        Self {
            rule,
            level: Level::Cause,
            state: State::Ongoing,
            since,
            hosts: ranks
                .iter()
                .map(|&rank| job[rank].node.host.into())
                .collect(),
            ranks,
            summary: String::new(),
            evidence: Vec::new(),
            fix: String::new(),
        }
    }

    pub fn is_above_note(&self) -> bool {
        self.level < Level::Note
    }

    /// Whether this keeps the job from going on.
    pub fn is_ongoing_cause(&self) -> bool {
        (self.level, self.state) == (Level::Cause, State::Ongoing)
    }
}
