//! Holds a finding back until what it blames has stopped changing.
//!
//! Nodes write their logs at different moments, so a host that is cut off first shows as one pair.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fabwrap_diagnose::Rule;

const STEADY_FOR: Duration = Duration::from_secs(1);
/// A finding whose hosts or ranks keep changing must still be announced.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Steady<Blamed> {
    /// The findings of the last verdict, each with when it is due unless it has been released.
    findings: BTreeMap<(Rule, Blamed), Option<Instant>>,
    /// Since when each rule has had findings held without a break.
    held_since: BTreeMap<Rule, Instant>,
}

impl<Blamed: Ord + Clone> Steady<Blamed> {
    /// Takes a verdict, and says of each of its findings whether it is released.
    pub fn update(&mut self, verdict: &[(Rule, Blamed)], at_once: bool, now: Instant) -> Vec<bool> {
        let (mut findings, mut held_since) = (BTreeMap::new(), BTreeMap::new());
        for key @ (rule, _) in verdict {
            let since = self.held_since.get(rule).copied().unwrap_or(now);
            let due = self
                .findings
                .get(key)
                .copied()
                .unwrap_or(Some(now + STEADY_FOR));
            let due = due.filter(|&due| !at_once && now < due.min(since + LONGEST_HOLD));
            held_since.extend(due.map(|_| (*rule, since)));
            findings.insert(key.clone(), due);
        }
        *self = Self {
            findings,
            held_since,
        };
        verdict
            .iter()
            .map(|key| self.findings[key].is_none())
            .collect()
    }

    /// When the next of the held findings will have been steady.
    pub fn due(&self) -> Option<Instant> {
        self.findings.values().flatten().min().copied()
    }
}
