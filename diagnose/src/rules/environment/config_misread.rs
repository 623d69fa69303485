//! `config-misread`: a line of a library's file does not do what it seems to.

use fabwrap_record::log::SettingFile;

use super::Peers;
use crate::job::Member;
use crate::settings::{Origin, integer};
use crate::{Finding, Level, Rule};

const FIX: &str = "write each line as NAME=value, without export, quotes, blanks or a comment after it, and save the file with Unix line ends";

/// One for each such line.
pub fn lines(file: &SettingFile) -> impl Iterator<Item = String> {
    let lines = file.misread.iter().map(|it| {
        format!(
            "{}, line {}, `{}`: in {} {}",
            file.path, it.line, it.text, file.reader, it.effect
        )
    });
    lines.chain(file.unreadable.then(|| {
        format!(
            "{} cannot be read by this user, and {} skips such a file in silence",
            file.path, file.reader
        )
    }))
}

pub(super) fn judge(peers: &Peers) -> Option<Finding> {
    let found = peers.ranks.iter().flat_map(|rank| {
        let all = rank
            .setting_files()
            .flat_map(lines)
            .chain(carriage_returns(rank));
        all.map(move |line| (rank, line))
    });
    let found: Vec<_> = found.collect();
    found.first()?;
    let mut finding = peers.finding(
        Rule::ConfigMisread,
        Level::Suspect,
        found.iter().map(|(rank, _)| rank.id),
    );
    finding.summary = format!(
        "a library's configuration file on {} is not read as it is meant",
        peers.who(&finding)
    );
    finding.evidence = peers.lines(found);
    finding.fix = FIX.into();
    Some(finding)
}

/// Only older NCCL keeps them, so this goes by what it has put into the environment.
fn carriage_returns(rank: &Member) -> impl Iterator<Item = String> {
    let kept = rank.settings().iter().filter(|(_, it)| {
        matches!(it.origin, Origin::File { .. })
            && it.value.ends_with('\r')
            && integer(&it.value).is_none()
    });
    kept.map(|(name, it)| {
        format!(
            "{}: a Windows line end has become part of {name}",
            it.origin
        )
    })
}
