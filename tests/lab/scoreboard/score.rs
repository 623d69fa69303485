//! What counts as right, for every kind of evidence.

use std::path::Path;

use fabwrap_diagnose::text;
pub use fabwrap_testing::jobs::expectation::{Blame, Expectation};
use fabwrap_testing::report::{Report, list};
use serde::{Deserialize, Serialize};

use super::Timeline;

#[derive(Serialize, Deserialize)]
pub struct Score {
    pub faults: Vec<Blame>,
    /// What the user was told while the job ran, and what the report says afterwards.
    pub announced: Vec<Blame>,
    pub reported: Vec<Blame>,
    /// From the fault to the first announcement.
    pub seconds: Option<f64>,
}

impl Score {
    pub fn new(expectation: &Expectation, timeline: &Timeline, reported: Vec<Blame>) -> Self {
        let seconds = timeline.announced.first().and_then(|(at, first)| {
            let injected = timeline
                .injected
                .filter(|_| !expectation.standing.contains(&first.blame));
            Some(at - injected.or(timeline.launched)?)
        });
        Self {
            faults: expectation.faults.clone(),
            announced: timeline
                .announced
                .iter()
                .map(|(_, it)| it.blame.clone())
                .collect(),
            reported,
            seconds,
        }
    }

    /// Of a real run, whose job folder is `job` in `folder`.
    pub fn of_run(expectation: &Expectation, timeline: &Timeline, folder: &Path) -> Self {
        let report = Report::of(&[folder.join("job")]);
        let findings = report
            .list("findings")
            .iter()
            .filter(|it| it["level"] != "note");
        let reported = findings.map(|finding| {
            let hosts = list(&finding["hosts"])
                .iter()
                .filter_map(|host| host.as_str());
            Blame::new(
                finding["rule"].as_str().unwrap_or(""),
                &text::host_list(hosts),
            )
        });
        Self::new(expectation, timeline, reported.collect())
    }

    pub fn first(&self) -> Option<&Blame> {
        self.announced.first().or(self.reported.first())
    }

    /// The first finding, both live and in the report, is a fault's rule with exactly its hosts.
    /// Without a fault there is no finding.
    pub fn is_first_right(&self) -> bool {
        [&self.announced, &self.reported]
            .iter()
            .all(|findings| match findings.first() {
                Some(first) => self.faults.contains(first),
                None => self.faults.is_empty(),
            })
    }

    /// Also, every fault is reported, and nothing else was ever said.
    pub fn is_all_right(&self) -> bool {
        self.is_first_right()
            && self
                .faults
                .iter()
                .all(|fault| self.reported.contains(fault))
            && self.strays().next().is_none()
    }

    fn strays(&self) -> impl Iterator<Item = &Blame> {
        let said = self.announced.iter().chain(&self.reported);
        said.filter(|blame| !self.faults.contains(blame))
    }

    /// The columns that all modes print.
    pub fn columns(&self) -> String {
        let first = self.first();
        let hosts = match first {
            None => "-",
            Some(first) if self.faults.iter().any(|fault| fault.hosts == first.hosts) => "exact",
            Some(_) => "other",
        };
        let verdict = match (self.is_all_right(), self.is_first_right()) {
            (true, _) => "right",
            (false, true) => "PARTLY",
            (false, false) => "WRONG",
        };
        let seconds = self
            .seconds
            .map_or("-".into(), |seconds| format!("{seconds:.1}"));
        let first = first.map_or("none".into(), Blame::to_string);
        format!("{verdict:7}{first:30}{hosts:6}{seconds:>7}")
    }

    pub fn heading() -> String {
        format!(
            "{:7}{:30}{:6}{:>7}",
            "", "first finding", "hosts", "seconds"
        )
    }

    /// For one that is not all right.
    pub fn details(&self) -> String {
        let [faults, announced, reported] = [&self.faults, &self.announced, &self.reported]
            .map(|all| Vec::from_iter(all.iter().map(Blame::to_string)).join("; "));
        format!("    expected: {faults}\n    announced: {announced}\n    reported: {reported}")
    }
}

pub fn check_scoring() {
    let [cut, host, drift] = [
        ("stalled-pair", "n[1-2]"),
        ("stalled-pair", "n1"),
        ("env-drift", "n3"),
    ]
    .map(|(rule, hosts)| Blame::new(rule, hosts));
    let judge = |faults: &[&Blame], announced: &[&Blame], reported: &[&Blame]| {
        let [faults, announced, reported] =
            [faults, announced, reported].map(|all| all.iter().copied().cloned().collect());
        let score = Score {
            faults,
            announced,
            reported,
            seconds: None,
        };
        [score.is_first_right(), score.is_all_right()]
    };
    assert_eq!(judge(&[], &[], &[]), [true, true]);
    assert_eq!(judge(&[], &[&cut], &[]), [false, false]);
    assert_eq!(judge(&[&cut], &[], &[&cut]), [false, false]);
    assert_eq!(judge(&[&host], &[&cut, &host], &[&host]), [false, false]);
    assert_eq!(judge(&[&cut], &[&cut, &drift], &[&cut]), [true, false]);
    assert_eq!(judge(&[&cut, &drift], &[&drift], &[&drift]), [true, false]);
    assert_eq!(
        judge(&[&cut, &drift], &[&drift, &cut], &[&cut, &drift]),
        [true, true]
    );
}
