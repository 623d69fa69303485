//! Asks Slurm's accounting which jobs have run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

use fabwrap_record::log::Time;
use fabwrap_report::value::unrecorded::{Accounting, SlurmJob};

use crate::slurm;

/// The nodes of a job that waits, or was cancelled while it did.
const NEVER_RAN: &str = "None assigned";

/// The users whose records would have been found.
pub struct Users {
    /// `None` for all.
    pub only: Option<BTreeSet<u32>>,
    /// They have a folder that could not be entered.
    pub closed: BTreeSet<u32>,
}

impl Users {
    fn contains(&self, user: u32) -> bool {
        self.only.as_ref().is_none_or(|it| it.contains(&user)) && !self.closed.contains(&user)
    }
}

/// The jobs that ran in that period, or why they are not known.
pub fn jobs(from: Time, until: Time, users: &Users) -> Result<Accounting, String> {
    // sacct refuses a whole list for one uid that no longer has an account.
    let whose = match Vec::from_iter(users.only.iter().flatten())[..] {
        [user] => format!("--uid={user}"),
        _ => "--allusers".into(),
    };
    let mut sacct = slurm::command("sacct");
    sacct
        .args(["--noheader", "--parsable2", &whose])
        // Otherwise a job that was requeued, and waits again, would seem never to have run.
        .arg("--duplicates")
        .arg("--format=JobID,JobIDRaw,UID,NodeList")
        .arg(format!("--starttime={}", date(from.min(until))))
        .arg(format!("--endtime={}", date(until)))
        .env("TZ", "UTC0");
    Ok(Accounting {
        jobs: parse(
            &slurm::output(&mut sacct).map_err(|it| it.to_string())?,
            users,
        )?,
        is_of_all_users: users.only.is_none() && users.closed.is_empty(),
    })
}

/// In UTC. sacct takes the very start of 1970 for no time, and then begins at midnight.
fn date(time: Time) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(time.0.max(1000));
    let date = humantime::format_rfc3339_seconds(time).to_string();
    date.trim_end_matches('Z').into()
}

/// A job's line, as in `12_3|15|1000|n[1-2]`, comes before those of its steps, as in `12_3.0|15.0||n1`.
fn parse(output: &str, users: &Users) -> Result<Vec<SlurmJob>, String> {
    let mut jobs = BTreeMap::<u64, SlurmJob>::new();
    for line in output.lines().filter(|it| !it.is_empty()) {
        let unreadable = || format!("sacct printed a line that is not understood: {line:.200}");
        let [name, raw, user, nodes] = Vec::from_iter(line.split('|'))[..] else {
            return Err(unreadable());
        };
        let (id, step) = raw.split_once('.').unwrap_or((raw, ""));
        let id: u64 = id.parse().map_err(|_| unreadable())?;
        // The ranks of a heterogeneous job, `12+1`, may have the id of its first part.
        let leader = name.split_once('+').and_then(|it| it.0.parse().ok());
        let key = leader.unwrap_or(id);
        if !step.is_empty() {
            // The others are `batch`, `extern` and `interactive`.
            let is_of_srun = step.starts_with(|it: char| it.is_ascii_digit());
            jobs.entry(key).and_modify(|it| it.has_steps |= is_of_srun);
        } else if nodes != NEVER_RAN {
            let job = jobs.entry(key).or_default();
            job.ids.extend([key, id]);
            job.is_visible = users.contains(user.parse().map_err(|_| unreadable())?);
        }
    }
    Ok(jobs.into_values().collect())
}
