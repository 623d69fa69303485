//! Judges a node without a job. The caller writes the logs that a job of one idle rank would leave
//! there, with all the node's ports, and the rules that need no comparison take it for one.

use fabwrap_record::log::Time;
use fabwrap_record::log::yardstick::Subject;

use super::environment;
use super::fabric::Fabric;
use super::yardsticks::{Departures, profile};
use crate::job::Job;
use crate::job::ports::{UsedPort, all_ports, port_list};
use crate::job::readings::{Sample, is_of_port};
use crate::{Finding, Level, Rule};

pub struct Checked {
    /// Best first. They blame no rank.
    pub findings: Vec<Finding>,
    pub unobserved: Vec<String>,
}

/// With `is_copy`, sysfs was read from a tree that may be another node's, and all else from this machine.
pub fn check(job: &Job, is_copy: bool) -> Checked {
    let ports = all_ports(job);
    let sample = sample(job, &ports);
    let outcome = job
        .logs
        .profile
        .as_ref()
        .map(|it| profile::hold(&sample, it, Some(&ports)));
    let outcome = outcome.unwrap_or_default();
    let departures = Departures(outcome.departures);

    let mut findings = Fabric::idle(&sample).judge_idle(|port| {
        let expectations = job.logs.profile.iter().flat_map(|it| &it.expectations);
        profile::states_rate(expectations, port)
    });
    let mut of_machine = environment::judge_idle(job);
    findings.extend(of_machine.extract_if(.., |it| {
        matches!(it.rule, Rule::NoGpudirect | Rule::IommuAcs)
    }));
    departures.report(job, Time::default(), is_in_sysfs, &mut findings);
    departures.report(job, Time::default(), |it| !is_in_sysfs(it), &mut of_machine);
    for finding in of_machine
        .iter_mut()
        .filter(|it| is_copy && it.is_above_note())
    {
        finding.level = Level::Note;
        finding.evidence.push(
            "only a note: this is of the machine that ran the check, and the tree may be another's"
                .into(),
        );
    }
    findings.extend(of_machine);

    for finding in &mut findings {
        finding.ranks.clear();
        finding.step = None;
        finding.since = job.nodes[0].last_heard();
    }
    findings.sort_by_key(|finding| (finding.level, finding.rule));
    let mut unobserved = outcome.unobserved;
    let stateless = ports.iter().filter(|port| port.facts.state.is_none());
    match port_list(stateless.map(|port| port.name)) {
        _ if ports.is_empty() => unobserved.push("sysfs shows no RDMA port".into()),
        list if list.is_empty() => {}
        list => unobserved.push(format!(
            "{list}: the port's state cannot be read, so it was not judged"
        )),
    }
    Checked {
        findings,
        unobserved,
    }
}

fn is_in_sysfs(subject: &Subject) -> bool {
    match subject {
        Subject::Host(name) => !["kernel", "system", "CPU"].contains(&name.as_str()),
        _ => is_of_port(subject),
    }
}

/// With the ports that are up.
pub fn sample<'j, 'a>(job: &'j Job<'a>, ports: &'j [UsedPort<'a>]) -> Sample<'j, 'a> {
    let mut sample = Sample::whole(job, ports);
    sample.ports.retain(|port| {
        port.facts
            .state
            .as_deref()
            .is_some_and(|state| state != "DOWN")
    });
    sample
}
