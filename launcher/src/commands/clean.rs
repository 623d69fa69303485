//! `fabwrap clean`: chooses job folders by age or size, and removes them when told to.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabwrap_diagnose::text;
use fabwrap_store::log_root;
use fabwrap_store::stored_job::StoredJob;

use crate::durations::age;
use crate::output::{TROUBLE, print, say};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
pub struct Options {
    /// The folder that holds the job folders [default: --log-root]
    root: Option<PathBuf>,
    /// Those that were last written to longer ago than this, as in 30d
    #[arg(long, group = "limit", value_name = "DURATION", value_parser = age)]
    older_than: Option<Duration>,
    /// The oldest, until all together take no more than this, as in 50G
    #[arg(long, group = "limit", value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// Remove them. Without this they are only listed
    #[arg(long, short)]
    yes: bool,
    /// Where new job folders are made
    #[arg(long, env = "FABWRAP_LOG_ROOT", value_name = "DIR", default_value = log_root::DEFAULT)]
    log_root: PathBuf,
}

/// What is kept of a folder between listing and removal, since there may be too many to hold open.
struct Candidate {
    path: PathBuf,
    age: Duration,
    bytes: u64,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let root = options.root.as_ref().unwrap_or(&options.log_root);
    ensure!(
        !log_root::is_job_folder(root),
        "{} is a job folder; name the log root that holds it",
        root.display()
    );
    let listing = log_root::list(root)
        .with_context(|| format!("cannot read the log root {}", root.display()))?;
    let mut is_troubled = false;
    let mut complain = |path: &Path, why: &dyn std::fmt::Display| {
        say(&format!("cannot clean {}: {why}", path.display()));
        is_troubled = true;
    };
    for (path, why) in &listing.unreadable {
        complain(path, why);
    }
    let mut candidates = Vec::new();
    for path in listing.folders {
        match StoredJob::open(root, &path) {
            Ok(job) if is_mine(&job) => candidates.push(Candidate {
                path,
                age: job.age(),
                bytes: job.bytes,
            }),
            Err(error) if error.kind() != io::ErrorKind::NotFound => complain(&path, &error),
            _ => {}
        }
    }
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.age));

    let total = candidates
        .iter()
        .fold(0, |sum: u64, candidate| sum.saturating_add(candidate.bytes));
    let (mut left, mut removed) = (total, 0);
    let verb = if options.yes {
        "removed"
    } else {
        "would remove"
    };
    for candidate in &candidates {
        let is_old = options
            .older_than
            .is_some_and(|limit| candidate.age > limit);
        if !is_old && options.max_size.is_none_or(|limit| left <= limit) {
            break;
        }
        let path = text::printable(&text::quoted(&candidate.path.to_string_lossy()));
        match remove_if_finished(root, &candidate.path, options.yes) {
            Ok(Some(reason)) => print(&format!("keeping {path}: {}\n", text::printable(&reason)))?,
            Ok(None) => {
                let (size, age) = (text::size(candidate.bytes), age_words(candidate.age));
                print(&format!("{verb} {path} ({size}, {age} old)\n"))?;
                left = left.saturating_sub(candidate.bytes);
                removed += 1;
            }
            Err(error) => complain(&candidate.path, &error),
        }
    }
    print(&format!(
        "{verb} {removed} of {} with {}, leaving {}{}\n",
        text::count(candidates.len(), "job folder"),
        text::size(total - left),
        text::size(left),
        if options.yes || removed == 0 {
            ""
        } else {
            "; add --yes to do so"
        }
    ))?;
    Ok(ExitCode::from(if is_troubled { TROUBLE } else { 0 }))
}

/// Root cleans for everyone.
fn is_mine(job: &StoredJob) -> bool {
    let user = nix::unistd::geteuid();
    user.is_root() || user.as_raw() == job.user
}

/// Returns the reason if it is to stay.
fn remove_if_finished(root: &Path, path: &Path, for_real: bool) -> io::Result<Option<String>> {
    let job = StoredJob::open(root, path)?;
    let reason = job.reason_to_keep()?;
    if reason.is_none() && for_real {
        job.remove()?;
    }
    Ok(reason)
}

fn age_words(age: Duration) -> String {
    match age.as_secs() / (24 * 3600) {
        days @ 2.. => text::count(days, "day"),
        _ => text::duration(age),
    }
}

/// Units are powers of 1,024, as for du(1).
fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_uppercase();
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let power = match &text[number.len()..] {
        // A forgotten unit would remove every job.
        "" => (number == "0").then_some(0),
        "B" => Some(0),
        unit => (1..)
            .zip(["K", "M", "G", "T"])
            .find(|(_, prefix)| matches!(unit.strip_prefix(prefix), Some("" | "B" | "IB")))
            .map(|(power, _)| power),
    };
    let number = number.trim().parse::<f64>().ok().filter(|&it| it >= 0.0);
    let bytes = number
        .zip(power)
        .map(|(number, power)| number * 1024f64.powi(power));
    Ok(bytes.ok_or("write it with a unit, like 500M, 50G or 1.5T")? as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_as_people_write_them() {
        for text in ["1.5G", "1536m", "1.5 GiB", "1.5GB", "1610612736B"] {
            assert_eq!(size(text), Ok(3 << 29), "{text}");
        }
        for text in ["", "200", "G", "-1G", "1,5G", "5X", "nan", "inf"] {
            assert!(size(text).is_err(), "{text}");
        }
        assert_eq!(age("30 days"), Ok(Duration::from_secs(30 * 24 * 3600)));
        assert!(age("30").is_err());
    }
}
