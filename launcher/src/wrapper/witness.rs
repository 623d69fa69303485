//! Tells a signal that only the wrapper got from one that the job got as well.
//!
//! The terminal, `kill -- -PGID` and Slurm signal whole groups. Passing such a signal on would
//! deliver it twice, and a second SIGINT makes srun end the step. No field of a signal says how it
//! was sent, so an idle child stands beside the job and is asked whether it got one too.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::SigSet;

use super::supervisor::next_signal;

/// Slurm signals a job's processes one after another.
const LAG: Duration = Duration::from_millis(50);

pub struct Witness(Child);

impl Witness {
    /// All signals must be blocked, which it inherits.
    pub fn start() -> Option<Self> {
        let mut command = Command::new("/proc/self/exe");
        // Under a name of its own, or `pkill fabwrap` would look like a signal to the group.
        command
            .arg0("signal-witness")
            .arg("__witness")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        command.spawn().ok().map(Self)
    }

    pub fn also_got(&mut self, signal: i32) -> Option<bool> {
        // It may have been stopped together with the wrapper, and not continued.
        if crate::processes::Stat::read(self.0.id()).is_some_and(|stat| stat.state == 'T') {
            crate::processes::signal_all([self.0.id()], nix::sys::signal::Signal::SIGCONT);
        }
        let mut answer = [0];
        self.0.stdin.as_mut()?.write_all(&[signal as u8]).ok()?;
        self.0.stdout.as_mut()?.read_exact(&mut answer).ok()?;
        Some(answer == [1])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The child's side. It ends with its input.
pub fn serve() -> Result<()> {
    let mut question = [0];
    while std::io::stdin().read_exact(&mut question).is_ok() {
        let mut wanted = *SigSet::empty().as_ref();
        // SAFETY: the set is initialised, and a number that is no signal is refused.
        unsafe { libc::sigaddset(&mut wanted, question[0].into()) };
        std::io::stdout().write_all(&[next_signal(&wanted, LAG).is_some().into()])?;
        std::io::stdout().flush()?;
    }
    Ok(())
}
