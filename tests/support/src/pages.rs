//! What fabwrap shows of a job.

use std::path::Path;

use fabwrap_diagnose::text::printable;
use fabwrap_diagnose::{Job, diagnose};
use fabwrap_report::page::Page;
use fabwrap_report::page::appearance::Appearance;
use fabwrap_report::text::detail::{Detail, Section};
use fabwrap_report::value::trace::Trace;
use fabwrap_report::{Report, json, mlx5_check, prometheus, text};
use strum::IntoEnumIterator;

/// The text report, JSON, closing line, mlx5 check, metrics and trace of one job, as one text.
pub fn every_page(job: &Job) -> String {
    let diagnosis = diagnose(job);
    let report = Report::new(&diagnosis);
    let every_section = Detail {
        sections: Section::iter().collect(),
        ..Detail::default()
    };
    let narrow = Appearance {
        columns: Some(40),
        ..Appearance::default()
    };
    let pages = [
        text::write(Page::new(narrow), &report, &every_section).unwrap(),
        json::line(&report),
        printable(&text::closing_line(&report, Path::new("job"))),
        mlx5_check::page(job, &diagnosis.findings),
        prometheus::report(&report),
        json::line(&Trace::new(&report)),
    ];
    pages.concat()
}
