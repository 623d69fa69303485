//! The report on several runs.

use fabwrap_diagnose::text;
use itertools::Itertools;

use crate::page::Page;
use crate::page::appearance::Tone;
use crate::value::numbered;
use crate::value::runs::{HostPair, Runs};

const MOST_ROWS: usize = 40;

pub fn text(runs: &Runs) -> String {
    let mut page = Page::for_stdout();
    page.heading("host pairs");
    let pairs = runs
        .host_pairs
        .iter()
        .sorted_by_key(|it| it.hung.is_empty());
    page.lines(2, text::at_most(MOST_ROWS, "pair", pairs.map(pair_line)));
    if runs.host_pairs.is_empty() {
        page.line(2, "none is known to have worked or hung");
    }

    page.heading("what sets the hanging runs apart");
    let differences = runs.set_apart.clone();
    page.lines(2, text::at_most(MOST_ROWS, "difference", differences));
    if runs.set_apart.is_empty() {
        page.line(2, "nothing that was recorded: no library, setting, hardware or host tells runs that hung from runs that worked");
    }

    page.heading("runs");
    for (number, run) in (1..).zip(&runs.runs) {
        let folder = run.folder.as_deref().unwrap_or_default();
        let hosts = text::host_list(run.job.hosts.iter().copied());
        let outcome = &run.job.outcome;
        page.line(2, format!("{number}. {folder} on {hosts}: {outcome}"));
        for finding in run.faults() {
            page.toned(5, Tone::Of(finding.level), finding.headline());
        }
    }
    page.finish()
}

fn pair_line(pair: &HostPair) -> String {
    let outcome = |word, runs: &[usize]| {
        let numbers = runs.iter().map(|&index| index as u64 + 1).collect();
        (!runs.is_empty()).then(|| format!("{word} in {}", numbered("run", numbers)))
    };
    let outcomes = [outcome("HUNG", &pair.hung), outcome("worked", &pair.worked)];
    let outcomes = outcomes.into_iter().flatten().join("; ");
    format!("{}  {outcomes}", pair.hosts.join(" - "))
}
