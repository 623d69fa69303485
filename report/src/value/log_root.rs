//! What the jobs of a log root add up to: whom they blame, and what their faults have cost.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use fabwrap_diagnose::text::{count, thousands};
use fabwrap_record::log::Time;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::SCHEMA;
use super::gpu::GpuId;
use super::losses::{Loss, Losses, hours};
use super::port::PortId;
use super::relapses::Relapse;
use super::survey::{Blame, Survey, least_share};
use super::unrecorded::{Accounting, Unrecorded};

/// What `--since` names, with the jobs of the equal period before it.
pub struct Period {
    pub from: Time,
    pub until: Time,
    pub before: Survey,
}

/// `fabwrap report` on a log root. Its lists have the worst first.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "log_root")]
pub struct LogRoot<'a> {
    #[schemars(extend("const" = SCHEMA))]
    schema: u32,
    #[serde(flatten)]
    pub totals: Totals<'a>,
    pub jobs_without_ranks: usize,
    pub hosts_seen: usize,
    pub users_seen: usize,
    pub hosts: Vec<Blamed<'a, OneHost<'a>>>,
    pub ports: Vec<Blamed<'a, PortId>>,
    pub gpus: Vec<Blamed<'a, GpuId>>,
    pub pairs: Vec<Blamed<'a, TwoHosts<'a>>>,
    /// Hosts that were blamed again after a day or more in which they ran jobs without blame.
    pub relapses: Vec<Relapse<'a>>,
    /// Those with a finding above a note.
    pub users: Vec<User>,
    /// With `--since`, the period of the same length before.
    pub before: Option<Totals<'a>>,
    pub slurm: Unrecorded,
    pub unreadable: Vec<Unreadable<'a>>,
    #[serde(skip)]
    pub period: Option<[Time; 2]>,
}

#[derive(Serialize, JsonSchema)]
pub struct Totals<'a> {
    pub jobs: usize,
    pub jobs_with_findings: usize,
    /// Those with a finding of the domain `node` or `fabric`.
    pub jobs_with_cluster_faults: usize,
    pub hosts_blamed: usize,
    pub users_affected: usize,
    /// The jobs with a finding above a note, by rule.
    pub rules: &'a BTreeMap<&'static str, usize>,
    /// In which ranks ran. An hour of a host counts once, however many jobs shared it.
    pub node_hours: f64,
    /// Those of the steps that a finding stopped.
    pub node_hours_lost: f64,
    /// The same by cause.
    pub losses: Vec<Loss>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct User {
    pub uid: u32,
    pub jobs: usize,
    pub jobs_with_findings: usize,
    pub jobs_with_cluster_faults: usize,
    pub node_hours_lost: f64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Blamed{Place}")]
pub struct Blamed<'a, Place> {
    #[serde(flatten)]
    pub place: Place,
    /// The jobs that blamed it.
    pub blamed: usize,
    /// With `--since`, those that did in the period before, if that has any job.
    pub blamed_before: Option<usize>,
    /// The jobs that it took part in.
    pub jobs: usize,
    /// Of the jobs that blamed it.
    pub users: usize,
    pub rules: BTreeMap<&'static str, usize>,
    /// The start of the latest such job.
    pub latest: Time,
    folders: Vec<Cow<'a, str>>,
    #[serde(skip)]
    pub latest_folder: Cow<'a, str>,
}

#[derive(Serialize, JsonSchema)]
pub struct OneHost<'a> {
    pub host: &'a str,
}

#[derive(Serialize, JsonSchema)]
pub struct TwoHosts<'a> {
    pub hosts: &'a [String; 2],
}

#[derive(Serialize, JsonSchema)]
pub struct Unreadable<'a> {
    pub folder: Cow<'a, str>,
    pub reason: &'a str,
}

impl<'a> LogRoot<'a> {
    /// `accounting` is that of the survey's period, or why there is none.
    pub fn new(
        survey: &'a Survey,
        period: Option<&'a Period>,
        accounting: Result<Accounting, String>,
    ) -> Self {
        let before = period.map(|it| &it.before);
        let host = |host: &'a String| (OneHost { host }, survey.jobs_of_hosts[host].len());
        let port = |port: &PortId| (port.clone(), survey.jobs_of_ports[port]);
        let gpu = |gpu: &GpuId| (gpu.clone(), survey.jobs_of_gpus[gpu]);
        let pair = |hosts| (TwoHosts { hosts }, survey.jobs_of_pair(hosts));
        let unreadable = survey.unreadable.iter();
        let unreadable = unreadable.map(|(folder, reason)| Unreadable {
            folder: folder.to_string_lossy(),
            reason,
        });
        let (totals, users) = add_up(survey);
        Self {
            schema: SCHEMA,
            totals,
            jobs_without_ranks: survey.jobs_without_ranks,
            hosts_seen: survey.jobs_of_hosts.len(),
            users_seen: survey.jobs.iter().unique_by(|it| it.user).count(),
            hosts: blamed(survey, before, |it| &it.hosts, host),
            ports: blamed(survey, before, |it| &it.ports, port),
            gpus: blamed(survey, before, |it| &it.gpus, gpu),
            pairs: blamed(survey, before, |it| &it.pairs, pair),
            relapses: Relapse::all(survey, before),
            users,
            before: before.map(|it| add_up(it).0),
            slurm: Unrecorded::new(accounting, survey, before),
            unreadable: unreadable.collect(),
            period: period.map(|it| [it.from, it.until]),
        }
    }

    /// As in `6 jobs on 16 hosts, 5 with findings`.
    pub fn headline(&self) -> String {
        let jobs = count(self.totals.jobs, "job");
        let hosts = count(self.hosts_seen, "host");
        let with_findings = thousands(self.totals.jobs_with_findings as u64);
        format!("{jobs} on {hosts}, {with_findings} with findings")
    }

    /// The folders that could not be read.
    pub fn unreadable_lines(&self) -> impl Iterator<Item = String> {
        let all = self.unreadable.iter();
        all.map(|it| format!("{}: {}", it.folder, it.reason))
    }

    pub fn jobs_without_ranks_line(&self) -> Option<String> {
        let jobs = count(self.jobs_without_ranks, "job");
        (self.jobs_without_ranks > 0).then(|| format!("no rank was seen in {jobs}"))
    }
}

impl Totals<'_> {
    /// Those that are compared with the period before, with their names.
    pub fn figures(&self) -> [(&'static str, String); 5] {
        let number = |it: usize| thousands(it as u64);
        [
            ("jobs", number(self.jobs)),
            ("jobs with findings", number(self.jobs_with_findings)),
            ("hosts blamed", number(self.hosts_blamed)),
            ("users affected", number(self.users_affected)),
            ("node-hours lost", hours(self.node_hours_lost)),
        ]
    }
}

/// As in `stalled-pair 3, slow-host 1`.
pub fn rule_list(rules: &BTreeMap<&str, usize>) -> String {
    let rules = rules.iter().sorted_by_key(|&(_, jobs)| Reverse(jobs));
    rules
        .map(|(rule, jobs)| format!("{rule} {jobs}"))
        .join(", ")
}

/// With the users who were affected.
fn add_up(survey: &Survey) -> (Totals<'_>, Vec<User>) {
    let (losses, mut users) = (Losses::new(survey), BTreeMap::<u32, User>::new());
    for job in &survey.jobs {
        let user = users.entry(job.user).or_default();
        user.uid = job.user;
        user.jobs += 1;
        user.jobs_with_findings += usize::from(job.has_findings);
        user.jobs_with_cluster_faults += usize::from(job.has_cluster_fault);
        user.node_hours_lost = losses.by_user.get(&job.user).copied().unwrap_or(0.0);
    }
    let mut users = Vec::from_iter(users.into_values().filter(|it| it.jobs_with_findings > 0));
    users.sort_by_key(|it| Reverse(it.jobs_with_findings));
    users.sort_by(|one, other| other.node_hours_lost.total_cmp(&one.node_hours_lost));
    let totals = Totals {
        jobs: survey.jobs.len(),
        jobs_with_findings: users.iter().map(|it| it.jobs_with_findings).sum(),
        jobs_with_cluster_faults: users.iter().map(|it| it.jobs_with_cluster_faults).sum(),
        hosts_blamed: survey.hosts.len(),
        users_affected: users.len(),
        rules: &survey.rules,
        node_hours: losses.used,
        node_hours_lost: losses.lost,
        losses: losses.by_cause,
    };
    (totals, users)
}

/// Worst first. `place` names each, and says in how many jobs it took part.
fn blamed<'a, Key: Ord + 'a, Place>(
    survey: &'a Survey,
    before: Option<&Survey>,
    blames: fn(&Survey) -> &BTreeMap<Key, Blame>,
    place: impl Fn(&'a Key) -> (Place, usize),
) -> Vec<Blamed<'a, Place>> {
    let before = before.filter(|it| !it.jobs.is_empty());
    let folder = |&job: &usize| survey.jobs[job].folder.to_string_lossy();
    let mut rows = Vec::from_iter(blames(survey).iter().map(|(key, blame)| {
        let (place, jobs) = place(key);
        let rules = blame.rules.iter().map(|(&rule, jobs)| (rule, jobs.len()));
        Blamed {
            place,
            blamed: blame.jobs.len(),
            blamed_before: before.map(|it| blames(it).get(key).map_or(0, |it| it.jobs.len())),
            jobs,
            users: blame.users.len(),
            rules: rules.collect(),
            latest: blame.latest.0,
            folders: blame.jobs.iter().map(folder).collect(),
            latest_folder: folder(&blame.latest.1),
        }
    }));
    let score = |row: &Blamed<Place>| least_share(row.blamed, row.jobs);
    rows.sort_by(|one, other| score(other).total_cmp(&score(one)));
    rows
}
