//! The rules on the GPUs' health. Each file says what is wrong with one GPU, and this one joins that
//! to what then happened to the ranks.

pub mod driver;
mod failed;
mod links;
mod throttled;
mod xids;

use std::ops::RangeInclusive;

use super::prelude::*;
use crate::job::gpus::{HostGpu, Use, gpu_list, host_gpus};
use crate::logs::Between;
use crate::model::ending::{TIE, abnormal_end};
use crate::model::standstill::Standstill;

pub const CHECK: Check = Check::step(
    &[failed::RULE, links::RULE, throttled::RULE, xids::EXCEPTION],
    &[],
    |scope| judge(scope, &host_gpus(scope.members), Occasion::Job),
);

/// When a GPU stops, its rank dies or falls behind, its adapter cannot reach its memory, other GPUs
/// report errors of their own, and the rest wait or give up.
const STOPS: [Causes; 2] = [
    causes(
        &[Death, Abort, Absence, Block, Deadlock, GpuError],
        Anywhere,
        Outage,
    ),
    causes(
        &[
            Stall,
            Cut,
            TcpStall,
            AccessError,
            NoBuffers,
            NoConnect,
            SlowRank,
        ],
        SomeHosts,
        Outage,
    ),
];

/// The driver reports a timeout this long after the GPU has stopped at most, and a rank notices an
/// error within as long.
const LAG: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Job,
    /// There is one reading, and no rank.
    Check,
}

/// What is wrong with one GPU.
struct Trouble {
    rule: Rule,
    /// The level if the job came to no harm.
    level: Level,
    /// What the GPU did, in the past tense so that it fits several.
    words: String,
    details: Vec<String>,
    /// By its node's clock.
    when: Between,
    course: Course,
    advice: String,
    drains: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Course {
    /// Whatever uses the GPU from then on fails.
    Fatal,
    /// It may have stopped what ran on the GPU then.
    Abrupt,
    /// It stops nothing.
    Lasting,
    Passed,
}

type Group<'g> = [(&'g HostGpu<'g>, Trouble)];

pub fn judge(scope: &Scope, gpus: &[HostGpu], occasion: Occasion) -> Vec<Finding> {
    let ends = scope.members.iter().map(|it| Some(it.exit()?.0));
    let ended = ends
        .collect::<Option<Vec<_>>>()
        .and_then(|it| it.into_iter().max());
    let mut troubles = Vec::new();
    for same_model in gpus.iter().grouped_by(|it| &it.facts().model).into_values() {
        let (links, clocks) = (
            links::Usual::of(&same_model),
            throttled::Usual::of(&same_model),
        );
        for gpu in same_model {
            let own = [
                failed::trouble(gpu.log),
                xids::exception(gpu.log),
                links::trouble(gpu, &links),
                throttled::trouble(gpu, &clocks, occasion),
            ];
            // An elastic launcher's attempts are steps that share an agent.
            let is_of_step = |it: &Trouble| {
                let [after, seen] = it.when.map(|at| gpu.node.time(at));
                let is_over =
                    it.course == Course::Abrupt && !it.drains && seen < scope.step.started;
                !is_over && ended.is_none_or(|end| after <= end + TIE)
            };
            troubles.extend(
                own.into_iter()
                    .flatten()
                    .filter(is_of_step)
                    .map(|it| (gpu, it)),
            );
        }
    }
    // An error of another job's program does not concern this job.
    troubles.retain(|(gpu, it)| gpu.usage != Use::None || it.drains);
    let groups = troubles.into_iter().grouped_by(|(gpu, it)| {
        let fix = (it.drains, it.advice.clone());
        (
            it.rule,
            it.words.clone(),
            it.level,
            it.course,
            gpu.usage,
            fix,
        )
    });
    groups
        .into_values()
        .map(|it| describe(scope, &it, occasion))
        .collect()
}

fn describe(scope: &Scope, group: &Group, occasion: Occasion) -> Finding {
    let (job, (gpu, trouble)) = (scope.job, &group[0]);
    let gpus = || group.iter().map(|it| it.0);
    let level = if gpu.is_in_use() {
        trouble.level
    } else {
        Level::Note
    };
    let mut finding = scope.finding(trouble.rule, level, gpus().flat_map(|it| &it.ranks));
    finding.hosts = gpus().map(|it| it.node.host.into()).collect();
    finding.gpus = gpus().map(HostGpu::name).collect();
    let times = group
        .iter()
        .map(|(gpu, it)| it.when.map(|at| gpu.node.time(at)));
    let [after, seen] = spanning(times).unwrap_or_default();
    // The rank may be gone before the agent sees the fault.
    finding.since = (after - TIE).max(scope.step.started);
    let list = gpu_list(gpus().map(|it| (it.node.host, it.facts().number)));
    finding.summary = format!("{list} {}", trouble.words);

    let is_fatal = trouble.course == Course::Fatal && gpu.is_in_use();
    if trouble.course <= Course::Abrupt && gpu.usage != Use::None && occasion == Occasion::Job {
        let end = if is_fatal {
            scope.step.last_heard.max(seen)
        } else {
            seen
        };
        let outage = after - LAG..=end + LAG;
        let harm = harm(scope, &finding, &outage);
        finding.summary += harm.as_deref().unwrap_or_default();
        let is_doomed = is_fatal && gpu.usage == Use::Known && !job.succeeded();
        if (harm.is_some() || is_doomed) && !job.was_restarted(scope.step) {
            (finding.level, finding.stops_job) = (Level::Cause, true);
        }
        finding.outage = Some(outage);
    }
    if trouble.course == Course::Passed {
        finding.clear(level);
    }

    finding.list(3, "GPU", gpus().map(identity));
    let details = group.iter().flat_map(|(gpu, it)| {
        let whose = gpu_list([(gpu.node.host, gpu.facts().number)]);
        let whose = if group.len() > 1 {
            whose + ": "
        } else {
            String::new()
        };
        it.details.iter().map(move |line| format!("{whose}{line}"))
    });
    finding.list(5, "line", details);
    if occasion == Occasion::Job {
        let ranks = job.rank_list(&finding.ranks);
        finding.add(match gpu.usage {
            Use::Known => format!("in use by {ranks}"),
            Use::Likely => format!("the driver does not name its users; any of {ranks} may be one"),
            Use::Possible => {
                format!("no rank was seen to use it, but it is not known what {ranks} used")
            }
            Use::None => "no rank of this job uses it".into(),
        });
    }
    finding.fix = match trouble.drains {
        true => Fix::draining(&trouble.advice, &finding.hosts, trouble.rule.id()),
        false => trouble.advice.as_str().into(),
    };
    finding
}

/// The step's standstill, unless that may yet be a pause.
fn hang<'s, 'a>(scope: &'s Scope<'a>) -> Option<&'s Standstill<'a>> {
    let standstill = scope.standstill.as_ref();
    standstill.filter(|it| it.overdue || scope.was_given_up())
}

/// As in `; rank 131 died; the rest waited`, for what began during the outage.
fn harm(scope: &Scope, finding: &Finding, outage: &RangeInclusive<Time>) -> Option<String> {
    let job = scope.job;
    let first_death = scope
        .members
        .iter()
        .filter_map(abnormal_end)
        .map(|it| it.0)
        .min();
    let standstill = hang(scope);
    // The GPU did not cause a death or a hang that came before its fault.
    let was_lost = first_death.is_some_and(|at| at < finding.since)
        || standstill.is_some_and(|it| it.since < *outage.start());
    if job.succeeded() || was_lost {
        return None;
    }
    let has_died = |&&rank: &&RankId| {
        abnormal_end(&job[rank]).is_some_and(|(at, _)| {
            outage.contains(&at)
                && first_death.is_some_and(|first| at <= first + TIE)
                && scope.ending().is_none_or(|it| at < it)
        })
    };
    let dead = Vec::from_iter(finding.ranks.iter().filter(has_died));
    if dead.is_empty() || (standstill.is_some() && scope.was_given_up()) {
        let lasted = standstill.filter(|it| outage.contains(&it.since))?.lasted;
        return Some(format!(
            "; the job stood still for {}",
            text::duration(lasted)
        ));
    }
    let rest = || scope.members.iter().filter(|it| !dead.contains(&&it.id));
    let waits = |rank: &Member| {
        let last = rank.exit().map_or(rank.node.last_heard(), |it| it.0 - TIE);
        rank.timeline().waits_at(last)
    };
    let then = match (
        rest().any(waits),
        rest().any(|it| abnormal_end(it).is_some()),
    ) {
        (true, _) => "; the rest waited",
        (false, true) => "; the rest ended after it",
        (false, false) => "",
    };
    Some(format!("; {} died{then}", job.rank_list(&dead)))
}

/// As a ticket to the vendor needs it.
fn identity(gpu: &HostGpu) -> String {
    let facts = gpu.facts();
    let driver = facts.driver.as_ref().map(|it| format!("driver {it}"));
    let parts = [&facts.model, &facts.pci, &facts.uuid, &driver]
        .into_iter()
        .flatten();
    let name = gpu_list([(gpu.node.host, facts.number)]);
    format!("{name}: {}", parts.format(", "))
}

/// From the first of them to the last.
fn spanning(times: impl IntoIterator<Item = Between>) -> Option<Between> {
    let (first, last) = times.into_iter().flatten().minmax().into_option()?;
    Some([first, last])
}
