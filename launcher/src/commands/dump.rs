//! `fabwrap dump`: asks a running job for a dump, and shows it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabwrap_diagnose::model::coverage::is_running;
use fabwrap_diagnose::model::launch::pending_launchers;
use fabwrap_diagnose::{Job, diagnose};
use fabwrap_record::log::DumpReason;
use fabwrap_report::{Report, text};
use fabwrap_store::dump_request::PendingDump;
use fabwrap_store::folder;

use super::latest::Latest;
use crate::output::print;

#[derive(clap::Args)]
pub struct Options {
    /// The running job's folder [default: your latest job]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    latest: Latest,
}

pub fn can_be_dumped(job: &Job) -> bool {
    job.ranks.iter().any(|rank| is_running(job, rank)) || pending_launchers(job).next().is_some()
}

pub fn run(options: Options) -> Result<ExitCode> {
    let path = &options.latest.unless(options.folder)?;
    let mut reader = folder::Reader::open(path)?;
    let job = Job::new(&reader.logs);
    let name = path.display();
    ensure!(
        can_be_dumped(&job),
        "no rank of the job in {name} is running; `fabwrap report` shows the dumps that it left"
    );
    let pending = PendingDump::request(path, &job, DumpReason::Request, None)
        .with_context(|| format!("cannot ask for a dump in {name}"))?;
    while !pending.is_over(&reader.logs) {
        std::thread::sleep(Duration::from_millis(200));
        reader.refresh();
    }

    let job = Job::new(&reader.logs);
    let dump = text::dump_with_verdict(&Report::new(&diagnose(&job)), &pending.id);
    let dump = dump.with_context(|| {
        format!("no node answered: the job has ended, is suspended, or does not share {name}")
    })?;
    print(&dump)?;
    Ok(ExitCode::SUCCESS)
}
