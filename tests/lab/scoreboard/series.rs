//! Each random run is written down as it ends, so that a series that is cut short can be summed up.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FILE: &str = "runs.jsonl";
pub const AIM_PERCENT: usize = 95;

#[derive(Serialize, Deserialize)]
pub struct Record<Score> {
    pub name: String,
    pub kind: String,
    pub plan: String,
    /// Seconds, with the reset.
    pub lasted: f64,
    /// None if the lab failed to carry out the plan.
    pub score: Option<Score>,
}

impl<Score: Serialize> Record<Score> {
    pub fn append(&self, folder: &Path) -> Result<()> {
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(folder.join(FILE))?;
        Ok(file.write_all((serde_json::to_string(self)? + "\n").as_bytes())?)
    }
}

pub fn read<Score: DeserializeOwned>(folder: &Path) -> Result<Vec<Record<Score>>> {
    let path = folder.join(FILE);
    let text =
        fs::read_to_string(&path).with_context(|| format!("{} has no runs", folder.display()))?;
    let records = text.lines().map(serde_json::from_str);
    records
        .collect::<Result<_, _>>()
        .with_context(|| path.display().to_string())
}

pub fn times(mut seconds: Vec<f64>) -> String {
    seconds.sort_by(f64::total_cmp);
    let Some(most) = seconds.last() else {
        return String::new();
    };
    let at = |percent: usize| seconds[(seconds.len() * percent).div_ceil(100) - 1];
    format!(
        "median {:.1} s, 90% within {:.1} s, at most {most:.1} s",
        at(50),
        at(90)
    )
}
