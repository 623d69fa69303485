//! `cpu-throttled`: a cgroup's quota holds the ranks back.

use super::{Host, SHORTEST};
use crate::job::placement::quota;
use crate::logs::ThrottleLog;
use crate::rules::prelude::*;

const RULE: Rule =
    Rule::new("cpu-throttled", Domain::Settings, 83, Signal::Cpu).causes(super::SLOWS_STEPS);
pub const CHECK: Check = Check::job(&[RULE], |model| judge(model.job, &Host::all(model.job)));

/// While the job runs, throttling for less than this may be its start-up.
const WHILE_RUNNING: Duration = Duration::from_secs(10);

struct Throttled<'a> {
    ranks: Vec<&'a Member<'a>>,
    cgroup: &'a str,
    quota: u64,
    since: Time,
    log: &'a ThrottleLog,
}

fn judge(job: &Job, hosts: &[Host]) -> Vec<Finding> {
    let throttled = hosts.iter().flat_map(find);
    let by_step = throttled.grouped_by(|it| it.ranks[0].step);
    let is_settled = |all: &Vec<Throttled>| {
        all.iter().any(|it| it.log.held >= WHILE_RUNNING)
            || job.are_over(all.iter().flat_map(|it| it.ranks.iter().copied()))
    };
    let settled = by_step.into_values().filter(is_settled);
    settled.filter_map(|all| finding(job, &all)).collect()
}

fn find<'a>(host: &Host<'a>) -> Vec<Throttled<'a>> {
    let limited = |&rank| Some((Member::confinement(rank)?.cpu_quota.limited()?, rank));
    let by_limit = host.ranks.iter().filter_map(limited).grouped();
    let throttled = by_limit.into_iter().filter_map(|((quota, cgroup), ranks)| {
        let log = host.node.log.placement.throttles.get(cgroup)?;
        let (began, ended) = log.held_between?;
        let outlasts_start_up = log.held >= (log.sampled / 4).max(SHORTEST)
            && log.sampled_until.since(ended) < log.sampled / 2;
        // Ranks that hardly use the quota are not slowed, whatever else runs in their cgroup.
        let ran: f64 = ranks.iter().map(|it| it.cpu_time().ran.as_secs_f64()).sum();
        let granted = log.held.as_secs_f64() * quota as f64 / 1000.0;
        (outlasts_start_up && ran >= granted / 4.0).then(|| Throttled {
            ranks,
            cgroup,
            quota,
            since: host.node.time(began),
            log,
        })
    });
    throttled.collect()
}

fn finding(job: &Job, all: &[Throttled]) -> Option<Finding> {
    let since = all.iter().map(|it| it.since).min()?;
    let mut finding = Finding::blaming(job, RULE, since, all.iter().flat_map(|it| &it.ranks));
    let (first, ranks) = (quota(all.first()?.quota), job.placed(&finding.ranks));
    finding.summary = format!("a quota of {first} holds back {ranks}");
    let lines = all.iter().map(|it| {
        let (ranks, cgroup, quota) = (job.placed(&it.ranks), it.cgroup, quota(it.quota));
        let some = text::thousands(it.log.total.throttled_periods);
        let all = text::count(it.log.total.periods, "period");
        let share = format!("{some} of {all} over {}", text::duration(it.log.sampled));
        format!("{ranks}: cgroup {cgroup} allows {quota}, and was throttled in {share}")
    });
    finding.list(3, "cgroup", lines);
    finding.fix = "raise the quota (the container's CPU limit, or systemd's CPUQuota), or start \
        fewer threads: most runtimes count the host's CPUs and ignore the quota"
        .into();
    Some(finding)
}
