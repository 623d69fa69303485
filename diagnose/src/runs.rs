//! Compares several runs: which pairs of hosts worked and which hung, and what sets the hanging runs apart.

use std::collections::{BTreeMap, BTreeSet};

use crate::Effect::{Cut, Deadlock, Stall, TcpStall};
use crate::job::{Job, differences};
use crate::{Diagnosis, Domain, Finding, State};

/// Beyond this a run's hosts make too many pairs to list.
const MOST_HOSTS: usize = 32;

#[derive(Default)]
pub struct Comparison {
    pub host_pairs: BTreeMap<[String; 2], Outcomes>,
    /// In words.
    pub set_apart: Vec<String>,
}

/// Indexes of runs.
#[derive(Debug, Default, PartialEq)]
pub struct Outcomes {
    pub worked: Vec<usize>,
    pub hung: Vec<usize>,
}

/// One that may be the fault of a pair of hosts.
fn is_hang(finding: &Finding) -> bool {
    let is_on_path = |it: &Finding| matches!(it.shows(), Some(Stall | TcpStall | Cut));
    let is_idle = finding.shows() == Some(Deadlock) && finding.domain() != Domain::Program;
    finding.stops_job
        && finding.state == State::Ongoing
        && (is_idle || finding.with_symptoms().any(is_on_path))
}

pub fn compare(runs: &[Diagnosis]) -> Comparison {
    let mut comparison = Comparison::default();
    let (mut hanging, mut working) = (Vec::new(), Vec::new());
    for (index, Diagnosis { model, findings }) in runs.iter().enumerate() {
        let job = model.job;
        let hangs: Vec<_> = findings.iter().filter(|finding| is_hang(finding)).collect();
        for pair in host_pairs(job) {
            let is_blamed = |hang: &&Finding| match hang.hosts.len() {
                1 if hang.shows() != Some(Deadlock) => {
                    pair.iter().any(|host| hang.hosts.contains(*host))
                }
                _ => pair.iter().all(|host| hang.hosts.contains(*host)),
            };
            // A pair that only waited in a run that hung has proved nothing.
            let (known, key) = (&mut comparison.host_pairs, || pair.map(String::from));
            if hangs.iter().any(is_blamed) {
                known.entry(key()).or_default().hung.push(index);
            } else if job.succeeded() {
                known.entry(key()).or_default().worked.push(index);
            }
        }
        if !hangs.is_empty() {
            hanging.push(features(job));
        } else if job.succeeded() {
            working.push(features(job));
        }
    }
    if !hanging.is_empty() && !working.is_empty() {
        let only = |these, others, words| {
            only_in(these, others)
                .map(move |feature| format!("only the runs that {words} have {feature}"))
        };
        comparison.set_apart = only(&hanging, &working, "hung")
            .chain(only(&working, &hanging, "worked"))
            .collect();
    }
    comparison
}

fn host_pairs<'a>(job: &Job<'a>) -> BTreeSet<[&'a str; 2]> {
    let hosts = job.hosts();
    if hosts.len() > MOST_HOSTS && job.succeeded() {
        return BTreeSet::new();
    }
    let rdma = job.connections.iter();
    let rdma = rdma.filter_map(|it| Some([it.from.node.host, it.to_host()?]));
    let tcp = job.tcp.connections.iter().map(|it| it.hosts());
    let messages = job.messages.iter();
    let messages = messages.map(|it| [it.from.node.host, it.to.node.host]);
    let mut pairs = BTreeSet::from_iter(rdma.chain(tcp).chain(messages));
    // Whatever the transport, two hosts have only each other.
    if let [one, other] = hosts.iter().collect::<Vec<_>>()[..] {
        pairs.insert([one, other]);
    }
    let between = pairs.into_iter().filter(|[one, other]| one != other);
    BTreeSet::from_iter(between.map(|[one, other]| [one.min(other), one.max(other)]))
}

fn features(job: &Job) -> BTreeSet<String> {
    let ranks = differences::one_per_host(job, job.ranks.iter().map(|rank| rank.id));
    let values = ranks
        .iter()
        .flat_map(|&rank| differences::facts(&job[rank]))
        .map(|(name, value)| format!("{name} = {value}"));
    let mixed = differences::differences(job, &ranks)
        .into_keys()
        .map(|name| format!("hosts that differ in {name}"));
    let hosts = job.hosts().into_iter().map(|it| format!("the host {it}"));
    values.chain(mixed).chain(hosts).collect()
}

/// The features that all of `these` runs have and none of the `others`.
fn only_in<'a>(
    these: &'a [BTreeSet<String>],
    others: &'a [BTreeSet<String>],
) -> impl Iterator<Item = &'a String> {
    let is_telling = |feature: &&String| {
        these.iter().all(|run| run.contains(*feature))
            && !others.iter().any(|run| run.contains(*feature))
    };
    these.iter().take(1).flatten().filter(is_telling)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulation::*;

    #[test]
    fn pairs_over_tcp_count_too() {
        let mut run = Simulation::new(3);
        run.tcp_mesh().at(5).exit(0);
        assert_eq!(host_pairs(&Job::new(&run.logs)).len(), 3);
    }

    #[test]
    fn mixed_cpus_set_the_hanging_runs_apart() {
        let run = |hosts: [&str; 2], hangs| {
            let mut job = Simulation::on(&hosts, 2);
            for (rank, host) in hosts.into_iter().enumerate() {
                job.host_trait(
                    rank,
                    "CPU",
                    if ["a", "d"].contains(&host) {
                        "Xeon"
                    } else {
                        "Opteron"
                    },
                );
            }
            if hangs {
                job.at(1)
                    .waits(0, receive(1), 3)
                    .waits(1, receive(0), 3)
                    .at(200);
            } else {
                job.at(1).exit(0);
            }
            job
        };
        let all = [
            run(["a", "b"], true),
            run(["a", "d"], false),
            run(["b", "c"], false),
            run(["d", "c"], true),
        ];
        let jobs = all.each_ref().map(|run| Job::new(&run.logs));
        let judged = jobs.each_ref().map(crate::diagnose);

        let comparison = compare(&judged);
        let table: Vec<_> = comparison
            .host_pairs
            .iter()
            .map(|(hosts, it)| (hosts.join("-"), it.worked.len(), it.hung.len()))
            .collect();
        assert_eq!(
            table,
            [
                ("a-b".into(), 0, 1),
                ("a-d".into(), 1, 0),
                ("b-c".into(), 1, 0),
                ("c-d".into(), 0, 1)
            ]
        );
        assert_eq!(
            comparison.set_apart,
            ["only the runs that hung have hosts that differ in CPU"]
        );
    }
}
