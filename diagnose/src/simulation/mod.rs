//! Writes the logs of an imagined job, for the rules' tests and the scoreboard.
//! Each rank has a host of its own.

mod direct;
mod environment;
mod fabric;
mod gpus;
mod jobs;
mod messaging;
pub mod nccl;
pub mod placement;
mod python;
mod ranks;
pub mod tcp;
mod time;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;
use std::{fs, io};

pub use fabwrap_record::log::*;
pub use gpus::*;
pub use jobs::*;
pub use messaging::envelope;
pub use time::StepParts;

use crate::logs::NodeLog;
use crate::model::Model;
use crate::model::coverage::coverage;
use crate::{Finding, Job, Logs, judge, text};

const START: u64 = 1_000_000_000;
const PROCESS: ProcessId = ProcessId(1);
const PID: u32 = 100;
const WORLD: &str = "MPI_COMM_WORLD";

pub struct Simulation {
    pub logs: Logs,
    /// The same logs as text, by path in the job folder.
    files: BTreeMap<String, Vec<u8>>,
    hosts: Vec<String>,
    now: Time,
    silent: BTreeSet<usize>,
    /// As last logged, by host.
    queue_pairs: BTreeMap<(String, QpId), QueuePair>,
}

pub fn time(seconds: u64) -> Time {
    Time(START + seconds * 1000)
}

pub fn call(name: &str, kind: CallKind, peers: &[u32]) -> Call {
    let peers = peers.iter().copied().map(Rank).collect();
    Call {
        name: name.into(),
        kind,
        thread: PID,
        communicator: Some(WORLD.into()),
        peers,
        ..Call::default()
    }
}

pub fn collective(name: &str) -> Call {
    call(name, CallKind::Collective, &[])
}

pub fn receive(peer: u32) -> Call {
    call("MPI_Recv", CallKind::Receive, &[peer])
}

pub fn address(rank: usize) -> Option<Gid> {
    Some(Gid(
        Ipv4Addr::from_bits(0xc000_0201 + rank as u32).to_ipv6_mapped()
    ))
}

/// Numbers repeat across hosts, as they do on real clusters.
fn toward(peer: usize) -> QpId {
    QpId(peer as u32)
}

const DATAGRAMS: QpId = QpId(9999);

impl Simulation {
    pub fn new(size: usize) -> Self {
        Self::partly_seen(size, size)
    }

    pub fn partly_seen(seen: usize, size: usize) -> Self {
        let hosts: Vec<_> = (1..=seen).map(|number| format!("n{number}")).collect();
        Self::on(&hosts.iter().map(String::as_str).collect::<Vec<_>>(), size)
    }

    pub fn on(hosts: &[&str], size: usize) -> Self {
        let hosts: Vec<String> = hosts.iter().map(|&host| host.into()).collect();
        let mut this = Self {
            logs: Logs::default(),
            files: BTreeMap::new(),
            hosts: hosts.clone(),
            now: time(0),
            silent: BTreeSet::new(),
            queue_pairs: BTreeMap::new(),
        };
        let launch = Launch {
            format: FORMAT,
            id: "1".into(),
            command: Vec::new(),
            records_arguments: Some(true),
            launcher: Default::default(),
            host: "login".into(),
            pid: 1,
            thresholds: Thresholds::default(),
            numbering: [].into(),
            settings: [].into(),
            limits: [].into(),
        };
        this.log_job(time(0), JobEvent::Launch(launch));
        for (rank, host) in hosts.into_iter().enumerate() {
            let agent = Agent {
                format: FORMAT,
                launch: "1".into(),
                host,
                pid: 1,
                thresholds: Thresholds::default(),
                traits: [].into(),
            };
            let numbering = [
                ("RANK".into(), rank.to_string()),
                ("WORLD_SIZE".into(), size.to_string()),
            ]
            .into();
            let process = Process {
                id: PROCESS,
                pid: PID,
                communicates: true,
                counted: true,
                numbering,
                ..Process::default()
            };
            this.log(rank, NodeEvent::Agent(agent))
                .log(rank, NodeEvent::Process(Box::new(process)));
        }
        this
    }

    pub fn log(&mut self, rank: usize, event: NodeEvent) -> &mut Self {
        let (host, at) = (&self.hosts[rank], self.now);
        if let NodeEvent::QueuePair(qp) = &event {
            self.queue_pairs.insert((host.clone(), qp.id), *qp.clone());
        }
        let (line, file) = (Line { at, event }, format!("{NODES}/{host}.jsonl"));
        line.append_to(self.files.entry(file).or_default());
        self.logs.nodes.entry(host.clone()).or_default().add(line);
        self
    }

    fn log_job(&mut self, at: Time, event: JobEvent) -> &mut Self {
        let line = Line { at, event };
        line.append_to(self.files.entry(JOB_LOG.into()).or_default());
        self.logs.add(line);
        self
    }

    /// Makes a job folder of the logs so far.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder.join(NODES))?;
        let mut files = self.files.iter();
        files.try_for_each(|(name, text)| fs::write(folder.join(name), text))
    }

    /// Lets time pass until this many seconds into the job.
    pub fn at(&mut self, seconds: u64) -> &mut Self {
        self.now = time(seconds);
        for rank in &BTreeSet::from_iter(0..self.hosts.len()) - &self.silent {
            self.log(rank, NodeEvent::Counts(Counts::default()));
        }
        self
    }

    /// Whole seconds into the job.
    pub fn seconds(&self) -> u64 {
        self.now.since(time(0)).as_secs()
    }

    pub fn after_milliseconds(&mut self, milliseconds: i64) -> &mut Self {
        self.now = self.now.shifted(milliseconds);
        self
    }

    pub fn goes_silent(&mut self, rank: usize) -> &mut Self {
        self.silent.insert(rank);
        self
    }

    pub fn host_trait(&mut self, rank: usize, name: &str, value: &str) -> &mut Self {
        let mut agent = self.node(rank).agent.clone().unwrap();
        agent.traits.insert(name.into(), value.into());
        self.log(rank, NodeEvent::Agent(agent))
    }

    pub fn ending(&mut self, ending: Ending) -> &mut Self {
        self.log_job(self.now, JobEvent::Ending(ending))
    }

    pub fn exit(&mut self, code: u8) -> &mut Self {
        self.log_job(self.now, JobEvent::Exit(Status::Code(code)))
    }

    fn description(rank: usize, id: QpId, peer: Option<usize>) -> QueuePair {
        QueuePair {
            id,
            process: PROCESS,
            kind: if peer.is_some() {
                QpKind::Rc
            } else {
                QpKind::Ud
            },
            number: QpNumber(id.0),
            local: Local {
                device: "mlx5_0".into(),
                port: Some(1),
                link: Some(Link::Ethernet),
                gid: address(rank),
                ..Local::default()
            },
            mtu: Some(4096),
            remote: peer.map(|peer| Remote {
                number: QpNumber(rank as u32),
                gid: address(peer),
                ..Remote::default()
            }),
            ..QueuePair::default()
        }
    }

    pub fn connect(&mut self, one: usize, other: usize) -> &mut Self {
        for (from, to) in [(one, other), (other, one)] {
            self.log(
                from,
                NodeEvent::QueuePair(Box::new(Self::description(from, toward(to), Some(to)))),
            );
        }
        self
    }

    pub fn connect_all(&mut self) -> &mut Self {
        for one in 0..self.hosts.len() {
            (0..one).for_each(|other| _ = self.connect(one, other));
        }
        self
    }

    pub fn sent(
        &mut self,
        from: usize,
        to: usize,
        signalled: u64,
        sends_completed: u64,
    ) -> &mut Self {
        let counts = QpCounts {
            requests: signalled,
            signalled,
            sends_completed,
            ..QpCounts::default()
        };
        self.log(
            from,
            NodeEvent::Counts(Counts {
                queue_pairs: vec![(toward(to), counts)],
                ..Counts::default()
            }),
        )
    }

    /// From now on.
    pub fn stalls(&mut self, from: usize, to: usize) -> &mut Self {
        self.log(
            from,
            NodeEvent::SendStalled {
                queue_pair: toward(to),
                since: self.now,
                sends: 1,
            },
        )
    }

    pub fn resumed(&mut self, from: usize, to: usize) -> &mut Self {
        self.log(from, NodeEvent::SendResumed(toward(to)))
    }

    /// A reading at `from` of its next packet to send and to expect. Its last post was 10 s into the job.
    pub fn reading(
        &mut self,
        from: usize,
        to: usize,
        [send, expect]: [u32; 2],
        resends: Resends,
    ) -> &mut Self {
        let reading = Sequence {
            queue_pair: toward(to),
            send: Psn(send),
            expect: Psn(expect),
            last_post: time(10),
            resends,
        };
        self.log(from, NodeEvent::Sequences(vec![reading]))
    }

    pub fn fails(&mut self, from: usize, to: usize, status: u32) -> &mut Self {
        let at = self.now;
        self.change(from, to, |qp| {
            qp.first_error = Some(CompletionError {
                status,
                vendor_code: 0,
                at,
            })
        })
    }

    pub fn change(
        &mut self,
        from: usize,
        to: usize,
        change: impl FnOnce(&mut QueuePair),
    ) -> &mut Self {
        let known = self
            .queue_pairs
            .get(&(self.hosts[from].clone(), toward(to)));
        let mut description = known.expect("they are connected").clone();
        change(&mut description);
        self.log(from, NodeEvent::QueuePair(Box::new(description)))
    }

    fn node(&self, rank: usize) -> &NodeLog {
        &self.logs.nodes[&self.hosts[rank]]
    }

    /// Totals so far.
    pub fn datagrams(
        &mut self,
        from: usize,
        to: usize,
        sent: u64,
        arrived: Option<u64>,
    ) -> &mut Self {
        let remote = Remote {
            number: QpNumber(DATAGRAMS.0),
            gid: address(to),
            traffic_class: Some(0),
            ..Remote::default()
        };
        for (rank, peer, total) in [
            (from, FlowPeer::To(remote), Some(sent)),
            (to, FlowPeer::From(remote.number), arrived),
        ] {
            let flow = total.map(|datagrams| Flow {
                queue_pair: DATAGRAMS,
                peer,
                datagrams,
                bytes: 0,
                last: self.now,
            });
            self.log(
                rank,
                NodeEvent::QueuePair(Box::new(Self::description(rank, DATAGRAMS, None))),
            );
            self.log(
                rank,
                NodeEvent::Counts(Counts {
                    flows: Vec::from_iter(flow),
                    ..Counts::default()
                }),
            );
        }
        self
    }

    /// All findings, as in `cause stalled-pair n[1-2] 0-1; ...`.
    pub fn verdict(&self) -> String {
        let job = Job::new(&self.logs);
        let lines = judge(&job).into_iter().map(|finding| {
            let hosts = text::host_list(finding.hosts.iter().map(String::as_str));
            let ranks = text::ranges(finding.ranks.iter().map(|&rank| job[rank].number.0.into()));
            format!("{} {} {hosts} {ranks}", finding.level, finding.rule.id())
                .trim_end()
                .to_string()
        });
        lines.collect::<Vec<_>>().join("; ")
    }

    pub fn findings(&self) -> Vec<Finding> {
        judge(&Job::new(&self.logs))
    }

    /// The rule ids of the first finding's symptoms.
    pub fn symptoms(&self) -> String {
        Vec::from_iter(self.findings()[0].symptoms.iter().map(|it| it.rule.id())).join(" ")
    }

    pub fn gaps(&self) -> Vec<String> {
        let gaps = coverage(&Model::new(&Job::new(&self.logs))).gaps;
        gaps.into_iter().map(|gap| gap.words).collect()
    }

    /// All that the findings say.
    pub fn text(&self) -> String {
        let findings = self.findings();
        let lines = findings.iter().flat_map(Finding::with_symptoms).map(|it| {
            let evidence = Vec::from_iter(it.evidence.iter().map(|it| it.text.as_str()));
            format!(
                "{}: {}\n{}\n{}\n",
                it.label(),
                it.summary,
                evidence.join("\n"),
                it.fix
            )
        });
        lines.collect()
    }
}
