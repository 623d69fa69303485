//! Runs that are drawn from a seed, and the sweep, in the lab.

mod plan;
mod script;
mod summary;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::score::Score;
use super::series::Record;
use super::{boot, keep, results};
use crate::driver::Lab;
use plan::{Fault, Plan, Workload};
pub use summary::summary;

/// Prints the result, and keeps the folder of a run that is not all right.
fn carry_out(lab: &Lab, name: &str, plan: &Plan, kept: &Path) -> Result<Record<Score>> {
    let began = Instant::now();
    let (outcome, status, timeline) = lab.run(&format!("drawn-{name}"), &plan.script())?;
    let expectation = plan.expectation();
    let score = timeline
        .launched
        .map(|_| Score::of_run(&expectation, &timeline, &outcome.0));
    // A run that the lab spoiled proves nothing, unless fabwrap had already said something wrong.
    let score = score
        .filter(|score| status.success() || (score.first().is_some() && !score.is_first_right()));
    let record = Record {
        name: name.into(),
        kind: plan.kind(),
        plan: plan.to_string(),
        lasted: began.elapsed().as_secs_f64(),
        score,
    };

    let columns = record
        .score
        .as_ref()
        .map_or(format!("VOID   script: {status}"), Score::columns);
    println!("{name:>6} {columns:50} {:5.0}  {plan}", record.lasted);
    if !record.score.as_ref().is_some_and(Score::is_all_right) {
        record
            .score
            .iter()
            .for_each(|score| println!("{}", score.details()));
        if outcome.0.exists() {
            keep(&outcome.0, &kept.join(name))?;
        }
    }
    Ok(record)
}

fn print_heading() {
    println!("{:>6} {} {:>5}  plan", "run", Score::heading(), "took");
}

pub fn run(seed: u32, numbers: RangeInclusive<u32>) -> Result<bool> {
    let (lab, folder) = (boot()?, summary::folder(seed)?);
    print_heading();
    for number in numbers {
        carry_out(
            &lab,
            &number.to_string(),
            &Plan::draw(seed, number),
            &folder,
        )?
        .append(&folder)?;
    }
    println!();
    summary(&[seed])
}

pub fn show(seed: u32, numbers: RangeInclusive<u32>) -> Result<bool> {
    for number in numbers {
        let plan = Plan::draw(seed, number);
        println!("# {number}: {plan}\n{}\n", plan.script());
    }
    Ok(true)
}

/// Misses are expected at small factors, so only a wrong finding or a void run fails it.
pub fn sweep(factors: &[f64], repeats: u32, kibibytes: u32) -> Result<bool> {
    ensure!(
        factors.iter().all(|it| (1.0..=1000.0).contains(it)),
        "a factor must be from 1 to 1000"
    );
    let (lab, folder) = (boot()?, results("sweep")?);
    let (mut lines, mut is_sound) = (Vec::new(), true);
    print_heading();
    for (index, &factor) in factors.iter().enumerate() {
        let mut line = format!("{factor} times as slow:");
        for workload in [Workload::Nccl, Workload::Mpich, Workload::OpenMpi] {
            let mut named = 0;
            for repeat in 0..repeats {
                let from = ((index + repeat as usize) % 4 + 1) as u8;
                let plan = Plan {
                    workload,
                    kibibytes,
                    is_shaped: true,
                    delay: 0.0,
                    faults: vec![Fault::SlowPath(from, from % 4 + 1, factor)],
                    look_alike: None,
                };
                let name = format!("{workload:?}-{factor}-{repeat}");
                let score = carry_out(&lab, &name, &plan, &folder)?.score;
                named += u32::from(score.as_ref().is_some_and(Score::is_all_right));
                is_sound &= score.is_some_and(|it| it.first().is_none() || it.is_all_right());
            }
            line += &format!("  {workload:?} {named} of {repeats}");
        }
        lines.push(line);
    }
    println!("\n{}", lines.join("\n"));
    Ok(is_sound)
}

pub fn check_plans() {
    let plans = |seed| Vec::from_iter((1..=100).map(|number| Plan::draw(seed, number)));
    assert_eq!(plans(1), plans(1));
    assert_ne!(plans(1), plans(2));
    let all: Vec<_> = (1..=10).flat_map(plans).collect();
    let with = |faults| {
        all.iter()
            .filter(|plan| plan.faults.len() == faults)
            .count()
    };
    assert_eq!((with(0), with(1) + with(2)), (400, 600));
    assert!(with(2) > 60);
    let rules = all
        .iter()
        .flat_map(|plan| &plan.faults)
        .map(|fault| fault.rule());
    assert_eq!(BTreeSet::from_iter(rules).len(), 11);
}
