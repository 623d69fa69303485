//! The verdict: the findings and what was not seen, on one screen.

use fabwrap_diagnose::Level;
use fabwrap_diagnose::text::count;

use super::finding::{self, first_lines, short};
use crate::page::Page;
use crate::page::appearance::Tone;
use crate::value::Report;
use crate::value::finding::Finding;
use crate::value::verdict::{Headline, JobSummary};

/// In a brief verdict.
const RANK_GROUPS: usize = 4;

/// It owns its data, so it can outlive the job's logs.
pub struct Verdict {
    pub headline: Headline,
    unexplained: Vec<String>,
    pub findings: Vec<Finding>,
    pub job_summary: JobSummary,
}

impl Verdict {
    pub fn new(report: &Report) -> Self {
        Self {
            headline: report.headline,
            unexplained: report.unexplained(),
            findings: report.findings.clone(),
            job_summary: report.job_summary(),
        }
    }

    /// Whole if that fits a screen, and otherwise in brief. Returns whether it was whole.
    pub fn write(&self, page: &mut Page, hint: Option<&str>) -> bool {
        let appearance = page.appearance;
        let fits = |brief: Option<usize>| {
            let mut trial = Page::new(appearance);
            self.write_with(&mut trial, hint, brief);
            trial.rows() <= appearance.screen_rows()
        };
        // The brief form has fixed limits, and evidence and symptoms get the rows that are left.
        let extra_lines = (1..2 * appearance.screen_rows()).take_while(|&it| fits(Some(it)));
        let brief = (!fits(None)).then(|| extra_lines.count());
        self.write_with(page, hint, brief);
        brief.is_none()
    }

    /// Writes nothing if there is a cause or a suspect, which then comes first.
    pub fn write_headline(&self, page: &mut Page) {
        let tone = match self.headline {
            Headline::Faults { .. } => return,
            Headline::NoFault => Tone::Good,
            _ => Tone::Of(Level::Suspect),
        };
        page.gap();
        page.toned(0, tone, self.headline.to_string());
    }

    /// Every finding, whole.
    pub fn write_findings(&self, page: &mut Page) {
        self.write_headline(page);
        page.lines(2, &self.unexplained);
        finding::write_each(page, &self.findings);
    }

    fn write_with(&self, page: &mut Page, hint: Option<&str>, brief: Option<usize>) {
        if let Some(extra_lines) = brief {
            self.write_brief(page, extra_lines);
            page.heading("job");
            page.labelled("outcome", [&self.job_summary.outcome]);
            page.labelled("attempts", first_lines(&self.job_summary.attempts, 3, 1));
            page.labelled("time", &self.job_summary.shares);
            page.labelled("seen", [&self.job_summary.seen]);
            page.labelled("not seen", first_lines(&self.job_summary.not_seen, 1, 1));
        } else {
            self.write_findings(page);
            write_job_summary(page, "job", &self.job_summary);
        }
        page.labelled("more", hint);
    }

    fn write_brief(&self, page: &mut Page, extra_lines: usize) {
        self.write_headline(page);
        page.lines(2, first_lines(&self.unexplained, RANK_GROUPS, 2));
        let mut rest = self.findings.iter();
        // If no finding explains a job's trouble, its ranks' states take the place of the first note.
        if self.unexplained.is_empty()
            && let Some(best) = rest.next()
        {
            page.gap();
            finding::write_brief(page, best, extra_lines);
        }
        if let Some(next) = rest.next() {
            page.gap();
            finding::write_headline(page, next);
        }
        if rest.len() > 0 {
            let more = count(rest.len(), "more finding");
            let line = format!("and {more}: {}", finding::tally(rest));
            page.line(0, short(&line, 1));
        }
    }
}

pub fn write_job_summary(page: &mut Page, heading: &str, job: &JobSummary) {
    page.heading(heading);
    page.labelled("command", &job.command);
    page.labelled("outcome", [&job.outcome]);
    page.labelled("attempts", &job.attempts);
    page.labelled("profile", &job.profile);
    page.labelled("baseline", &job.baseline);
    page.labelled("time", &job.time);
    page.labelled("seen", [&job.seen]);
    page.labelled("not seen", &job.not_seen);
}
