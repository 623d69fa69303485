//! Tells a signal that only the wrapper got from one that the job got as well.
//!
//! The terminal, `kill -- -PGID` and Slurm signal whole groups. Passing such a signal on would
//! deliver it twice, and a second SIGINT makes srun end the step. No field of a signal says how it
//! was sent, so an idle child in the job's group is asked whether it got one too. A second
//! one, outside the group, detects a signal that went to every process.
//!
//! It also wakes a wrapper that has stopped with its command, should only the command be continued.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use fabwrap_node::processes;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};

use super::supervisor::next_signal;

/// Slurm signals a job's processes one after another.
const LAG: Duration = Duration::from_millis(50);
/// In place of a signal's number. A pid follows, and then one byte when the watch is to end.
const WATCH: u8 = 0;
const WATCH_EVERY_MILLISECONDS: u8 = 200;

pub struct GroupSignalDetector(Child);

impl GroupSignalDetector {
    /// All signals must be blocked, which it inherits.
    pub fn in_own_group() -> Option<Self> {
        Self::start(Command::new("/proc/self/exe").process_group(0))
    }

    /// All signals must be blocked here too.
    pub fn in_wrappers_group() -> Option<Self> {
        Self::start(&mut Command::new("/proc/self/exe"))
    }

    fn start(command: &mut Command) -> Option<Self> {
        // Under a name of its own, or `pkill fabwrap` would look like a signal to the group.
        command
            .arg0("signal-detector")
            .arg("__signal-detector")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        command.spawn().ok().map(Self)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn also_got(&mut self, signal: i32) -> Option<bool> {
        let mut answer = [0];
        self.tell(&[signal as u8])?;
        self.0.stdout.as_mut()?.read_exact(&mut answer).ok()?;
        Some(answer == [1])
    }

    /// Calls `stop`, which stops this process. The detector continues it when `child` resumes or ends.
    pub fn wake_with(&mut self, child: i32, stop: impl FnOnce()) {
        self.tell(&[&[WATCH], &child.to_ne_bytes()[..]].concat());
        stop();
        self.tell(&[WATCH]);
    }

    fn tell(&mut self, message: &[u8]) -> Option<()> {
        // It may have been stopped together with the wrapper, and not continued.
        if is_stopped(self.pid()) == Some(true) {
            processes::signal_all([self.pid()], Signal::SIGCONT);
        }
        self.0.stdin.as_mut()?.write_all(message).ok()
    }
}

fn is_stopped(pid: u32) -> Option<bool> {
    Some(matches!(processes::stat(pid)?.state, 'T' | 't'))
}

impl Drop for GroupSignalDetector {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The child's side. It ends with its input.
pub fn serve() -> Result<()> {
    // Unbuffered, so that `poll` tells whether there is more.
    let mut input = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut question = [0];
    while input.read_exact(&mut question).is_ok() {
        if question == [WATCH] {
            watch(&mut input)?;
            continue;
        }
        let mut wanted = *SigSet::empty().as_ref();
        // SAFETY: the set is initialised, and a number that is no signal is refused.
        unsafe { libc::sigaddset(&mut wanted, question[0].into()) };
        std::io::stdout().write_all(&[next_signal(&wanted, LAG).is_some().into()])?;
        std::io::stdout().flush()?;
    }
    Ok(())
}

fn watch(input: &mut File) -> Result<()> {
    let mut child = [0; 4];
    input.read_exact(&mut child)?;
    let (child, wrapper) = (
        u32::from_ne_bytes(child),
        std::os::unix::process::parent_id(),
    );
    let mut watched = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
    while poll(&mut watched, WATCH_EVERY_MILLISECONDS) == Ok(0) {
        if (is_stopped(wrapper), is_stopped(child)) == (Some(true), Some(false)) {
            processes::signal_all([wrapper], Signal::SIGCONT);
        }
    }
    Ok(input.read_exact(&mut [0])?)
}
