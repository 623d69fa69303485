//! `link-degraded` for a host that sends over fewer rails than comparable hosts.
//!
//! Libraries skip a port that is down or gone, and let its ranks share another. So no port of the
//! job shows that fault.

use super::links::LINK_DEGRADED;
use crate::job::ports::UsedPort;
use crate::rules::prelude::*;

/// Once a host has sent this many bytes, its ranks have finished their set-up.
const BULK: u64 = 64 << 20;
/// Rails come into use one by one, and their counters are not read all at once.
const SETTLE: Duration = Duration::from_secs(10);

struct Host<'p> {
    rails: Vec<&'p UsedPort<'p>>,
    load: u64,
    senders: u64,
}

pub fn judge(scope: &Scope) -> Vec<Finding> {
    let by_host = scope.ports.iter().copied().grouped_by(|it| it.name.host);
    let hosts = by_host.into_values().filter_map(Host::of);
    let members = scope.members.iter().grouped_by(|it| it.node.host);
    // A host with fewer ranks, or with other adapters, may rightly use fewer rails.
    let comparable = hosts.grouped_by(|Host { rails, .. }| {
        let ranks = members.get(rails[0].name.host);
        let work = ranks.map(|it| (it.len(), it[0].program()));
        let (facts, rate) = (rails[0].facts, rails.iter().map(|it| it.megabits()).max());
        (work, facts.link, &facts.model, rate)
    });
    Vec::from_iter(comparable.values().filter_map(|it| finding(scope, it)))
}

impl<'p> Host<'p> {
    /// Its rails are the ports of the busiest one's kind that carry a real share. One that went
    /// down in use is reported as such.
    fn of(mut rails: Vec<&'p UsedPort<'p>>) -> Option<Self> {
        let busiest = *rails.iter().max_by_key(|it| it.load())?;
        rails.retain(|it| {
            let is_down = it.facts.state.is_some() && !it.is_active();
            (it.facts.link, &it.facts.model) == (busiest.facts.link, &busiest.facts.model)
                && (it.load() >= busiest.load() / 10 || is_down)
        });
        let load = total(rails.iter().map(|it| it.load()));
        let senders = rails.iter().flat_map(|it| &it.ranks).unique().count() as u64;
        (load >= BULK).then_some(Self {
            rails,
            load,
            senders,
        })
    }
}

fn finding(scope: &Scope, hosts: &[Host]) -> Option<Finding> {
    let counts = hosts.iter().map(|it| it.rails.len()).sorted();
    let usual = counts.into_iter().nth(hosts.len() / 2)?;
    let (mut short, full): (Vec<_>, Vec<_>) = hosts.iter().partition(|it| it.rails.len() < usual);
    let usual_load = median(full.iter().map(|it| it.load).collect())?;
    let usual_senders = median(full.iter().map(|it| it.senders).collect())?;
    let is_rare = short.len() * 3 <= full.len() || (short.len() == 1 && full.len() > 1);
    let is_over = scope.job.are_over(scope.members);
    short.retain(
        |Host {
             rails,
             load,
             senders,
         }| {
            let is_settled = |it: &&UsedPort| scope.step.last_heard >= it.since + SETTLE;
            // At the edge of a grid fewer ranks send, and less. With NCCL's PXN one sends for another.
            let percent = if *senders < usual_senders { 95 } else { 60 };
            // Many hosts with a full set of two or four rails are another type of host.
            (is_rare || !rails.len().is_power_of_two())
                && *load >= usual_load / 100 * percent
                && (is_over || rails.iter().all(is_settled))
        },
    );
    short.first()?;

    let ports = Vec::from_iter(short.iter().flat_map(|it| &it.rails).copied());
    let mut finding = scope.suspect(LINK_DEGRADED, &ports);
    finding.ports.clear();
    finding.settings = [Subject::Ports].into();
    let counts = short.iter().map(|it| it.rails.len()).sorted().dedup();
    let rails = match counts.exactly_one() {
        Ok(count) => text::count(count, "rail"),
        Err(_) => "fewer rails".into(),
    };
    let (who, others) = (finding.host_list(), text::count(full.len(), "other host"));
    let send = text::agreeing(finding.hosts.len(), "sends", "send");
    finding.summary = format!("{who} {send} over {rails}, against {usual} on {others}");
    let devices = |host: &Host| text::host_list(host.rails.iter().map(|it| it.name.device));
    let lines = short
        .iter()
        .map(|it| format!("{} uses {}", it.rails[0].name.host, devices(it)));
    finding.list(3, "host", lines);
    let example = full.iter().find(|it| it.rails.len() == usual)?;
    let host = example.rails[0].name.host;
    finding.add(format!(
        "{host}, with as many ranks, uses {}",
        devices(example)
    ));
    let advice = "look for a port that is down or missing (ibstat), or that NCCL_IB_HCA or UCX_NET_DEVICES leaves out there";
    finding.fix = Fix::draining(advice, &finding.hosts, "a rail is unused");
    Some(finding)
}
