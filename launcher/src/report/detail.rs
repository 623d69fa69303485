//! Which details a text report gives, and about which ranks.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use fabwrap_diagnose::job::{Member, RankId};
use fabwrap_diagnose::profile::names;
use fabwrap_diagnose::{Job, text};

use super::page::fit;

/// Of a list, unless its section was asked for.
const MOST_ROWS: usize = 12;

#[derive(clap::Args, Default)]
pub struct Detail {
    /// Show all: every finding, pair, port, setting and dump
    #[arg(long, short)]
    pub verbose: bool,
    /// Show only these sections, in full
    #[arg(long = "section", value_name = "NAME", value_delimiter = ',')]
    pub sections: Vec<Section>,
    /// Show what is known of these ranks, as in 0-3,8
    #[arg(long = "rank", value_name = "LIST", value_delimiter = ',', value_parser = rank_range)]
    pub ranks: Vec<RangeInclusive<u32>>,
    /// Show what is known of the ranks on these hosts, as in 'n[1-4],gpu*'
    #[arg(long = "host", value_name = "LIST", value_parser = host_patterns)]
    pub hosts: Vec<Patterns>,
}

/// In the order in which they are printed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Section {
    /// What is wrong and what was not seen, on one screen
    Verdict,
    /// Every finding, with all its evidence
    Findings,
    /// The command, its outcome, and all that was not seen
    Job,
    /// What `fabwrap probe` measured
    Probe,
    /// RDMA and TCP pairs, worst first, and verbs calls that failed
    Pairs,
    /// Each port's link, class and counters
    Ports,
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

#[derive(Clone)]
pub struct Patterns(Vec<String>);

fn host_patterns(list: &str) -> Result<Patterns, &'static str> {
    let patterns = names::split(list).ok_or("write it like n1, 'n[1-4,7]' or 'gpu*'")?;
    Ok(Patterns(patterns))
}

fn rank_range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write it like 3 or 0-3,8"),
    }
}

/// What a section covers.
pub struct Scope {
    /// All ranks if absent.
    ranks: Option<BTreeSet<RankId>>,
    pub is_full: bool,
}

impl Scope {
    pub const BRIEF: Self = Self {
        ranks: None,
        is_full: false,
    };

    pub fn has(&self, rank: RankId) -> bool {
        self.ranks.as_ref().is_none_or(|it| it.contains(&rank))
    }

    pub fn has_any(&self, ranks: impl IntoIterator<Item = RankId>) -> bool {
        self.ranks.is_none() || ranks.into_iter().any(|rank| self.has(rank))
    }

    pub fn chosen(&self) -> Option<&BTreeSet<RankId>> {
        self.ranks.as_ref()
    }

    pub fn most_rows(&self) -> usize {
        if self.is_full { usize::MAX } else { MOST_ROWS }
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
    /// A script that asks for one rank must not be given all without a word.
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

    pub fn scope(&self, job: &Job) -> Result<Scope> {
        Ok(Scope {
            ranks: self.chooses_ranks().then(|| self.choose(job)).transpose()?,
            is_full: self.verbose || !self.sections.is_empty(),
        })
    }

    fn choose(&self, job: &Job) -> Result<BTreeSet<RankId>> {
        let seen = || match &job.ranks[..] {
            [] => "no rank was seen".into(),
            all => fit::short_lists(&format!(
                "it has {}",
                job.placed(all.iter().map(|it| it.id))
            )),
        };
        let mut chosen = BTreeSet::new();
        let mut add = |what: String, fits: &dyn Fn(&Member) -> bool| {
            let ranks = Vec::from_iter(job.ranks.iter().filter(|it| fits(it)).map(|it| it.id));
            ensure!(!ranks.is_empty(), "the job has no {what}: {}", seen());
            chosen.extend(ranks);
            Ok(())
        };
        for range in &self.ranks {
            let what = match (range.start(), range.end()) {
                (first, last) if first == last => format!("rank {first}"),
                (first, last) => format!("rank in {first}-{last}"),
            };
            add(what, &|rank| range.contains(&rank.number.0))?;
        }
        for pattern in self.hosts.iter().flat_map(|patterns| &patterns.0) {
            add(format!("host {}", text::quoted(pattern)), &|rank| {
                let host = rank.node.host;
                let short = host.split('.').next().unwrap_or(host);
                names::matches(pattern, host) || names::matches(pattern, short)
            })?;
        }
        Ok(chosen)
    }
}
