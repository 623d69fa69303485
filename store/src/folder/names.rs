//! The names of the files in a job folder.

use fabwrap_record::log::Time;
use fabwrap_record::log::probe::PROBE_SUFFIX;

/// Starts the name of the lock file of each of several wrappers that share a folder.
pub const LOCK_PREFIX: &str = ".seat-";
/// Starts the name of the file through which the ranks of a probe find each other.
pub const RENDEZVOUS_PREFIX: &str = ".probe-meeting-";
pub const NODE_SUFFIX: &str = ".jsonl";
/// Of a node log's thinned copy, until that replaces it.
pub const DRAFT_SUFFIX: &str = ".thinning";

/// `text` with nothing in it that a path or a shell would give a meaning.
pub fn file_name(text: &str) -> String {
    let keep = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    text.chars()
        .take(64)
        .map(|letter| if keep(letter) { letter } else { '_' })
        .collect()
}

/// Of a file in `nodes`.
pub fn log_name(host: &str, started: Time, pid: u32, suffix: &str) -> String {
    format!("{}-{started}-{pid}{suffix}", file_name(host))
}

/// Whether [`log_name`] could have given it.
pub fn is_log_name(name: &str) -> bool {
    let made_again = |suffix| {
        let mut parts = name.strip_suffix(suffix)?.rsplitn(3, '-');
        let pid = parts.next()?.parse().ok()?;
        // In milliseconds since 1970, which no date or step number looks like.
        let started = parts.next().filter(|it| it.len() == 13)?.parse().ok()?;
        Some(log_name(parts.next()?, Time(started), pid, suffix))
    };
    [NODE_SUFFIX, DRAFT_SUFFIX, PROBE_SUFFIX]
        .into_iter()
        .any(|suffix| made_again(suffix).as_deref() == Some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_file_does_not_pass_for_a_log() {
        assert!(is_log_name("gpu-1.example-1798210222606-538.jsonl"));
        for name in [
            "notes.jsonl",
            "loss-2026-12.jsonl",
            "n2-1798210222606-538 (1).jsonl",
            "my n2-1798210222606-538.jsonl",
            "n2-1798210222606-538.jsonl.gz",
        ] {
            assert!(!is_log_name(name), "{name}");
        }
    }
}
