//! Suspects a stall where posts are seen and their delivery is not: on direct queue pairs without a query of the
//! adapter, and for small messages at a library's calls.
//!
//! All ranks wait, and a port keeps retransmitting. The last posts say to which peers it may be doing so, and the
//! calls or receives say who waits for whom. That proves nothing of any one link.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{CallKind, QpKind, Resending, Time};
use itertools::Itertools;

use super::Link;
use super::ending::moment;
use crate::grouping::Grouping;
use crate::job::{Connection, Job, Member, Step};

pub struct SuspectedStall<'a> {
    /// Since when all ranks wait.
    pub since: Time,
    /// By the host that retransmits.
    pub candidates: BTreeMap<&'a str, Vec<Candidate<'a>>>,
}

/// A link whose last post may be what its port retransmits.
pub struct Candidate<'a> {
    pub link: &'a Link<'a>,
    pub sender: &'a Member<'a>,
    pub receiver: &'a Member<'a>,
    pub last_post: Time,
    pub resending: &'a Resending,
    /// One end waits for a message from this sender to this receiver.
    is_awaited: bool,
}

pub fn suspect<'a>(
    job: &'a Job<'a>,
    step: &Step,
    links: &'a [Link<'a>],
) -> Option<SuspectedStall<'a>> {
    let (members, at) = (job.members(step), moment(job, step));
    // A stall that is proved says it better.
    let is_known = |it: &Link| it.is_broken() || it.open_stall().is_some();
    let is_calm = members.iter().all(|rank| rank.process.resending.is_empty());
    if job.succeeded() || is_calm || links.iter().any(is_known) {
        return None;
    }
    let mut since = step.started;
    for rank in members.iter().filter(|rank| !rank.had_ended(at)) {
        let span = rank.timeline().at(at)?;
        span.activity.is_waiting().then_some(())?;
        since = since.max(span.last_progress);
    }
    let candidates = links
        .iter()
        .filter_map(|link| by_doorbell(job, link, at).or_else(|| by_last_message(job, link, at)));
    let mut candidates = candidates.grouped_by(|it| it.sender.node.host);
    narrow(&mut candidates);
    (!candidates.is_empty()).then_some(SuspectedStall { since, candidates })
}

/// Keeps the links that best explain the retransmits.
fn narrow(by_host: &mut BTreeMap<&str, Vec<Candidate>>) {
    let peers = |own: &Vec<Candidate>, only_awaited: bool| {
        let is_narrowed = only_awaited && own.iter().any(|it| it.is_awaited);
        let kept = own.iter().filter(|it| it.is_awaited || !is_narrowed);
        BTreeSet::from_iter(kept.map(|it| it.receiver.node.host.to_owned()))
    };
    // Both ends of a cut pair retransmit. The ranks that then wait for them are only held up behind it.
    let is_pair = by_host
        .iter()
        .collect_tuple()
        .is_some_and(|((&one, ones), (&other, others))| {
            peers(ones, true).is_disjoint(&peers(others, true))
                && peers(ones, false).contains(other)
                && peers(others, false).contains(one)
        });
    let hosts = Vec::from_iter(by_host.keys().copied());
    for own in by_host.values_mut() {
        if is_pair {
            own.retain(|it| hosts.contains(&it.receiver.node.host));
        } else if own.iter().any(|it| it.is_awaited) {
            own.retain(|it| it.is_awaited);
        }
    }
}

fn by_last_message<'a>(job: &'a Job<'a>, link: &'a Link<'a>, at: Time) -> Option<Candidate<'a>> {
    let messages = link.messages().filter(|it| it.leaves_host())?;
    let (sender, receiver) = (&job[messages.from.rank], &job[messages.to.rank]);
    (!sender.had_ended(at) && !receiver.had_ended(at)).then_some(())?;
    let of_this_wait = sender
        .process
        .resending
        .values()
        .filter(|it| is_of_this_wait(sender, it.0, at));
    let (_, resending) = of_this_wait.max_by_key(|(_, it)| it.retransmits)?;
    let recent = resending.recent.iter();
    let mut sent = recent.filter(|(it, _)| it.to == messages.peer.address);
    let (_, last_post) = sent.clone().next()?;
    Some(Candidate {
        link,
        sender,
        receiver,
        last_post: sender.node.time(*last_post),
        resending,
        is_awaited: sent.any(|(it, _)| messages.is_awaited(it, at)),
    })
}

fn is_of_this_wait(sender: &Member, logged: Time, at: Time) -> bool {
    let span = sender.timeline().at(at);
    span.is_some_and(|it| sender.node.time(logged) > it.last_progress)
}

fn by_doorbell<'a>(job: &'a Job<'a>, link: &'a Link<'a>, at: Time) -> Option<Candidate<'a>> {
    let connection = link.rdma()?;
    let (from, to) = (connection.from, connection.to?);
    let (sender, receiver, qp) = (&job[from.rank], &job[to.rank], &from.qp.description);
    let is_open = from.gone().into_iter().chain(to.gone()).all(|it| it > at);
    if !from.qp.is_direct() || qp.kind != QpKind::Rc || !is_open || from.node.host == to.node.host {
        return None;
    }
    let last_post = from.node.time(from.qp.posts?.1);
    let port = (qp.local.device.clone(), qp.local.port?);
    let (logged, resending) = sender.process.resending.get(&port)?;
    let is_of_this_wait = is_of_this_wait(sender, *logged, at);
    // An attempt may take four times its timeout.
    let budget = qp.retry_budget();
    let may_still_retry = budget.is_none_or(|it| at <= last_post + it * 4 + job.thresholds.stall);
    (is_of_this_wait && may_still_retry && !is_known_to_have_arrived(connection)).then(|| {
        Candidate {
            link,
            sender,
            receiver,
            last_post,
            resending,
            is_awaited: waits_for(receiver, sender, CallKind::Send, at)
                || waits_for(sender, receiver, CallKind::Receive, at),
        }
    })
}

fn is_known_to_have_arrived(connection: &Connection) -> bool {
    let qp = connection.from.qp;
    let sent = qp
        .sendings
        .last()
        .filter(|sending| qp.posts.is_some_and(|(_, last)| sending.last_post >= last));
    let expected = connection.to.and_then(|to| to.qp.expectations.last());
    sent.zip(expected)
        .is_some_and(|(sent, expected)| sent.next == expected.next)
}

/// Whether `rank` is in a call that names `other`, unless that is of the kind `except`.
fn waits_for<'a>(rank: &Member<'a>, other: &Member<'a>, except: CallKind, at: Time) -> bool {
    let calls_of = |rank: &Member<'a>| rank.timeline().at(at)?.calls;
    let (calls, number) = (calls_of(rank), calls_of(other).and_then(|it| it.world_rank));
    calls.iter().flat_map(|calls| &calls.current).any(|call| {
        call.name.starts_with("MPI_")
            && call.kind != except
            && !call.any_peer
            && number.is_some_and(|number| call.peers.contains(&number))
    })
}
