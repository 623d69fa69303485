//! `launch-failed`: the job's command has failed, and no rank was seen to fail.

use fabwrap_record::log::{Launcher, Status};

use super::prelude::*;
use crate::model::ending::abnormal_end;

const RULE: Rule = Rule::new("launch-failed", Domain::Unknown, 49, Signal::Processes);
pub const CHECK: Check = Check::job(&[RULE], |model| Vec::from_iter(judge(model.job)));

/// As a shell gives them for SIGHUP, SIGINT and SIGTERM.
const CANCELLED: [u8; 3] = [129, 130, 143];

fn judge(job: &Job) -> Option<Finding> {
    let (launch, (at, status)) = (job.logs.launch()?, job.logs.exit?);
    // The probe's status is its verdict.
    job.logs.probes.is_empty().then_some(())?;
    let was_ended = !job.logs.endings.is_empty() || CANCELLED.contains(&status.code());
    if status == Status::Code(0)
        || was_ended
        || job.ranks.iter().any(|it| abnormal_end(it).is_some())
    {
        return None;
    }
    let mut finding = Finding::blaming(job, RULE, at, NO_RANKS);
    // A script may fail for any reason of its own.
    finding.level =
        Level::suspect_or_note(job.ranks.is_empty() && launch.launcher != Launcher::Other);
    let failed = format!(
        "{} failed with status {}",
        text::launcher(&launch.command),
        status.code()
    );
    let unfinished = Vec::from_iter(job.ranks.iter().filter(|it| it.exit().is_none()));
    let (when, fix) = if job.ranks.is_empty() {
        (
            "before any rank was seen".into(),
            "see its own message, and check the program's path, the hosts and the number of slots",
        )
    } else if unfinished.is_empty() {
        (
            "although every rank that was seen exited with 0".into(),
            "see its own message, and what it ran beside or after the ranks",
        )
    } else {
        (
            format!("and the end of {} was not seen", job.rank_list(unfinished)),
            "see its own message, and the batch system's record of the job",
        )
    };
    (finding.summary, finding.fix) = (format!("{failed}, {when}"), fix.into());
    finding.add(format!("it ran on {}", launch.host));
    Some(finding)
}
