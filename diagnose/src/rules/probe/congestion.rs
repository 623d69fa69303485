//! Hosts that fall behind only when the fabric is congested, as one that marks its traffic wrongly does.

use super::Run;
use crate::probe::{Laggard, RailLog, Side, rate, slowest};
use crate::rules::fabric::port_congested;
use crate::rules::prelude::*;
use crate::rules::slow_pair::{SLOW_HOST, SLOW_PAIR};

/// Below a pair's rate divided by this, a congested test is worth a note.
const POOR: u64 = 2;

pub fn judge(run: &Run) -> Vec<Finding> {
    let mut by_hosts = BTreeMap::<BTreeSet<&str>, Vec<(&RailLog, Laggard)>>::new();
    let mut poor = Vec::new();
    for rail in &run.log.rails {
        let laggards = rail.laggards();
        // One late sender and one late receiver are the ends of one slow flow.
        let is_one_flow = matches!(laggards[..], [one, other] if one.side != other.side);
        for laggard in &laggards {
            let blamed = laggards.iter().map(|it| it.host);
            let blamed = blamed.filter(|&host| is_one_flow || host == laggard.host);
            let known = by_hosts.entry(blamed.collect()).or_default();
            known.push((rail, *laggard));
        }
        if laggards.is_empty() {
            poor.extend(shortfalls(rail));
        }
    }
    let of_hosts = by_hosts.iter().map(|(hosts, it)| behind(run, hosts, it));
    let mut findings = Vec::from_iter(of_hosts);
    if !poor.is_empty() {
        let mut finding = run.blaming(port_congested::RULE, []);
        finding.level = Level::Note;
        finding.summary = "under congestion the probe's hosts get less than half of a pair's rate, and none stands out".into();
        finding.list(4, "test", poor);
        finding.fix = "expected on an oversubscribed fabric; otherwise see the switches' drop and pause counters, and that the class in use is lossless".into();
        findings.push(finding);
    }
    findings
}

fn test_name(is_incast: bool) -> &'static str {
    if is_incast { "incast" } else { "all-to-all" }
}

fn shortfalls(rail: &RailLog) -> impl Iterator<Item = String> {
    let usual = rail.usual().rate;
    [false, true].into_iter().filter_map(move |is_incast| {
        let figure = slowest(rail.load(is_incast, None)?);
        let (name, test) = (&rail.plan.name, test_name(is_incast));
        (figure < usual / POOR)
            .then(|| format!("{name} {test}: {}, a pair: {}", rate(figure), rate(usual)))
    })
}

fn behind(run: &Run, hosts: &BTreeSet<&str>, cases: &[(&RailLog, Laggard)]) -> Finding {
    let list = text::host_list(hosts.iter().copied());
    let (rule, who) = match hosts.len() {
        1 => (SLOW_HOST, list),
        _ => (SLOW_PAIR, format!("the pair {list}")),
    };
    let mut finding = run.blaming(rule.restates(), hosts.iter().copied());
    let is_slow_anyway = cases.iter().any(|(rail, it)| {
        let mut pairs = rail.slow_pairs().into_iter();
        pairs.any(|pair| pair.alone && pair.hosts.iter().any(|host| host == it.host))
    });
    finding.summary = if is_slow_anyway {
        format!("{who} also falls behind under congestion")
    } else {
        format!("{who} passes the pair test and falls behind under congestion")
    };
    let lines = cases.iter().map(|(rail, it)| {
        let verb = match it.side {
            Side::Sending => "sends",
            Side::Receiving => "receives",
        };
        let (name, host, own, usual) = (&rail.plan.name, it.host, rate(it.rate), rate(it.usual));
        let tests = text::count(rail.all_to_alls().count(), "all-to-all");
        format!("{name}: in the best of {tests}, {host} {verb} {own} and the median host {usual}")
    });
    finding.list(2, "such line", lines);

    let proof = cases.iter().find(|(rail, it)| {
        let rest = rail.load(false, Some(it.host)).map(slowest);
        rest.is_some_and(|rest| it.is_behind(rest))
    });
    finding.level = Level::cause_or_suspect(proof.is_some());
    let &(rail, Laggard { host, .. }) = proof.unwrap_or(&cases[0]);
    for is_incast in [false, true] {
        let figure = |without| Some(rate(slowest(rail.load(is_incast, without)?)));
        if let Some((with, without)) = figure(None).zip(figure(Some(host))) {
            let test = test_name(is_incast);
            finding.add(format!("{test}: {with} with {host}, {without} without it"));
        }
    }
    let advice = "compare the traffic class, trust mode, PFC and ECN of host and switch port with the others'";
    finding.fix = Fix::draining(advice, &finding.hosts, "slow under congestion");
    finding
}
