//! `host-qos-drift`: a host's class override, trust mode, priority map or flow control differs from the others'.

use fabwrap_record::log::{ClassFile, Dscp, Trust};

use super::{QOS, packet_loss};
use crate::job::ports::UsedPort;
use crate::job::readings::of_port;
use crate::model::rails;
use crate::rules::prelude::*;

pub const RULE: Rule = Rule::new("host-qos-drift", Domain::Node, 56, Signal::Ports)
    .shows(QosDrift)
    .causes(&[SLOWS]);
pub const CHECK: Check = Check::step(&[RULE], &[Signal::Ports], judge);

/// The name of a setting, what a profile knows it as, and its value in words.
type Fact = (&'static str, Subject, fn(&UsedPort) -> Option<String>);

const HARMFUL: [Fact; 3] = [
    ("trust", Subject::Trust, |it| {
        of_port(it.facts, &Subject::Trust)
    }),
    ("PFC", Subject::Pfc, pfc),
    ("the priority map", Subject::Class, priority_map),
];
/// `traffic-class-drift` judges the class that results from this file.
const HARMLESS: [Fact; 1] = [("traffic_class", Subject::Class, class_file)];

fn judge(scope: &Scope) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(mut finding) = drift(scope, &HARMFUL) {
        finding.add_all(packet_loss::evidence_for(scope, &finding));
        let advice = "apply the host's QoS set-up (mlnx_qos shows it)";
        finding.fix = Fix::draining(advice, &finding.hosts, "RoCE QoS differs");
        findings.push(finding);
    }
    if let Some(mut finding) = drift(scope, &HARMLESS) {
        finding.level = Level::Note;
        finding.fix =
            "apply the host's QoS set-up before a job runs there that does not set its own class"
                .into();
        findings.push(finding);
    }
    findings
}

fn drift(scope: &Scope, facts: &[Fact]) -> Option<Finding> {
    let differing = Vec::from_iter(facts.iter().filter_map(|(name, subject, value)| {
        let wrong = scope.departures.places(subject).filter_map(|(_, it)| it);
        let odd = rails::odd_among(rails::rails(&scope.ports), value, &wrong.collect());
        (!odd.is_empty()).then_some((name, odd))
    }));
    differing.first()?;
    let odd = differing.iter().flat_map(|(_, odd)| odd);
    let mut finding = scope.suspect(RULE, &odd.map(|one| one.port).collect_vec());
    let hosts = finding.host_list();
    let names = differing.iter().map(|(name, _)| name).join(" and ");
    finding.summary = format!("the QoS set-up of {hosts} differs from other hosts' in {names}");
    for (name, odd) in &differing {
        finding.add_all(rails::lines(odd, |ports, one| {
            let (value, usual) = (&one.value, &one.usual);
            let others = text::count(one.usual_hosts, "other host");
            format!("{ports}: {name} is {value} ({usual} on {others})")
        }));
    }
    finding.settings = QOS.into();
    Some(finding)
}

fn class_file(port: &UsedPort) -> Option<String> {
    Some(match &port.facts.class_file {
        ClassFile::Present { global, rules } => match *global {
            Some(class) => format!("DSCP {}", Dscp::of_class(class)),
            None if rules.is_empty() => "empty".into(),
            None => "set by address".into(),
        },
        ClassFile::Absent => "absent".into(),
        ClassFile::Unreadable => return None,
    })
}

fn pfc(port: &UsedPort) -> Option<String> {
    let mask = port.facts.qos.pfc?;
    let priorities = text::ranges((0..8).filter(|priority| mask >> priority & 1 != 0));
    Some(match mask {
        0 => "off".into(),
        _ => format!("on for priority {priorities}"),
    })
}

fn priority_map(port: &UsedPort) -> Option<String> {
    let qos = &port.facts.qos;
    let change = |&(dscp, priority): &(Dscp, u8)| format!("DSCP {dscp} to {priority}");
    (qos.trust? == Trust::Dscp).then(|| match qos.priorities.len() {
        0 => "the default".into(),
        _ => qos.priorities.iter().map(change).join(", "),
    })
}
