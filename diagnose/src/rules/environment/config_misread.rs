//! `config-misread`: a line of a library's file does not do what it seems to.

use fabwrap_record::log::SettingFile;

use crate::rules::prelude::*;
use crate::settings::{Origin, integer, is_tuning};

const RULE: Rule = Rule::new("config-misread", Domain::Settings, 61, Signal::Settings);
pub const CHECK: Check = Check::single(&[RULE], &[Signal::Settings], judge);

const FIX: &str = "write each line as NAME=value, without export, quotes, blanks or a comment after it, and save the file with Unix line ends";

/// A line of evidence for each misread line, and one if the file is unreadable.
pub fn lines(file: &SettingFile) -> impl Iterator<Item = String> {
    let (path, reader) = (&file.path, &file.reader);
    let lines = file.misread.iter().map(move |it| {
        let (line, text, effect) = (it.line, &it.text, &it.effect);
        format!("{path}, line {line}, `{text}`: in {reader} {effect}")
    });
    lines.chain(file.unreadable.then(|| {
        format!("{path} cannot be read by this user, and {reader} silently skips such a file")
    }))
}

pub(super) fn judge(scope: &Scope) -> Option<Finding> {
    let found = scope.members.iter().flat_map(|rank| {
        let of_files = rank.setting_files().flat_map(lines);
        of_files
            .chain(carriage_returns(rank))
            .map(move |line| (rank, line))
    });
    let found: Vec<_> = found.collect();
    found.first()?;
    let mut finding = scope.finding(RULE, Level::Suspect, found.iter().map(|(rank, _)| rank.id));
    let who = scope.who(&finding);
    finding.summary =
        format!("a library's configuration file on {who} has lines that the library misreads");
    finding.add_by_hosts(found);
    let files = scope.members.iter().flat_map(Member::setting_files);
    let lines = files.flat_map(|file| &file.misread);
    let is_gap = |letter: char| letter != '_' && !letter.is_alphanumeric();
    let words = lines.flat_map(|it| it.text.split(is_gap));
    finding.concerns(Subject::Variable, words.filter(|it| is_tuning(it)));
    finding.fix = FIX.into();
    Some(finding)
}

/// Only older NCCL keeps a carriage return in a value, so this checks what it has put into the environment.
fn carriage_returns(rank: &Member) -> impl Iterator<Item = String> {
    let kept = rank.settings().iter().filter(|(_, it)| {
        matches!(it.origin, Origin::File { .. })
            && it.value.ends_with('\r')
            && integer(&it.value).is_none()
    });
    let kept = kept.map(|(name, it)| (name, &it.origin));
    kept.map(|(name, origin)| format!("{origin}: a Windows line end has become part of {name}"))
}
