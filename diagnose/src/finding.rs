use std::collections::BTreeSet;
use std::fmt;

use fabwrap_record::log::Time;

use crate::job::{Job, RankId};

/// Those on hangs come first. Among the rest, a fault comes before its symptoms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    RankDied,
    RankStuck,
    AccessError,
    PeerUnreachable,
    RetryExceeded,
    ReceiverNotReady,
    ConnectStuck,
    StalledPair,
    DivergedRanks,
    IdleHang,
    MissingRanks,
    MemlockLow,
    OpenFiles,
    ShmSmall,
    UnsafeFork,
    IommuAcs,
    SingletonWorld,
    WrongInterface,
    GidInvalid,
    GidMismatch,
    MtuMismatch,
    PathMtu,
    TrafficClassDrift,
    LinkDegraded,
    PcieDegraded,
    LinkErrors,
    OddDevice,
    HostQosDrift,
    ProfileViolation,
    ConfigMisread,
    EnvNotForwarded,
    EnvDrift,
    LibraryDrift,
    HardwareDrift,
    LimitDrift,
    NoGpudirect,
    MixedTransport,
    TcpFallback,
    CpuNarrowed,
    CpuOverlap,
    CpuStarved,
    CpuThrottled,
    NicFar,
    UnobservedTransport,
    SlowHost,
    SlowPair,
    PacketLoss,
    PortCongested,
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
            Self::ConnectStuck => "connect-stuck",
            Self::StalledPair => "stalled-pair",
            Self::DivergedRanks => "diverged-ranks",
            Self::IdleHang => "idle-hang",
            Self::MissingRanks => "missing-ranks",
            Self::MemlockLow => "memlock-low",
            Self::OpenFiles => "open-files",
            Self::ShmSmall => "shm-small",
            Self::UnsafeFork => "unsafe-fork",
            Self::IommuAcs => "iommu-acs",
            Self::SingletonWorld => "singleton-world",
            Self::WrongInterface => "wrong-interface",
            Self::GidInvalid => "gid-invalid",
            Self::GidMismatch => "gid-mismatch",
            Self::MtuMismatch => "mtu-mismatch",
            Self::PathMtu => "path-mtu",
            Self::TrafficClassDrift => "traffic-class-drift",
            Self::LinkDegraded => "link-degraded",
            Self::PcieDegraded => "pcie-degraded",
            Self::LinkErrors => "link-errors",
            Self::OddDevice => "odd-device",
            Self::HostQosDrift => "host-qos-drift",
            Self::ProfileViolation => "profile-violation",
            Self::ConfigMisread => "config-misread",
            Self::EnvNotForwarded => "env-not-forwarded",
            Self::EnvDrift => "env-drift",
            Self::LibraryDrift => "library-drift",
            Self::HardwareDrift => "hardware-drift",
            Self::LimitDrift => "limit-drift",
            Self::NoGpudirect => "no-gpudirect",
            Self::MixedTransport => "mixed-transport",
            Self::TcpFallback => "tcp-fallback",
            Self::CpuNarrowed => "cpu-narrowed",
            Self::CpuOverlap => "cpu-overlap",
            Self::CpuStarved => "cpu-starved",
            Self::CpuThrottled => "cpu-throttled",
            Self::NicFar => "nic-far",
            Self::UnobservedTransport => "unobserved-transport",
            Self::SlowHost => "slow-host",
            Self::SlowPair => "slow-pair",
            Self::PacketLoss => "packet-loss",
            Self::PortCongested => "port-congested",
            Self::Straggler => "straggler",
        }
    }

    /// Whether it is about a job that stands, rather than one that crawls or is at risk.
    pub fn is_hang(self) -> bool {
        self <= Self::MissingRanks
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

/// Lines, beyond which symptoms add none.
const MOST_EVIDENCE: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: Rule,
    pub level: Level,
    pub state: State,
    /// When the fault began.
    pub since: Time,
    /// Index into the job's steps.
    pub step: Option<usize>,
    /// The job cannot go on, or has failed, because of it.
    pub stops_job: bool,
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
            step: ranks.first().map(|&rank| job[rank].step),
            stops_job: rule.is_hang(),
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

    /// Takes in a finding that follows from this one. Harm that was seen makes this a cause.
    pub(crate) fn absorb(&mut self, symptom: Self) {
        let is_harm =
            symptom.is_above_note() && (symptom.rule.is_hang() || symptom.rule >= Rule::SlowHost);
        if is_harm {
            self.level = Level::Cause;
        }
        self.stops_job |= symptom.stops_job && symptom.state == State::Ongoing;
        // The words of other symptoms are in their evidence.
        let has_summary =
            symptom.rule.is_hang() || matches!(symptom.rule, Rule::SlowHost | Rule::SlowPair);
        let lines = has_summary
            .then_some(symptom.summary)
            .into_iter()
            .chain(symptom.evidence)
            .take(3);
        let new: Vec<_> = lines.filter(|line| !self.evidence.contains(line)).collect();
        self.evidence.extend(
            new.into_iter()
                .take(MOST_EVIDENCE.saturating_sub(self.evidence.len())),
        );
    }

    pub fn is_above_note(&self) -> bool {
        self.level < Level::Note
    }

    /// Whether this keeps the job from going on.
    pub fn is_ongoing_cause(&self) -> bool {
        self.stops_job && (self.level, self.state) == (Level::Cause, State::Ongoing)
    }
}
