//! `packet-loss`: some hosts retransmit far more than the rest.
//!
//! Only timeouts count. Congestion notifications show that congestion control works, and packets
//! out of sequence are normal under adaptive routing.

use fabwrap_record::log::Counter;

use super::{SHARED_COUNTERS, tolerance};
use crate::job::PortName;
use crate::job::ports::{UsedPort, port_list};
use crate::rules::prelude::*;

const RULE: Rule = Rule::new("packet-loss", Domain::Node, 92, Signal::Ports).shows(Loss);
pub const CHECK: Check = Check::single(&[RULE], &[Signal::Ports, Signal::Traffic], judge);

/// A margin above the retransmits that a healthy link may have. Fewer are only evidence for another finding.
const MANY: u64 = 100;
const TIMES_THE_MEDIAN: u64 = 10;

fn judge(scope: &Scope) -> Option<Finding> {
    let hosts = Vec::from_iter(counting(scope).into_values());
    let sent = |ports: &[&UsedPort]| total(ports.iter().map(|it| it.load()));
    let usual = median(hosts.iter().map(|ports| resent(ports)).collect())?;
    let usual_bytes = median(hosts.iter().map(|ports| sent(ports)).collect())?;
    let in_stalls = resent_in_stalls(scope);
    let (mut lossy, mut lines) = (Vec::new(), Vec::new());
    for mut ports in hosts {
        // A host that sends more may lose more.
        let times = TIMES_THE_MEDIAN.saturating_mul((sent(&ports) / usual_bytes.max(1)).max(1));
        let explained = total(ports.iter().flat_map(|it| in_stalls.get(&it.name)).copied());
        let excess = ports
            .iter()
            .map(|it| tolerance::excess(it, Counter::Retransmits));
        if total(excess).saturating_sub(explained) >= MANY
            && resent(&ports).saturating_sub(explained) >= usual.saturating_mul(times)
        {
            ports.retain(|&port| resent(&[port]) > 0);
            lines.push(words(&ports, usual));
            lossy.extend(ports);
        }
    }
    lossy.first()?;
    let mut finding = scope.suspect(RULE, &lossy);
    let lose = text::agreeing(finding.hosts.len(), "loses", "lose");
    finding.summary = format!(
        "{} {lose} packets that other hosts do not",
        finding.host_list()
    );
    finding.list(3, "host", lines);
    finding.fix =
        "check PFC, ECN and the trust mode on that host and its switch ports, then its cables"
            .into();
    Some(finding)
}

/// The ports that count retransmits, by host.
fn counting<'a>(scope: &Scope<'a>) -> BTreeMap<&'a str, Vec<&'a UsedPort<'a>>> {
    let ports = scope.ports.iter().copied();
    let counting = ports.filter(|port| port.log.growth(Counter::Retransmits).is_some());
    counting.grouped_by(|port| port.name.host)
}

fn resent(ports: &[&UsedPort]) -> u64 {
    let counts = ports.iter().map(|it| it.log.growth(Counter::Retransmits));
    total(counts.flatten())
}

/// A sender retransmits throughout a stall, whoever is at fault. The interval between readings doubles,
/// so the last reading may have counted only half of the retransmits.
fn resent_in_stalls<'a>(scope: &Scope<'a>) -> BTreeMap<PortName<'a>, u64> {
    let mut by_port = BTreeMap::<_, u64>::new();
    for link in scope.links.iter().filter(|it| !it.stalls().is_empty()) {
        let counted = total(link.stalls().iter().flat_map(|it| it.resends.timeouts));
        if let Some(port) = link.ends()[0].port {
            let sum = by_port.entry(port).or_default();
            *sum = total([*sum, counted, counted]);
        }
    }
    by_port
}

fn words(ports: &[&UsedPort], usual: u64) -> String {
    let count = text::count(resent(ports), "retransmit");
    let usual = text::thousands(usual);
    let ports = port_list(ports.iter().map(|port| port.name));
    format!("{ports}: {count} during this job (median host: {usual}; {SHARED_COUNTERS})")
}

/// Evidence for a fault of these hosts, if they retransmit more than the others do.
pub fn evidence_for(scope: &Scope, finding: &Finding) -> Option<String> {
    let is_blamed = |port: &&UsedPort| finding.hosts.contains(port.name.host);
    let own = Vec::from_iter(scope.ports.iter().copied().filter(is_blamed));
    let others = counting(scope)
        .into_values()
        .filter(|it| !is_blamed(&it[0]));
    let usual = median(others.map(|ports| resent(&ports)).collect())?;
    (resent(&own) > usual.saturating_mul(2 * finding.hosts.len() as u64))
        .then(|| words(&own, usual))
}
