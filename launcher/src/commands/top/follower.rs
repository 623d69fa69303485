//! Reads and judges the job folder again and again, and asks for dumps. Only this thread may block.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Result;
use fabwrap_diagnose::job::dumps::dumps;
use fabwrap_diagnose::{Job, diagnose};
use fabwrap_record::log::DumpReason;
use fabwrap_report::Report;
use fabwrap_report::top::LONGEST_PAUSE;
use fabwrap_report::top::snapshot::Snapshot;
use fabwrap_store::dump_request::PendingDump;
use fabwrap_store::folder::Reader;

use super::Event;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A round is followed by a pause this many times as long, to spare a login node and its file system.
const PAUSE_FACTOR: u32 = 4;

/// Returns the channel for dump requests.
pub fn start(folder: PathBuf, events: Sender<Event>) -> io::Result<Sender<()>> {
    let (sender, requests) = channel();
    thread::Builder::new().spawn(move || {
        if let Err(error) = follow(&folder, &requests, &events) {
            let _ = events.send(Event::Failed(error));
        }
    })?;
    Ok(sender)
}

fn follow(folder: &Path, requests: &Receiver<()>, events: &Sender<Event>) -> Result<()> {
    let tell = |event| drop(events.send(event));
    let mut reader = Reader::open(folder)?;
    let mut pending: Option<PendingDump> = None;
    let mut began = Instant::now();
    loop {
        let job = Job::new(&reader.logs);
        let snapshot = Snapshot::new(&Report::new(&diagnose(&job)));
        tell(Event::Read(Box::new(snapshot)));
        if let Some(over) = pending.take_if(|it| it.is_over(&reader.logs)) {
            let has_arrived = dumps(&job).iter().any(|dump| dump.id == over.id);
            let silence = "no node answered: the job is suspended, or does not share this folder";
            tell(Event::Dumped(
                has_arrived.then_some(()).ok_or(silence.into()),
            ));
        }

        let factor = if pending.is_some() { 1 } else { PAUSE_FACTOR };
        match requests.recv_timeout((began.elapsed() * factor).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
        {
            Ok(()) => match ask(folder, &job) {
                Ok(asked) => pending = Some(asked),
                Err(why) => tell(Event::Dumped(Err(why))),
            },
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        began = Instant::now();
        reader.refresh();
    }
}

fn ask(folder: &Path, job: &Job) -> Result<PendingDump, String> {
    if job.exit.is_some() || !crate::commands::dump::can_be_dumped(job) {
        return Err("no dump can be taken: no rank is running".into());
    }
    PendingDump::request(folder, job, DumpReason::Request, None)
        .map_err(|error| format!("cannot ask for a dump: {error}"))
}
