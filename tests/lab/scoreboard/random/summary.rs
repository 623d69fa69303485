//! Sums up the runs of some seeds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use crate::scoreboard::results;
use crate::scoreboard::score::Score;
use crate::scoreboard::series::{self, AIM_PERCENT, read};

pub fn folder(seed: u32) -> Result<PathBuf> {
    results(&format!("seed-{seed}"))
}

/// Of the runs whose first finding is right.
fn times(scores: &[&Score]) -> String {
    let right = scores.iter().filter(|score| score.is_first_right());
    series::times(right.filter_map(|score| score.seconds).collect())
}

fn count(scores: &[&Score], is_right: fn(&Score) -> bool) -> usize {
    scores.iter().filter(|score| is_right(score)).count()
}

/// Whether the aims are met. A run that was repeated counts each time.
pub fn summary(seeds: &[u32]) -> Result<bool> {
    let mut records = Vec::new();
    for &seed in seeds {
        records.extend(read::<Score>(&folder(seed)?)?);
    }
    let scores = records.iter().filter_map(|record| record.score.as_ref());
    let (healthy, faulty): (Vec<_>, Vec<_>) = scores.partition(|score| score.faults.is_empty());
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for record in records.iter().filter(|record| record.kind != "healthy") {
        kinds
            .entry(record.kind.as_str())
            .or_default()
            .extend(&record.score);
    }
    println!(
        "{:22}{:>5}{:>13}{:>11}",
        "", "runs", "first right", "all right"
    );
    let totals = [("all faulty", faulty.clone()), ("healthy", healthy.clone())];
    for (kind, scores) in kinds.into_iter().chain(totals) {
        let [first, all] =
            [Score::is_first_right, Score::is_all_right].map(|it| count(&scores, it));
        println!(
            "{kind:22}{:5}{first:13}{all:11}  {}",
            scores.len(),
            times(&scores)
        );
    }
    let void = records.len() - healthy.len() - faulty.len();
    let lasted: f64 = records.iter().map(|record| record.lasted).sum();
    println!("{void} void; {:.1} s a run", lasted / records.len() as f64);
    Ok(void < records.len()
        && count(&faulty, Score::is_first_right) * 100 >= faulty.len() * AIM_PERCENT
        && count(&healthy, Score::is_all_right) == healthy.len())
}
