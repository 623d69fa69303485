//! While no rank appears, has an agent watch the wrapper's own command.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fabwrap_record::launch;
use fabwrap_record::launch_config::LaunchConfig;

/// Most launchers have started their ranks by then.
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// Each agent has a log of its own, and a script may pause between any number of steps.
const MOST_AGENTS: u32 = 8;

#[derive(Default)]
pub struct LaunchWatch {
    pub command: Option<u32>,
    awaited_since: Option<Instant>,
    agent: Option<Child>,
    started: u32,
}

/// Lets that agent take the command's stacks under Yama's `ptrace_scope=1`, as a descendant of this process.
pub fn allow_stacks(command: &mut Command) {
    let wrapper = libc::c_ulong::from(std::process::id());
    // SAFETY: one system call with plain integers. Without Yama it fails, and none is needed.
    unsafe {
        command.pre_exec(move || {
            libc::prctl(libc::PR_SET_PTRACER, wrapper);
            Ok(())
        })
    };
}

impl LaunchWatch {
    pub fn update(&mut self, awaits_ranks: bool, config: &LaunchConfig) {
        let Some(pid) = self.command.filter(|_| awaits_ranks) else {
            self.awaited_since = None;
            return self.stop();
        };
        let waited = self
            .awaited_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        let is_due = waited >= LONGEST_DELAY.min(config.thresholds.idle / 4);
        if is_due && self.agent.is_none() && self.started < MOST_AGENTS {
            self.started += 1;
            let mut agent = Command::new("/proc/self/exe");
            agent
                .arg(&*launch::AGENT_COMMAND.to_string_lossy())
                .arg(pid.to_string());
            agent
                .env(launch::LAUNCH, config.value())
                .stderr(Stdio::null());
            self.agent = agent.spawn().ok();
        }
    }

    fn stop(&mut self) {
        // It is not waited for here, since a hung file system may hold it.
        if let Some(mut agent) = self.agent.take() {
            let _ = agent.kill();
            let _ = std::thread::Builder::new().spawn(move || agent.wait());
        }
    }
}

impl Drop for LaunchWatch {
    fn drop(&mut self) {
        self.stop();
    }
}
