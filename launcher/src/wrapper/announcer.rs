//! Announces each finding once, on standard error and to `--on-finding`, when it has been steady.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Instant;

use fabwrap_diagnose::job::RankId;
use fabwrap_diagnose::{Effect, Finding, Job, Level, Rule, State, text};
use fabwrap_record::host_list;
use fabwrap_record::log::Rank;
use fabwrap_report as report;

use super::on_finding::OnFinding;
use super::steady::Steady;
use crate::output::say;

/// A fault that comes and goes must not flood the job's output.
const MOST_REPEATS: u32 = 3;

pub struct Announcer {
    history: History,
    on_finding: Option<OnFinding>,
    /// Where no closing line will name the folder, the first finding does.
    folder_to_name: Option<PathBuf>,
}

impl Announcer {
    pub fn new(on_finding: Option<OnFinding>, folder_to_name: Option<PathBuf>) -> Self {
        Self {
            history: History::default(),
            on_finding,
            folder_to_name,
        }
    }

    /// When the job must be judged again for a finding that is held back.
    pub fn due(&self) -> Option<Instant> {
        self.history.steady.due()
    }

    /// Of a job that `is_ending`, findings need not be steady.
    pub fn announce(&mut self, job: &Job, findings: &[Finding], is_dumping: bool, is_ending: bool) {
        let findings = Vec::from_iter(findings.iter().filter(|it| it.is_above_note()));
        let candidates = Vec::from_iter(findings.iter().map(|it| Candidate::of(job, it)));
        let changes = self
            .history
            .update(&candidates, is_dumping, is_ending, Instant::now());
        for index in changes.new {
            report::text::announce(job, findings[index]);
            if let Some(folder) = self.folder_to_name.take() {
                let folder = text::quoted(&folder.to_string_lossy());
                say(&format!("for more: fabwrap report {folder}"));
            }
        }
        for Key { rule, hosts, .. } in changes.cleared {
            let hosts = host_list::fold(hosts.iter().map(String::as_str));
            let on = if hosts.is_empty() { "" } else { " on " };
            say(&format!("{}{on}{hosts} no longer holds", rule.id()));
        }
        if let Some(on_finding) = &mut self.on_finding {
            on_finding.deliver(job, findings.into_iter().zip(changes.is_ready));
        }
    }

    pub fn finish(mut self, job: &Job, findings: &[Finding]) {
        self.announce(job, findings, false, true);
        if let Some(on_finding) = self.on_finding {
            on_finding.finish();
        }
    }
}

/// A finding is announced again when any of these changes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    rule: Rule,
    hosts: BTreeSet<String>,
    level: Level,
    state: State,
    /// Tells apart findings that are alike in the rest.
    serial: usize,
}

/// All of a finding that decides when it is announced.
struct Candidate {
    key: Key,
    ranks: BTreeSet<Rank>,
    /// It will quote source lines once the dump that is under way is done.
    awaits_dump: bool,
}

impl Candidate {
    fn of(job: &Job, finding: &Finding) -> Self {
        let key = Key {
            rule: finding.rule,
            hosts: finding.hosts.clone(),
            level: finding.level,
            state: finding.state,
            serial: 0,
        };
        // By number, since an id holds for one verdict only.
        let ranks = finding.ranks.iter().map(|&id| job[id].number).collect();
        // A dump can take seconds, so other findings wait for it only if they will gain a Python line.
        let runs_python = |&rank: &RankId| job[rank].program().starts_with("python");
        let awaits_dump = match finding.shows() {
            Some(Effect::Deadlock) => true,
            Some(Effect::Absence | Effect::Block | Effect::Stop) => {
                finding.ranks.iter().any(runs_python)
            }
            _ => false,
        };
        Self {
            key,
            ranks,
            awaits_dump,
        }
    }
}

#[derive(Default)]
struct History {
    steady: Steady<(BTreeSet<String>, BTreeSet<Rank>)>,
    /// Announced, and not yet withdrawn.
    announced: BTreeSet<Key>,
    times: BTreeMap<Key, u32>,
}

#[derive(Default)]
struct Changes {
    /// Of each candidate.
    is_ready: Vec<bool>,
    /// Indices of the candidates to announce.
    new: Vec<usize>,
    cleared: Vec<Key>,
}

impl History {
    fn update(
        &mut self,
        candidates: &[Candidate],
        is_dumping: bool,
        is_ending: bool,
        now: Instant,
    ) -> Changes {
        let blame = |it: &Candidate| (it.key.rule, (it.key.hosts.clone(), it.ranks.clone()));
        let is_steady = self.steady.update(
            &Vec::from_iter(candidates.iter().map(blame)),
            is_ending,
            now,
        );

        let (mut changes, mut before) = (Changes::default(), std::mem::take(&mut self.announced));
        let mut held_hosts = BTreeSet::new();
        for (index, candidate) in candidates.iter().enumerate() {
            let is_ready = is_steady[index] && !(is_dumping && candidate.awaits_dump);
            changes.is_ready.push(is_ready);
            let mut key = candidate.key.clone();
            while self.announced.contains(&key) {
                key.serial += 1;
            }
            if !before.remove(&key) {
                if !is_ready {
                    held_hosts.extend(key.hosts);
                    continue;
                }
                let times = self.times.entry(key.clone()).or_default();
                *times += 1;
                changes
                    .new
                    .extend((*times <= MOST_REPEATS).then_some(index));
            }
            self.announced.insert(key);
        }

        // A finding that a held one may replace is not withdrawn until that one is announced or gone.
        let (undecided, gone): (Vec<_>, Vec<_>) = before
            .into_iter()
            .partition(|key| !key.hosts.is_disjoint(&held_hosts));
        let is_replaced = |key: &Key| {
            self.announced
                .iter()
                .any(|it| !it.hosts.is_disjoint(&key.hosts))
        };
        changes.cleared = Vec::from_iter(gone.into_iter().filter(|key| {
            key.state == State::Ongoing && !is_replaced(key) && self.times[key] <= MOST_REPEATS
        }));
        self.announced.extend(undecided);
        changes
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Drives a history's clock. A verdict is written as `n1,n2 n3`: the hosts of each finding.
    struct Run {
        history: History,
        start: Instant,
        awaits_dump: bool,
        ranks: BTreeSet<Rank>,
        is_dumping: bool,
        is_ending: bool,
    }

    impl Run {
        fn new() -> Self {
            Self {
                history: History::default(),
                start: Instant::now(),
                awaits_dump: false,
                ranks: BTreeSet::new(),
                is_dumping: false,
                is_ending: false,
            }
        }

        fn changes(&mut self, milliseconds: u64, verdict: &str) -> Changes {
            let candidates = Vec::from_iter(verdict.split_whitespace().map(|hosts| Candidate {
                key: Key {
                    rule: Rule::all().next().unwrap(),
                    hosts: hosts.split(',').map(String::from).collect(),
                    level: Level::Cause,
                    state: State::Ongoing,
                    serial: 0,
                },
                ranks: self.ranks.clone(),
                awaits_dump: self.awaits_dump,
            }));
            let now = self.start + Duration::from_millis(milliseconds);
            self.history
                .update(&candidates, self.is_dumping, self.is_ending, now)
        }

        /// Returns what is announced, with `-` in front of what no longer holds.
        fn at(&mut self, milliseconds: u64, verdict: &str) -> String {
            let (changes, findings) = (
                self.changes(milliseconds, verdict),
                Vec::from_iter(verdict.split(' ')),
            );
            let new = changes.new.iter().map(|&index| findings[index].into());
            let cleared = changes
                .cleared
                .into_iter()
                .map(|key| format!("-{}", Vec::from_iter(key.hosts).join(",")));
            Vec::from_iter(new.chain(cleared)).join(" ")
        }

        fn due(&self) -> Option<u128> {
            Some((self.history.steady.due()? - self.start).as_millis())
        }
    }

    #[test]
    fn a_host_that_is_cut_off_is_not_first_blamed_as_a_pair() {
        let mut run = Run::new();
        assert_eq!(run.at(0, "n1,n2"), "");
        assert_eq!(run.at(750, "n2"), "");
        assert_eq!(run.due(), Some(1750));
        assert_eq!(run.changes(1500, "n2").is_ready, [false]);
        assert_eq!(run.at(1750, "n2"), "n2");
        assert_eq!(run.due(), None);
        assert_eq!(run.changes(2000, "n2").is_ready, [true]);
        assert_eq!(run.at(3000, "n2"), "");
        assert_eq!(run.at(4000, ""), "-n2");
    }

    #[test]
    fn each_finding_has_its_own_second_which_other_ranks_start_anew() {
        let mut run = Run::new();
        run.at(0, "n1");
        run.at(500, "n1 n2");
        assert_eq!(run.at(1000, "n1 n2"), "n1");
        run.ranks.insert(Rank(0));
        assert_eq!(run.at(1500, "n1 n2"), "");
        assert_eq!(run.at(2500, "n1 n2"), "n2");
    }

    #[test]
    fn what_holds_at_the_end_is_announced_at_once_and_only_once() {
        let mut run = Run::new();
        run.at(0, "n1");
        run.is_ending = true;
        assert_eq!(run.at(1, "n1 n2"), "n1 n2");
        run.is_ending = false;
        assert_eq!((run.at(2, "n1 n2"), run.due()), (String::new(), None));
    }

    #[test]
    fn a_finding_is_not_withdrawn_while_its_successor_is_held() {
        for (then, announced) in [("n2", "n2"), ("n1,n2", ""), ("", "-n1,n2")] {
            let mut run = Run::new();
            run.at(0, "n1,n2");
            assert_eq!(run.at(1000, "n1,n2"), "n1,n2");
            assert_eq!(run.at(2000, "n2"), "");
            assert_eq!(run.at(3000, then), announced);
        }
    }

    #[test]
    fn a_blame_that_never_settles_is_announced_after_ten_seconds() {
        let mut run = Run::new();
        let is_heard = |step: &u64| !run.at(step * 500, &format!("n0,n{step}")).is_empty();
        assert_eq!(Vec::from_iter((0..50).filter(is_heard)), [20, 41]);
    }

    #[test]
    fn a_steady_finding_waits_for_the_dump_that_it_will_quote() {
        let mut run = Run::new();
        (run.awaits_dump, run.is_dumping) = (true, true);
        assert_eq!([run.at(0, "n1"), run.at(2000, "n1")], ["", ""]);
        run.is_dumping = false;
        assert_eq!(run.at(2250, "n1"), "n1");
    }
}
