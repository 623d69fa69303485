//! What `--check-mlx5` prints: whether the mlx5 decoder fits a real adapter, in a form that can be
//! sent to the project. It holds no host name, address, path or setting's value.

use std::collections::BTreeSet;

use fabwrap_diagnose::job::Connection;
use fabwrap_diagnose::job::classes::class;
use fabwrap_diagnose::job::ports::used_ports;
use fabwrap_diagnose::job::unobserved::doorbell;
use fabwrap_diagnose::{Finding, Job};
use fabwrap_record::log::{Doorbell, QpState};

use super::page::Page;

const TITLE: &str = concat!("mlx5 check, fabwrap ", env!("CARGO_PKG_VERSION"));

/// How many of a check's cases must pass.
enum Needs {
    All,
    /// For what need not hold everywhere, as when a connection goes unused.
    Any,
}

/// Whether a connection passes. `None` if the check does not apply to it.
type Test = fn(&Connection) -> Option<bool>;

const CHECKS: [(&str, Needs, Test); 7] = [
    ("each connection's peer points back", Needs::All, |it| {
        let back = it.to.and_then(|to| to.qp.description.remote);
        Some(back.is_some_and(|back| back.number == it.from.qp.description.number))
    }),
    ("its doorbell record can be read", Needs::All, |it| {
        Some(doorbell(&it.from) == Some(Doorbell::Read))
    }),
    ("doorbell records move", Needs::Any, |it| {
        Some(it.from.qp.posts.is_some())
    }),
    ("the adapter answers queries", Needs::Any, |it| {
        Some(it.from.qp.description.held.is_some())
    }),
    ("it has the decoded state, peer and MTU", Needs::All, |it| {
        Some(it.from.qp.description.held?.agrees)
    }),
    ("it has the decoded class", Needs::All, |it| {
        let qp = &it.from.qp.description;
        Some(qp.held?.dscp? == it.remote.dscp(qp.local.link)?)
    }),
    (
        "at the end, one side expects the packet that the other would send",
        Needs::Any,
        |it| {
            let (sent, _) = it.from.qp.description.held?.last_numbers?;
            let (_, expected) = it.to?.qp.description.held?.last_numbers?;
            (sent.0 != 0 || it.from.qp.posts.is_some()).then_some(sent.0 != 0 && sent == expected)
        },
    ),
];

pub fn page(job: &Job, findings: &[Finding]) -> String {
    let is_connected = |it: &&Connection| {
        let qp = &it.from.qp.description;
        it.from.qp.is_direct() && qp.states.iter().any(|&(state, _)| state == QpState::Rts)
    };
    let connections: Vec<_> = job.connections.iter().filter(is_connected).collect();
    let mut page = Page::default();
    page.line(0, format!("---- {TITLE}: send this to the project ----"));
    let mut has_failed = false;
    let mut check = |what: &str, needs, cases: Vec<bool>| {
        let (good, all) = (cases.iter().filter(|&&passed| passed).count(), cases.len());
        let outcome = match needs {
            _ if all == 0 => "not tried",
            Needs::All if good == all => "ok",
            Needs::Any if good > 0 => "ok",
            _ => "FAILED",
        };
        has_failed |= outcome == "FAILED";
        page.labelled(outcome, [format!("{what}: {good} of {all}")]);
    };
    let is_sound = job.succeeded() && !findings.iter().any(Finding::is_above_note);
    check(
        "the job succeeded without a finding",
        Needs::All,
        vec![is_sound],
    );
    for (what, needs, test) in CHECKS {
        check(
            what,
            needs,
            connections.iter().copied().filter_map(test).collect(),
        );
    }
    page.labelled("found", facts(job, findings));
    let result = if connections.is_empty() {
        "nothing was checked: run MPI over UCX on two hosts with mlx5 adapters, with UCX_TLS=rc_x,sm,self"
    } else if has_failed {
        "failed"
    } else {
        "passed"
    };
    page.line(0, format!("---- {result} ----"));
    page.finish()
}

fn facts(job: &Job, findings: &[Finding]) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    let agents = job.nodes.iter().flat_map(|node| &node.log.agent);
    for (name, value) in agents.flat_map(|agent| &agent.traits) {
        let kind = ["firmware", "kernel", "system"]
            .into_iter()
            .find(|kind| name.ends_with(kind));
        facts.extend(kind.map(|kind| format!("{kind} {value}")));
    }
    for facts_of_port in used_ports(job).iter().map(|port| port.facts) {
        let both = facts_of_port.link.zip(facts_of_port.rate.as_ref());
        facts.extend(both.map(|(link, rate)| format!("port {link:?}, {} Mb/s", rate.megabits)));
    }
    let verbs = job.ranks.iter().map(|rank| &rank.process.verbs);
    for path in verbs.flat_map(|it| &it.libraries) {
        let name = path.rsplit('/').next();
        facts.extend(name.map(|name| format!("library {name}")));
    }
    for qp in job.ends.iter().map(|end| &end.qp.description) {
        let way = match qp.direct {
            Some(direct) if direct.devx => "DEVX",
            Some(_) => "direct",
            None => "verbs",
        };
        facts.insert(format!("queue pairs {:?} by {way}", qp.kind));
        let settings = qp.mtu.zip(qp.timeout).zip(qp.retry_count);
        facts.extend(settings.map(|((mtu, timeout), retries)| {
            format!("setting MTU {mtu}, timeout {timeout}, {retries} retries")
        }));
    }
    for class in job.connections.iter().filter_map(|it| class(job, it)) {
        let (asked, effective) = (class.requested, class.effective);
        facts.insert(format!("class {asked} asked, {effective} in effect"));
    }
    for finding in findings {
        facts.insert(format!("finding {} {}", finding.level, finding.rule.id()));
    }
    facts
}
