//! What a rule declares of its findings. The resolver relates and ranks them by this alone.

use std::cmp::Ordering;
use std::fmt;

use crate::model::Signal;
use {Effect::*, Reach::*, When::*};

/// Rules are equal if their ids are. One id may have variants that declare different things.
#[derive(Clone, Copy)]
pub struct Rule {
    id: &'static str,
    pub(crate) domain: Domain,
    /// Among findings of the same level and time the lowest leads. What can stop a GPU has less
    /// than 10, other failures 10 to 29, what stops a job from starting 30 to 49, faults of hardware
    /// and settings 50 to 89, and slowness with no known cause more.
    pub(crate) priority: u8,
    /// Where its evidence comes from, unless a line says otherwise.
    pub(crate) source: Signal,
    pub(crate) shows: Option<Effect>,
    pub(crate) causes: &'static [Causes],
    /// It measures or compares in a way of its own what another rule may have found already.
    pub(crate) restates: bool,
    /// It is a guess at why the job hangs. The waits that it explains do not prove it.
    pub(crate) is_guess: bool,
}

/// Where the fault lies, and so who can fix it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Domain {
    Program,
    Settings,
    Node,
    Fabric,
    Unknown,
}

/// What a finding shows that another may be the cause of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A rank crashed or was killed.
    Death,
    /// A rank gave up: it exited with an error, or aborted.
    Abort,
    /// A node is no longer heard from.
    Silence,
    /// A rank was stopped by a signal or a debugger.
    Stop,
    /// Ranks wait for one that the kernel holds.
    Block,
    /// Ranks wait for one that does something else, or is gone.
    Absence,
    /// Ranks wait for each other.
    Deadlock,
    /// RDMA sends do not complete.
    Stall,
    /// The adapter has given up on a peer.
    Cut,
    NoBuffers,
    /// A request was refused for its memory's keys or protection.
    AccessError,
    /// A request was refused for its size or kind, which the two ends must agree on.
    Mismatch,
    TcpStall,
    NoConnect,
    SlowLink,
    SlowRank,
    /// Steps have become longer: by waiting for some ranks, by the transfer, or by what all do.
    LateSteps,
    SlowTransfers,
    SlowWork,
    Loss,
    /// A port waits to transmit, or a stall cleared.
    Congestion,
    Fallback,
    WrongClass,
    QosDrift,
    LinkErrors,
    LimitDrift,
    /// A GPU reported an error that a program can cause, or a failure elsewhere.
    GpuError,
    /// A GPU's link or its driver fails.
    GpuTrouble,
}

/// A rule's findings explain those that show one of `effects`.
#[derive(Clone, Copy)]
pub(crate) struct Causes {
    pub effects: &'static [Effect],
    pub reach: Reach,
    pub when: When,
}

/// Where the symptom must be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// In the same step.
    Anywhere,
    /// On at least one of the fault's hosts, or on a path to one.
    SomeHosts,
    /// Only on the fault's hosts, or on paths to them.
    Hosts,
    /// Only in the fault's ranks.
    Ranks,
    /// In one of the fault's ranks, if at most half of the hosts have the fault. What most hosts
    /// share cannot be why one is slower than the rest.
    FewHosts,
    /// About the same settings.
    Settings,
}

/// What the fault must be, beyond more than a note.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum When {
    Always,
    /// A cause.
    Proved,
    /// A cause that still stops the job.
    Halting,
    /// The symptom began during the fault's outage.
    Outage,
}

pub(crate) const fn causes(effects: &'static [Effect], reach: Reach, when: When) -> Causes {
    Causes {
        effects,
        reach,
        when,
    }
}

/// When some traffic or rank halts, the rest wait, retransmit, and in the end fail or are ended.
pub(crate) const HALTS: Causes = causes(
    &[Block, Absence, Deadlock, Death, Abort, Loss, SlowRank],
    Anywhere,
    Halting,
);

/// A watchdog, or an impatient user, ends ranks that had been hanging already.
pub(crate) const HANGS: Causes = causes(&[Death, Abort, Loss, SlowRank], Anywhere, Halting);

/// A link that is down stops both transports, and is one fault.
pub(crate) const CUTS_TCP: Causes = causes(&[TcpStall, NoConnect], Hosts, Halting);

/// For a fault of a port, or of its QoS.
pub(crate) const SLOWS: Causes = causes(&[SlowLink, Loss, Congestion], Hosts, Always);

impl Rule {
    pub(crate) const fn new(
        id: &'static str,
        domain: Domain,
        priority: u8,
        source: Signal,
    ) -> Self {
        Self {
            id,
            domain,
            priority,
            source,
            shows: None,
            causes: &[],
            restates: false,
            is_guess: false,
        }
    }

    pub(crate) const fn shows(mut self, effect: Effect) -> Self {
        self.shows = Some(effect);
        self
    }

    pub(crate) const fn causes(self, causes: &'static [Causes]) -> Self {
        Self { causes, ..self }
    }

    pub(crate) const fn domain(self, domain: Domain) -> Self {
        Self { domain, ..self }
    }

    pub(crate) const fn restates(mut self) -> Self {
        self.restates = true;
        self
    }

    pub(crate) const fn guess(mut self) -> Self {
        self.is_guess = true;
        self
    }

    /// Scripts depend on these.
    pub const fn id(self) -> &'static str {
        self.id
    }
}

impl Domain {
    /// Whether the site must fix it, and it would hit another job in that place too.
    pub fn is_of_cluster(self) -> bool {
        matches!(self, Self::Node | Self::Fabric)
    }

    /// Scripts depend on these.
    pub fn id(self) -> &'static str {
        self.into()
    }
}

impl Effect {
    /// Whether the job hangs or fails, and is not only slow or at risk.
    pub fn stops_job(self) -> bool {
        self.is_harm()
            && !matches!(
                self,
                SlowLink | SlowRank | LateSteps | SlowTransfers | SlowWork | Loss | Congestion
            )
    }

    /// Whether it raises the suspect that explains it to a cause.
    pub(crate) fn is_harm(self) -> bool {
        !matches!(
            self,
            Fallback | WrongClass | QosDrift | LinkErrors | LimitDrift | GpuError | GpuTrouble
        )
    }

    /// Such blame is inferred from there being no other reason to wait, so it is wrong once there is one.
    pub(crate) fn is_by_elimination(self) -> bool {
        matches!(self, Self::Block | Self::Absence | Self::Deadlock)
    }

    /// Its time is known exactly, so what began later is not its cause.
    pub(crate) fn is_instant(self) -> bool {
        matches!(self, Self::Death | Self::Abort)
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Rule {}

impl Ord for Rule {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(other.id)
    }
}

impl PartialOrd for Rule {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.id)
    }
}
