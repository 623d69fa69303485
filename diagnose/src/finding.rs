use std::collections::BTreeSet;
use std::fmt;

use fabwrap_record::log::Time;

use crate::job::{Job, PortName, RankId};
use crate::text;

/// Keeps the variants, their ids and the list of them all in step.
macro_rules! rules {
    ($($variant:ident = $id:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule {
            $($variant,)*
        }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Scripts depend on these.
            pub fn id(self) -> &'static str {
                match self {
                    $(Self::$variant => $id,)*
                }
            }
        }
    };
}

// Those on hangs come first. Among the rest, a fault comes before its symptoms.
// Each needs its section in docs/rules/, which `fabwrap explain` prints.
rules! {
    RankDied = "rank-died",
    RankStuck = "rank-stuck",
    AccessError = "access-error",
    PeerUnreachable = "peer-unreachable",
    RetryExceeded = "retry-exceeded",
    ReceiverNotReady = "receiver-not-ready",
    ConnectStuck = "connect-stuck",
    StalledPair = "stalled-pair",
    DivergedRanks = "diverged-ranks",
    IdleHang = "idle-hang",
    MissingRanks = "missing-ranks",
    MemlockLow = "memlock-low",
    OpenFiles = "open-files",
    ShmSmall = "shm-small",
    UnsafeFork = "unsafe-fork",
    IommuAcs = "iommu-acs",
    SingletonWorld = "singleton-world",
    WrongInterface = "wrong-interface",
    GidInvalid = "gid-invalid",
    GidMismatch = "gid-mismatch",
    MtuMismatch = "mtu-mismatch",
    PathMtu = "path-mtu",
    TrafficClassDrift = "traffic-class-drift",
    LinkDegraded = "link-degraded",
    PcieDegraded = "pcie-degraded",
    LinkErrors = "link-errors",
    OddDevice = "odd-device",
    HostQosDrift = "host-qos-drift",
    ProfileViolation = "profile-violation",
    ConfigMisread = "config-misread",
    EnvNotForwarded = "env-not-forwarded",
    EnvDrift = "env-drift",
    LibraryDrift = "library-drift",
    HardwareDrift = "hardware-drift",
    LimitDrift = "limit-drift",
    NoGpudirect = "no-gpudirect",
    MixedTransport = "mixed-transport",
    TcpFallback = "tcp-fallback",
    CpuNarrowed = "cpu-narrowed",
    CpuOverlap = "cpu-overlap",
    CpuStarved = "cpu-starved",
    CpuThrottled = "cpu-throttled",
    NicFar = "nic-far",
    UnobservedTransport = "unobserved-transport",
    SlowHost = "slow-host",
    SlowPair = "slow-pair",
    PacketLoss = "packet-loss",
    PortCongested = "port-congested",
    Straggler = "straggler",
}

impl Rule {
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

/// A [`PortName`] that outlives its job's logs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub host: String,
    pub device: String,
    pub port: Option<u8>,
}

impl From<PortName<'_>> for Port {
    fn from(name: PortName) -> Self {
        Self {
            host: name.host.into(),
            device: name.device.into(),
            port: name.port,
        }
    }
}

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
    /// Where the rule can tell which RDMA ports of those hosts are at fault.
    pub ports: BTreeSet<Port>,
    pub summary: String,
    pub evidence: Vec<String>,
    /// It gets pasted into shells, so a job's text enters it only by [`text::plain_or`] or [`text::host_argument`].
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
            ports: BTreeSet::new(),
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
        self.add_evidence(lines);
    }

    /// Those lines that are new, as far as there is room.
    pub(crate) fn add_evidence(&mut self, lines: impl Iterator<Item = String>) {
        let new: Vec<_> = lines.filter(|line| !self.evidence.contains(line)).collect();
        self.evidence.extend(
            new.into_iter()
                .take(MOST_EVIDENCE.saturating_sub(self.evidence.len())),
        );
    }

    /// The blamed hosts, as in `n[1-2]`.
    pub(crate) fn host_list(&self) -> String {
        text::host_list(self.hosts.iter().map(String::as_str))
    }

    /// The blamed hosts, for a suggested command.
    pub(crate) fn host_argument(&self) -> String {
        text::host_argument(self.hosts.iter().map(String::as_str))
    }

    /// As in `cause[rank-died]`.
    pub fn label(&self) -> String {
        format!("{}[{}]", self.level, self.rule.id())
    }

    pub fn is_above_note(&self) -> bool {
        self.level < Level::Note
    }

    /// Whether this keeps the job from going on.
    pub fn is_ongoing_cause(&self) -> bool {
        self.stops_job && (self.level, self.state) == (Level::Cause, State::Ongoing)
    }
}
