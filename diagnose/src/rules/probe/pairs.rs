//! Pairs that a probe could not get through, or found slow.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::Link;
use fabwrap_record::log::probe::{PairReach, PairSpeeds, Reach};

use super::Run;
use crate::probe::{RailLog, Usual, latency, rate};
use crate::rules::places::{Place, group_by_hosts};
use crate::{Finding, Level, Rule, text};

/// A pair on one rail, with what is wrong with it.
struct Fault<'a, T> {
    rail: &'a RailLog,
    hosts: &'a [String; 2],
    what: T,
}

type Slow<'a> = Fault<'a, (&'a PairSpeeds, Usual)>;

pub fn judge(run: &Run) -> Vec<Finding> {
    let mut findings = Vec::new();
    for reach in [Reach::Nothing, Reach::OnlySmall] {
        let faults = run.log.rails.iter().flat_map(|rail| {
            let pairs = rail.reach.values().filter(move |it| it.reach == reach);
            pairs.map(move |what| Fault {
                rail,
                hosts: &what.hosts,
                what,
            })
        });
        let places = group(run, faults.collect()).into_iter();
        findings.extend(places.map(|(place, faults)| unreachable(run, place, &faults)));
    }

    let slow = run.log.rails.iter().flat_map(|rail| {
        let usual = rail.usual();
        rail.slow_pairs().into_iter().map(move |pair| Fault {
            rail,
            hosts: &pair.hosts,
            what: (pair, usual),
        })
    });
    // Pairs of one round may share an uplink, so only a second measurement convicts.
    let (confirmed, mut doubtful): (Vec<Slow>, Vec<Slow>) = slow.partition(|it| it.what.0.alone);
    let (stalled, confirmed): (Vec<Slow>, Vec<Slow>) =
        (confirmed.into_iter()).partition(|it| it.what.0.rates.contains(&0));
    for (is_stalled, faults) in [(true, stalled), (false, confirmed)] {
        for (place, mut faults) in group(run, faults) {
            if let Place::Host(host) = place {
                faults.extend(doubtful.extract_if(.., |it| it.hosts.iter().any(|it| it == host)));
            }
            findings.push(slow_finding(run, place, &faults, is_stalled));
        }
    }
    findings.extend(unconfirmed(run, &doubtful));
    findings
}

fn group<'a, T>(
    run: &Run<'_, 'a>,
    faults: Vec<Fault<'a, T>>,
) -> BTreeMap<Place<'a>, Vec<Fault<'a, T>>> {
    let ordered = |[one, other]: &'a [String; 2]| (&**one.min(other), Some(&**one.max(other)));
    let all = run.log.rails.iter().flat_map(|rail| rail.reach.keys());
    group_by_hosts(all.map(ordered), faults, |fault| ordered(fault.hosts))
}

/// With the words for the place, as in `between n1 and n2`.
fn blame<T>(run: &Run, rule: Rule, place: Place, faults: &[Fault<T>]) -> (Finding, String) {
    let pairs = BTreeSet::from_iter(faults.iter().map(|it| it.hosts));
    let all = pairs.iter().flat_map(|&it| it).map(String::as_str);
    let finding = match place {
        Place::Host(host) => run.blaming(rule, [host]),
        Place::Between(..) | Place::Fabric => run.blaming(rule, all),
    };
    (finding, place.words_for_pairs(pairs.len()))
}

impl<T> Fault<'_, T> {
    /// As in `n1 mlx5_0:1`.
    fn end(&self, index: usize) -> String {
        let host = &self.hosts[index];
        let port = self.rail.plan.ports.get(host);
        format!("{host} {}", port.unwrap_or(&self.rail.plan.name))
    }
}

fn unreachable(run: &Run, place: Place, faults: &[Fault<&PairReach>]) -> Finding {
    let is_mtu = faults[0].what.reach == Reach::OnlySmall;
    let rule = if is_mtu {
        Rule::PathMtu
    } else {
        Rule::PeerUnreachable
    };
    let (mut finding, words) = blame(run, rule, place, faults);
    let address = |fault: &Fault<_>, index: usize| {
        let port = run.log.port(fault.rail, &fault.hosts[index]);
        let address = port.map(|port| match (port.link, port.gid) {
            (Some(Link::Ethernet), Some(gid)) => format!(" (GID {} {gid})", port.gid_index),
            _ => format!(" (LID {})", port.lid),
        });
        fault.end(index) + &address.unwrap_or_default()
    };
    let lines = faults.iter().map(|fault| {
        let why = fault.what.why.as_deref().unwrap_or("no answer");
        format!("{} and {}: {why}", address(fault, 0), address(fault, 1))
    });
    finding.evidence = text::at_most(4, "pair", lines);
    let rail = faults[0].rail;
    let overall = format!("on {}, {}", rail.plan.name, rail.reach_words());
    finding.evidence.push(overall);
    if is_mtu {
        finding.summary = format!("small messages get through {words}, and full-MTU ones do not");
        finding.fix = "look for a switch port on that path whose MTU is below the hosts'; a smaller --mtu shows what passes".into();
    } else {
        finding.summary = format!("RDMA {words} does not get through");
        finding.fix = place.advice();
    }
    finding
}

fn describe(fault: &Slow) -> String {
    let (pair, usual) = fault.what;
    let slow = [0, 1]
        .into_iter()
        .filter(|&from| usual.is_slow_rate(pair.rates[from]));
    let mut parts = Vec::from_iter(slow.map(|from| {
        let (own, usual) = (rate(pair.rates[from]), rate(usual.rate));
        format!("{own} from {} (usual: {usual})", pair.hosts[from])
    }));
    if usual.is_late(pair) {
        parts.push(pair.latency.map_or("no answer to a ping".into(), |it| {
            let (own, usual) = (latency(it.least), latency(usual.least));
            format!("latency at least {own} (usual: {usual})")
        }));
    }
    let (one, other) = (fault.end(0), fault.end(1));
    format!("{one} and {other}: {}", parts.join(", "))
}

fn slow_finding(run: &Run, place: Place, faults: &[Slow], is_stalled: bool) -> Finding {
    let rule = match place {
        _ if is_stalled => Rule::StalledPair,
        Place::Host(_) => Rule::SlowHost,
        _ => Rule::SlowPair,
    };
    let (mut finding, words) = blame(run, rule, place, faults);
    let is_late = faults.iter().all(|it| it.what.1.is_late(it.what.0));
    let how = match (is_stalled, is_late) {
        (true, _) => "answered at first, and then stalled",
        (_, true) => "has a high latency",
        _ => "is slow",
    };
    finding.summary = format!("RDMA {words} {how} in the pair test");
    finding.evidence = text::at_most(4, "pair", faults.iter().map(describe));
    let again = faults.iter().filter(|it| it.what.0.alone).count();
    finding.evidence.push(format!(
        "{} measured again while no other pair sent, and did no better",
        text::count(again, "pair") + if again == 1 { " was" } else { " were" }
    ));
    finding.fix = match place {
        _ if is_stalled => place.advice(),
        Place::Host(host) => format!(
            "check that host's link, cable, switch port and PCIe slot, and what else runs on it; until then: scontrol update nodename={} state=drain reason='slow in fabwrap probe'",
            text::host_argument([host])
        ),
        _ => "check the links and switch ports on the path between these hosts, and what other traffic crosses it".into(),
    };
    finding
}

fn unconfirmed(run: &Run, faults: &[Slow]) -> Option<Finding> {
    (!faults.is_empty()).then(|| Finding {
        level: Level::Note,
        summary: format!(
            "the probe found {} slow while other pairs sent, and did not measure them alone",
            text::count(faults.len(), "pair")
        ),
        evidence: text::at_most(4, "pair", faults.iter().map(describe)),
        fix: "pairs of one round may share an uplink; to be sure, probe these hosts by themselves"
            .into(),
        ..run.blaming(Rule::SlowPair, [])
    })
}
