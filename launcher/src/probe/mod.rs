//! `fabwrap probe`: tests the fabric between the hosts of a launch.
//!
//! Each rank starts a [`worker`], which touches verbs and is watched like any job's rank. Rank 0
//! also leads: it calls the [`meeting`], plans, tells each rank what to do, and keeps the results.

mod congestion;
mod crew;
mod journal;
mod leader;
mod line;
mod links;
mod meeting;
mod member;
mod nccl;
mod options;
mod pairs;
mod plan;
mod rails;
mod survey;
mod worker;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use fabwrap_diagnose::job::numbering::place;
use fabwrap_record::log::{JOB_LOG, JobEvent, Rank};

use crate::folder::Tail;
use crate::ticket::Ticket;
use crate::variables;
use meeting::{Hello, Meeting};
pub use options::Options;
use worker::Worker;

/// Set once the probe has put `fabwrap exec` in front of itself.
const RELAUNCHED: &str = "FABWRAP_PROBE_RELAUNCHED";
const EXAMPLE: &str = "fabwrap srun -N8 fabwrap probe";

pub fn run(options: &Options) -> Result<ExitCode> {
    let variables = variables::all();
    let ticket = Ticket::inherited();
    let inherited = ticket.as_ref().map(|it| inherited_numbering(&it.folder));
    let place = place(&variables, &inherited.unwrap_or_default());
    let rank = place.number.with_context(|| {
        format!("the probe runs as a job, with a rank on each host to be tested: {EXAMPLE}")
    })?;
    let size = options.ranks.or(place.size).context(
        "the launcher does not say how many ranks it has started: give the probe --ranks",
    )?;
    ensure!(size > 1, "the probe needs two hosts or more: {EXAMPLE}");
    ensure!(rank.0 < size, "rank {rank} is not one of {size} ranks");
    let Some(ticket) = ticket else {
        return Err(relaunch());
    };

    let mut worker = Worker::start(&ticket.folder);
    let settings = nccl::Settings::read(variables, options);
    let hello = Hello {
        rank,
        host: survey::ports(rank, &mut worker, &settings, options.size),
        pid: worker.pid(),
    };
    let meeting = Meeting::new(&ticket.folder, place.step.as_deref());
    let attend = || {
        let line = meeting.join(&hello, options.wait)?;
        member::serve(line, worker, &settings, options)
    };
    if rank != Rank(0) {
        attend().with_context(|| format!("rank {rank} on {}", hello.host.name))?;
        return Ok(ExitCode::SUCCESS);
    }
    let hall = meeting.call(options.listen)?;
    thread::scope(|scope| {
        let own = thread::Builder::new().spawn_scoped(scope, attend)?;
        let status = leader::lead(hall, size, &hello, &ticket, options)?;
        own.join().expect("a member does not panic")?;
        Ok(status)
    })
}

/// The rank variables that the wrapper had already, and that so number no rank of its launch.
fn inherited_numbering(folder: &Path) -> BTreeMap<String, String> {
    let mut numbering = BTreeMap::new();
    let _ = Tail::new(folder.join(JOB_LOG)).read(|line| {
        if let JobEvent::Launch(launch) = line.event {
            numbering = launch.numbering;
        }
    });
    numbering
}

/// With no wrapper around the launcher, `fabwrap exec` finds the ranks one folder. Returns only on failure.
fn relaunch() -> anyhow::Error {
    if env::var_os(RELAUNCHED).is_some() || crate::wrapper::is_disabled() {
        return anyhow!(
            "the probe's ranks meet through a job folder, and there is none: unset FABWRAP_DISABLE, or set FABWRAP_LOG_ROOT to a folder that all hosts share"
        );
    }
    let error = match env::current_exe() {
        Ok(own) => Command::new(&own)
            .args(["exec", "--"])
            .arg(&own)
            .args(env::args_os().skip(1))
            .env(RELAUNCHED, "1")
            .exec(),
        Err(error) => error,
    };
    anyhow!(error).context("cannot run fabwrap exec")
}

fn say(line: impl AsRef<str>) {
    crate::say(&format!("probe: {}", line.as_ref()));
}
