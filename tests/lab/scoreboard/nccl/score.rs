//! What counts as right where the guilty rank is known.

use std::collections::BTreeSet;

use fabwrap_testing::report::list;
use serde::{Deserialize, Serialize};

use super::ras;
use crate::driver::Outcome;
use crate::scoreboard::Timeline;

/// The default of two minutes would make runs long. A shorter one makes look-alikes harder.
pub const IDLE_SECONDS: u32 = 6;
pub const SECONDS_TO_NAME_A_HANG: u32 = IDLE_SECONDS + 10;

pub type Ranks = BTreeSet<u32>;

/// When a fault must be named.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Due {
    SoonAfterIdle,
    Eventually,
    /// These options cannot show it, so silence is right too.
    Never,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Truth {
    Healthy,
    Fault {
        rule: String,
        culprit: u32,
        /// The culprit, and the ranks from which nothing that was recorded can tell it apart.
        suspects: Ranks,
        due: Due,
    },
}

#[derive(Clone, Serialize, Deserialize)]
struct Finding {
    rule: String,
    ranks: Ranks,
}

#[derive(Serialize, Deserialize)]
pub struct Score {
    truth: Truth,
    /// Above a note: while the job ran, and in the report.
    announced: Vec<Finding>,
    reported: Vec<Finding>,
    /// From the fault to the first announcement.
    pub seconds: Option<f64>,
    has_succeeded: bool,
    named_by_ras: Ranks,
}

impl Truth {
    fn is_named_by(&self, ranks: &Ranks) -> bool {
        match self {
            Self::Healthy => ranks.is_empty(),
            Self::Fault {
                culprit, suspects, ..
            } => ranks == suspects || ranks == &Ranks::from([*culprit]),
        }
    }

    fn has_innocent(&self, ranks: &Ranks) -> bool {
        match self {
            Self::Healthy => !ranks.is_empty(),
            // A host's other rank is innocent too if it is named without the culprit.
            Self::Fault { .. } => !ranks.is_empty() && !self.is_named_by(ranks),
        }
    }

    fn accepts(&self, first: Option<&Finding>) -> bool {
        match (self, first) {
            (Self::Healthy, _) => first.is_none(),
            (Self::Fault { due, .. }, None) => *due == Due::Never,
            (Self::Fault { rule, .. }, Some(first)) => {
                first.rule == *rule && self.is_named_by(&first.ranks)
            }
        }
    }
}

fn written(ranks: &Ranks) -> String {
    Vec::from_iter(ranks.iter().map(u32::to_string)).join(",")
}

impl Score {
    pub fn of_run(truth: Truth, timeline: &Timeline, outcome: &Outcome) -> Self {
        let announced = timeline.announced.iter().map(|(_, it)| Finding {
            rule: it.blame.rule.clone(),
            ranks: it.ranks.clone(),
        });
        let report = outcome.report();
        let findings = report.list("findings").iter();
        let reported = findings
            .filter(|it| it["level"] != "note")
            .map(|it| Finding {
                rule: it["rule"].as_str().unwrap_or("").into(),
                ranks: Ranks::from_iter(
                    list(&it["ranks"])
                        .iter()
                        .filter_map(|rank| Some(rank.as_u64()? as u32)),
                ),
            });
        let first = timeline.announced.first();
        let read = |name| std::fs::read_to_string(outcome.0.join(name)).unwrap_or_default();
        Self {
            truth,
            announced: announced.collect(),
            reported: reported.collect(),
            seconds: first.and_then(|(at, _)| Some(at - timeline.injected?)),
            has_succeeded: read("status").trim() == "0",
            named_by_ras: &ras::named(&read("ras.1")) & &ras::named(&read("ras.2")),
        }
    }

    /// None for a healthy run.
    pub fn due(&self) -> Option<Due> {
        match self.truth {
            Truth::Healthy => None,
            Truth::Fault { due, .. } => Some(due),
        }
    }

    /// The first finding, both live and in the report, has the fault's rule and exactly the guilty ranks.
    /// A healthy job has none, and ends well.
    pub fn is_first_right(&self) -> bool {
        let firsts = [self.announced.first(), self.reported.first()];
        firsts.into_iter().all(|first| self.truth.accepts(first))
            && (self.due().is_some() || self.has_succeeded)
    }

    /// In any finding, at any time.
    pub fn blames_innocent(&self) -> bool {
        let mut said = self.announced.iter().chain(&self.reported);
        said.any(|finding| self.truth.has_innocent(&finding.ranks))
    }

    pub fn is_late(&self) -> bool {
        let limit = f64::from(SECONDS_TO_NAME_A_HANG);
        self.due() == Some(Due::SoonAfterIdle) && self.seconds.is_none_or(|seconds| seconds > limit)
    }

    pub fn is_flawless(&self) -> bool {
        self.is_first_right() && !self.blames_innocent() && !self.is_late()
    }

    pub fn is_ras_right(&self) -> bool {
        self.truth.is_named_by(&self.named_by_ras)
    }

    pub fn ras_blames_innocent(&self) -> bool {
        self.truth.has_innocent(&self.named_by_ras)
    }

    pub fn heading() -> String {
        format!(
            "{:7}{:32}{:>7}  {:16}",
            "", "first finding, ranks", "seconds", "RAS names"
        )
    }

    pub fn columns(&self) -> String {
        let verdict = match (
            self.is_first_right(),
            self.blames_innocent(),
            self.is_late(),
        ) {
            (false, ..) => "WRONG",
            (true, true, _) => "PARTLY",
            (true, false, true) => "LATE",
            (true, false, false) => "right",
        };
        let first = self.announced.first().or(self.reported.first());
        let first = first.map_or("none".into(), |it| {
            format!("{} {}", it.rule, written(&it.ranks))
        });
        let seconds = self.seconds.map_or("-".into(), |it| format!("{it:.1}"));
        let ras = if self.named_by_ras.is_empty() {
            "none".into()
        } else {
            written(&self.named_by_ras)
        };
        format!("{verdict:7}{first:32}{seconds:>7}  {ras:16}")
    }
}

pub fn check_scoring() {
    let fault = |due| Truth::Fault {
        rule: "gpu-stuck".into(),
        culprit: 2,
        suspects: [2, 3].into(),
        due,
    };
    let score = |truth: &Truth, said: &[(&str, &[u32])]| {
        let findings = Vec::from_iter(said.iter().map(|&(rule, ranks)| Finding {
            rule: rule.into(),
            ranks: ranks.iter().copied().collect(),
        }));
        Score {
            truth: truth.clone(),
            announced: findings.clone(),
            reported: findings,
            seconds: Some(8.0),
            has_succeeded: true,
            named_by_ras: Ranks::new(),
        }
    };
    let judge = |truth, said| {
        let score = score(truth, said);
        [score.is_first_right(), score.blames_innocent()]
    };
    let (hang, unseen) = (fault(Due::SoonAfterIdle), fault(Due::Never));
    assert_eq!(judge(&hang, &[("gpu-stuck", &[2])]), [true, false]);
    assert_eq!(judge(&hang, &[("gpu-stuck", &[2, 3])]), [true, false]);
    assert_eq!(judge(&hang, &[("gpu-stuck", &[3])]), [false, true]);
    assert_eq!(judge(&hang, &[("rank-stuck", &[2])]), [false, false]);
    assert_eq!(
        judge(&hang, &[("gpu-stuck", &[2]), ("idle-hang", &[0])]),
        [true, true]
    );
    assert_eq!(judge(&hang, &[]), [false, false]);
    assert_eq!(judge(&unseen, &[]), [true, false]);
    assert_eq!(judge(&Truth::Healthy, &[]), [true, false]);
    assert_eq!(
        judge(&Truth::Healthy, &[("idle-hang", &[0])]),
        [false, true]
    );

    let killed = Score {
        has_succeeded: false,
        ..score(&Truth::Healthy, &[])
    };
    assert!(!killed.is_first_right() && killed.is_ras_right());
    let late = Score {
        seconds: Some(16.1),
        ..score(&hang, &[("gpu-stuck", &[2])])
    };
    assert!(late.is_first_right() && !late.is_flawless() && !late.is_ras_right());
}
