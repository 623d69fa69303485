//! The report for people: the verdict, and then the sections that were asked for.

mod binding;
pub mod check;
pub mod detail;
pub mod diff;
pub(crate) mod dump;
pub(crate) mod finding;
mod gpus;
pub mod log_root;
mod pairs;
mod ports;
pub mod probe;
mod rank;
pub mod runs;
mod time;
pub(crate) mod verdict;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use fabwrap_diagnose::Job;
use fabwrap_diagnose::text::{count, quoted};
use itertools::Itertools;

use crate::page::Page;
use crate::page::appearance::Appearance;
use crate::value::Report;
use crate::value::finding::Finding;
use crate::value::launch::ended_by_words;
use crate::value::verdict::Headline;
use detail::{Detail, Scope, Section};
use verdict::Verdict;

/// On standard error, in one write, since the job shares the stream.
pub fn announce(job: &Job, finding: &fabwrap_diagnose::Finding) {
    let mut page = Page::new(Appearance::of(&std::io::stderr()));
    finding::write_announcement(&mut page, &Finding::new(job, finding));
    let _ = std::io::stderr().write_all(page.finish().as_bytes());
}

/// The one line that a healthy job gets.
pub fn closing_line(report: &Report, folder: &Path) -> String {
    let job_summary = report.job_summary();
    let (gaps, dumps) = (job_summary.not_seen.len(), report.dumps.len());
    let folder = quoted(&folder.to_string_lossy());
    let parts = [
        Some(format!("saw {}", job_summary.seen)),
        Some(match report.headline {
            Headline::Faults { causes, suspects } => count(causes + suspects, "finding"),
            Headline::NoRanks => "no verdict".into(),
            Headline::NoFault => "no fault found".into(),
            unexplained => unexplained.to_string(),
        }),
        report.job.ended_by.map(ended_by_words),
        (dumps > 0).then(|| count(dumps, "dump")),
        (gaps > 0 && report.headline != Headline::NoRanks)
            .then(|| format!("{} not seen", count(gaps, "thing"))),
        Some(format!("fabwrap report {folder}")),
    ];
    parts.into_iter().flatten().join("; ")
}

/// What `fabwrap dump` prints. `None` if no node has answered that request.
pub fn dump_with_verdict(report: &Report, id: &str) -> Option<String> {
    let dump = report.dumps.iter().find(|it| it.id == id)?;
    let mut page = Page::for_stdout();
    Verdict::new(report).write(&mut page, None);
    dump::write_brief(&mut page, dump);
    Some(page.finish())
}

pub fn write(page: Page, report: &Report, detail: &Detail) -> Result<String> {
    use Section::*;
    let mut writer = Writer {
        page,
        report,
        verdict: verdict::Verdict::new(report),
        scope: detail.scope(report)?,
    };
    if !detail.sections.is_empty() {
        for &section in BTreeSet::from_iter(&detail.sections) {
            writer.write_or_explain(section);
        }
    } else if detail.verbose {
        writer.write_all(&[
            Findings, Job, Time, Probe, Pairs, Ports, Gpus, Binding, Settings, Ranks, Dumps,
        ]);
    } else if writer.scope.ranks.0.is_some() {
        writer.write_all(&[
            Findings, Job, Time, Pairs, Ports, Gpus, Binding, Settings, Ranks, Stacks,
        ]);
    } else {
        writer.write_default();
    }
    Ok(writer.page.finish())
}

struct Writer<'r, 'a> {
    page: Page,
    report: &'r Report<'a>,
    verdict: Verdict,
    scope: Scope,
}

impl Writer<'_, '_> {
    /// On a terminal anything more would push the verdict out of sight. A file or a pager starts at the top.
    fn write_default(&mut self) {
        use Section::*;
        let mut hint = String::from("--verbose, --section, --rank, --host");
        if let Some(first) = self.report.findings.first() {
            hint += &format!("; fabwrap explain {}", first.rule);
        }
        if self.page.appearance.terminal_rows.is_some() {
            self.verdict.write(&mut self.page, Some(&hint));
            return;
        }
        if !self.verdict.write(&mut self.page, None) {
            self.page.heading("the findings in full");
            self.verdict.write_findings(&mut self.page);
            let job = &self.verdict.job_summary;
            verdict::write_job_summary(&mut self.page, "the job in full", job);
        }
        self.write_all(&[Probe, Pairs, Binding, Settings, Stacks]);
        self.page.gap();
        self.page.line(0, format!("more: {hint}"));
    }

    fn write_all(&mut self, sections: &[Section]) {
        sections.iter().for_each(|&section| self.write(section));
    }

    /// A section that was asked for says so if it is empty.
    fn write_or_explain(&mut self, section: Section) {
        let before = self.page.written().len();
        self.write(section);
        if self.page.written().len() == before {
            self.page.heading(match section {
                Section::Probe => "this job was not a `fabwrap probe`",
                Section::Pairs => "no RDMA or TCP pair was seen",
                Section::Gpus => "no GPU was seen in use",
                Section::Ports => "no RDMA port was seen in use",
                Section::Stacks | Section::Dumps => {
                    "no dump was taken; `fabwrap dump` takes one of a running job"
                }
                _ => "no rank was seen",
            });
        }
    }

    fn write(&mut self, section: Section) {
        let (page, report, scope) = (&mut self.page, self.report, &self.scope);
        match section {
            Section::Verdict => drop(self.verdict.write(page, None)),
            Section::Findings => self.write_findings(),
            Section::Job => verdict::write_job_summary(page, "job", &self.verdict.job_summary),
            Section::Time => time::write(page, report, scope),
            Section::Probe => report
                .probes
                .iter()
                .for_each(|it| probe::write(page, it, scope)),
            Section::Pairs => pairs::write(page, report, scope),
            Section::Ports => ports::write(page, report, scope),
            Section::Gpus => gpus::write(page, report, scope),
            Section::Binding => binding::write(page, report, scope),
            Section::Settings => rank::write_settings(page, report, scope),
            Section::Ranks => rank::write_each(page, report, scope),
            Section::Stacks => dump::write_fullest(page, report, scope),
            Section::Dumps => dump::write_each(page, report, scope),
        }
    }

    fn write_findings(&mut self) {
        let (page, report) = (&mut self.page, self.report);
        let Some(chosen) = &self.scope.ranks.0 else {
            return self.verdict.write_findings(page);
        };
        let ranks = report.rank_names().filter(|it| chosen.contains(&it.0));
        let hosts = BTreeSet::from_iter(ranks.map(|it| it.2));
        let (own, others): (Vec<_>, Vec<_>) = report.findings.iter().partition(|finding| {
            let blames_host = || finding.hosts.iter().any(|it| hosts.contains(it.as_str()));
            !finding.rank_ids.is_disjoint(chosen) || (finding.rank_ids.is_empty() && blames_host())
        });
        if own.is_empty() {
            let place = report.placed(chosen.iter().copied());
            page.heading(self.scope.lists(format!("no finding blames {place}")));
        }
        finding::write_each(page, own);
        // The exit status is still the whole job's.
        if !others.is_empty() {
            let tally = finding::tally(others);
            page.gap();
            page.line(0, format!("elsewhere in the job: {tally}"));
        }
    }
}
