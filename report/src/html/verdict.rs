//! The findings, and what the job was.

use std::time::{Duration, UNIX_EPOCH};

use fabwrap_diagnose::text;
use fabwrap_record::log::Time;
use minijinja::value::Serde;
use minijinja::{Value, context};

use crate::value::finding::Finding;
use crate::value::{Report, gpu};

pub fn title(report: &Report) -> String {
    let first = report.faults().next().map(|it| it.summary.clone());
    super::render::clipped(&first.unwrap_or(report.headline.to_string()), 200)
}

/// For both sections.
pub fn facts(report: &Report) -> Value {
    let job = &report.job;
    let findings = report.findings.iter().map(|it| finding(report, it));
    let mut headline = report.headline.to_string();
    headline[..1].make_ascii_uppercase();
    context! {
        headline,
        unexplained => report.unexplained(),
        findings => Value::from_iter(findings),
        id => job.ids.id,
        started => date(job.origin),
        hosts => text::host_list(job.hosts.iter().copied()),
        gpus => gpu::kinds(report.gpus.iter().filter(|it| it.is_in_use)),
        job => Serde(report.job_summary()),
    }
}

fn finding(report: &Report, it: &Finding) -> Value {
    context! {
        place => it.place(),
        port_lines => it.port_lines(),
        onset => report.job.age(it.since),
        date => date(it.since),
        advice => &it.advice,
        profile_advice => it.profile_advice.as_deref(),
        symptoms => Value::from_iter(it.symptoms.iter().map(|it| finding(report, it))),
        ..Value::from(Serde(it))
    }
}

/// As in `2027-01-15 08:00:00 UTC`. `None` for a time that no clock gives.
pub fn date(time: Time) -> Option<String> {
    const YEAR_10000: u64 = 253_402_300_800_000;
    let time = Some(time.0).filter(|time| (1..YEAR_10000).contains(time))?;
    let words = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time));
    Some(words.to_string().replace('T', " ").replace('Z', " UTC"))
}
