//! Lets go of what the agent inherited from the process that started it.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};

/// Returns the listening socket, which came as standard input.
///
/// Signals stay blocked as the shim left them: those that a launcher sends to a whole job are not
/// for the agent, which has yet to record how the ranks end.
pub fn from_rank() -> Result<OwnedFd> {
    let listening = getsockopt(&std::io::stdin(), sockopt::AcceptConn).unwrap_or(false);
    anyhow::ensure!(
        listening,
        "the agent is started by a wrapped job, not by hand"
    );

    let listener = std::io::stdin().as_fd().try_clone_to_owned()?;
    from_parent()?;
    Ok(listener)
}

pub fn from_parent() -> Result<()> {
    // Launchers wait until every copy of a rank's pipes and sockets is closed.
    anyhow::ensure!(fs::exists("/proc/self/fd")?, "/proc is not mounted");
    fabwrap_node::processes::close_inherited_descriptors();
    // A sandbox may have no /dev/null. Nothing can be read from this either, or written to it.
    let nothing = File::open("/proc/self/fd")?;
    dup2_stdin(&nothing)?;
    dup2_stdout(&nothing)?;
    dup2_stderr(&nothing)?;

    let _ = std::env::set_current_dir("/");
    // So that `pkill fabwrap` matches the agent, and `pkill app` does not.
    let _ = nix::sys::prctl::set_name(c"fabwrap-agent");
    // A rank that ignores SIGCHLD would otherwise keep the agent from waiting for its own children.
    // SAFETY: the default action is no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    fabwrap_node::limits::raise_own_descriptors();

    reset_affinity();
    Ok(())
}

/// Gives up a rank's binding. The kernel narrows this to what the job's cpuset allows.
pub fn reset_affinity() {
    let mut everywhere = CpuSet::new();
    (0..CpuSet::count()).for_each(|cpu| _ = everywhere.set(cpu));
    let _ = sched_setaffinity(Pid::from_raw(0), &everywhere);
}
