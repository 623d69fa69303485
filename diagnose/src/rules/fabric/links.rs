//! `link-degraded`, `link-errors`, `pcie-degraded` and `odd-device`: hardware that does worse than the other hosts'.

use std::ops::RangeInclusive;

use fabwrap_record::log::{Counter, Rate};

use super::{missing_rails, tolerance};
use crate::job::ports::{UsedPort, port_list};
use crate::model::ending::TIE;
use crate::model::rails::{Odd, odd_among, rails};
use crate::rules::prelude::*;

const CUTS: &[Effect] = &[Stall, Cut, TcpStall];
/// The library of any rank that sends through that link may give up, and leave no failed completion.
const ABORTS: Causes = causes(&[Abort], Anywhere, Outage);
pub const LINK_DEGRADED: Rule =
    Rule::new("link-degraded", Domain::Node, 52, Signal::Ports).causes(&[
        SLOWS,
        ABORTS,
        causes(CUTS, Hosts, Proved),
        causes(&[LinkErrors], Hosts, Always),
    ]);
const LINK_ERRORS: Rule = Rule::new("link-errors", Domain::Node, 54, Signal::Ports)
    .shows(LinkErrors)
    .causes(&[SLOWS, ABORTS, causes(CUTS, Hosts, Always)]);
const PCIE_DEGRADED: Rule =
    Rule::new("pcie-degraded", Domain::Node, 53, Signal::Ports).causes(&[SLOWS]);
const ODD_DEVICE: Rule =
    Rule::new("odd-device", Domain::Settings, 55, Signal::Ports).causes(&[SLOWS]);
pub const CHECK: Check = Check::step(
    &[LINK_DEGRADED, LINK_ERRORS, PCIE_DEGRADED, ODD_DEVICE],
    &[Signal::Ports],
    judge,
);

/// For this long after a link went down, an adapter may still be retrying what was lost.
const LONGEST_RETRY: Duration = Duration::from_secs(120);

/// A margin above the errors that a healthy link may have, since errors come in bursts.
const FEW_ERRORS: u64 = 10;
/// With more hosts than this, a rule gives one finding for all.
const MOST_HOSTS: usize = 3;

/// Ports, each with what is wrong with it.
pub type Faults<'p> = Vec<(&'p UsedPort<'p>, String)>;

fn judge(scope: &Scope) -> Vec<Finding> {
    let slow = below_usual(scope, |port| port.real_rate(), |rate| rate.megabits.into());
    let mut degraded = Vec::from_iter(slow.iter().map(|one| {
        let (rate, usual) = (&one.value, &one.usual);
        let others = text::count(one.usual_hosts, "other host");
        let run = text::agreeing(one.usual_hosts, "runs", "run");
        let words = format!("runs at {rate}; {others} {run} at {usual}");
        (one.port, words)
    }));
    let (mut down, mut erring) = (BTreeSet::new(), Vec::new());
    for &port in &scope.ports {
        if let Some(state) = port.facts.state.as_ref().filter(|_| !port.is_active()) {
            degraded.push((port, format!("is in use and in state {state}")));
            down.insert(port.name.host);
        }
        erring.extend(errors(scope, port).map(|words| (port, words)));
    }

    let mut findings = degraded_links(scope, degraded);
    for it in &mut findings {
        it.level = Level::cause_or_suspect(it.hosts.iter().any(|host| down.contains(&**host)));
    }
    findings.extend(missing_rails::judge(scope));
    let fix = "clean or replace its cable, and check its switch port";
    findings.extend(by_host(
        scope,
        LINK_ERRORS,
        erring,
        ["has link errors", "have link errors"],
        fix,
    ));
    findings.extend(degraded_slots(scope));
    findings.extend(odd_devices(scope, &slow));
    findings
}

pub fn degraded_links(scope: &Scope, ports: Faults) -> Vec<Finding> {
    let is_unmanaged = |port: &UsedPort| port.facts.state.as_deref() == Some("INIT");
    let fix = if ports.iter().any(|(port, _)| is_unmanaged(port)) {
        "check the subnet manager, then its cable and switch port"
    } else {
        "check its cable and switch port"
    };
    let mut findings = by_host(
        scope,
        LINK_DEGRADED,
        ports,
        ["has a degraded link", "have degraded links"],
        fix,
    );
    for finding in &mut findings {
        finding.settings = [Subject::Rate, Subject::Ports].into();
    }
    findings
}

/// The period after a link of `ports` last went down, in which that may have made ranks fail.
fn outage(ports: &[&UsedPort]) -> Option<RangeInclusive<Time>> {
    let went_down = |port: &&UsedPort| Some(port.log.went_down?.map(|at| port.node.time(at)));
    let [after, seen] = ports.iter().filter_map(went_down).max()?;
    Some(after - TIE..=seen + LONGEST_RETRY)
}

pub fn degraded_slots(scope: &Scope) -> Vec<Finding> {
    let fix = "reseat the adapter, and check its slot and firmware";
    let narrow = narrow_slots(scope);
    by_host(
        scope,
        PCIE_DEGRADED,
        narrow,
        ["is held back by PCIe", "are held back by PCIe"],
        fix,
    )
}

pub fn is_below(speed: u64, usual: u64) -> bool {
    speed < usual / 10 * 9
}

/// A large minority is another generation of hardware.
fn below_usual<'p, V: Ord + Clone>(
    scope: &Scope<'p>,
    value: impl Fn(&UsedPort) -> Option<V>,
    speed: impl Fn(&V) -> u64,
) -> Vec<Odd<'p, V>> {
    let mut odd = odd_among(rails(&scope.ports), value, &BTreeSet::new());
    odd.retain(|one| {
        is_below(speed(&one.value), speed(&one.usual))
            && (one.alike == 1 || one.alike * 3 <= one.usual_hosts)
    });
    odd
}

fn by_host(
    scope: &Scope,
    rule: Rule,
    faults: Faults,
    [one, several]: [&str; 2],
    fix: &str,
) -> Vec<Finding> {
    let by_host = faults.into_iter().grouped_by(|(port, _)| port.name.host);
    let mut groups = Vec::from_iter(by_host.into_values());
    if groups.len() > MOST_HOSTS {
        groups = vec![groups.concat()];
    }
    let findings = groups.into_iter().map(|group| {
        let ports = Vec::from_iter(group.iter().map(|&(port, _)| port));
        let list = port_list(ports.iter().map(|port| port.name));
        let mut finding = scope.suspect(rule, &ports);
        finding.outage = outage(&ports);
        finding.summary = match &group[..] {
            [(_, words)] if rule == LINK_DEGRADED => format!("{list} {words}"),
            [_] if rule == LINK_ERRORS && finding.outage.is_some() => {
                format!("the link of {list} went down")
            }
            _ => format!("{list} {}", text::agreeing(ports.len(), one, several)),
        };
        let line = |(port, words): (&UsedPort, _)| format!("{} {words}", port.name);
        finding.list(3, "port", group.into_iter().map(line));
        finding.fix = Fix::draining(fix, &finding.hosts, rule.id());
        finding
    });
    findings.collect()
}

fn errors(scope: &Scope, port: &UsedPort) -> Option<String> {
    let kinds = [
        (Counter::LinkDowns, 1, "link failure"),
        (Counter::LinkRecoveries, 1, "link retraining"),
        (Counter::SymbolErrors, FEW_ERRORS, "symbol error"),
        (Counter::ReceiveErrors, FEW_ERRORS, "bad packet"),
    ];
    let counted = kinds.into_iter().filter_map(|(counter, least, noun)| {
        let is_saturated = port.log.counts.saturated.contains(&counter);
        let growth = port.log.growth(counter)?;
        let bound = if is_saturated { "at least " } else { "" };
        (tolerance::excess(port, counter) >= least || (growth > 0 && is_saturated))
            .then(|| format!("{bound}{}", text::count(growth, noun)))
    });
    let ranks = port.ranks.iter().map(|&rank| &scope.job[rank]);
    let events = ranks.flat_map(|rank| &rank.process.verbs.events);
    let own = events.filter(|it| {
        it.device == port.name.device
            && (it.port.is_none() || it.port == port.name.port)
            && matches!(it.name.as_str(), "PORT_ERR" | "DEVICE_FATAL")
    });
    let event = own.max_by_key(|it| it.count);
    let event = event.map(|it| text::count(it.count, &format!("{} event", it.name)));
    let all = counted.chain(event).join(" and ");
    (!all.is_empty()).then(|| format!("has had {all} during this job"))
}

fn narrow_slots<'p>(scope: &Scope<'p>) -> Faults<'p> {
    let width = |port: &UsedPort| Some(port.facts.pcie.as_ref()?.narrowest);
    let below = below_usual(scope, width, |link| link.megabits());
    let below = BTreeMap::from_iter(below.into_iter().map(|one| (one.port.name, one.usual)));
    let narrow = scope.ports.iter().filter_map(|&port| {
        let (pcie, rate) = (port.facts.pcie.as_ref()?, port.facts.rate.as_ref());
        let (link, at, megabits) = (pcie.narrowest, &pcie.at, pcie.narrowest.megabits());
        // An adapter that spans two slots has less than the port's rate in each, at its full width.
        let too_little = megabits < port.megabits();
        let against = match (below.get(&port.name), pcie.capable) {
            (Some(usual), _) => format!("other hosts have {usual}"),
            // A switch's link to the CPU may be slower than its link to the GPU, and a hypervisor's is virtual.
            (_, Some(most)) if too_little && !pcie.by_design && megabits < most.megabits() => {
                format!("the adapter can do {most}")
            }
            _ => return None,
        };
        let of_port = rate.map_or(String::new(), |rate| format!(" for a port of {rate}"));
        let speed = format!("about {} Gb/s{of_port}", megabits / 1000);
        Some((port, format!("has {link} at {at}, {speed}; {against}")))
    });
    narrow.collect()
}

/// A port that carries a real share of its host's traffic beside faster rails, or on another kind of fabric.
fn odd_devices(scope: &Scope, degraded: &[Odd<Rate>]) -> Option<Finding> {
    let kind = |&UsedPort { facts, .. }: &UsedPort| {
        (facts.rate.as_ref().map(|it| it.megabits), facts.link)
    };
    let words = |port: &UsedPort| {
        let link = port.facts.link.map(|link| format!("{link:?}"));
        let rate = port.facts.rate.as_ref().map(Rate::to_string);
        link.unwrap_or("a link".into()) + " at " + rate.as_deref().unwrap_or("an unknown rate")
    };
    let by_host = scope.ports.iter().copied().grouped_by(|it| it.name.host);
    let mut odd = Vec::new();
    for own in by_host.into_values() {
        let alike = |one| own.iter().filter(move |port| kind(port) == one);
        let kinds = own.iter().map(|port| kind(port));
        let best = kinds.max_by_key(|&one| (one.0, alike(one).count()))?;
        let real_share = |amount: fn(&UsedPort) -> u64, least: u64| {
            let usual = median(alike(best).map(|port| amount(port)).collect());
            move |port| amount(port) >= least.max(usual.unwrap_or(0) / 20)
        };
        let by_bytes = real_share(|it| it.bytes, 1 << 20);
        // A storage port's counter includes file system traffic, so the job must also have posted to that port.
        let by_posts = real_share(|it| it.posts, 1000);
        let by_load = real_share(|it| it.load(), 1 << 20);
        for &port in own.iter().filter(|port| kind(port) != best) {
            let (rate, link) = kind(port);
            let is_slower = rate.zip(best.0).is_some_and(|(own, best)| own <= best / 2);
            let is_degraded = degraded.iter().any(|one| one.port.name == port.name);
            let has_share = by_bytes(port) || (by_posts(port) && by_load(port));
            if (is_slower || link != best.1) && has_share && !is_degraded {
                odd.push(([words(port), words(alike(best).next()?)], port));
            }
        }
    }
    let ports = Vec::from_iter(odd.iter().map(|&(_, port)| port));
    ports.first()?;
    let names = |ports: &[&UsedPort]| port_list(ports.iter().map(|port| port.name));
    let mut finding = scope.suspect(ODD_DEVICE, &ports);
    finding.settings = [Subject::Rate].into();
    finding.summary = format!(
        "the job sends over {}, which is slower than its other rails or on another fabric",
        names(&ports)
    );
    let groups = odd.into_iter().grouped().into_iter();
    let lines = groups.map(|([own, usual], it)| format!("{}: {own}, beside {usual}", names(&it)));
    finding.list(3, "difference", lines);
    finding.fix =
        "name the rails exactly, as in NCCL_IB_HCA==mlx5_0,mlx5_1 or UCX_NET_DEVICES".into();
    Some(finding)
}
