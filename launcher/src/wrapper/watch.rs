//! Follows the job's logs on a thread of its own, judges them, and asks the agents for more.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use fabwrap_diagnose::model::coverage::is_running;
use fabwrap_diagnose::model::ending::abnormal_end;
use fabwrap_diagnose::model::launch::awaits_ranks;
use fabwrap_diagnose::{
    Finding, Job, LAUNCH_STUCK, diagnose, judge, proved_hangs, sequence_questions, stood_still,
};
use fabwrap_node::clock::{self, CpuMeter};
use fabwrap_record::launch::Queries;
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_record::log::*;
use fabwrap_report as report;
use fabwrap_store::dump_request::PendingDump;
use fabwrap_store::folder;

use super::announcer::Announcer;
use super::clocks::Clocks;
use super::dump_policy::DumpPolicy;
use super::hotspots::HotspotPolicy;
use super::launch_watch::LaunchWatch;
use super::metrics_file::MetricsFile;
use super::monitor::{End, Flags, Monitor, Order};
use super::on_finding::OnFinding;
use super::options::FindingOutputs;
use super::ownership::Ownership;
use super::pacing::Pacing;
use super::time_limit::TimeLimit;
use crate::output::say;

/// A job without ranks writes nothing, and `fabwrap clean` must not take it for abandoned.
const TOUCH_EVERY: Duration = Duration::from_secs(3600);

/// When the job is to be ended.
#[derive(Default)]
pub struct Limits {
    pub kills_on_hang: bool,
    pub max_idle: Option<Duration>,
}

pub fn start(
    config: LaunchConfig,
    ownership: Ownership,
    outputs: FindingOutputs,
    limits: Limits,
) -> std::io::Result<Monitor> {
    let flags = Arc::<Flags>::default();
    let on_finding =
        (outputs.on_finding).map(|command| OnFinding::new(&command, config.folder.clone()));
    let folder_to_name = (!config.has_wrapper).then(|| config.folder.clone());
    let watch = Watch {
        metrics: (outputs.metrics_dir)
            .map(|folder| MetricsFile::start(folder.into(), &config.id))
            .transpose()?,
        reader: folder::Reader::new(&config.folder),
        policy: DumpPolicy::new(config.thresholds),
        hotspots: HotspotPolicy::new(),
        config,
        ownership,
        limits,
        resumed: None,
        flags: flags.clone(),
        clocks: Clocks::default(),
        announcer: Announcer::new(on_finding, folder_to_name),
        time_limit: TimeLimit::new(),
        asked: BTreeMap::new(),
        ordered: None,
        serves_order: false,
        pending: None,
        closing: false,
        pacing: Pacing::default(),
        launch: LaunchWatch::default(),
    };
    Monitor::spawn(flags, move |orders| watch.run(orders))
}

struct Watch {
    config: LaunchConfig,
    ownership: Ownership,
    limits: Limits,
    resumed: Option<Instant>,
    flags: Arc<Flags>,
    reader: folder::Reader,
    clocks: Clocks,
    announcer: Announcer,
    metrics: Option<MetricsFile>,
    policy: DumpPolicy,
    hotspots: HotspotPolicy,
    time_limit: TimeLimit,
    /// The queue pairs whose sequence numbers were asked for, each with the time of its post.
    asked: BTreeMap<(String, QpId), Time>,
    /// A dump that the supervisor wants and that has yet to be requested.
    ordered: Option<DumpReason>,
    /// An order has been taken up. The supervisor's flag does not show that, since it is set before the order arrives.
    serves_order: bool,
    pending: Option<PendingDump>,
    /// The job is being ended, and the errors that this causes are not reported.
    closing: bool,
    pacing: Pacing,
    launch: LaunchWatch,
}

/// Without a wrapper, the probe prints its findings itself.
fn announces_findings(config: &LaunchConfig, job: &Job) -> bool {
    config.has_wrapper || job.logs.probes.is_empty()
}

impl Watch {
    fn run(mut self, orders: &Receiver<Order>) {
        let mut touched = Instant::now();
        loop {
            if touched.elapsed() > TOUCH_EVERY {
                touched = Instant::now();
                let log = File::open(self.config.folder.join(JOB_LOG));
                let _ = log.and_then(|log| log.set_modified(SystemTime::now()));
            }
            let due = self.announcer.due().filter(|_| !self.closing);
            match orders.recv_timeout(self.pacing.pause(due, Instant::now())) {
                Ok(Order::NoteEnding(ending)) => {
                    self.closing |= !matches!(ending, Ending::Signal(_));
                    self.log(JobEvent::Ending(ending));
                    self.announce_held_findings();
                    continue;
                }
                Ok(Order::KillRanks) => {
                    // The logs have not been read since the ending, so they show the job as it was then.
                    self.request(self.ownership.request(&Job::new(&self.reader.logs)))
                }
                Ok(Order::NoteStart(pid)) => self.launch.command = Some(pid),
                Ok(Order::NoteResumption) => self.resumed = Some(Instant::now()),
                Ok(Order::Dump(reason)) => self.ordered = Some(reason),
                Ok(Order::Finish(end)) => return self.finish(end),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {}
            }
            if !self.closing {
                let meter = CpuMeter::start();
                self.round();
                self.pacing
                    .note_round(meter.spent(), self.reader.logs.nodes.len());
            }
        }
    }

    /// The job may be gone before they are steady. No log is read, since the ending shows in them.
    fn announce_held_findings(&mut self) {
        if self.announcer.due().is_some() {
            let job = Job::new(&self.reader.logs);
            self.announcer
                .announce(&job, &judge(&job), self.pending.is_some(), true);
        }
    }

    fn log(&self, event: JobEvent) {
        let _ = folder::append(&self.config.folder.join(JOB_LOG), event);
    }

    fn request(&self, request: Request) {
        let _ = folder::append(&self.config.folder.join(REQUESTS), request);
    }

    fn refresh(&mut self) {
        let (began, grown) = (clock::now(), self.reader.refresh());
        for (log, ahead) in self.clocks.corrections(grown, began..clock::now()) {
            self.reader.logs.clocks.insert(log.clone(), ahead);
            self.log(JobEvent::Clock { log, ahead });
        }
    }

    fn round(&mut self) {
        self.refresh();
        let nodes = self.reader.logs.nodes.values();
        let notable = nodes.map(|node| node.notable_lines).sum();
        let is_dumping = self.ordered.is_some() || self.pending.is_some();
        if is_dumping
            || self
                .pacing
                .must_judge(notable, self.announcer.due(), Instant::now())
        {
            let meter = CpuMeter::start();
            self.judge_and_act();
            let (cost, nodes) = (meter.spent(), self.reader.logs.nodes.len());
            self.pacing
                .note_verdict(cost, nodes, notable, Instant::now());
        }
    }

    fn judge_and_act(&mut self) {
        let job = Job::new(&self.reader.logs);
        let (diagnosis, now) = (diagnose(&job), clock::now());
        let findings = &diagnosis.findings;

        self.launch.update(awaits_ranks(&job), &self.config);

        let mut questions = BTreeMap::<String, Vec<QpId>>::new();
        for ((log, qp), post) in sequence_questions(&job) {
            if self.asked.insert((log.into(), qp), post) != Some(post) {
                questions.entry(log.into()).or_default().push(qp);
            }
        }
        if !questions.is_empty() {
            self.request(Request::Sequences(questions));
        }

        if let Some(request) = self.hotspots.due(&job, findings, now) {
            self.request(request);
        }

        let was_ordered = self.serves_order && self.ordered.is_none();
        self.serves_order |= self.ordered.is_some();
        let just_over = self
            .pending
            .take_if(|pending| pending.is_over(&self.reader.logs))
            .is_some();
        let ending = self.ending(&job, findings);
        let stands_still = stood_still(&job, &job.ranks).is_some();
        self.flags.stands_still.store(stands_still, SeqCst);
        let wanted = match self.ordered.take() {
            Some(reason) => Some((reason, None)),
            None if self.pending.is_some() || just_over => None,
            None if self.time_limit.is_near(&job) => Some((DumpReason::TimeLimit, None)),
            // The agents decide that themselves, since a detached watcher may be gone before they are.
            None if !self.config.has_wrapper => None,
            // A job that is about to be ended has no later chance of a full dump.
            None => self.policy.due(&job, findings, ending.is_some(), now),
        };
        if let Some((reason, only)) = wanted {
            self.pending =
                PendingDump::request(&self.config.folder, &job, reason, only.as_ref()).ok();
        }

        // The supervisor orders a dump only at `--timeout` or on SIGTERM.
        let is_ending = ending.is_some() || self.flags.dumping.load(SeqCst);
        if announces_findings(&self.config, &job) {
            self.announcer
                .announce(&job, findings, self.pending.is_some(), is_ending);
        }
        if let Some(metrics) = &mut self.metrics {
            metrics.update(&diagnosis);
        }
        if self.pending.is_none() {
            if was_ordered {
                self.serves_order = false;
                self.flags.dumping.store(false, SeqCst);
            }
            if let Ok(mut wanted) = self.flags.ending.lock() {
                *wanted = ending.filter(|_| self.policy.has_dumped_for_the_end());
            }
        }
    }

    /// Why the job is to be ended now, if it is.
    fn ending(&self, job: &Job, findings: &[Finding]) -> Option<Ending> {
        if !self.limits.kills_on_hang && self.limits.max_idle.is_none() {
            return None;
        }
        let ranks = self.ownership.ranks(job);
        // After Ctrl-Z and fg the logs take a moment to show that the ranks go on.
        let awake = self.resumed.map_or(Duration::MAX, |at| at.elapsed());
        let is_ours = |finding: &Finding| {
            let mut ours = ranks.iter();
            ours.any(|rank| finding.ranks.is_empty() || finding.ranks.contains(&rank.id))
        };
        if self.limits.kills_on_hang
            && awake >= self.config.thresholds.stall + HEARTBEAT
            && proved_hangs(job, findings).into_iter().any(is_ours)
        {
            return Some(Ending::Hang);
        }
        let stuck = findings
            .iter()
            .find(|it| it.rule == LAUNCH_STUCK && it.is_above_note());
        let without_ranks = || {
            Some(clock::now().since(stuck?.since))
                .filter(|_| !job.ranks.iter().any(|it| is_running(job, it)))
        };
        (stood_still(job, ranks).or_else(without_ranks)?.min(awake) >= self.limits.max_idle?)
            .then_some(Ending::Idle)
    }

    fn finish(mut self, end: End) {
        let has_failed = match end {
            End::NeverRan(status) => return self.log(JobEvent::Exit(status)),
            End::Exited(status) => {
                self.log(JobEvent::Exit(status));
                status != Status::Code(0)
            }
            End::OfTasks => {
                self.refresh();
                let job = Job::new(&self.reader.logs);
                job.ranks.iter().any(|it| abnormal_end(it).is_some())
            }
        };
        // A rank that called `exit` is in the log by now. The end of a killed one may be on its way.
        let is_awaited = self.config.has_wrapper || self.metrics.is_some();
        let wait = if has_failed {
            2000
        } else {
            200 * u64::from(is_awaited)
        };
        let deadline = Instant::now() + Duration::from_millis(wait);
        loop {
            self.refresh();
            let job = Job::new(&self.reader.logs);
            if Instant::now() >= deadline || !job.ranks.iter().any(|rank| is_running(&job, rank)) {
                let diagnosis = diagnose(&job);
                let findings = &diagnosis.findings;
                if announces_findings(&self.config, &job) {
                    self.announcer.finish(&job, findings);
                }
                if let Some(metrics) = self.metrics.take() {
                    metrics.finish(&diagnosis);
                }
                if !self.config.has_wrapper {
                    return;
                }
                if self.config.queries == Queries::Check {
                    report::mlx5_check::page(&job, findings)
                        .lines()
                        .for_each(say);
                }
                return say(&report::text::closing_line(
                    &report::Report::new(&diagnosis),
                    &self.config.folder,
                ));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
