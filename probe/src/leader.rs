//! What rank 0 does beside being a rank: it runs the tests rail by rail.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use fabwrap_diagnose::text::{self, count};
use fabwrap_probe_worker::orders::Answer;
use fabwrap_record::log::Rank;
use fabwrap_record::log::probe::{ProbeEvent, ProbeStart, ProbedHost};

use super::journal::Journal;
use super::links::{Link, Rail};
use super::member::Task;
use super::participants::Participants;
use super::plan::{self, Schedule};
use super::rails::{self, RailPort};
use super::rendezvous::{Hello, Server};
use super::{Options, say, worker};

pub fn lead(
    server: Server,
    size: u32,
    own: &Hello,
    job_folder: &Path,
    options: &Options,
) -> Result<Journal> {
    let ranks = server.gather(size, options.wait);
    let absent = Vec::from_iter((0..size).map(Rank).filter(|it| !ranks.contains_key(it)));
    if !absent.is_empty() {
        let list = text::ranges(absent.iter().map(|rank| rank.0.into()));
        let wait = text::duration(options.wait);
        say(format!(
            "after {wait}, going on without {}: {list}",
            count(absent.len(), "rank")
        ));
    }
    let mut journal = Journal::create(job_folder)?;
    journal.add(ProbeEvent::Start(ProbeStart {
        host: own.host.name.clone(),
        pid: own.pid,
        ranks: size,
        absent,
        waited: options.wait,
        patience: options.send_timeout,
        message_bytes: options.size,
    }));
    let hosts = rails::hosts(ranks.values().map(|(hello, _)| &hello.host));
    for host in &hosts {
        journal.add(ProbeEvent::Host(host.clone()));
    }
    let left_out = text::at_most(8, "such line", journal.log.left_out());
    for line in left_out {
        say(format!("left out: {line}"));
    }

    let connections = ranks.into_iter();
    let connections = connections.map(|(rank, (hello, it))| (rank, (hello.host.name, it)));
    let mut participants = Participants {
        connections: connections.collect(),
        journal,
    };
    test_all(&mut participants, &hosts, options);
    let mut journal = participants.finish();
    journal.add(ProbeEvent::End);
    Ok(journal)
}

fn test_all(participants: &mut Participants, hosts: &[ProbedHost], options: &Options) {
    let (rails, unpaired): (Vec<_>, Vec<_>) =
        rails::rails(hosts).into_iter().partition(|it| it.len() > 1);
    for RailPort { host, port } in unpaired.into_iter().flatten() {
        let what = format!("{host} {} has no counterpart on another host", port.name);
        participants.journal.skip(what);
    }
    let began = Instant::now();
    for (done, ports) in rails.iter().enumerate() {
        let (name, left) = (
            rails::describe(ports).name,
            options.budget.saturating_sub(began.elapsed()),
        );
        if left.is_zero() {
            participants
                .journal
                .skip(format!("{name}: --budget left no time for it"));
            continue;
        }
        let hosts = count(ports.len(), "host");
        say(format!(
            "{name}: rail {} of {}, with {hosts}",
            done + 1,
            rails.len()
        ));
        let schedule = Schedule::new(left, rails.len() - done, options.duration);
        test(participants, ports, &schedule, options);
    }
}

fn test(
    participants: &mut Participants,
    ports: &[RailPort],
    schedule: &Schedule,
    options: &Options,
) {
    let began = Instant::now();
    let ports = open(participants, ports, options.size);
    let plan = rails::describe(&ports);
    let name = plan.name.clone();
    participants.journal.add(ProbeEvent::Rail(plan));
    let rounds = plan::rounds(ports.len(), options.peers.into()).into_iter();
    let links = (0..)
        .zip(rounds)
        .flat_map(|(slot, round)| round.into_iter().map(move |ends| Link { slot, ends }));
    let mut rail = Rail {
        name,
        participants,
        ports: &ports,
        send_timeout: options.send_timeout,
        message_bytes: options.size,
        broken: BTreeSet::new(),
        echoes: 0,
    };
    let links = rail.reach(&Vec::from_iter(links));
    rail.speeds(&links, schedule, began);
    if !options.no_congestion && !links.is_empty() {
        rail.congest(&links, schedule, began);
    }
}

/// Has each port's rank open it, and returns the ports for which that worked.
fn open<'a>(
    participants: &mut Participants,
    ports: &[RailPort<'a>],
    bytes: u32,
) -> Vec<RailPort<'a>> {
    let tasks = ports.iter().map(|RailPort { port, .. }| {
        let (rank, port) = (port.rank, port.name.clone());
        (rank, Task::Open { port, bytes })
    });
    let replies = participants.ask(BTreeMap::from_iter(tasks));
    let is_open =
        |RailPort { host, port }: &RailPort| match replies.get(&port.rank).map(Vec::as_slice) {
            Some([Some(Answer::Failed(failure))]) => {
                let why = worker::words(*failure);
                let what = format!("{host} {} could not be opened again: {why}", port.name);
                participants.journal.skip(what);
                false
            }
            reply => reply.is_some(),
        };
    ports.iter().copied().filter(is_open).collect()
}
