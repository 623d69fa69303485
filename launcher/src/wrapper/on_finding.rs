//! `--on-finding`: hands each finding to a command of the user's, which the job never waits for.
//!
//! Each command has a watchdog, a process that ends it in time even when the wrapper is long gone.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use fabwrap_cmdline::launchers::PRELOAD;
use fabwrap_diagnose::{Finding, Job, Level, Rule, text};
use fabwrap_node::{processes, timeout};
use fabwrap_record::launch;
use fabwrap_record::log::Status;
use fabwrap_record::preload;
use fabwrap_report::json;
use fabwrap_report::value::finding::Notice;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, setsid};

use super::ownership::MARK;
use super::supervisor::TIMED_OUT;
use crate::output::say;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_RUNNING: usize = 16;
const MOST_WAITING: usize = 256;
/// Slurm kills what a job leaves behind. So at the end, the wrapper stays until the latest command
/// has had this long.
const GRACE: Duration = Duration::from_secs(2);

/// The last part tells apart findings that are otherwise equal.
type Key = (Rule, Level, Option<String>, BTreeSet<String>, usize);

#[derive(Default)]
pub struct OnFinding {
    command: OsString,
    folder: PathBuf,
    known: BTreeSet<Key>,
    waiting: VecDeque<String>,
    running: Vec<(Child, Instant)>,
    has_warned: bool,
}

impl OnFinding {
    pub fn new(command: &OsStr, folder: PathBuf) -> Self {
        Self {
            command: command.into(),
            folder,
            ..Self::default()
        }
    }

    /// Each finding comes with whether it is ready to be announced.
    pub fn deliver<'f>(&mut self, job: &Job, findings: impl Iterator<Item = (&'f Finding, bool)>) {
        let mut present = BTreeSet::new();
        for (finding, is_ready) in findings {
            let step = finding.step.and_then(|step| job.steps[step].name.clone());
            let mut key = (finding.rule, finding.level, step, finding.hosts.clone(), 0);
            while !present.insert(key.clone()) {
                key.4 += 1;
            }
            if is_ready && self.waiting.len() < MOST_WAITING && self.known.insert(key) {
                let notice = Notice::new(job, finding, &self.folder);
                self.waiting.push_back(json::line(&notice));
            }
        }
        self.advance();
    }

    /// Takes note of commands that have ended, and starts those that there is room for.
    fn advance(&mut self) {
        let mut failure = None;
        self.running.retain_mut(|(watchdog, _)| {
            let Ok(Some(status)) = watchdog.try_wait() else {
                return true;
            };
            match Status::from_wait(status.into_raw()).code() {
                0 => {}
                TIMED_OUT => failure = Some("ran out of time".into()),
                code => failure = Some(format!("exited with {code}")),
            }
            false
        });
        while self.running.len() < MOST_RUNNING
            && let Some(notice) = self.waiting.front()
        {
            match start_watchdog(&self.command, notice) {
                Ok(watchdog) => self.running.push((watchdog, Instant::now())),
                Err(error) => {
                    failure = Some(format!("cannot be started: {error}"));
                    break;
                }
            }
            self.waiting.pop_front();
        }
        if let Some(failure) = failure.filter(|_| !self.has_warned) {
            self.has_warned = true;
            say(&format!("the --on-finding command {failure}"));
        }
    }

    pub fn finish(mut self) {
        let began = Instant::now();
        let is_young = |(_, started): &(Child, Instant)| started.elapsed() < GRACE;
        while self.running.iter().any(is_young) && began.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(5));
            self.advance();
        }
        if !self.waiting.is_empty() {
            let findings = text::count(self.waiting.len(), "finding");
            say(&format!(
                "{findings} did not reach the --on-finding command"
            ));
        }
    }
}

fn start_watchdog(command: &OsStr, notice: &str) -> io::Result<Child> {
    // Not a pipe, which a command that does not read would let fill up.
    let mut input = File::from(memfd_create("finding", MFdFlags::MFD_CLOEXEC)?);
    input.write_all(notice.as_bytes())?;
    input.rewind()?;

    let mut watchdog = Command::new("/proc/self/exe");
    watchdog.arg0("fabwrap").arg("__on-finding").arg(command);
    watchdog
        .stdin(input)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // Under another wrapper, the command would be taken for a part of that one's job.
    for name in [launch::LAUNCH, launch::AGENT, launch::CLAIM, MARK, PRELOAD] {
        watchdog.env_remove(name);
    }
    let others = preload::without_shim(&env::var_os(PRELOAD).unwrap_or_default());
    if !others.is_empty() {
        watchdog.env(PRELOAD, others);
    }
    watchdog.spawn()
}

/// The watchdog's side. It inherits a mask that blocks all signals.
pub fn watchdog(command: &OsStr) -> Result<ExitCode> {
    // Away from the job's terminal, and from the signals for its process group.
    let _ = setsid();
    processes::close_inherited_descriptors();
    Ok(ExitCode::from(run_for(TIME_LIMIT, command)?))
}

/// Returns the status as timeout(1) would.
fn run_for(limit: Duration, command: &OsStr) -> io::Result<u8> {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).process_group(0);
    // SAFETY: setting the signal mask is safe after a fork.
    unsafe { shell.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    let mut shell = shell.spawn()?;
    let group = Pid::from_raw(shell.id() as i32);
    match timeout::within(limit, move || shell.wait()) {
        Some(status) => Ok(Status::from_wait(status?.into_raw()).code()),
        None => {
            killpg(group, Signal::SIGKILL)?;
            Ok(TIMED_OUT)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_command_that_takes_too_long_is_killed_with_its_children() {
        let (mut reader, writer) = io::pipe().unwrap();
        let pipe = format!("/proc/{}/fd/{}", std::process::id(), writer.as_raw_fd());
        let command = format!("exec >{pipe}; trap '' TERM; sleep 600 & sleep 600");
        let status = run_for(Duration::from_millis(300), command.as_ref());
        assert_eq!(status.unwrap(), TIMED_OUT);
        drop(writer);
        let closed = timeout::within(TIME_LIMIT, move || reader.read(&mut [0]).unwrap());
        assert_eq!(closed, Some(0));
    }
}
