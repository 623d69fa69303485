//! `limit-drift`: some hosts give their ranks a low limit that others do not.

use fabwrap_record::log::{Limit, Status};

use super::set_limit;
use crate::job::limits::{self, Imposer};
use crate::job::split::Split;
use crate::rules::prelude::*;

pub const RULE: Rule = Rule::new("limit-drift", Domain::Node, 66, Signal::Limits).shows(LimitDrift);
pub const CHECK: Check = Check::step(&[RULE], &[Signal::Settings], |scope| {
    let judge =
        |&(name, low)| between_hosts(scope, name, low).or_else(|| passed_on(scope, name, low));
    Vec::from_iter(LOW.iter().filter_map(judge))
});

/// Above these a limit is ample, however much it differs with the size of a host's memory.
const LOW: [(&str, u64); 6] = [
    ("memlock", limits::LOW_MEMLOCK),
    ("nofile", 4096),
    ("stack", 16 << 20),
    ("nproc", 4096),
    ("as", 4 << 30),
    ("data", 4 << 30),
];

fn between_hosts(scope: &Scope, name: &str, low: u64) -> Option<Finding> {
    let is_low = |value: Option<u64>| value.is_some_and(|value| value <= low);

    let key = |Limit { soft, hard }: Limit| {
        // Libraries raise the soft limit on descriptors themselves.
        let soft = if name == "nofile" { hard } else { soft };
        [hard, soft].map(|value| value.filter(|_| is_low(value)).unwrap_or(u64::MAX))
    };
    let keyed = |rank| Some((key(Member::limit(rank, name)?), rank));
    let split = Split::of(scope.members.iter().filter_map(keyed))?;
    // The ranks with the lower limit are at fault, even if they are the majority.
    let &best = split.groups.iter().map(|(key, _)| key).max()?;
    let worse = || split.groups.iter().filter(|(key, _)| *key < best);
    let blamed: Vec<_> = worse().flat_map(|(_, ranks)| ranks).collect();

    let is_hard = worse().any(|([hard, _], _)| *hard < best[0]);
    let has_died = |rank: &&&Member| matches!(rank.status(), Some(Status::Signal(11 | 6)));
    // With RDMA in use, a low limit on locked memory has a rule of its own.
    let matters = name != "memlock" && (is_hard || blamed.iter().any(has_died));
    let mut finding = scope.finding(RULE, Level::suspect_or_note(matters), &blamed);
    let who = scope.who(&finding);
    finding.summary = format!("the {name} limit is lower on {who} than elsewhere");
    let words = |rank: &Member| rank.limit(name).map(|it| limits::words(name, it));
    finding.add(split.words(scope.job, |_, rank| words(rank).unwrap_or_default()));
    let imposer = limits::imposer(scope.job, blamed.first()?, name);
    set_limit(&mut finding, name, imposer);
    Some(finding)
}

/// The nodes would allow more, but the launcher has copied the submit host's limit.
fn passed_on(scope: &Scope, name: &str, low: u64) -> Option<Finding> {
    let is_held_down = |it: Limit| {
        it.soft.is_some_and(|soft| soft <= low) && it.hard.is_none_or(|hard| hard > low)
    };
    let blamed = Vec::from_iter(scope.members.iter().filter(|rank| {
        let daemon = rank.record().daemon.as_ref();
        name == "memlock"
            && daemon.is_some_and(|daemon| daemon.name == "slurmd")
            && rank.limit(name).is_some_and(is_held_down)
            && limits::imposer(scope.job, rank, name) == Imposer::SubmittingShell
    }));
    let own = blamed.first()?.limit(name)?;
    let mut finding = scope.finding(RULE, Level::Note, blamed);
    finding.summary = format!("the ranks have the submitting shell's low {name} limit");
    finding.add(format!("it is {}", limits::words(name, own)));
    set_limit(&mut finding, name, Imposer::SubmittingShell);
    Some(finding)
}
