//! `idle-hang`: ranks wait for each other, agree on their collectives, and no message is in flight.

use fabwrap_record::log::Blocked;

use super::diverged_ranks::{dispute, odd_ones_out};
use super::prelude::*;
use crate::job::differences;
use crate::job::tcp::{self, TcpConnection};
use crate::model::mpi;
use crate::model::nccl::Holdup;
use crate::model::standstill::Still;
use crate::model::wait_graph::Cycle;
use crate::settings::transports::Choices;

pub const RULE: Rule = Rule::new("idle-hang", Domain::Unknown, 19, Signal::Calls)
    .shows(Deadlock)
    .causes(&[HANGS]);
pub const CHECK: Check = Check::step(&[RULE], &[], |scope| {
    let in_calls = cycles(scope).filter_map(|it| judge(scope, it));
    Vec::from_iter(in_calls.chain(on_gpus(scope)))
});

/// The wait cycles whose ranks agree on their collectives.
pub fn cycles<'s>(scope: &'s Scope) -> impl Iterator<Item = &'s Cycle> {
    let all = scope.waits.iter().flat_map(|waits| &waits.cycles);
    all.filter(|cycle| {
        scope.standstill.as_ref().is_some_and(|standstill| {
            let mut ranks = standstill.ranks.values();
            // A lone process that polls is a server without work.
            let is_server = ranks.len() == 1 && ranks.all(|it| it.blocking_calls().is_empty());
            !is_server
                && dispute(standstill, &cycle.ranks).is_none()
                && odd_ones_out(standstill).is_none()
        })
    })
}

fn judge(scope: &Scope, cycle: &Cycle) -> Option<Finding> {
    let (cycle, is_certain) = (&cycle.ranks, cycle.is_certain);
    let (job, standstill) = (scope.job, scope.standstill.as_ref()?);
    let first = &standstill.ranks[cycle.first()?];
    let mut finding = Finding::blaming(job, RULE, standstill.since, cycle);
    let may_work = |still: &Still| {
        let mut calls = still.blocking_calls().iter();
        still.in_doubt
            || still.activity == Activity::WaitingForGpu
            || calls.any(|it| it.name.starts_with("nccl") || it.is_on_file())
    };
    let may_end = !standstill.overdue || standstill.may_be_setting_up();
    if (may_end && !is_certain) || cycle.iter().any(|rank| may_work(&standstill.ranks[rank])) {
        finding.level = Level::Suspect;
    }

    // One rank may be left in a call that its only partner has finished. The partner is not at
    // fault, but both hosts are named.
    let concerned = if standstill.ranks.len() == 2 {
        standstill.ranks.keys().copied().collect()
    } else {
        cycle.clone()
    };
    let hosts = concerned.iter().map(|&rank| job[rank].node.host.into());
    finding.hosts.extend(hosts);
    if let [one, other] = &Vec::from_iter(finding.hosts.clone())[..] {
        finding.add_path(one, other);
    }

    let (ranks, lasted) = (job.placed(cycle), text::duration(standstill.lasted));
    let is_left_behind =
        first.collectives().next().is_some() && cycle.len() < standstill.ranks.len();
    finding.summary = match cycle.len() {
        _ if is_left_behind => {
            format!("{ranks} did not get out of a collective that all have entered, for {lasted}")
        }
        1 => format!("{ranks} has waited for {lasted} for a message that nobody sends"),
        _ => format!("{ranks} have waited for each other for {lasted}"),
    };

    finding.add_all(standstill.evidence(job, concerned.iter().copied()));
    let others = Vec::from_iter(standstill.ranks.keys().filter(|it| !concerned.contains(it)));
    if !others.is_empty() {
        finding.add(format!("only waiting for them: {}", job.rank_list(others)));
    }
    let unreceived = mpi::unreceived(job, standstill, cycle);
    let line = |(&from, &to)| {
        let [from, to] = [from, to].map(|it: RankId| job.rank_list([it]));
        format!("{to} has posted no receive for what {from} sends")
    };
    finding.list(4, "pair", unreceived.iter().map(line));
    if unreceived.len() == cycle.len() {
        finding.rule.domain = Domain::Program;
        finding.fix = "each sends before it receives, which works only below the eager limit: post the receives first, or use MPI_Sendrecv".into();
        return Some(finding);
    }
    finding.add(tcp_delivery(job, &concerned).unwrap_or_else(|| delivery(scope, &concerned)));
    finding.add_all(differences::between_hosts(job, &concerned));
    if standstill.may_be_setting_up() {
        let choices = Choices::of(&job[*cycle.first()?], job.hosts().len());
        finding.cite(Signal::Settings, choices.lines());
    }
    let compare = |advice: &str| {
        let command = Command::Run("fabwrap report DIR DIR...".into());
        let advice = format!("{advice}. If only some hosts hang, compare runs");
        Fix::with(advice, command)
    };
    finding.fix = if is_certain {
        compare(
            "each waits for a message that the other has not sent: check the order and tags of these calls",
        )
    } else if standstill.may_be_setting_up() {
        "the library may only be slow to start or end, as on a busy host or file system: take a second dump, and see whether the stacks have moved".into()
    } else {
        compare(
            "compare the ranks' stacks in the dump, and use identical hosts and one build of the library",
        )
    };
    Some(finding)
}

/// All wait for NCCL, and nothing shows whose GPU is behind.
fn on_gpus(scope: &Scope) -> Option<Finding> {
    let (job, standstill) = (scope.job, scope.standstill.as_ref()?);
    let Some(Holdup::Gpu {
        turn: None,
        may_work,
    }) = scope.holdup
    else {
        return None;
    };
    let ranks = BTreeSet::from_iter(standstill.ranks.keys().copied());
    let mut finding = Finding::blaming(job, RULE, standstill.since, &ranks);
    finding.level = Level::suspect_or_note(!may_work || scope.was_given_up());
    let lasted = text::duration(standstill.lasted);
    finding.summary = format!(
        "{} stood still on the GPU for {lasted}; which of them holds up NCCL was not seen",
        job.placed(&ranks)
    );
    finding.add_all(standstill.all_evidence(job));
    finding.add("their calls agree. A rank that has enqueued fewer may only synchronise sooner");
    finding.add_all(scope.watchdog_evidence());
    finding.add(tcp_delivery(job, &ranks).unwrap_or_else(|| delivery(scope, &ranks)));
    finding.add_all(differences::between_hosts(job, &ranks));
    finding.fix = "look for an Xid in the hosts' kernel logs, and run with --nccl-events to see which GPU never started".into();
    Some(finding)
}

/// A line that says whether all RDMA sends of these ranks are known to have arrived.
fn delivery(scope: &Scope, ranks: &BTreeSet<RankId>) -> String {
    let theirs = scope.rdma().filter(|it| ranks.contains(&it.from.rank));
    let connections = Vec::from_iter(theirs.filter(|it| it.datagrams.is_none() && it.to.is_some()));
    let senders = || connections.iter().map(|it| it.from.qp);
    let is_unobserved = senders().any(|qp| qp.is_unobserved() || qp.description.completions_unseen);
    let outstanding = total(senders().map(|qp| qp.counts.outstanding()));
    let is_confirmed = connections.iter().all(|it| it.missing_packets() == Some(0));

    let all = text::count(connections.len(), "connection");
    let arrived = "no sends are outstanding: all that was sent arrived";
    if connections.is_empty() || (is_unobserved && !is_confirmed) {
        "whether all that was sent arrived was not observed: their traffic does not go through counted verbs calls".into()
    } else if is_confirmed {
        format!("{arrived}, by both ends' packet sequence numbers on {all}")
    } else if outstanding == 0 {
        format!("{arrived}, as far as completions show on {all}")
    } else {
        let sends = text::count(outstanding, "send");
        format!("no connection is stalled, but nobody has polled for the completion of {sends}")
    }
}

/// The same for TCP, if these ranks depend on it.
fn tcp_delivery(job: &Job, ranks: &BTreeSet<RankId>) -> Option<String> {
    let is_theirs =
        |it: &TcpConnection| ranks.contains(&it.from.rank) || ranks.contains(&it.to.rank);
    let theirs = || job.tcp.connections.iter().filter(|it| is_theirs(it));
    let blocked = theirs().find_map(|it| match it.from.socket.blockages.last()? {
        (blockage, None) => Some((it, blockage)),
        _ => None,
    });
    if let Some((it, blockage)) = blocked {
        let [to, from] = [it.to, it.from].map(|end| job.rank_list([end.rank]));
        let bytes = text::count(blockage.bytes, "byte");
        return Some(match blockage.why {
            Blocked::Unread => format!(
                "the network has delivered, but {to} does not read what {from} sends over TCP: {bytes} wait"
            ),
            Blocked::Unanswered => {
                format!("{to} has not acknowledged {bytes} that {from} sent over TCP")
            }
        });
    }
    let has_rdma = job.ends.iter().any(|end| ranks.contains(&end.rank));
    let mut pairs = tcp::pairs(job).into_iter();
    let carries_data = pairs.any(|pair| is_theirs(&pair.connection) && pair.is_bulk(job));
    let all = text::count(theirs().count(), "TCP connection");
    (carries_data && !has_rdma).then(|| format!("no sends are outstanding: no data waits on {all}"))
}
