//! Runs the short-lived process that takes stacks.
//!
//! This keeps symbol tables out of the agent's memory. If an odd file makes it crash or hang, only the stacks are lost.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Runs this program with `arguments`, and returns the lines that it has delivered in time.
pub fn lines<T: DeserializeOwned + Send + 'static>(
    arguments: &[String],
    kill_after: Duration,
) -> std::io::Result<Vec<T>> {
    let mut command = Command::new("/proc/self/exe");
    let mut child = command.args(arguments).stdout(Stdio::piped()).spawn()?;
    let (output, (sender, lines)) = (child.stdout.take(), channel());
    // On a hung file system even SIGKILL may not end the child, so another thread reads and reaps it.
    let pid = child.id();
    let (reap, may_reap) = channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        let all = output
            .into_iter()
            .flat_map(|output| BufReader::new(output).lines().map_while(Result::ok));
        all.filter_map(|line| serde_json::from_str(&line).ok())
            .for_each(|process| drop(sender.send(process)));
        drop(sender);
        let _ = may_reap.recv();
        let _ = child.wait();
    });
    let deadline = Instant::now() + kill_after;
    let left = || deadline.saturating_duration_since(Instant::now());
    let taken = std::iter::from_fn(|| lines.recv_timeout(left()).ok()).collect();
    fabwrap_node::processes::signal_all([pid], nix::sys::signal::Signal::SIGKILL);
    drop(reap);
    Ok(taken)
}

/// Makes the OOM killer choose this process before any rank. Symbol tables count toward the job's memory limit.
pub fn prefer_for_oom_kill() {
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

pub fn print_line(line: &impl Serialize) {
    let mut out = std::io::stdout().lock();
    let _ = serde_json::to_writer(&mut out, line);
    let _ = writeln!(out);
}
