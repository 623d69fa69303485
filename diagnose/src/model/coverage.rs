//! Says what was seen and what was not, since unobserved is never healthy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use fabwrap_record::log::{ClassFile, Doorbell, FORMAT, GpuVendor, JOB_LOG, QpState};
use itertools::Itertools;

use super::Model;
use crate::job::gpus::{HostGpu, Use, gpu_list, host_gpus};
use crate::job::ports::{UsedPort, port_list};
use crate::job::readings::Sample;
use crate::job::unobserved::{doorbell, ends_of, stacks, uses_unobserved_rdma};
use crate::job::{End, Job, Member, Node, RankId, Step, tcp};
use crate::logs::UserLog;
use crate::references::profile;
use crate::text;

/// Four heartbeats, since a shared file system may hold one or two back.
const SILENCE: Duration = Duration::from_secs(8);

/// A kind of observation: what a rule needs, what evidence comes from, and what a gap is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Signal {
    /// The job folder itself.
    Logs,
    /// What a node's agent says that it could not do.
    Node,
    /// That ranks exist, their state, and their end.
    Processes,
    /// MPI's, NCCL's and Gloo's.
    Calls,
    /// NCCL's, on the GPU.
    Kernels,
    Stacks,
    /// The job's own RDMA traffic.
    Traffic,
    Tcp,
    Ports,
    /// Variables, setting files and libraries.
    Settings,
    Limits,
    Hardware,
    /// Their health.
    Gpus,
    Cpu,
    Probe,
    Profile,
    Baseline,
}

pub struct Coverage {
    /// Absent if a launcher did not say.
    pub ranks_expected: Option<u64>,
    pub ranks_seen: usize,
    pub gaps: Vec<Gap>,
}

/// Something that was not seen.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub signal: Signal,
    pub words: String,
}

impl Signal {
    /// Scripts depend on these.
    pub fn id(self) -> &'static str {
        self.into()
    }

    fn gap(self, words: impl Into<String>) -> Gap {
        Gap {
            signal: self,
            words: words.into(),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.words)
    }
}

pub fn coverage(model: &Model) -> Coverage {
    let job = model.job;
    let mut gaps = log_gaps(job);
    if job.is_attached() {
        gaps.extend(attach_gaps(job));
    }
    let of_probes = job.logs.probes.values().flat_map(|probe| probe.gaps());
    gaps.extend(of_probes.map(|it| Signal::Probe.gap(it)));
    gaps.extend(port_gaps(&model.ports));
    if let Some(profile) = &job.logs.profile {
        let outcome = profile::hold(&Sample::whole(job, &model.ports), profile, None);
        gaps.extend(outcome.unobserved.iter().map(|it| Signal::Profile.gap(it)));
    }
    gaps.extend(rank_gaps(job));
    let of_kernels = super::kernels::gaps(job);
    gaps.extend(of_kernels.map(|it| Signal::Kernels.gap(it)));
    gaps.extend(gpu_gaps(job));
    gaps.extend(dump_gaps(model));
    let sizes = job.steps.iter().map(|step| step.size.map(u64::from));
    Coverage {
        ranks_expected: sizes.sum::<Option<u64>>().filter(|_| !job.steps.is_empty()),
        ranks_seen: job.ranks.len(),
        gaps,
    }
}

fn log_gaps(job: &Job) -> Vec<Gap> {
    let mut gaps = Vec::new();
    if let Some(format) = job.logs.format().filter(|&format| format > FORMAT) {
        gaps.push(Signal::Logs.gap(format!("the folder has format {format} and this fabwrap knows {FORMAT}, so parts may be missing or misread: upgrade fabwrap")));
    }
    gaps.extend(job.logs.all_damage().map(|it| Signal::Logs.gap(it)));
    if job.logs.launch.is_none() {
        gaps.push(Signal::Logs.gap(format!("the launch's line in {JOB_LOG} is missing, so the command is unknown, and its exit status may be missing")));
    }
    if job.ranks.is_empty() {
        gaps.push(Signal::Processes.gap("no rank was seen: the command started none, or the shim or the job folder did not reach them"));
    }
    let missing = job.steps.iter().filter_map(|step| missing_ranks(job, step));
    gaps.extend(missing.map(|ranks| Signal::Processes.gap(format!("{ranks} left no record"))));

    let mut unobserved = Vec::new();
    for Node { host, log, .. } in &job.nodes {
        if log.lost_lines > 0 {
            let lines = text::count(log.lost_lines, "line");
            gaps.push(Signal::Logs.gap(format!("{host} could not write {lines} of its log")));
        }
        unobserved.extend(log.unobserved.iter().map(|what| (what.clone(), *host)));
    }
    let of_nodes = text::by_hosts(unobserved.into_iter());
    gaps.extend(of_nodes.iter().map(|it| Signal::Node.gap(it)));
    gaps
}

fn attach_gaps(job: &Job) -> Vec<Gap> {
    let mut gaps = Vec::from_iter(job.logs.unobserved.iter().map(|it| Signal::Node.gap(it)));
    gaps.push(Signal::Calls.gap("the job was not wrapped, so these were not observed: calls, shared memory, RDMA bytes, classes and speed, settings made after the start, and all before the attach"));
    let is_unlisted = |rank: &&Member| {
        let mut ends = ends_of(job, rank).iter();
        !rank.process.devices.is_empty() && !ends.any(|it| it.qp.description.remote.is_some())
    };
    let unlisted = Vec::from_iter(job.ranks.iter().filter(is_unlisted));
    if !unlisted.is_empty() {
        let ranks = job.placed(unlisted);
        gaps.push(Signal::Traffic.gap(format!("{ranks}: the kernel lists no connection, as under DEVX, DC or UD, so a stall would go unnoticed")));
    }
    let unmatched = job.connections.iter().filter(|it| it.to.is_none()).count();
    if unmatched > 0 {
        let queue_pairs = text::count(unmatched, "queue pair");
        gaps.push(Signal::Traffic.gap(format!("the peers of {queue_pairs} are not certain, since the kernel gives their numbers and no address")));
    }
    gaps
}

fn rank_gaps(job: &Job) -> Vec<Gap> {
    let has_end = |rank: &Member, is_such: fn(&End) -> bool| ends_of(job, rank).iter().any(is_such);
    let has_user = |rank: &Member, is_such: fn(&UserLog) -> bool| {
        job.messages_from(rank)
            .iter()
            .any(|it| is_such(it.from.log))
    };
    let on_tcp = tcp::bulk_hosts(job);
    let connected = BTreeSet::from_iter(job.tcp.connections.iter().map(|it| it.from.rank));
    let is_spread = |step| !job.members(step).iter().map(|it| it.node.host).all_equal();
    let several_hosts = Vec::from_iter(job.steps.iter().map(is_spread));
    type Kind<'a> = (&'a dyn Fn(&Member) -> bool, Signal, &'a str);
    let kinds: [Kind; _] = [
        (
            &has_unknown_gpu,
            Signal::Gpus,
            "it is not known which GPU they use, so a GPU's fault counts only if harm follows",
        ),
        (
            &|rank| silence(job, rank).is_some(),
            Signal::Logs,
            "nothing was heard after their node's log stopped",
        ),
        (
            &|rank| rank.record().truncated,
            Signal::Settings,
            "the command or the settings were too long to record in full",
        ),
        (
            &|rank| rank.communicates() && !rank.record().counted,
            Signal::Calls,
            "nothing was counted, because the address space or file size limit is too low",
        ),
        (
            &|rank| !rank.communicates() && connected.contains(&rank.id),
            Signal::Calls,
            "no collectives were observed, since they talk through a library that is not hooked; only stacks show their waits",
        ),
        (
            &|rank| rank.process.verbs.overflowed,
            Signal::Traffic,
            "some queue pairs, peers, threads or communicators went uncounted for lack of room",
        ),
        (
            &|rank| has_end(rank, |end| end.qp.description.completions_unseen),
            Signal::Traffic,
            "some completions are not counted, because their extended queue does not say whose they are",
        ),
        (
            &|rank| has_end(rank, may_post_unseen) && !job.is_seen_at_library(rank),
            Signal::Traffic,
            "some queue pairs may be posted to in ways that are not counted",
        ),
        (
            &|rank| has_end(rank, can_send_directly),
            Signal::Traffic,
            "requests go straight to an mlx5 adapter, so verbs shows no bytes, completions or speed; set-up and progress come from a decoder that has not yet run on hardware",
        ),
        (
            &|rank| has_end(rank, |end| doorbell(end) == Some(Doorbell::Refused)),
            Signal::Traffic,
            "the kernel does not let the agent read their doorbell records (see kernel.yama.ptrace_scope), so that progress is unobserved",
        ),
        (
            &|rank| has_end(rank, |end| doorbell(end) == Some(Doorbell::Unmapped)),
            Signal::Traffic,
            "a doorbell record was unmapped while its queue pair lived, so that progress is unobserved",
        ),
        (
            &|rank| job.is_seen_at_library(rank),
            Signal::Traffic,
            "traffic is counted at the calls of UCX or libfabric, which show the delivery and speed of large messages only",
        ),
        (
            &|rank| has_user(rank, |it| it.has_peers_left_out),
            Signal::Traffic,
            "they send to more peers than the log has room for, so only the first and the busiest are listed",
        ),
        (
            &|rank| has_user(rank, |it| it.has_unsized_sends),
            Signal::Traffic,
            "some sends have a datatype that hides its size from UCX, so their bytes are not counted",
        ),
        (
            &|rank| !stacks(job, rank).is_empty(),
            Signal::Traffic,
            "some RDMA traffic takes a transport whose peers or progress are unobserved",
        ),
        (
            &|rank| {
                several_hosts[rank.step]
                    && rank.record().counted
                    && ends_of(job, rank).is_empty()
                    && !uses_unobserved_rdma(job, rank)
                    && !job.is_seen_at_library(rank)
                    && !on_tcp.contains(&(rank.step, rank.node.host))
            },
            Signal::Traffic,
            "neither a verbs queue pair nor bulk TCP to other hosts was seen, and other transports are not counted",
        ),
    ];
    // In an attached job these are all due to the missing shim, which `attach_gaps` reports.
    let is_reported =
        |signal| job.is_attached() && matches!(signal, Signal::Calls | Signal::Traffic);
    let gaps = kinds
        .into_iter()
        .filter(|it| !is_reported(it.1))
        .filter_map(|(applies, signal, what)| {
            let ranks = Vec::from_iter(job.ranks.iter().filter(|rank| applies(rank)));
            (!ranks.is_empty()).then(|| signal.gap(format!("{}: {what}", job.placed(ranks))))
        });
    gaps.collect()
}

/// What went wrong for a rank in a dump, unless a later one has made up for it.
fn dump_gaps(model: &Model) -> Vec<Gap> {
    let job = model.job;
    let mut by_problem = BTreeMap::<&str, Vec<RankId>>::new();
    for rank in &job.ranks {
        let dumps = model.dumps.iter().rev();
        let mut dumps =
            dumps.map(|it| (it.ranks.contains_key(&rank.id), it.problems_of(job, rank)));
        let latest = dumps.find(|(has_answered, problems)| *has_answered || !problems.is_empty());
        for problem in latest.into_iter().flat_map(|(_, problems)| problems) {
            by_problem.entry(problem).or_default().push(rank.id);
        }
    }
    let words = |(what, ranks)| format!("{}: in the dump, {what}", job.placed(ranks));
    Vec::from_iter(
        by_problem
            .into_iter()
            .map(|it| Signal::Stacks.gap(words(it))),
    )
}

/// A CUDA-aware MPI loads the driver's library also in a job without GPUs, but NCCL needs one.
fn has_unknown_gpu(rank: &Member) -> bool {
    let gpus = &rank.node.log.gpus.each;
    rank.process.gpus.as_ref().is_some_and(Vec::is_empty)
        && !gpus.is_empty()
        && !gpus.values().any(|it| it.has_unknown_users)
        && rank
            .libraries()
            .any(|it| ["libnccl", "librccl"].contains(&it.name()))
}

fn may_post_unseen(end: &End) -> bool {
    end.qp.description.posts_unseen && !end.qp.is_direct()
}

/// UCX also asks for the buffers of queue pairs that it makes only as probes.
fn can_send_directly(end: &End) -> bool {
    let states = &end.qp.description.states;
    end.qp.is_direct() && states.iter().any(|&(state, _)| state == QpState::Rts)
}

fn port_gaps(ports: &[UsedPort]) -> impl Iterator<Item = Gap> {
    type Kind = (fn(&UsedPort) -> bool, &'static str);
    const KINDS: [Kind; 3] = [
        (
            |port| port.facts.state.is_none(),
            "sysfs does not show this port, so its rate, class override and counters are unknown",
        ),
        (
            |port| port.facts.class_file == ClassFile::Unreadable,
            "its traffic_class file cannot be read, so the class on the wire is unknown",
        ),
        (
            |port| !port.log.counts.saturated.is_empty(),
            "some counters are stuck at their maximum, so their growth is unknown",
        ),
    ];
    KINDS.into_iter().filter_map(move |(applies, what)| {
        let list = port_list(ports.iter().filter(|it| applies(it)).map(|it| it.name));
        (!list.is_empty()).then(|| Signal::Ports.gap(format!("{list}: {what}")))
    })
}

fn gpu_gaps(job: &Job) -> Vec<Gap> {
    type Kind = (fn(&HostGpu) -> bool, &'static str);
    const KINDS: [Kind; 3] = [
        (
            |gpu| gpu.usage == Use::Likely,
            "the driver names no rank as a user, as in a pid namespace, so a fault there is blamed on the host's ranks together",
        ),
        (
            |gpu| gpu.facts().vendor == GpuVendor::Nvidia && !gpu.facts().reports_xids,
            "NVML does not pass on Xids, so only faults that show in a reading are seen",
        ),
        (
            |gpu| gpu.facts().vendor == GpuVendor::Amd,
            "sysfs shows neither page faults and resets, nor the links between GPUs",
        ),
    ];
    let mut gpus = host_gpus(&job.ranks);
    gpus.retain(HostGpu::is_in_use);
    let gaps = KINDS.into_iter().filter_map(|(applies, what)| {
        let such = gpus.iter().filter(|it| applies(it));
        let such = Vec::from_iter(such.map(|it| (it.node.host, it.facts().number)));
        (!such.is_empty()).then(|| format!("{}: {what}", gpu_list(such)))
    });
    let silent = job
        .nodes
        .iter()
        .filter(|it| it.log.gpus.silent_since.is_some());
    let silent = silent.map(|it| {
        (
            "the GPU driver had yet to answer as the log ends".into(),
            it.host,
        )
    });
    gaps.chain(text::by_hosts(silent))
        .map(|it| Signal::Gpus.gap(it))
        .collect()
}

/// The ranks that the launcher announced and that left no record, in words.
pub fn missing_ranks(job: &Job, step: &Step) -> Option<String> {
    let size = step.size?;
    // Gaps rather than numbers, since the size is whatever a variable says.
    let seen = job.members(step).iter().map(|rank| rank.number.0);
    let seen = seen.filter(|&number| number < size);
    let (mut next, mut gaps) = (0, Vec::new());
    for number in seen.chain([size]) {
        match number.saturating_sub(next) {
            0 => {}
            1 => gaps.push(next.to_string()),
            _ => gaps.push(format!("{next}-{}", number - 1)),
        }
        next = number.saturating_add(1);
    }
    let list = Some(gaps.join(",")).filter(|list| !list.is_empty())?;
    let plural = if list.contains([',', '-']) { "s" } else { "" };
    Some(match &step.name {
        Some(name) if job.steps.len() > 1 => format!("rank{plural} {list} of step {name}"),
        _ => format!("rank{plural} {list}"),
    })
}

pub fn is_running(job: &Job, rank: &Member) -> bool {
    rank.exit().is_none() && silence(job, rank).is_none()
}

/// For how long the rest of the step has been heard from and this rank's node has not.
pub fn silence(job: &Job, rank: &Member) -> Option<Duration> {
    let (step, node) = (&job.steps[rank.step], rank.node);
    if rank.exit().is_some() || node.log.ended || step.last_heard < node.last_heard() + SILENCE {
        return None;
    }
    let others = || job.members(step).iter().map(|other| other.node);
    // Nodes of a suspended job do not all go on at once.
    let resumed = others().map(|other| other.time(other.log.resumed)).max()?;
    // A log that is no shorter than the others only has a clock that is behind.
    let length = |node: Node| node.log.last_heard.since(node.log.started);
    let shorter_by = others().map(length).max()?.saturating_sub(length(node));
    let silence = step.last_heard.since(node.last_heard().max(resumed));
    Some(silence.min(shorter_by)).filter(|&it| it >= SILENCE)
}
