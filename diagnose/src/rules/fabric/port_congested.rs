//! `port-congested`: ports wait for credit, per byte that they send during this job.

use fabwrap_record::log::Counter;

use super::SHARED_COUNTERS;
use crate::job::ports::{UsedPort, port_list};
use crate::model::rails::LONGEST_DETOUR;
use crate::rules::prelude::*;

pub const RULE: Rule =
    Rule::new("port-congested", Domain::Fabric, 93, Signal::Ports).shows(Congestion);
pub const CHECK: Check = Check::step(&[RULE], &[Signal::Ports, Signal::Traffic], judge);

/// The fewest transmit waits for each gigabyte sent that are reported: ten times a real H100 port's average.
/// That port's health is unknown:
/// <https://github.com/leptonai/gpud/tree/4a8de33a/components/accelerator/nvidia/infiniband/class/testdata>
const PER_GIGABYTE: u64 = 27_000;
/// The fewest waits a second that are reported. With fewer, the port is almost idle.
const PER_SECOND: u64 = 1000;
const TIMES_THE_MEDIAN: u64 = 20;

fn judge(scope: &Scope) -> Vec<Finding> {
    let with_waits = |&port| Some((port, waits_per_gigabyte(port)?));
    let mut waiting: Vec<(&UsedPort, u64)> = scope.ports.iter().filter_map(with_waits).collect();
    let Some(usual) = median(waiting.iter().map(|&(_, waits)| waits).collect()) else {
        return Vec::new();
    };
    let counting = waiting.len();
    waiting.retain(|&(port, waits)| {
        let fewest = PER_SECOND.saturating_mul(port.log.watched().as_secs().max(1));
        waits >= PER_GIGABYTE
            && port.log.growth(Counter::TransmitWaits) >= Some(fewest)
            && !is_full(port)
    });
    let mut findings = Vec::new();

    let far_more = usual.saturating_mul(TIMES_THE_MEDIAN);
    let (worst, waits): (Vec<_>, Vec<_>) = waiting
        .iter()
        .filter(|it| it.1 >= far_more)
        .copied()
        .unzip();
    if let Some(&most) = waits.iter().max() {
        let (mut finding, slowness) = (scope.suspect(RULE, &worst), slowness(scope, &worst));
        finding.level = Level::suspect_or_note(slowness.is_some());
        let ports = port_list(worst.iter().map(|port| port.name));
        let wait = text::agreeing(worst.len(), "waits", "wait");
        finding.summary = format!("{ports} {wait} to transmit far more than comparable ports");
        let (most, usual) = (text::count(most, "transmit wait"), text::thousands(usual));
        finding.add(format!("{ports}: up to {most} for each GB sent during this job (median port: {usual}; {SHARED_COUNTERS})"));
        finding.add_all(slowness);
        finding.fix = "the cause is downstream: look for a congested switch port or a slow receiver on its paths".into();
        findings.push(finding);
    }

    if waiting.len() * 2 > counting && counting > 2 {
        let (mut finding, slowness) = (scope.suspect(RULE, &[]), slowness(scope, &scope.ports));
        finding.level = Level::suspect_or_note(slowness.is_some());
        finding.affected_ports = waiting.iter().map(|it| it.0.name.into()).collect();
        let share = format!("{} of {}", waiting.len(), text::count(counting, "port"));
        finding.summary =
            format!("{share} wait to transmit: the congestion is in the fabric, not at one host");
        let usual = text::count(usual, "transmit wait");
        finding.add(format!(
            "the median port has had {usual} for each GB sent during this job ({SHARED_COUNTERS})"
        ));
        finding.add_all(slowness);
        finding.fix = "hosts cannot see where it starts: read the switches' PortXmitWait and error counters (ibqueryerrors), and check the routing".into();
        findings.push(finding);
    }
    findings
}

fn waits_per_gigabyte(port: &UsedPort) -> Option<u64> {
    let waits = port.log.growth(Counter::TransmitWaits)?;
    let bytes = port.log.growth(Counter::BytesSent)?;
    let is_unknown = port.log.counts.saturated.contains(&Counter::BytesSent)
        || (waits == 0 && port.log.counts.saturated.contains(&Counter::TransmitWaits));
    (bytes >= 1 << 20 && !is_unknown).then(|| (waits as f64 * 1e9 / bytes as f64) as u64)
}

/// A port that sends near its line rate has to wait, which is no fault.
fn is_full(port: &UsedPort) -> bool {
    let seconds = port.log.watched().as_secs_f64();
    let megabits = port.log.growth(Counter::BytesSent).unwrap_or(0) as f64 * 8e-6;
    port.facts.rate.is_some() && megabits >= 0.6 * port.megabits() as f64 * seconds
}

/// In words, if large sends on these ports stay outstanding for far longer than the wire needs.
fn slowness(scope: &Scope, ports: &[&UsedPort]) -> Option<String> {
    let rated = ports.iter().filter(|port| port.facts.rate.is_some());
    let wire = BTreeMap::from_iter(rated.map(|it| (it.name, 8_000_000 / it.megabits().max(1))));
    let ratios = scope.connections.iter().filter_map(|it| {
        let (traffic, windows) = it.from.qp.send_timings.iter().next_back()?;
        let wire = *wire.get(&it.from.port())?.max(&1);
        // Latency alone must not come near three times the wire's time.
        let is_wire_bound = traffic.size.saturating_mul(wire) >= LONGEST_DETOUR;
        is_wire_bound.then_some(windows.last()?.at_least() / wire)
    });
    let times = median(ratios.collect()).filter(|&times| times >= 3)?;
    Some(format!(
        "sends queue: large ones take {times} times as long as the link's rate allows"
    ))
}

#[cfg(test)]
mod tests {
    use crate::simulation::*;

    fn verdict(waits: [u64; 4], gigabytes: u64, times: u64) -> String {
        with_transmit_waits(waits, gigabytes, times).verdict()
    }

    #[test]
    fn waits_on_most_ports_blame_no_host() {
        assert_eq!(
            verdict([900_000, 800_000, 0, 700_000], 10, 4),
            "suspect port-congested"
        );
    }

    #[test]
    fn one_port_far_above_the_rest_is_named() {
        assert_eq!(
            verdict([10, 9_000_000, 0, 50], 10, 4),
            "suspect port-congested n2 1"
        );
    }

    #[test]
    fn a_full_link_and_sends_that_do_not_queue_are_no_fault() {
        assert_eq!(verdict([9_000_000; 4], 110, 4), "");
        assert_eq!(verdict([900_000; 4], 10, 1), "note port-congested");
    }

    #[test]
    fn a_real_ports_average_and_a_few_waits_in_a_long_job_are_nothing() {
        assert_eq!(verdict([27_000; 4], 10, 4), "");
        let mut job = on_fabric(4);
        let counts = [
            (Counter::TransmitWaits, 900_000),
            (Counter::BytesSent, 10 << 30),
        ];
        job.at(86_400).each(|job, rank| job.counters(rank, &counts));
        assert_eq!(job.verdict(), "");
    }

    #[test]
    fn only_sends_that_the_wire_bounds_show_that_waits_do_harm() {
        let verdict = |size| {
            let mut job = on_fabric(4);
            let counts = [
                (Counter::TransmitWaits, 900_000),
                (Counter::BytesSent, 10 << 30),
            ];
            job.all_ports(|it| it.rate = rate(400))
                .each(|job, rank| job.counters(rank, &counts));
            job.window_of(size, |_, _| [80; 2]).verdict()
        };
        assert_eq!(verdict(128 << 10), "note port-congested");
        assert_eq!(verdict(1 << 20), "suspect port-congested");
    }
}
