//! `fabwrap report`: reads job folders, and presents the verdict in the format asked for.

pub mod check;
pub mod detail;
pub mod diff;
mod dump_json;
pub mod dump_text;
mod environment;
mod exposition;
mod html;
mod json;
pub mod mlx5_check;
pub mod page;
mod placement;
mod ports_text;
pub mod probe;
pub mod prometheus;
mod runs;
mod site;
mod tcp;
pub mod text;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use fabwrap_diagnose::{Finding, Job, Logs, judge};
use fabwrap_record::log::FORMAT;

use crate::cli::{ReportFormat, ReportOptions};
use crate::folder::Reader;
use crate::site::survey;
use crate::{TROUBLE, say, yardsticks};

pub use json::notice;
pub use text::{closing_line, dump_with_verdict};

pub fn run(options: &ReportOptions) -> Result<ExitCode> {
    if let Some(listing) = survey::list(&options.folders) {
        options.detail.ensure_it_applies(false)?;
        let survey = survey::take(listing, options.since, &options.yardsticks)?;
        print(&site::report(&survey, options)?)?;
        return Ok(status(
            !survey.unreadable.is_empty(),
            survey.ranking.jobs_with_findings > 0,
        ));
    }
    ensure!(
        options.since.is_none(),
        "--since picks jobs from a log root, and none was named"
    );
    let (mut launches, troubled) = read_launches(&options.folders);
    yardsticks::for_report(
        &options.yardsticks,
        launches.iter_mut().map(|(_, logs)| logs),
    )?;
    let runs = Vec::from_iter(launches.iter().map(|(_, logs)| {
        let job = Job::new(logs);
        let findings = judge(&job);
        (job, findings)
    }));
    let folders: Vec<_> = launches
        .iter()
        .map(|(folder, _)| folder.as_path())
        .collect();
    let is_text = matches!(options.format, ReportFormat::Text);
    options
        .detail
        .ensure_it_applies(is_text && runs.len() < 2)?;
    print(&match (&runs[..], options.format) {
        ([], _) => String::new(),
        ([(job, findings)], ReportFormat::Text) => text::report(job, findings, &options.detail)?,
        ([(job, findings)], ReportFormat::Json) => page::json_text(&json::report(job, findings)),
        ([(job, findings)], ReportFormat::Html) => html::report(job, findings)?,
        ([(job, findings)], ReportFormat::Prometheus) => prometheus::report(job, findings),
        (_, ReportFormat::Html | ReportFormat::Prometheus) => bail!("this format shows one job"),
        (_, ReportFormat::Text) => runs::text(&folders, &runs),
        (_, ReportFormat::Json) => page::json_text(&runs::json(&folders, &runs)),
    })?;
    let has_findings = runs
        .iter()
        .flat_map(|(_, findings)| findings)
        .any(Finding::is_above_note);
    Ok(status(troubled, has_findings))
}

/// Joins the folders of each launch, and says whether any could not be read in full.
fn read_launches(folders: &[PathBuf]) -> (Vec<(PathBuf, Logs)>, bool) {
    let (mut launches, mut troubled) = (Vec::<(PathBuf, Logs)>::new(), false);
    for folder in folders {
        let logs = match Reader::open(folder) {
            Ok(reader) => reader.logs,
            Err(error) => {
                say(&format!("{error:#}"));
                troubled = true;
                continue;
            }
        };
        if let Some(format) = logs.format().filter(|&format| format > FORMAT) {
            say(&format!(
                "{} has format {format}, which is newer than this fabwrap's {FORMAT}; showing what can be read",
                folder.display()
            ));
            troubled = true;
        }
        match launches
            .iter_mut()
            .find(|(_, known)| known.launch_id().is_some() && known.launch_id() == logs.launch_id())
        {
            Some((_, known)) => known.join(logs),
            None => launches.push((folder.clone(), logs)),
        }
    }
    (launches, troubled)
}

/// The exit status of a command that has done its work.
pub fn status_of(findings: &[Finding]) -> ExitCode {
    status(false, findings.iter().any(Finding::is_above_note))
}

fn status(troubled: bool, has_findings: bool) -> ExitCode {
    ExitCode::from(if troubled {
        TROUBLE
    } else {
        has_findings.into()
    })
}

/// All that can be shown of one job, as one text.
#[cfg(test)]
pub fn every_page(job: &Job, findings: &[Finding]) -> String {
    let pages = [
        text::every_section(job, findings),
        json::report(job, findings).to_string(),
        fabwrap_diagnose::text::printable(&closing_line(job, findings, Path::new("job"))),
        mlx5_check::page(job, findings),
        prometheus::report(job, findings),
    ];
    pages.concat()
}

/// A run that others are compared with, and that must not be misread.
pub fn open_run(folder: &Path) -> Result<Logs> {
    let logs = Reader::open(folder)?.logs;
    if let Some(format) = logs.format().filter(|&format| format > FORMAT) {
        bail!(
            "{} has format {format}, which is newer than this fabwrap's {FORMAT}",
            folder.display()
        );
    }
    Ok(logs)
}

/// A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}
