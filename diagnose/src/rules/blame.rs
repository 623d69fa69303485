//! Helpers that start a finding for a step, and name the ranks and hosts that it blames.

use super::prelude::*;
use crate::job::ports::UsedPort;
use crate::model::ending::{gave_up, lost_peer};

impl Scope<'_> {
    /// A finding that has held since the step began.
    pub(super) fn finding(
        &self,
        rule: Rule,
        level: Level,
        ranks: impl IntoIterator<Item: AsRef<RankId>>,
    ) -> Finding {
        let finding = Finding::blaming(self.job, rule, self.step.started, ranks);
        Finding { level, ..finding }
    }

    /// A suspect that blames these ports' hosts and the ranks that use them.
    pub(super) fn suspect<'p>(&self, rule: Rule, ports: &[&'p UsedPort<'p>]) -> Finding {
        let ranks = ports.iter().flat_map(|port| &port.ranks);
        let mut finding = self.finding(rule, Level::Suspect, ranks);
        finding.since = ports
            .iter()
            .map(|it| it.since)
            .min()
            .unwrap_or(finding.since);
        finding.ports = ports.iter().map(|port| port.name.into()).collect();
        finding
    }

    /// A line for the ranks that gave up waiting, whose own errors may be all that the user has seen.
    pub(super) fn watchdog_evidence(&self) -> Option<String> {
        let line = |words, did: &dyn Fn(&Member) -> bool| {
            let ranks = Vec::from_iter(self.members.iter().filter(|it| did(it)));
            (!ranks.is_empty()).then(|| format!("then {words}: {}", self.job.rank_list(ranks)))
        };
        let aborted = line("aborted, as by a watchdog", &|it| {
            gave_up(self.job, it).is_some()
        });
        aborted.or_else(|| line("failed at the library's timeout", &lost_peer))
    }

    /// The blamed hosts or, where only some of their ranks are blamed, those.
    pub(super) fn who(&self, finding: &Finding) -> String {
        self.job.who(&finding.ranks)
    }
}

impl Finding {
    /// Adds one line for each different text, with the hosts that it holds for.
    pub(super) fn add_by_hosts<'a>(
        &mut self,
        texts: impl IntoIterator<Item = (&'a Member<'a>, String)>,
    ) {
        let texts = texts.into_iter().map(|(rank, it)| (it, rank.node.host));
        self.list(4, "such line", text::by_hosts(texts));
    }
}
