//! Gives a job without a wrapper its live verdict, from a process beside the first task.
//!
//! It can end nothing, and keeps nothing waiting. Slurm, a launcher or the task's own `tee` may each wait for the
//! end of the task's standard error. So the watcher opens that only for a moment, for each message.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabwrap_node::{host, processes};
use fabwrap_record::launch_config::LaunchConfig;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, dup2_stderr, fork, pipe2, setsid};

use super::monitor::End;
use super::options::FindingOutputs;
use super::ownership::Ownership;
use super::watch;
use crate::output::say;

/// It counts toward the job's memory limit on this host. Following 2,048 ranks takes half as much.
const MOST_KIBIBYTES: u64 = 300 << 10;
/// For a task whose pid is not known.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const TICK_MILLISECONDS: u16 = 250;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    launch: OsString,
    #[arg(long)]
    task: Option<u32>,
    #[command(flatten)]
    outputs: FindingOutputs,
}

/// `task` is the pid of the task that is about to start.
pub fn start(config: &LaunchConfig, task: Option<u32>, outputs: &FindingOutputs) {
    let options = [
        ("--launch", Some(config.value())),
        ("--task", task.map(|it| it.to_string().into())),
        ("--on-finding", outputs.on_finding.clone()),
        ("--metrics-dir", outputs.metrics_dir.clone()),
    ];
    let word =
        |(name, value): (&str, _)| Some([name.into(), value?].join(OsStr::new("=")) as OsString);
    let mut watcher = Command::new("/proc/self/exe");
    watcher
        .arg0("fabwrap")
        .arg("__watch")
        .args(options.into_iter().filter_map(word));
    watcher
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // The task must not find a child that it did not start, and Slurm kills a prolog's process group.
    // SAFETY: only system calls, in a child that has one thread.
    unsafe {
        watcher.pre_exec(|| match fork()? {
            ForkResult::Parent { .. } => libc::_exit(0),
            ForkResult::Child => Ok(setsid().map(drop)?),
        })
    };
    let _ = watcher.spawn().and_then(|mut it| it.wait());
}

pub fn run(options: Options) -> Result<()> {
    // What a launcher sends to the whole job is not for this process.
    SigSet::all().thread_block()?;
    processes::close_inherited_descriptors();
    let _ = nix::sys::prctl::set_name(c"fabwrap-watch");
    fabwrap_agent::reset_affinity();
    fabwrap_agent::prefer_for_oom_kill();
    let config = LaunchConfig::parse(&options.launch).context("the launch is malformed")?;
    let (messages, own_stderr) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)?;
    dup2_stderr(own_stderr)?;
    let messages = File::from(messages);
    let mut tasks = Tasks::new(&config, options.task);
    let ownership = Ownership::Host(host::name());
    let monitor = watch::start(config, ownership, options.outputs, Default::default())?;
    while tasks.wait_a_moment(&messages) {
        let used = host::number_in(&processes::status(std::process::id()), "RssAnon");
        let is_too_large = used > Some(MOST_KIBIBYTES);
        if is_too_large {
            say(
                "the job is too large for a live verdict; it is still recorded for `fabwrap report`",
            );
        }
        tasks.pass_on(&messages);
        if is_too_large {
            return Ok(());
        }
    }
    monitor.finish(End::OfTasks);
    Ok(())
}

/// The launch's tasks on this host.
struct Tasks {
    mark: OsString,
    /// The process that started them. It tells them from daemons that a task has left behind.
    parent: Option<u32>,
    known: BTreeSet<u32>,
    awaited_until: Option<Instant>,
}

impl Tasks {
    fn new(config: &LaunchConfig, first: Option<u32>) -> Self {
        Self {
            mark: config.entry(),
            parent: first.and_then(processes::parent),
            known: first.into_iter().collect(),
            awaited_until: first.is_none().then(|| Instant::now() + START_TIMEOUT),
        }
    }

    /// To a task's standard error. What does not fit there at once is lost.
    fn pass_on(&self, mut messages: &File) -> Option<()> {
        let mut text = Vec::new();
        let _ = messages.read_to_end(&mut text);
        let task = self.known.first().filter(|_| !text.is_empty())?;
        let mut options = File::options();
        options
            .append(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        options
            .open(format!("/proc/{task}/fd/2"))
            .ok()?
            .write_all(&text)
            .ok()
    }

    /// False once none is left.
    fn wait_a_moment(&mut self, messages: &File) -> bool {
        let is_running = |pid: &u32| processes::alive(*pid).is_some();
        while self.known.first().is_some_and(|it| !is_running(it)) {
            self.known.pop_first();
        }
        if self.known.is_empty() {
            self.known = processes::of_launch(&self.mark, []);
            (self.known).retain(|&it| {
                self.parent
                    .is_none_or(|parent| processes::parent(it) == Some(parent))
            });
            self.awaited_until
                .take_if(|until| !self.known.is_empty() || Instant::now() >= *until);
        }
        if self.known.is_empty() && self.awaited_until.is_none() {
            return false;
        }
        let pidfd = self.known.first().and_then(|&it| processes::open_pidfd(it));
        let watched = pidfd
            .iter()
            .map(AsFd::as_fd)
            .chain([messages.as_fd()])
            .map(|it| PollFd::new(it, PollFlags::POLLIN));
        let _ = poll(&mut Vec::from_iter(watched), TICK_MILLISECONDS);
        true
    }
}
