//! Which details a text report gives, and about which ranks.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use fabwrap_diagnose::job::RankId;
use fabwrap_diagnose::text;
use fabwrap_record::host_list;
use strum::{EnumIter, EnumMessage, EnumString, IntoStaticStr};

use crate::page::fit;
use crate::value::Report;
use crate::value::selection::Selection;

/// Of a list, unless its section was asked for.
pub(super) const MOST_ROWS: usize = 12;

#[derive(Default)]
pub struct Detail {
    pub verbose: bool,
    /// If there are any, only these are shown, and in full.
    pub sections: Vec<Section>,
    pub ranks: Vec<RangeInclusive<u32>>,
    /// Patterns of their names.
    pub hosts: Vec<String>,
}

/// In the order in which they are printed. Their comments are the command line's help.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumIter, EnumMessage, EnumString, IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Section {
    /// What is wrong and what was not seen, on one screen
    Verdict,
    /// Every finding, with all its evidence
    Findings,
    /// The command, its outcome, and all that was not seen
    Job,
    /// Where the time went: by call, over the steps, and for each rank
    Time,
    /// What `fabwrap probe` measured
    Probe,
    /// RDMA and TCP pairs, worst first, and verbs calls that failed
    Pairs,
    /// Each port's link, class and counters
    Ports,
    /// Each GPU's ranks, links, clock and errors
    Gpus,
    /// The CPUs of each kind of node and its ranks
    Binding,
    /// How the ranks differ, and the settings that they share
    Settings,
    /// Each rank's command, limits, settings and libraries
    Ranks,
    /// The calls and merged stacks of the fullest dump
    Stacks,
    /// Every dump, with all threads, queue pairs and counters
    Dumps,
}

/// What a section covers.
#[derive(Default)]
pub(super) struct Scope {
    pub ranks: Selection,
    pub is_full: bool,
}

impl Scope {
    /// `limit`, unless it is full.
    pub fn most(&self, limit: usize) -> usize {
        if self.is_full { usize::MAX } else { limit }
    }

    /// As many of the lines as it has room for, and the number of the rest.
    pub fn rows(&self, noun: &str, lines: impl IntoIterator<Item = String>) -> Vec<String> {
        let lines = text::at_most(self.most(MOST_ROWS), noun, lines);
        lines.into_iter().map(|line| self.lists(line)).collect()
    }

    /// Unless it is full, long lists of hosts and ranks keep only their start.
    pub fn lists(&self, line: String) -> String {
        if self.is_full {
            line
        } else {
            fit::short_lists(&line)
        }
    }
}

impl Detail {
    /// A script that asks for one rank must not silently get all of them.
    pub fn ensure_it_applies(&self, is_text_on_one_job: bool) -> Result<()> {
        let narrows = !self.sections.is_empty() || self.chooses_ranks();
        ensure!(
            is_text_on_one_job || !narrows,
            "--section, --rank and --host are for the text report on one job"
        );
        Ok(())
    }

    fn chooses_ranks(&self) -> bool {
        !self.ranks.is_empty() || !self.hosts.is_empty()
    }

    pub(super) fn scope(&self, report: &Report) -> Result<Scope> {
        let chosen = self.chooses_ranks().then(|| self.choose(report));
        Ok(Scope {
            ranks: Selection(chosen.transpose()?),
            is_full: self.verbose || !self.sections.is_empty(),
        })
    }

    fn choose(&self, report: &Report) -> Result<BTreeSet<RankId>> {
        let all = report.rank_names();
        let places = || fit::short_lists(&report.placed(all.clone().map(|it| it.0)));
        let seen = || match report.coverage.ranks_seen {
            0 => "no rank was seen".into(),
            _ => format!("it has {}", places()),
        };
        let mut chosen = BTreeSet::new();
        let mut add = |what: String, fits: &dyn Fn(u32, &str) -> bool| {
            let ranks = Vec::from_iter(all.clone().filter(|it| fits(it.1.0, it.2)).map(|it| it.0));
            ensure!(!ranks.is_empty(), "the job has no {what}: {}", seen());
            chosen.extend(ranks);
            Ok(())
        };
        for range in &self.ranks {
            let what = match (range.start(), range.end()) {
                (first, last) if first == last => format!("rank {first}"),
                (first, last) => format!("rank in {first}-{last}"),
            };
            add(what, &|rank, _| range.contains(&rank))?;
        }
        for pattern in &self.hosts {
            add(format!("host {}", text::quoted(pattern)), &|_, host| {
                let short = host.split('.').next().unwrap_or(host);
                host_list::matches(pattern, host) || host_list::matches(pattern, short)
            })?;
        }
        Ok(chosen)
    }
}
