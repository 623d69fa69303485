//! Decides when a hang is worth a dump. A dump takes CPU time and room in the logs, so it asks for little.

use std::collections::BTreeSet;

use fabwrap_diagnose::job::RankId;
use fabwrap_diagnose::{Effect, Finding, Job, Rule, State, idle_time, may_wait_unseen};
use fabwrap_record::log::{DumpReason, Thresholds, Time};
use fabwrap_store::backoff::Backoff;

pub struct DumpPolicy {
    backoff: Backoff,
    /// For dumps that only check whether the job waits, so that they delay no dump of a stall.
    check_backoff: Backoff,
    dumped: Option<Time>,
    /// Each new fault that stops the job gets one dump, whatever the back-off.
    causes: BTreeSet<(Rule, BTreeSet<String>)>,
    /// The last dump was of a stall that has not cleared since.
    stall_lasts: bool,
    dumped_for_the_end: bool,
}

fn is_stall(finding: &Finding) -> bool {
    // A finding with no effect of its own, such as a fault of a link or a limit, has the stall as a symptom.
    let is_stall = |it| {
        matches!(
            it,
            Effect::Stall | Effect::TcpStall | Effect::NoBuffers | Effect::Stop
        ) || !Effect::stops_job(it)
    };
    finding.is_ongoing_cause() && finding.shows().is_none_or(is_stall)
}

impl DumpPolicy {
    pub fn new(Thresholds { stall, idle }: Thresholds) -> Self {
        Self {
            backoff: Backoff::new(stall),
            check_backoff: Backoff::new(stall.min(idle / 6)),
            dumped: None,
            causes: BTreeSet::new(),
            stall_lasts: false,
            dumped_for_the_end: false,
        }
    }

    pub fn has_dumped_for_the_end(&self) -> bool {
        self.dumped_for_the_end
    }

    /// The dump to take now, if any, and the ranks that it is limited to.
    pub fn due(
        &mut self,
        job: &Job,
        findings: &[Finding],
        must_end: bool,
        now: Time,
    ) -> Option<(DumpReason, Option<BTreeSet<RankId>>)> {
        let stalls = Vec::from_iter(findings.iter().filter(|it| is_stall(it)));
        let reason = if stalls.is_empty() {
            DumpReason::Idle
        } else {
            DumpReason::Stall
        };
        self.stall_lasts &= !stalls.is_empty();
        if must_end {
            return (!std::mem::replace(&mut self.dumped_for_the_end, true))
                .then_some((reason, None));
        }
        self.dumped_for_the_end = false;
        if stalls.is_empty() && idle_time(job).is_none() {
            if !self.check_backoff.is_due(now) || !may_wait_unseen(job, self.dumped) {
                return None;
            }
            self.check_backoff.note_dump(now);
            self.dumped = Some(now);
            return Some((reason, None));
        }

        let stops_job =
            |it: &&Finding| it.stops_job && it.is_above_note() && it.state == State::Ongoing;
        let causes = findings.iter().filter(stops_job);
        let known = self.causes.len();
        self.causes
            .extend(causes.map(|finding| (finding.rule, finding.hosts.clone())));
        let is_due = self.backoff.is_due(now);
        if is_due {
            self.backoff.note_dump(now);
        } else if self.causes.len() == known {
            return None;
        }
        let of_all =
            stalls.is_empty() || (std::mem::replace(&mut self.stall_lasts, true) && is_due);
        self.dumped = of_all.then_some(now).or(self.dumped);
        let blamed = stalls.iter().flat_map(|it| it.ranks.iter().copied());
        Some((reason, (!of_all).then(|| blamed.collect())))
    }
}
