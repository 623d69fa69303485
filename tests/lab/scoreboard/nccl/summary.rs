//! Sums up a seed's runs, for fabwrap and for RAS.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::score::{Due, SECONDS_TO_NAME_A_HANG, Score};
use crate::scoreboard::series::{AIM_PERCENT, Record, read, times};

fn count(scores: &[&Score], holds: fn(&Score) -> bool) -> usize {
    scores.iter().filter(|score| holds(score)).count()
}

fn print_row(name: &str, scores: &[&Score]) {
    let columns = [
        Score::is_first_right,
        Score::blames_innocent,
        Score::is_late,
        Score::is_ras_right,
        Score::ras_blames_innocent,
    ];
    let columns = columns.map(|holds| format!("{:14}", count(scores, holds)));
    let right = scores.iter().filter(|score| score.is_first_right());
    let times = times(right.filter_map(|score| score.seconds).collect());
    println!("{name:22}{:5}{}  {times}", scores.len(), columns.concat());
}

/// Whether the aims are met.
pub fn print(folder: &Path) -> Result<bool> {
    let records: Vec<Record<Score>> = read(folder)?;
    let all = Vec::from_iter(records.iter().filter_map(|record| record.score.as_ref()));
    let late = format!("over {SECONDS_TO_NAME_A_HANG} s");
    let headings = [
        "first right",
        "innocent",
        &late,
        "RAS right",
        "RAS innocent",
    ];
    println!(
        "{:22}{:>5}{}",
        "",
        "runs",
        headings.map(|it| format!("{it:>14}")).concat()
    );

    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for record in &records {
        kinds.entry(&record.kind).or_default().extend(&record.score);
    }
    kinds
        .iter()
        .for_each(|(kind, scores)| print_row(kind, scores));
    let with = |dues: &[Option<Due>]| {
        Vec::from_iter(all.iter().copied().filter(|it| dues.contains(&it.due())))
    };
    let faulty = with(&[Some(Due::SoonAfterIdle), Some(Due::Eventually)]);
    let healthy = with(&[None]);
    print_row("all faults to name", &faulty);
    print_row("faults left unnamed", &with(&[Some(Due::Never)]));
    print_row("all healthy", &healthy);

    let lasted = records.iter().map(|record| record.lasted).sum::<f64>() / records.len() as f64;
    println!("{} void; {lasted:.1} s a run", records.len() - all.len());
    let is_timely = |score: &Score| score.is_first_right() && !score.is_late();
    Ok(!all.is_empty()
        && count(&faulty, is_timely) * 100 >= faulty.len() * AIM_PERCENT
        && count(&healthy, Score::is_first_right) == healthy.len()
        && count(&all, Score::blames_innocent) == 0)
}
