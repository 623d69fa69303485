//! Judges a node without a job. The caller writes the logs that a job of one idle rank would leave
//! there, with all the node's ports and GPUs. The rules that need no comparison then judge that
//! job.

use fabwrap_record::log::Time;
use fabwrap_record::log::references::Subject;

use crate::finding::{Finding, Level};
use crate::job::Job;
use crate::job::gpus::host_gpus;
use crate::job::ports::{all_ports, port_list};
use crate::job::readings::{Sample, is_of_port};
use crate::model::{Model, Scope, Signal};
use crate::references::{Departures, profile};
use crate::resolve::resolve;
use crate::rules::environment::{self, gpu_path};
use crate::rules::fabric::idle_links;
use crate::rules::{gpu, references};

pub struct Checked {
    /// Best first. They blame no rank.
    pub findings: Vec<Finding>,
    pub unobserved: Vec<String>,
}

/// With `is_copy`, sysfs was read from a tree that may be another node's, and all else from this machine.
pub fn check(job: &Job, is_copy: bool) -> Checked {
    let ports = all_ports(job);
    let sample = Sample::idle(job, &ports);
    let outcome = match &job.logs.profile {
        Some(profile) => profile::hold(&sample, profile, Some(&ports)),
        None => Default::default(),
    };
    let departures = Departures(outcome.departures);
    let departing = |wanted: fn(&Subject) -> bool| {
        references::findings(job, &departures, Time::default(), wanted)
    };

    let model = Model::new(job);
    let mut scope = Scope::new(&model, 0);
    scope.ports = sample.ports.clone();
    let expectations = job.logs.profile.iter().flat_map(|it| &it.expectations);
    let mut findings = idle_links::judge(&scope, &ports, |subject, port| {
        profile::stated_for(expectations.clone(), &subject, port)
    });
    findings.extend(gpu_path::idle(&scope));
    findings.extend(gpu::judge(
        &scope,
        &host_gpus(&job.ranks),
        gpu::Occasion::Check,
    ));
    findings.extend(gpu::driver::judge(&scope));
    findings.extend(departing(is_in_sysfs));

    let mut of_machine = environment::judge_idle(&scope);
    of_machine.extend(departing(|it| !is_in_sysfs(it)));
    for finding in &mut of_machine {
        if is_copy && finding.is_above_note() {
            finding.level = Level::Note;
            let line = "only a note: this was read from the machine that ran the check, not from the --sysfs copy";
            finding.cite(Signal::Hardware, [line.into()]);
        }
    }
    findings.extend(of_machine);

    for finding in &mut findings {
        finding.ranks.clear();
        (finding.step, finding.stops_job) = (None, false);
        finding.since = job.nodes[0].last_heard();
    }
    let findings = resolve(job, findings);
    let mut unobserved = outcome.unobserved;
    unobserved.extend(job.nodes[0].log.unobserved.iter().cloned());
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
