//! Scores the rows on simulated logs.

use fabwrap_diagnose::{Job, judge, text};
use fabwrap_testing::jobs::rows::SECONDS_WATCHED;
pub use fabwrap_testing::jobs::rows::{Row, rows};

use super::Timeline;
use super::score::{Blame, Score};
use super::timeline::Announcement;

/// Lets the logs' clock run on, and judges at each second as the wrapper would.
pub fn score(mut row: Row) -> Score {
    let mut timeline = Timeline {
        launched: Some(0.0),
        ..Timeline::default()
    };
    let (began, mut reported) = (row.job.seconds(), Vec::new());
    for second in 0..SECONDS_WATCHED {
        let findings = judge(&Job::new(&row.job.at(began + second).logs));
        // That rule gives nothing but notes.
        let said = findings
            .iter()
            .filter(|it| it.is_above_note() || it.rule.id() == "unobserved-transport");
        let said: Vec<_> = said
            .map(|it| {
                Blame::new(
                    it.rule.id(),
                    &text::host_list(it.hosts.iter().map(String::as_str)),
                )
            })
            .collect();
        let news = said.iter().filter(|blame| !reported.contains(*blame));
        // The board scores hosts alone.
        let news = news.map(|blame| Announcement {
            blame: blame.clone(),
            ranks: [].into(),
        });
        timeline
            .announced
            .extend(news.map(|it| (second as f64, it)));
        reported = said;
    }
    Score::new(&row.expectation, &timeline, reported)
}
