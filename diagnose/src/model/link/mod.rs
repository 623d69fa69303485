//! What moves from one end to another, over any transport.
//!
//! A transport is one file here, with its [`Source`] and its [`Transport`]. Whether a link has
//! stalled or is slow is then judged for all alike, in `stall` and `slowness`.

mod comparison;
mod messaging;
pub mod probe;
pub mod rdma;
mod slowness;
mod stall;
mod tcp;

use fabwrap_record::log::{CompletionError, Time};
use itertools::Itertools;

use super::Signal;
use crate::job::messaging::Messages;
use crate::job::ports::UsedPort;
use crate::job::tcp::TcpConnection;
use crate::job::{Connection, Job, PortName, RankId};
use crate::references::speeds;
use comparison::{Cohort, RailRates};
use probe::ProbedPair;
use stall::Episode;

pub use comparison::{Speed, speeds};
pub use slowness::Slow;
pub use stall::{Proof, Stall};

/// One direction of a connection, the datagrams or messages to one peer, or a pair of ports in a probe.
pub struct Link<'a> {
    pub via: Via<'a>,
    /// Index into the job's steps. Absent for a probe whose ranks went unseen.
    pub step: Option<usize>,
    /// Boxed, since a large job has many links and few have any.
    trouble: Option<Box<Trouble>>,
}

pub enum Via<'a> {
    Rdma(&'a Connection<'a>),
    Tcp(&'a TcpConnection<'a>),
    Messages(&'a Messages<'a>),
    Probe(Box<ProbedPair<'a>>),
}

#[derive(Default)]
struct Trouble {
    stalls: Vec<Stall>,
    failure: Option<Failure>,
    slow: Option<Slow>,
    /// How many times slower than in the good run, if that is slow.
    beside_baseline: Option<f64>,
}

/// As the logs end. The worst last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum LinkState {
    Ok,
    /// Its traffic passes no counted call.
    Unobserved,
    Slow,
    Stalled,
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint<'a> {
    /// Absent outside the job.
    pub host: Option<&'a str>,
    pub rank: Option<RankId>,
    pub port: Option<PortName<'a>>,
}

#[derive(Clone, Copy)]
pub struct Failure {
    pub at: Time,
    pub kind: FailureKind,
    pub completion: Option<CompletionError>,
    /// The peer had failed or closed, or the job was being ended.
    pub is_consequence: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    /// Nothing ever got through.
    Unreachable,
    /// Small messages get through, and those of a full MTU do not.
    OnlySmall,
    /// It worked, and then the adapter gave up.
    RetryExceeded,
    NoBuffers,
    /// A request was refused for its memory's keys or protection.
    Access,
    /// A request was refused for its size or kind.
    Mismatch,
    Other,
}

/// How long sends of one size took while they were outstanding. It holds until the next.
#[derive(Clone, Copy)]
pub struct Window {
    pub end: Time,
    pub size: u64,
    /// The data goes from the far end to the near one.
    pub is_read: bool,
    /// Picoseconds a byte.
    pub at_least: u64,
    pub at_most: u64,
    /// Otherwise it may have been the program that was slow.
    pub blames_path: bool,
}

/// What all links of one transport share.
#[derive(PartialEq)]
pub struct Transport {
    pub name: &'static str,
    pub signal: Signal,
    /// How many times slower than comparable links a slow one is.
    pub slow: f64,
    /// Its traffic is sent only to be measured, and no job waits for it.
    pub is_test: bool,
    /// Its peer goes on answering while the rank there cannot run.
    pub is_answered_by_kernel: bool,
    /// What to check for a stall and for slowness, and a program that should show either too.
    pub stall_checks: &'static str,
    pub speed_checks: &'static str,
    pub benchmark: &'static str,
}

/// What one transport's logs say of a link.
trait Source<'a> {
    fn transport(&self) -> &'static Transport;
    /// The sender and the receiver.
    fn ends(&self) -> [Endpoint<'a>; 2];
    fn bytes(&self) -> u64;
    /// As in `rank 0 (n1 rxe0:1 QP 17) to rank 1 (n2 rxe0:1 QP 18)`.
    fn route(&self, job: &Job) -> String;
    /// The times in which something was sent and did not arrive.
    fn episodes(&self, job: &Job) -> Vec<Episode>;
    fn failure(&self, job: &Job) -> Option<Failure>;
    /// Those of one size and direction come together and oldest first, smaller sizes first.
    fn windows(&self, each: &mut dyn FnMut(Window));
    /// Links are compared within a cohort. `None` takes no part.
    fn cohort(&self, rates: &RailRates<'a>) -> Option<Cohort<'a>>;
    /// For a transport that is tested, where others are timed in windows.
    fn tested_slowness(&self) -> Option<Slow> {
        None
    }
    /// Two lines of evidence: how slow this link is, and what kind of slowness that is.
    fn describe(&self, job: &Job, slow: &Slow) -> [String; 2];
}

pub(super) fn links<'a>(job: &'a Job<'a>, ports: &[UsedPort<'a>]) -> Vec<Link<'a>> {
    let step = |rank: RankId| Some(job[rank].step);
    let rdma = job.connections.iter();
    let rdma = rdma.map(|it| Link::new(Via::Rdma(it), step(it.from.rank)));
    let tcp = job.tcp.connections.iter().chain(&job.tcp.attempts);
    let tcp = tcp.map(|it| Link::new(Via::Tcp(it), step(it.from.rank)));
    let messages = job.messages.iter();
    let messages = messages.map(|it| Link::new(Via::Messages(it), step(it.from.rank)));
    let messages = messages.sorted_by_key(|link| link.transport().name);
    let mut links = Vec::from_iter(rdma.chain(tcp).chain(messages).chain(probe::links(job)));
    links.sort_by_key(|link| link.step);

    for network in links.chunk_by_mut(Link::is_in_network_of) {
        let step = network[0].step.map(|step| &job.steps[step]);
        let is_judged = network[0].transport().is_test
            || !step.is_some_and(|it| super::scope::is_probe(job, it));
        for link in network.iter_mut() {
            if let Some(failure) = link.source().failure(job) {
                link.trouble().failure = Some(failure);
            }
            let stalls = stall::judge(job, link);
            if is_judged && !stalls.is_empty() {
                link.trouble().stalls = stalls;
            }
        }
        if is_judged {
            for (index, slow) in slowness::judge(network, ports) {
                network[index].trouble().slow = Some(slow);
            }
        }
    }
    if let Some(good_run) = job.logs.baseline.as_ref().map(speeds::GoodRun::new) {
        for link in &mut links {
            let times = link
                .rdma()
                .and_then(|it| good_run.compare(it))
                .map(|it| it.slowdown());
            if times >= Some(link.transport().slow) {
                link.trouble().beside_baseline = times;
            }
        }
    }
    links
}

impl<'a> Link<'a> {
    fn new(via: Via<'a>, step: Option<usize>) -> Self {
        let trouble = None;
        Self { via, step, trouble }
    }

    fn source(&self) -> &dyn Source<'a> {
        match &self.via {
            Via::Rdma(connection) => *connection,
            Via::Tcp(connection) => *connection,
            Via::Messages(messages) => *messages,
            Via::Probe(pair) => &**pair,
        }
    }

    fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    pub(super) fn is_in_network_of(&self, other: &Self) -> bool {
        self.step == other.step && std::ptr::eq(self.transport(), other.transport())
    }

    pub fn rdma(&self) -> Option<&'a Connection<'a>> {
        match self.via {
            Via::Rdma(connection) => Some(connection),
            _ => None,
        }
    }

    pub fn tcp(&self) -> Option<&'a TcpConnection<'a>> {
        match self.via {
            Via::Tcp(connection) => Some(connection),
            _ => None,
        }
    }

    pub fn messages(&self) -> Option<&'a Messages<'a>> {
        match self.via {
            Via::Messages(messages) => Some(messages),
            _ => None,
        }
    }

    pub fn transport(&self) -> &'static Transport {
        self.source().transport()
    }

    /// The sender and the receiver.
    pub fn ends(&self) -> [Endpoint<'a>; 2] {
        self.source().ends()
    }

    pub fn bytes(&self) -> u64 {
        self.source().bytes()
    }

    pub fn route(&self, job: &Job) -> String {
        self.source().route(job)
    }

    /// Those of one size and direction come together and oldest first, smaller sizes first.
    pub fn windows(&self) -> Vec<Window> {
        let mut windows = Vec::new();
        self.source().windows(&mut |window| windows.push(window));
        windows
    }

    pub fn stalls(&self) -> &[Stall] {
        self.trouble.as_ref().map_or(&[], |it| &it.stalls)
    }

    pub fn open_stall(&self) -> Option<&Stall> {
        self.stalls().iter().find(|stall| !stall.is_cleared)
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.trouble.as_ref()?.failure.as_ref()
    }

    /// Also where that is over, or not yet proved.
    pub fn slow(&self) -> Option<&Slow> {
        self.trouble.as_ref()?.slow.as_ref()
    }

    pub(crate) fn describe(&self, job: &Job, slow: &Slow) -> [String; 2] {
        self.source().describe(job, slow)
    }

    /// How many times slower it is than comparable links, or than in the good run, if it is slow.
    pub fn slowdown(&self) -> Option<f64> {
        let lasting = self.slow().filter(|it| it.proved.is_some() && !it.is_over);
        lasting
            .map(|it| it.times)
            .or(self.trouble.as_ref()?.beside_baseline)
    }

    pub fn state(&self) -> LinkState {
        if self.failure().is_some() {
            LinkState::Failed
        } else if self.open_stall().is_some() {
            LinkState::Stalled
        } else if self.slowdown().is_some() {
            LinkState::Slow
        } else if self.rdma().is_some_and(|it| it.from.qp.is_unobserved()) {
            LinkState::Unobserved
        } else {
            LinkState::Ok
        }
    }

    /// Whether it does not get through, though both of its ranks do their part.
    pub(crate) fn is_broken(&self) -> bool {
        let is_own = |it: &Failure| {
            !it.is_consequence && !matches!(it.kind, FailureKind::NoBuffers | FailureKind::Other)
        };
        self.failure().is_some_and(is_own)
            || self
                .open_stall()
                .is_some_and(|it| it.is_peer_alive() && !it.is_refused)
    }

    /// In order. The second is absent for a peer outside the job, and the same within a host.
    pub(crate) fn hosts(&self) -> (&'a str, Option<&'a str>) {
        let [from, to] = self.ends().map(|end| end.host);
        match (from.unwrap_or_default(), to) {
            (from, Some(to)) if to < from => (to, Some(from)),
            pair => pair,
        }
    }
}

impl FailureKind {
    /// The request arrived, and was not accepted.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Access | Self::Mismatch)
    }
}

impl LinkState {
    /// Scripts depend on these.
    pub fn id(self) -> &'static str {
        self.into()
    }
}
