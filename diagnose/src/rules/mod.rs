//! Each rule is a pure function from a job to findings, in a file with its look-alikes as tests.
//! To add one, write that file, give it a [`crate::Rule`], and call it from [`judge`].
//!
//! The first failure leads. So a rule that explains waiting runs only while nothing else does.

pub mod check;
mod completion_errors;
mod diverged_ranks;
mod environment;
mod fabric;
mod idle_hang;
mod missing_ranks;
pub mod placement;
mod places;
pub mod probe;
pub mod proof;
mod rank_died;
mod rank_stuck;
mod stalled_pair;
mod stalls;
mod standstill;
mod straggler;
mod tcp;
mod unacknowledged;
mod unobserved_transport;
mod wait_graph;
pub mod yardsticks;

use crate::job::dumps::{Dump, dumps};
use crate::job::ports::used_ports;
use crate::job::{Job, Step};
use crate::{Finding, Level};
use fabric::Fabric;
use stalls::Stall;
use standstill::Standstill;
use wait_graph::WaitGraph;
use yardsticks::Departures;

pub use environment::config_misread;
pub use fabric::median;
pub use stalls::sequence_questions;
pub use standstill::{activity, idle_time, stood_still};

/// Best first.
pub fn judge(job: &Job) -> Vec<Finding> {
    let (stalls, dumps) = (stalls::find(job), dumps(job));
    let ports = used_ports(job);
    let fabrics = Fabric::by_step(job, &ports);
    let tcp = tcp::Traffic::by_step(job);
    let mut findings = stalled_pair::judge(job, &stalls);
    findings.extend(completion_errors::judge(job, &stalls));
    for (index, step) in job.steps.iter().enumerate() {
        let mut own: Vec<_> = findings
            .extract_if(.., |finding| finding.step == Some(index))
            .collect();
        tcp[index].judge_hangs(&mut own);
        judge_step(job, step, &stalls, &dumps, &mut own);
        tcp[index].judge_the_rest(&mut own);

        let departures = Departures::of(&fabrics[index].sample());
        fabrics[index].judge(&departures, &mut own);
        own.extend(unobserved_transport::judge(job, step));
        environment::judge(job, step, &departures, &mut own);
        if own.iter().all(|finding| finding.level != Level::Cause) {
            own.extend(straggler::judge(job, step));
        }
        findings.extend(own.into_iter().map(|finding| Finding {
            step: Some(index),
            ..finding
        }));
    }
    placement::judge(job, &mut findings);
    probe::judge(job, &mut findings);
    findings.sort_by_key(|finding| {
        (
            finding.level,
            finding.state,
            !finding.stops_job,
            finding.since,
            finding.rule,
        )
    });
    findings
}

fn judge_step(
    job: &Job,
    step: &Step,
    stalls: &[Stall],
    dumps: &[Dump],
    findings: &mut Vec<Finding>,
) {
    findings.extend(rank_stuck::stopped(job, step));
    findings.extend(rank_died::silent_nodes(job, step, stalls));

    let mut is_explained = findings.iter().any(Finding::is_ongoing_cause)
        || stalls.iter().any(|stall| stall.awaits_peer);
    if !is_explained && let Some(stall) = unacknowledged::judge(job, step) {
        findings.push(stall.finding);
        is_explained = stall.explains_wait;
    }
    let standstill = Standstill::of(job, step, dumps).filter(|_| !is_explained);
    match (
        missing_ranks::judge(job, step, standstill.as_ref()),
        &standstill,
    ) {
        // Those who wait may well wait for a rank that nobody sees.
        (Some(missing), _) => findings.push(missing),
        (None, Some(standstill)) => findings.extend(explain(job, step, standstill)),
        (None, None) => {}
    }

    // A watchdog, or an impatient user, ends ranks that had been hanging already.
    let death = rank_died::first_deaths(job, step, stalls);
    let follows_from = |death: &Finding, finding: &Finding| {
        finding.is_ongoing_cause() && finding.since <= death.since
    };
    findings
        .extend(death.filter(|death| !findings.iter().any(|finding| follows_from(death, finding))));
}

fn explain(job: &Job, step: &Step, standstill: &Standstill) -> Vec<Finding> {
    if !standstill.all_wait() {
        return rank_stuck::absent(job, standstill);
    }
    let graph = WaitGraph::new(job, standstill);
    if let Some(finding) = rank_died::left_early(job, step, standstill, &graph) {
        return vec![finding];
    }
    let knots = graph.knots().into_iter();
    knots
        .filter_map(|knot| {
            diverged_ranks::judge(job, standstill, &knot)
                .or_else(|| idle_hang::judge(job, standstill, &graph, &knot))
        })
        .collect()
}
