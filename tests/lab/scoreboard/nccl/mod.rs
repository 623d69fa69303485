//! Random runs of real NCCL on stand-in GPUs, scored by rank, and beside NCCL's own RAS.

mod plan;
mod ras;
mod score;
mod script;
mod summary;

use std::ops::RangeInclusive;
use std::time::Instant;

use anyhow::Result;
use clap::Args;

use super::series::Record;
use super::{boot, keep, numbers, results};
use plan::Plan;
pub use plan::check_plans;
pub use ras::check_reading as check_reading_ras;
use score::Score;
pub use score::check_scoring;

#[derive(Args)]
pub struct Series {
    #[arg(long)]
    seed: u32,
    /// The number of one run, or FIRST-LAST. The summary covers the seed's earlier runs too
    #[arg(long, default_value = "1-40", value_parser = numbers)]
    runs: RangeInclusive<u32>,
    /// Gives fabwrap this option, with which a slow GPU must be named, and a hung one among its host's
    #[arg(long)]
    nccl_events: bool,
    /// Prints the plans and their scripts, and runs nothing
    #[arg(long)]
    plan: bool,
}

pub fn run(series: &Series) -> Result<bool> {
    let draw = |number| (number, Plan::draw(series.seed, number, series.nccl_events));
    let plans = series.runs.clone().map(draw);
    if series.plan {
        plans.for_each(|(number, plan)| println!("# {number}: {plan}\n{}\n", plan.script()));
        return Ok(true);
    }

    let option = if series.nccl_events { "-events" } else { "" };
    let folder = results(&format!("nccl{option}-seed-{}", series.seed))?;
    let lab = boot()?;
    println!("{:>4} {} {:>5}  plan", "run", Score::heading(), "took");
    for (number, plan) in plans {
        let began = Instant::now();
        let (outcome, status, timeline) = lab.run(&format!("nccl-{number}"), &plan.script())?;
        // A run that the lab spoiled proves nothing, unless fabwrap had already said something.
        let counts = status.success() || !timeline.announced.is_empty();
        let record = Record {
            name: number.to_string(),
            kind: plan.mode.name().into(),
            plan: plan.to_string(),
            lasted: began.elapsed().as_secs_f64(),
            score: counts.then(|| Score::of_run(plan.truth(), &timeline, &outcome)),
        };
        let void = format!("VOID   script: {status}");
        let columns = record.score.as_ref().map_or(void, Score::columns);
        println!("{number:4} {columns} {:5.0}  {plan}", record.lasted);
        if !record.score.as_ref().is_some_and(Score::is_flawless) && outcome.0.exists() {
            keep(&outcome.0, &folder.join(&record.name))?;
        }
        record.append(&folder)?;
    }
    println!();
    summary::print(&folder)
}
