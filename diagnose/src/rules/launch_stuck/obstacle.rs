//! What keeps one process from getting its job going.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use fabwrap_record::log::{RemoteHost, SocketState};

use crate::job::whereabouts::Whereabouts;
use crate::logs::SocketLog;
use crate::model::launch::Starter;
use crate::rules::prelude::*;

/// PyTorch's store backs off between its attempts.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(PartialEq)]
pub enum Obstacle {
    /// Each with the store's address, where that is known.
    NameLookUp(Option<String>),
    NoAnswer(SocketAddr),
    Refused(Option<String>),
    /// The daemons that have not connected back, if they can be told; and the numbers of those that have, and of all.
    Daemons(Vec<String>, usize, usize),
    /// At its rendezvous: the addresses of those that have come, and how many must.
    Arrivals(Vec<IpAddr>, Option<usize>),
    /// It has reached another's rendezvous.
    Joined(Option<String>),
}
use Obstacle::*;

/// The value of one of torchrun's options, which it takes with `-` or `_`.
fn option<'a>(starter: &Starter<'a>, name: &str) -> Option<&'a str> {
    let mut words = starter.process.record.command.iter();
    while let Some(word) = words.next() {
        let (key, value) = word
            .split_once('=')
            .map_or((&**word, None), |it| (it.0, Some(it.1)));
        if key.replace('_', "-") == name {
            return value.or_else(|| Some(words.next()?));
        }
    }
    None
}

fn store(starter: &Starter) -> Option<String> {
    let setting = |name: &str| Some(starter.process.settings.get(name)?.value.as_str());
    let with_port = |host, port: Option<&str>| format!("{host}:{}", port.unwrap_or("29500"));
    let of_options = || {
        Some(with_port(
            option(starter, "--master-addr")?,
            option(starter, "--master-port"),
        ))
    };
    let of_settings = || Some(with_port(setting("MASTER_ADDR")?, setting("MASTER_PORT")));
    let endpoint = option(starter, "--rdzv-endpoint").map(String::from);
    endpoint
        .or_else(of_options)
        .or_else(of_settings)
        .filter(|it| !it.contains("***"))
}

/// Where and since when its latest connects have gone unanswered, with no success in between.
fn unanswered(job: &Job, starter: &Starter) -> Option<(SocketAddr, Time)> {
    let until = |it: &SocketLog| it.closed.map_or(starter.moment, |at| starter.node.time(at));
    let attempts = starter
        .sockets()
        .filter(|it| it.description.state == SocketState::Connecting);
    let by_address = attempts.grouped_by(|it| it.description.remote).into_iter();
    let mut lasting = by_address.filter(|(address, all)| {
        let (first, last) = (all[0].description.since, all[all.len() - 1]);
        let has_succeeded =
            |it: &SocketLog| it.description.remote == *address && it.opened > Some(first);
        until(last) + LONGEST_PAUSE >= starter.moment
            && until(last).since(starter.node.time(first))
                >= job.thresholds.stall.min(job.thresholds.idle) / 2
            && !starter.sockets().any(has_succeeded)
    });
    let (address, all) = lasting.next_back()?;
    Some((address, starter.node.time(all[0].description.since)))
}

fn daemons(starter: &Starter) -> Option<Obstacle> {
    let is_own = |address| starter.node.interface(address).is_some();
    let is_remote = |it: &&RemoteHost| {
        it.has_shell || (!it.addresses.is_empty() && !it.addresses.iter().copied().any(is_own))
    };
    let expected = Vec::from_iter(starter.node.log.remote_hosts.1.iter().filter(is_remote));
    // A daemon that has come and gone was not kept out.
    let clients = starter.clients(Time::default());
    let come = BTreeSet::from_iter(clients.iter().copied().filter(|&it| !is_own(it)));
    // Daemons start further ones, so the command line says only that some must come.
    let is_short = match expected.first()?.has_shell {
        true => come.len() < expected.len(),
        false => clients.is_empty(),
    };
    (is_short && starter.listeners().next().is_some()).then_some(())?;
    let absent = expected.iter().filter(|it| it.addresses.is_disjoint(&come));
    let absent = Vec::from_iter(absent.map(|it| it.name.clone()));
    // A host may call from another address than its name has.
    let is_told = absent.len() + come.len() == expected.len();
    Some(Daemons(
        if is_told { absent } else { Vec::new() },
        come.len(),
        expected.len(),
    ))
}

impl Obstacle {
    /// The process's obstacle, and since when it has had it.
    pub fn of(
        job: &Job,
        starter: &Starter,
        whereabouts: Option<Whereabouts>,
    ) -> Option<(Self, Time)> {
        let is = |so: fn(&Whereabouts) -> bool| whereabouts.as_ref().is_some_and(so);
        let (is_launcher, connects) = (starter.rank.is_none(), is(|it| it.connects_to_store()));
        // A process that keeps working may not need the connection or the name that it fails to get.
        let rest = starter.rests_since().map(|it| it.max(starter.since));
        let held = rest.or(connects.then_some(starter.since));
        if let Some(since) = held.filter(|_| is(|it| it.looks_up_name())) {
            return Some((NameLookUp(store(starter).filter(|_| connects)), since));
        }
        if let Some(((address, first), since)) =
            unanswered(job, starter).zip(held.filter(|_| connects || is_launcher))
        {
            return Some((NoAnswer(address), since.max(first)));
        }
        if connects {
            return Some((Refused(store(starter)), held?));
        }
        if !(is(|it| it.is_in_rendezvous()) || (is_launcher && is(|it| it.awaits_clients()))) {
            // Ranks that wait for the missing ones keep their launcher's process tree busy.
            let rest = rest.or(job.steps.last().map(|it| it.started));
            let since = rest?.max(starter.node.time(starter.node.log.remote_hosts.0));
            return Some((
                daemons(starter).filter(|_| starter.process.record.is_launcher)?,
                since,
            ));
        }
        let since = starter
            .connected_since()
            .unwrap_or_default()
            .max(starter.since);
        Some((Self::at_rendezvous(job, starter, since), since))
    }

    fn at_rendezvous(job: &Job, starter: &Starter, since: Time) -> Self {
        // A node that has come and given up since is not the one that is missing.
        let mut come = starter.clients(starter.moment.min(since + job.thresholds.idle / 2));
        if come.is_empty() {
            return Joined(store(starter));
        }
        // Nodes that share one address can only be counted by their connections.
        if !come.iter().all_equal() {
            come = come.into_iter().sorted().dedup().collect();
        }
        let fewest = option(starter, "--nnodes").and_then(|it| it.split(':').next()?.parse().ok());
        Arrivals(come, fewest)
    }

    /// An obstacle with a lower number explains those with a higher one.
    pub fn precedence(&self) -> u8 {
        match self {
            NameLookUp(_) | NoAnswer(_) | Refused(_) => 0,
            Daemons(..) | Arrivals(..) => 1,
            Joined(_) => 2,
        }
    }

    /// It would be there however soon the others started.
    pub fn is_independent(&self) -> bool {
        matches!(self, NameLookUp(_) | NoAnswer(_) | Daemons(..))
    }

    /// It is the process itself that does not get through, and not one that it waits for.
    pub fn is_own(&self) -> bool {
        self.precedence() == 0
    }

    pub fn explain(&self, finding: &mut Finding, starter: &Starter, who: &str, lasted: &str) {
        finding.summary = format!("the launch has been stuck for {lasted}: {who} {self}");
        let ports = BTreeSet::from_iter(starter.listeners().map(|it| it.description.local.port()));
        let ports = text::ranges(ports.into_iter().map(u64::from));
        let same_store = "give all nodes the same MASTER_ADDR and MASTER_PORT, or --rdzv-endpoint, which must be the first node's";
        finding.fix = match self {
            NameLookUp(_) => {
                finding.add("its main thread was in the C library's look-up in every sample");
                "check that host's /etc/resolv.conf and /etc/hosts, or give an address in place of the name".into()
            }
            NoAnswer(_) => {
                finding.cite(Signal::Tcp, ["its connects are neither accepted nor refused, as when a firewall drops them or no host has that address".into()]);
                format!("check the address, the routes and the firewall for that port; for PyTorch, {same_store}").into()
            }
            Refused(_) => {
                finding.add("it keeps trying to connect to PyTorch's store: nothing listens there, no route leads there, or the name is unknown");
                format!("check that the first node has started, and {same_store}").into()
            }
            Daemons(absent, ..) => {
                finding.hosts.extend(absent.iter().cloned());
                finding.cite(
                    Signal::Tcp,
                    [format!(
                        "{} listens for its daemons on port {ports}",
                        starter.node.host
                    )],
                );
                "check that ssh to that host needs no password, and that the launch host's firewall lets it connect to any high port".into()
            }
            Arrivals(come, _) => {
                let come = come.iter().dedup().take(16).join(", ");
                finding.cite(
                    Signal::Tcp,
                    [format!(
                        "connected to its store on port {ports}, itself included: {come}"
                    )],
                );
                format!("check that torchrun runs on every node, with the same --nnodes and --rdzv-id; {same_store}").into()
            }
            Joined(_) => {
                finding.add(
                    "it has reached the store; the verdict on the store's node says who else has",
                );
                "check that torchrun runs on every node, with the same --nnodes and --rdzv-id"
                    .into()
            }
        };
    }
}

/// What the process does.
impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let at = |store: &Option<String>| {
            store
                .as_ref()
                .map_or(String::new(), |it| format!(" at {it}"))
        };
        match self {
            NameLookUp(None) => write!(out, "waits for a name look-up"),
            NameLookUp(store) => {
                write!(out, "waits for a name look-up, for the store{}", at(store))
            }
            NoAnswer(address) => write!(out, "gets no answer to its connect to {address}"),
            Refused(store) => write!(out, "cannot connect to the store{}", at(store)),
            Daemons(absent, come, all) if absent.is_empty() => {
                write!(
                    out,
                    "has heard from only {come} of its {}",
                    text::count(*all, "daemon")
                )
            }
            Daemons(absent, ..) => {
                let hosts = text::host_list(absent.iter().map(String::as_str));
                write!(out, "waits for its daemon on {hosts} to connect back")
            }
            Arrivals(come, Some(all)) if come.len() < *all => {
                write!(
                    out,
                    "waits at the rendezvous, where {} of {all} nodes have arrived",
                    come.len()
                )
            }
            Arrivals(come, _) => write!(
                out,
                "waits at the rendezvous, which {} reached",
                text::count(come.len(), "node")
            ),
            Joined(store) => write!(out, "waits for other nodes at the rendezvous{}", at(store)),
        }
    }
}
