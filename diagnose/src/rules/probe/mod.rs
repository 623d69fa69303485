//! What only `fabwrap probe` finds. Its stalled and slow pairs are judged with all other links.

mod congestion;
mod hosts;
mod pairs;

use super::places::blame_testers;
use super::prelude::*;
use crate::model::link::probe::finished;
use crate::probe::ProbeLog;

pub const CHECK: Check = Check::job(&[], judge);

fn judge(model: &Model) -> Vec<Finding> {
    let (job, mut findings) = (model.job, Vec::new());
    for links in model.networks().filter(|it| it[0].transport().is_test) {
        findings.extend(pairs::judge(job, links));
    }
    for (log, step) in finished(job) {
        let run = Run { job, log, step };
        findings.extend(hosts::judge(&run));
        findings.extend(congestion::judge(&run));
    }
    findings
}

/// One run, with the step that its ranks were seen in.
struct Run<'a> {
    job: &'a Job<'a>,
    log: &'a ProbeLog,
    step: Option<usize>,
}

impl Run<'_> {
    /// A cause that blames these hosts. The caller adds the summary, evidence and fix.
    fn blaming<'h>(&self, rule: Rule, hosts: impl IntoIterator<Item = &'h str>) -> Finding {
        let mut finding = Finding::blaming(self.job, rule, self.log.began, NO_RANKS);
        finding.rule.source = Signal::Probe;
        (finding.step, finding.hosts) = (self.step, hosts.into_iter().map(String::from).collect());
        blame_testers(self.job, &mut finding);
        finding
    }
}
