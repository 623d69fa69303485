//! The agent: one for each node, launch and Slurm step, started by the first rank there.
//!
//! It reads the ranks' shared memory, /proc and /sys, and appends to its own log. It may be killed
//! at any moment, so it writes as it goes. It leaves when its last process has ended.
//!
//! `driver` is the loop's state. It knows the sources in `collectors` only by the trait in `collector`.

mod attach;
mod budget;
mod child;
mod collector;
mod collectors;
mod commands;
mod context;
mod detach;
mod driver;
mod dump;
mod exit_status;
mod inbox;
mod journal;
mod launcher;
mod log_file;
mod memory;
mod ports;
mod process;
mod registration;
pub mod stream;
mod traceback;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use fabwrap_node::{clock, host};
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_record::log::{JOB_LOG, REQUESTS, Request, Time};
use fabwrap_store::folder::Tail;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use collector::TICK;
use driver::Driver;
use inbox::Inbox;

pub use attach::{thresholds_for, watch_running};
pub use child::prefer_for_oom_kill;
pub use collectors::{devices::device, print_hotspots};
pub use detach::reset_affinity;
pub use dump::print_stacks;
pub use launcher::watch_launcher;
pub use registration::variables;

/// Slow, since every node of the job does it on the shared file system.
const REQUEST_POLL: Duration = Duration::from_secs(1);

/// What the thread that reads the job folder has found.
enum Notice {
    Request(Request),
    /// There is no wrapper, or this node does not share its folder, so it will ask for no dump.
    NoWrapper,
}

impl Driver {
    /// One tick.
    fn serve(&mut self, notices: &Receiver<Notice>) {
        for notice in notices.try_iter() {
            match notice {
                Notice::Request(request) => self.at(clock::now()).handle_request(request),
                Notice::NoWrapper => self.enable_own_dumps(),
            }
        }
        self.at(clock::now()).tick();
    }
}

/// `nvml_program` is that of `node/nvml/`.
pub fn run(nvml_program: &'static [u8]) -> Result<()> {
    let mut inbox = Inbox::new(detach::from_rank()?);
    let config =
        LaunchConfig::inherited().context("the agent is started by a wrapped job, not by hand")?;
    let notices = follow_requests(config.folder.clone(), config.has_wrapper)?;
    let mut driver = Driver::new(config, host::name(), Some(nvml_program), clock::now())?;

    let mut next_tick = clock::now() + TICK;
    loop {
        let woken = wait(&inbox, &driver, next_tick);
        // Most wake-ups are only for a glance.
        if driver.at(clock::now()).glance_if_due() && woken.is_none() && clock::now() < next_tick {
            continue;
        }
        for delivery in inbox.receive() {
            driver.at(clock::now()).take_delivery(delivery);
        }
        for pid in woken.unwrap_or_default() {
            driver.at(clock::now()).end_process(pid, None);
        }
        if clock::now() >= next_tick {
            driver.serve(&notices);
            next_tick = clock::now() + TICK;
        }
        if driver.is_empty() && inbox.is_empty() {
            // A rank that connects from now on is refused, and starts an agent of its own.
            drop(inbox);
            driver.leave(clock::now());
            return Ok(());
        }
        driver.at(clock::now()).flush();
    }
}

/// Sleeps until `deadline`, a message or the end of a process. Returns the pids that have ended, or
/// `None` if only time has passed.
fn wait(inbox: &Inbox, driver: &Driver, deadline: Time) -> Option<Vec<u32>> {
    let (pids, pidfds): (Vec<_>, Vec<_>) = driver.pidfds().unzip();
    let descriptors = pidfds.iter().map(AsFd::as_fd).chain(inbox.descriptors());
    let mut watched: Vec<_> = descriptors
        .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
        .collect();
    let timeout = driver.next_turn().min(deadline).since(clock::now());
    let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::ZERO);
    poll(&mut watched, timeout)
        .ok()
        .filter(|&ready| ready > 0)?;
    let ended = pids
        .into_iter()
        .zip(&watched)
        .filter(|(_, fd)| fd.any() == Some(true));
    Some(ended.map(|(pid, _)| pid).collect())
}

/// Reads on a thread of its own, which a hung file system may block.
fn follow_requests(folder: PathBuf, has_wrapper: bool) -> Result<Receiver<Notice>> {
    let (sender, receiver) = channel();
    std::thread::Builder::new().spawn(move || {
        // On a disk of this node's own, another user may have made the folder and a request to kill.
        let is_own = fabwrap_store::folder::make_private(&folder).is_ok();
        if !is_own || !has_wrapper || !folder.join(JOB_LOG).exists() {
            let _ = sender.send(Notice::NoWrapper);
        }
        if !is_own {
            return;
        }
        let mut requests = Tail::new(folder.join(REQUESTS));
        // What is there already was meant for earlier agents.
        let _ = requests.read::<Request>(drop);
        loop {
            std::thread::sleep(REQUEST_POLL);
            let _ = requests.read(|line| drop(sender.send(Notice::Request(line.event))));
        }
    })?;
    Ok(receiver)
}
