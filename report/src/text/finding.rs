//! One finding as text, whole or brief.

use std::iter::once;

use fabwrap_diagnose::text::{self, printable};
use itertools::Itertools;

use crate::page::appearance::{COLUMNS, Tone};
use crate::page::{Page, fit};
use crate::value::finding::Finding;

/// What a row of 80 columns holds beside a label.
const ROW: usize = 60;
/// The limits of a brief finding.
const ADVICE_ROWS: usize = 3;
const PROFILE_ADVICE: usize = 50;
const LONGEST_COMMAND: usize = 148;

/// Each after an empty line, with all its evidence and that of its symptoms.
pub fn write_each<'f>(page: &mut Page, findings: impl IntoIterator<Item = &'f Finding>) {
    for finding in findings {
        let mut symptoms = Vec::new();
        for it in &finding.symptoms {
            symptoms.push(format!("{}: {}", it.rule, it.summary));
            symptoms.extend(it.evidence.iter().map(|line| format!("  {line}")));
        }
        page.gap();
        write(page, finding.headline(), finding.place(), finding, symptoms);
    }
}

/// For the job's own output.
pub fn write_announcement(page: &mut Page, finding: &Finding) {
    let head = format!("fabwrap: {}", finding.headline());
    write(page, head, finding.place(), finding, symptom_lines(finding));
}

/// `extra_lines` go to symptoms and evidence alternately. Each other part has a fixed limit.
pub fn write_brief(page: &mut Page, finding: &Finding, extra_lines: usize) {
    let mut brief = finding.clone();
    brief.evidence = first_lines(&finding.evidence, 1 + extra_lines / 2, 3);
    let symptoms = first_lines(&symptom_lines(finding), 1 + extra_lines.div_ceil(2), 2);
    brief.profile_advice = brief.profile_advice.map(|it| cut(&it, PROFILE_ADVICE));
    let advice_rows = ADVICE_ROWS - usize::from(brief.profile_advice.is_some());
    brief.advice = short(&finding.advice, advice_rows);
    // A truncated command would drain only some of the hosts.
    let too_long = brief.command.take_if(|it| it.len() > LONGEST_COMMAND);
    if too_long.is_some() {
        brief.advice += ": a long command, which --section findings has";
    }
    let place = finding.place().map(|it| short(&it, 1));
    write(page, short(&finding.headline(), 2), place, &brief, symptoms);
}

/// One for each, and those without evidence last. A single line of evidence says more than the summary.
fn symptom_lines(finding: &Finding) -> Vec<String> {
    let mut symptoms = Vec::from_iter(&finding.symptoms);
    symptoms.sort_by_key(|it| it.evidence.is_empty());
    Vec::from_iter(symptoms.into_iter().map(|it| match &it.evidence[..] {
        [only] => format!("{}: {only}", it.rule),
        _ => format!("{}: {}", it.rule, it.summary),
    }))
}

/// On one row.
pub fn write_headline(page: &mut Page, finding: &Finding) {
    let headline = cut(&finding.headline(), COLUMNS);
    page.toned(0, Tone::Of(finding.level), headline);
}

fn write(
    page: &mut Page,
    headline: String,
    place: Option<String>,
    finding: &Finding,
    symptoms: Vec<String>,
) {
    page.toned(0, Tone::Of(finding.level), headline);
    page.labelled("where", place);
    page.labelled("evidence", &finding.evidence);
    page.labelled("symptoms", symptoms);
    let profile = finding.profile_advice.as_ref();
    let profile = profile.map(|it| format!("the profile says: {it}"));
    let own = match &finding.command {
        Some(command) if page.appearance.columns.is_some() => {
            page.labelled("fix", [format!("{}:", finding.advice)]);
            page.command(command);
            return page.labelled("", profile);
        }
        Some(command) => format!("{}: {command}", finding.advice),
        None => finding.advice.clone(),
    };
    page.labelled("fix", [once(own).chain(profile).join("; ")]);
}

/// Cut to about so many rows.
pub fn short(line: &str, rows: usize) -> String {
    cut(line, rows * ROW)
}

fn cut(line: &str, columns: usize) -> String {
    fit::clipped(&fit::short_lists(&printable(line)), columns)
}

/// The first `most`, each cut to so many rows. The last of them counts the rest.
pub fn first_lines(lines: &[String], most: usize, rows: usize) -> Vec<String> {
    let mut kept = Vec::from_iter(lines.iter().take(most).map(|it| short(it, rows)));
    if let Some(last) = kept.last_mut().filter(|_| lines.len() > most) {
        let rest = format!(" (and {} more)", lines.len() - most);
        *last = fit::clipped(last, rows * ROW - rest.len()) + &rest;
    }
    kept
}

/// As in `30 slow-pair, 1 link-errors`, with the best first.
pub fn tally<'f>(findings: impl IntoIterator<Item = &'f Finding>) -> String {
    let rules = findings.into_iter().map(|it| it.rule).collect_vec();
    let numbers = rules.iter().counts();
    let line = |rule| format!("{} {rule}", text::thousands(numbers[&rule] as u64));
    text::at_most(4, "rule", rules.iter().unique().map(line)).join(", ")
}
