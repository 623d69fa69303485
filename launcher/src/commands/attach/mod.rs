//! `fabwrap attach`: the verdict on a running job that was not wrapped.
//!
//! `target` and `slurm` find the job and a way to its hosts. There `ranks` finds its processes for an agent,
//! whose log `gather` writes to the folder.

mod gather;
mod ranks;
mod slurm;
mod target;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fabwrap_diagnose::{Job, diagnose, text};
use fabwrap_node::host;
use fabwrap_record::host_list;
use fabwrap_record::log::{FORMAT, JOB_LOG, JobEvent, Launch, Launcher};
use fabwrap_report::page::Page;
use fabwrap_report::{self as report, Report};
use fabwrap_store::folder;

use crate::durations::duration;
use crate::output::{print, say, status_of};
use crate::wrapper::{FolderOptions, job_folder};
use crate::{embedded, references};
use ranks::Selector;

/// The agents take two readings to see that a rank is idle, and two more to see that it stays idle.
const SHORTEST: Duration = Duration::from_secs(4);
const MOST_HOSTS: usize = 4096;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("job").required(true))]
pub struct Options {
    /// One of the job's ranks on this host, or its launcher
    #[arg(long, group = "job")]
    pid: Option<u32>,
    /// A Slurm job, or one of its steps as in 4711.2
    #[arg(long, group = "job", value_name = "ID")]
    slurm_job: Option<String>,
    /// Further hosts to search by ssh, where the launcher's command line does not name them
    #[arg(long, value_name = "LIST", conflicts_with = "slurm_job")]
    host: Option<String>,
    /// How long to watch
    #[arg(long = "for", value_name = "DURATION", value_parser = duration, default_value = "6s")]
    duration: Duration,
    #[command(flatten)]
    folder: FolderOptions,
    #[command(flatten)]
    references: references::References,
}

/// For the agent on each host.
#[derive(clap::Args)]
pub struct NodeOptions {
    id: String,
    milliseconds: u64,
    #[command(flatten)]
    selector: Selector,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        options.duration >= SHORTEST,
        "--for must be at least {}",
        text::duration(SHORTEST)
    );
    let target = match (&options.slurm_job, options.pid) {
        (Some(id), _) => slurm::target(id)?,
        (_, pid) => target::of_process(pid.unwrap_or_default(), hosts(options.host.as_deref())?)?,
    };
    let made = job_folder::claim(&options.folder, None)?;
    let launch = Launch {
        format: FORMAT,
        id: made.id.clone(),
        command: Vec::new(),
        records_arguments: Some(false),
        launcher: Launcher::Attach,
        host: host::name(),
        pid: std::process::id(),
        thresholds: fabwrap_agent::thresholds_for(options.duration),
        numbering: Default::default(),
        settings: Default::default(),
        limits: Default::default(),
    };
    let log = made.path.join(JOB_LOG);
    let references = references::for_job(&options.references, true);
    let mut lines = [JobEvent::Launch(launch)].into_iter().chain(references);
    lines
        .try_for_each(|event| folder::append(&log, event))
        .with_context(|| format!("cannot write to {}", made.path.display()))?;

    let name = text::quoted(&made.path.to_string_lossy());
    say(&format!(
        "watching {} on {} for {}; fabwrap report {name}",
        target.name,
        text::count(target.hosts(), "host"),
        text::duration(options.duration)
    ));
    let logs = gather::run(&target, &made, options.duration)?;
    let job = Job::new(&logs);
    if job.ranks.is_empty() {
        let why = logs.unobserved.first().map(String::as_str);
        bail!(
            "no rank of {} was found: {}",
            target.name,
            why.unwrap_or("it runs no parallel step now")
        );
    }
    let diagnosis = diagnose(&job);
    print(&report::text::write(
        Page::for_stdout(),
        &Report::new(&diagnosis),
        &Default::default(),
    )?)?;
    Ok(status_of(&diagnosis.findings))
}

pub fn run_on_node(options: NodeOptions) -> Result<()> {
    let duration = Duration::from_millis(options.milliseconds);
    let ranks = options.selector.find();
    fabwrap_agent::watch_running(options.id, &ranks, duration, embedded::NVML_PROGRAM)
}

fn hosts(list: Option<&str>) -> Result<Vec<String>> {
    let Some(list) = list else {
        return Ok(Vec::new());
    };
    let malformed = || format!("{} is not a list of hosts", text::quoted(list));
    let patterns = host_list::split(list).with_context(malformed)?;
    let names = patterns.iter().flat_map(|it| host_list::expand(it));
    let names = Vec::from_iter(names.take(MOST_HOSTS + 1));
    ensure!(
        names.len() <= MOST_HOSTS,
        "ssh is used for at most {MOST_HOSTS} hosts"
    );
    let names = names
        .iter()
        .map(|it| fabwrap_cmdline::launchers::remote::host_name(it));
    names.collect::<Option<_>>().with_context(malformed)
}
