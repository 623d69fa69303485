//! `wrong-interface`: ranks offer their peers an address that leads nowhere from another host.
//!
//! That is loopback, or one that several hosts own, as with `docker0`. A connect to such an address
//! is mostly refused at once and leaves no trace, so the listeners and the settings are judged.

use std::net::{IpAddr, Ipv4Addr};

use fabwrap_record::log::CallKind;

use super::connect_stuck;
use crate::job::tcp::TcpEnd;
use crate::job::unobserved::uses_unobserved_rdma;
use crate::model::ending::abnormal_end;
use crate::model::mpi::errors::is_open_mpi;
use crate::rules::prelude::*;
use crate::settings::selects;

/// Ranks that cannot reach each other wait or give up. A crash is a fault of its own.
const GIVE_UP: Causes = causes(&[Absence, Deadlock, Abort], Anywhere, Always);
const UNANSWERED: Causes = causes(&[NoConnect, TcpStall], Hosts, Always);
const RULE: Rule = Rule::new("wrong-interface", Domain::Settings, 40, Signal::Tcp)
    .causes(&[HALTS, GIVE_UP, UNANSWERED]);
pub const CHECK: Check = Check::single(&[RULE], &[Signal::Tcp], judge);

/// Each lists the interfaces to use.
const FILTERS: [&str; 7] = [
    "NCCL_SOCKET_IFNAME",
    "GLOO_SOCKET_IFNAME",
    "UCX_NET_DEVICES",
    "OMPI_MCA_btl_tcp_if_include",
    "FI_TCP_IFACE",
    "FI_SOCKETS_IFACE",
    "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE",
];
/// For how many times `--stall` a job's start may make no progress before it is judged.
const LONGEST_WAIT: u32 = 6;

/// Who owns each address.
struct Owners<'a>(BTreeMap<IpAddr, BTreeSet<&'a str>>);

impl<'a> Owners<'a> {
    fn new(scope: &Scope<'a>) -> Self {
        let nodes = scope.members.iter().map(|rank| rank.node);
        let owned =
            nodes.flat_map(|node| node.addresses().map(move |it| (it.address, node.stack())));
        Self(owned.grouped_into())
    }

    fn count(&self, address: IpAddr) -> usize {
        self.0.get(&address).map_or(0, BTreeSet::len)
    }

    fn is_ambiguous(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.count(address) > 1
    }

    fn words(&self, address: IpAddr) -> String {
        if address.is_loopback() {
            "which is loopback".into()
        } else {
            let hosts = text::count(self.count(address), "host");
            format!("an address that {hosts} own")
        }
    }
}

fn judge(scope: &Scope) -> Option<Finding> {
    let (job, members) = (scope.job, scope.members);
    let first = members.first()?.node.stack();
    if job.succeeded() || members.iter().all(|rank| rank.node.stack() == first) {
        return None;
    }
    let waits = connect_stuck::waits(scope);
    if waits.is_empty() && !has_failed_or_stalled(scope) {
        return None;
    }
    let owners = Owners::new(scope);
    let mut faults = BTreeMap::<String, Vec<RankId>>::new();
    for it in waits.iter().map(|(_, wait)| wait.attempt) {
        let address = it.from.remote().ip();
        if owners.is_ambiguous(address) && scope.stands(it.from.rank) {
            let whose = owners.words(address);
            let words = format!("a connect to {address}, {whose}, gets no answer");
            faults.entry(words).or_default().push(it.from.rank);
        }
    }
    let is_proved = !faults.is_empty();
    if has_failed_or_stalled(scope) {
        let connected = connected_hosts(scope);
        let is_linked = job.tcp.connections.iter().any(|it| it.leaves_host());
        let listeners = job.tcp.ends.iter().filter(|end| end.socket.is_listener());
        let listeners = listeners.grouped_by(|end| end.rank);
        for rank in members
            .iter()
            .filter(|it| !connected.contains(it.node.host))
        {
            let own = listeners.get(&rank.id).map_or(&[][..], Vec::as_slice);
            if let Some(words) = fault(rank, own, &owners)
                .or_else(|| unfiltered(scope, rank, own, &owners).filter(|_| !is_linked))
            {
                faults.entry(words).or_default().push(rank.id);
            }
        }
    }

    let level = Level::cause_or_suspect(is_proved);
    let mut finding = scope.finding(RULE, level, faults.values().flatten());
    finding.stops_job = true;
    finding.concerns(
        Subject::Variable,
        FILTERS.into_iter().chain(["MASTER_ADDR"]),
    );
    let hosts = finding.host_list();
    finding.summary =
        format!("ranks on {hosts} use an address that does not lead from one host to another");
    let line = |(words, ranks): (_, Vec<_>)| format!("{}: {words}", job.placed(ranks));
    finding.list(4, "address", faults.into_iter().map(line));
    let mut addresses = job[*finding.ranks.first()?].node.addresses();
    let usable = addresses.find(|it| !owners.is_ambiguous(it.address));
    let name = usable.map_or("NAME", |it| text::plain_or(&it.interface, "NAME"));
    finding.fix = format!(
        "name the cluster's interface exactly, as in NCCL_SOCKET_IFNAME=={name}, GLOO_SOCKET_IFNAME={name} or OMPI_MCA_btl_tcp_if_include={name}, and have MASTER_ADDR and each host's name resolve to its address there"
    ).into();
    Some(finding)
}

/// The step has failed by itself, or none of its ranks makes progress.
fn has_failed_or_stalled(scope: &Scope) -> bool {
    let (job, at, ending) = (scope.job, scope.moment, scope.ending());
    let wait = job.thresholds.stall * if ending.is_some() { 1 } else { LONGEST_WAIT };
    let waits = |rank: &Member| {
        rank.timeline().at(at).is_some_and(|span| {
            (span.activity.is_waiting()
                || matches!(span.activity, Activity::Sleeping | Activity::Intermittent))
                && span.last_progress + wait <= at
        })
    };
    let mut deaths = scope.members.iter().filter_map(abnormal_end);
    deaths.any(|(at, _)| ending.is_none_or(|ending| at < ending)) || scope.members.iter().all(waits)
}

/// The hosts that have completed their set-up with another host, by any transport.
fn connected_hosts<'a>(scope: &Scope<'a>) -> BTreeSet<&'a str> {
    let by_rdma = scope
        .rdma()
        .filter_map(|it| Some([it.from.node.host, it.to_host()?]));
    let by_tcp = scope.bulk.iter().map(|pair| pair.connection.hosts());
    let ranks = scope.members.iter();
    let by_calls = ranks.filter(|rank| {
        rank.process
            .call_totals
            .is_some_and(|it| it.collectives > 1)
    });
    let pairs = by_rdma.chain(by_tcp).filter(|[one, other]| one != other);
    let by_calls = by_calls.map(|rank| rank.node.host);
    pairs.flatten().chain(by_calls).collect()
}

/// Open MPI offers its peers the addresses of all interfaces, and gives up on a peer at the first that fails.
fn unfiltered(
    scope: &Scope,
    rank: &Member,
    listeners: &[&TcpEnd],
    owners: &Owners,
) -> Option<String> {
    let calls = rank.timeline().at(scope.moment)?.calls?;
    let must_send = calls
        .current
        .iter()
        .any(|it| matches!(it.kind, CallKind::Collective | CallKind::Send));
    let uses_tcp = is_open_mpi(rank)
        && listeners.iter().any(|it| it.local().ip().is_unspecified())
        && !uses_unobserved_rdma(scope.job, rank)
        && rank.setting("OMPI_MCA_btl_tcp_if_include").is_none();
    let excluded = rank
        .setting("OMPI_MCA_btl_tcp_if_exclude")
        .unwrap_or_default();
    let offered = rank
        .node
        .addresses()
        .filter(|it| it.address.is_ipv4() && !it.address.is_loopback());
    let mut offered =
        offered.filter(|it| !excluded.contains(&it.interface) && !excluded.contains('/'));
    let wrong = offered
        .find(|it| owners.is_ambiguous(it.address))
        .filter(|_| must_send && uses_tcp)?;
    let (interface, address, whose) =
        (&wrong.interface, wrong.address, owners.words(wrong.address));
    Some(format!(
        "no peer is connected, and Open MPI also offers {interface} with {address}, {whose}"
    ))
}

fn fault(rank: &Member, listeners: &[&TcpEnd], owners: &Owners) -> Option<String> {
    let addresses = || listeners.iter().map(|end| end.local().ip());
    let listens_on = |address: IpAddr| addresses().any(|it| it == address || it.is_unspecified());
    let by_filter = FILTERS.iter().find_map(|&name| {
        let value = rank.setting(name)?;
        let all = rank.node.addresses();
        let chosen = Vec::from_iter(all.filter(|it| selects(name, value, &it.interface)));
        let first = chosen.iter().find(|it| listens_on(it.address))?;
        let (interface, address) = (&first.interface, first.address);
        let whose = owners.words(address);
        let is_wrong = chosen.iter().all(|it| owners.is_ambiguous(it.address));
        is_wrong.then(|| format!("{name}={value} selects {interface} with {address}, {whose}"))
    });
    let by_master = || {
        let (name, port) = (rank.setting("MASTER_ADDR")?, rank.setting("MASTER_PORT")?);
        let is_local = name == "localhost" || name.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        let serves = listeners
            .iter()
            .any(|end| port.parse() == Ok(end.local().port()));
        (is_local && serves)
            .then(|| format!("MASTER_ADDR={name} sends each host to itself for the rendezvous"))
    };
    // Control sockets listen on 127.0.0.1. Other loopback addresses come from the host's name in /etc/hosts.
    let by_listener = || {
        let is_control =
            |it: &IpAddr| *it == Ipv4Addr::LOCALHOST || (it.is_ipv6() && it.is_loopback());
        let offered = || addresses().filter(|it| !it.is_unspecified() && !is_control(it));
        let address = offered().next()?;
        let interface = rank.node.interface(address).unwrap_or("?");
        let whose = owners.words(address);
        let is_wrong = offered().all(|it| owners.is_ambiguous(it));
        is_wrong.then(|| format!("listening only on {interface} at {address}, {whose}"))
    };
    by_filter.or_else(by_master).or_else(by_listener)
}
