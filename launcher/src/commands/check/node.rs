//! Writes the logs that a job of one idle rank would leave on this node, with all its ports.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use anyhow::Result;
use fabwrap_diagnose::Logs;
use fabwrap_node::setting_files::{Reader, Search};
use fabwrap_node::{clock, hardware, host, limits, processes, variables};
use fabwrap_record::log::*;
use fabwrap_record::{secrets, settings};

const SLURMD: &str = "slurmd";
const PAGE: u64 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Settings {
    /// Those that a job started from here would have.
    OfCaller,
    /// Those that every job on the node has.
    OfSite,
}

pub struct Observed {
    pub logs: Logs,
    /// Sysfs was read from a tree that may be another node's.
    pub is_copy: bool,
    /// The pid of the slurmd whose limits were read. `None` if they are this process's.
    pub slurmd: Option<u32>,
}

/// `tree` is a copy of some node's /sys.
pub fn observe(tree: Option<&Path>, settings: Settings) -> Result<Observed> {
    tree.inspect(|tree| host::use_sysfs(tree));
    let is_copy = tree.is_some_and(|tree| {
        tree.canonicalize()
            .is_ok_and(|tree| tree != Path::new("/sys"))
    });
    let ports = fabwrap_node::port::all(&host::sysfs())?;
    let facts = Vec::from_iter(ports.into_iter().map(|mut port| {
        port.is_copy = is_copy;
        port.facts([])
    }));

    // When slurmd runs the check, root's own variables and files do not apply to jobs.
    let (parent, pid) = (slurmd_above(), std::process::id());
    let is_callers = settings == Settings::OfCaller && parent.is_none();
    let slurmd = parent.or_else(any_slurmd);
    let mut process = rank_with_job_limits(slurmd);
    let variables = if is_callers {
        variables::all()
    } else {
        BTreeMap::new()
    };
    let recorded = variables
        .iter()
        .filter(|(name, _)| settings::is_setting(name.as_bytes()));
    process.settings = recorded
        .map(|(name, value)| (name.clone(), secrets::mask_variable(name, value)))
        .collect();
    let mut files = setting_files(variables);
    files.retain(|file| is_callers || file.path.starts_with("/etc/"));

    let agent = Agent {
        format: FORMAT,
        launch: String::new(),
        host: host::name(),
        pid,
        thresholds: Thresholds::default(),
        traits: host::traits(),
    };
    let survey = Survey {
        setting_files: files.iter().map(|file| file.path.clone()).collect(),
        ..Survey::default()
    };
    // Where RDMA can be used, a job would pin memory.
    let is_up = |port: &PortFacts| port.state.as_ref().is_some_and(|state| state != "DOWN");
    let usage = Usage {
        pinned: if facts.iter().any(is_up) { PAGE } else { 0 },
        ..Usage::default()
    };

    let (mut logs, at) = (Logs::default(), clock::now());
    if slurmd.is_none() {
        logs.launch = Some((at, from_this_shell()));
    }
    let node = logs.nodes.entry(host::name()).or_default();
    let mut add = |event| node.add(Line { at, event });
    add(NodeEvent::Agent(agent));
    add(NodeEvent::Process(Box::new(process)));
    add(NodeEvent::Hardware(Box::new(
        hardware::read(&host::sysfs()),
    )));
    add(NodeEvent::Usage(usage));
    for file in files {
        add(NodeEvent::SettingFile(Box::new(file)));
    }
    add(NodeEvent::Survey(survey));
    if let Some(memory) = limits::shared_memory("/dev/shm") {
        add(NodeEvent::SharedMemory(memory));
    }
    for port in facts {
        add(NodeEvent::PortFacts(Box::new(port)));
    }
    Ok(Observed {
        logs,
        is_copy,
        slurmd,
    })
}

/// A rank with the limits that a job would get. They are slurmd's, whoever asks: a login gets its own
/// from limits.conf, which no daemon reads.
fn rank_with_job_limits(slurmd: Option<u32>) -> Process {
    let pid = std::process::id();
    let (limits, daemon) = match slurmd.map(limits::of).filter(|its| !its.is_empty()) {
        Some(limits) => {
            // Slurm passes on the submitter's soft limits, as far as the daemon's hard ones allow.
            let raised = |&Limit { hard, .. }: &Limit| Limit { soft: hard, hard };
            let most = limits.iter().map(|(name, it)| (name.clone(), raised(it)));
            let name = SLURMD.into();
            (most.collect(), Some(Daemon { name, limits }))
        }
        None => (limits::of(pid), limits::daemon_above(pid)),
    };
    Process {
        pid,
        communicates: true,
        counted: true,
        limits,
        daemon,
        ..Process::default()
    }
}

fn from_this_shell() -> Launch {
    let pid = std::process::id();
    Launch {
        format: FORMAT,
        id: String::new(),
        command: Vec::new(),
        records_arguments: Some(false),
        launcher: Default::default(),
        host: host::name(),
        pid,
        thresholds: Thresholds::default(),
        numbering: [].into(),
        settings: Default::default(),
        limits: limits::of(pid),
    }
}

fn is_slurmd(pid: &u32) -> bool {
    host::read(format!("/proc/{pid}/comm")).is_some_and(|name| name == SLURMD)
}

/// A host may run several.
fn slurmd_above() -> Option<u32> {
    let own = std::process::id();
    let mut lineage = std::iter::once(own).chain(processes::ancestors(own));
    lineage.find(is_slurmd)
}

/// Only root's: any user can give a process that name, and must not drain a node by it.
fn any_slurmd() -> Option<u32> {
    processes::all().filter(is_slurmd).find(|pid| {
        host::field(format!("/proc/{pid}/status"), "Uid").is_some_and(|ids| ids.starts_with("0\t"))
    })
}

/// Of every library, since it is not known which a job will load.
fn setting_files(variables: BTreeMap<String, String>) -> Vec<SettingFile> {
    let search = Search {
        variables,
        working_folder: env::current_dir().unwrap_or_default(),
        libraries: Vec::new(),
    };
    search.read(&[
        Reader::Nccl,
        Reader::Rccl,
        Reader::Mvapich2,
        Reader::Ucx,
        Reader::OpenMpi,
    ])
}
