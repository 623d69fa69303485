//! Logs what the ranks run with: the host's hardware, their libraries, and those libraries' files
//! of settings. All three are read on a worker.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use fabwrap_node::setting_files::{Reader, Search};
use fabwrap_node::worker::Worker;
use fabwrap_node::{hardware, host, libraries, processes, rdma};
use fabwrap_record::log::{Library, NodeEvent, ProcessId, SettingFile, Survey, Time};
use nix::unistd::{geteuid, setfsgid, setfsuid};

use crate::collector::{Collector, Event, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};

const CHECK_EVERY: Duration = Duration::from_secs(2);
/// Delays after registration, longest first. A process that hangs while its library starts never reaches `LibraryUp`.
const SCAN_AFTER: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(2)];
/// Scans pile up to this many only on a hung file system.
const MOST_PENDING: usize = 4096;

pub struct Environment {
    worker: Worker<Task, Vec<NodeEvent>>,
    /// By pid: its latest scan, and when more are due.
    scans: BTreeMap<u32, (Option<Scan>, Vec<Time>)>,
    checked_at: Time,
}

enum Task {
    Hardware,
    Scan(Scan),
}

/// What was taken from /proc while the process was sure to be there.
#[derive(Clone, PartialEq)]
struct Scan {
    process: ProcessId,
    libraries: Vec<String>,
    variables: BTreeMap<String, String>,
    working_folder: PathBuf,
    /// Its user and group, if root has attached to it.
    owner: Option<(u32, u32)>,
}

impl Collector for Environment {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        if cx.now < self.checked_at + CHECK_EVERY {
            return;
        }
        self.checked_at = cx.now;
        for process in processes.values() {
            let (_, due) = self.scans.entry(process.pid).or_default();
            if due.pop_if(|due| *due <= cx.now).is_some() {
                self.scan(process);
            }
        }
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        match stage {
            Stage::Registered => {
                let due = SCAN_AFTER.map(|delay| cx.now + delay);
                self.scans.insert(process.pid, (None, due.into()));
                self.scan(process);
            }
            Stage::LibraryUp => self.scan(process),
            Stage::Exited => _ = self.scans.remove(&process.pid),
            _ => {}
        }
    }

    fn handle(&mut self, event: &mut Event, _: &mut Processes, cx: &mut Context) {
        if let Event::Flush = event {
            while let Some(events) = self.worker.take(Duration::ZERO) {
                events.into_iter().for_each(|event| _ = cx.log(event));
            }
        }
    }

    fn has_pending_work(&self) -> bool {
        self.worker.is_busy() && !self.worker.is_stuck()
    }
}

impl Environment {
    pub fn start(now: Time) -> std::io::Result<Self> {
        let mut logged = Logged::default();
        let mut worker = Worker::start(MOST_PENDING, move |task| match task {
            Task::Hardware => vec![read_hardware()],
            Task::Scan(scan) => logged.scan(scan),
        })?;
        worker.submit(Task::Hardware);
        Ok(Self {
            worker,
            scans: BTreeMap::new(),
            checked_at: now,
        })
    }

    fn scan(&mut self, process: &Watched) {
        let pid = process.pid;
        let mut variables = process.initial_variables.clone().unwrap_or_default();
        variables.extend(process.record.settings.clone());
        let scan = Scan {
            process: process.id,
            libraries: libraries::mapped(pid, &[libraries::COMMUNICATION, libraries::GPU].concat()),
            variables,
            owner: process
                .record
                .is_attached
                .then(|| processes::owner(pid))
                .flatten()
                .filter(|it| it.0 != geteuid().as_raw()),
            working_folder: std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default(),
        };
        let (latest, _) = self.scans.entry(pid).or_default();
        // A process that is ending has no mappings left.
        if !scan.libraries.is_empty() && latest.as_ref() != Some(&scan) {
            self.worker.submit(Task::Scan(latest.insert(scan).clone()));
        }
    }
}

fn read_hardware() -> NodeEvent {
    let mut hardware = hardware::read(&host::sysfs());
    // To ask on a host without adapters could make the kernel load its RDMA modules.
    if !hardware.adapters.is_empty() {
        hardware.fork_is_safe = rdma::Netlink::default().copies_on_fork();
    }
    NodeEvent::Hardware(Box::new(hardware))
}

/// What the log has already.
#[derive(Default)]
struct Logged {
    libraries: BTreeMap<String, Library>,
    files: BTreeMap<String, SettingFile>,
}

impl Logged {
    fn scan(&mut self, scan: Scan) -> Vec<NodeEvent> {
        // The process names these files, so this thread reads them with its rights.
        let become_owner = |(user, group): (u32, u32)| {
            (
                setfsuid(user.into()).as_raw(),
                setfsgid(group.into()).as_raw(),
            )
        };
        let before = scan.owner.map(become_owner);
        let identified = scan.libraries.into_iter().map(|path| {
            let entry = self.libraries.entry(path);
            entry
                .or_insert_with_key(|it| libraries::identify(it))
                .clone()
        });
        let search = Search {
            libraries: identified.collect(),
            variables: scan.variables,
            working_folder: scan.working_folder,
        };
        let files = search.read(&Reader::among(&search.libraries));
        before.map(become_owner);
        let survey = Survey {
            process: scan.process,
            libraries: search.libraries,
            setting_files: files.iter().map(|file| file.path.clone()).collect(),
        };
        let changed = files.into_iter().filter(|file| {
            self.files.insert(file.path.clone(), file.clone()).as_ref() != Some(file)
        });
        let events = changed.map(|file| NodeEvent::SettingFile(Box::new(file)));
        events.chain([NodeEvent::Survey(survey)]).collect()
    }
}
