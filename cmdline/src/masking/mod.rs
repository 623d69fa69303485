//! What is recorded of a command line. A secret can be spelt in any way, so by default a word is
//! masked unless it is plainly harmless.

mod harmless;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fabwrap_node::timeout;
use fabwrap_record::log::Launcher;
use fabwrap_record::secrets::{self, MASK};
use fabwrap_record::settings::is_setting;

use crate::launchers::{self, Role};
use harmless::Judgement;

/// After this the launch goes on with its paths masked.
const TIMEOUT: Duration = Duration::from_millis(500);
/// Each costs a metadata server one request.
const MOST_PATHS: usize = 128;
/// Words that are looked up in `PATH`, as in `env A=1 numactl -l python`. Each costs a request per folder.
const MOST_PROGRAMS: usize = 4;

/// A command as it may be recorded before any file system has been asked.
#[derive(Clone)]
pub struct Draft {
    pub words: Vec<String>,
    candidates: Vec<Candidate>,
}

/// A masked word that is harmless if `path` exists.
#[derive(Clone)]
struct Candidate {
    index: usize,
    word: String,
    path: PathBuf,
    may_be_program: bool,
}

pub fn of_launch(words: &[OsString], kind: Launcher, records_arguments: bool) -> Vec<String> {
    let draft = Draft::new(words, kind, records_arguments);
    let masked = draft.words.clone();
    if !draft.may_name_paths() {
        return masked;
    }
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    let is_program = |name: &Path| launchers::resolve(name.as_os_str()).is_some();
    timeout::within(TIMEOUT, move || draft.with_paths(exists, is_program)).unwrap_or(masked)
}

impl Draft {
    pub fn new(words: &[OsString], kind: Launcher, records_arguments: bool) -> Self {
        let texts = Vec::from_iter(words.iter().map(|it| it.to_string_lossy().into_owned()));
        let mut draft = Self {
            words: secrets::mask_command(&texts),
            candidates: Vec::new(),
        };
        for (index, role) in roles(words, &texts, kind).into_iter().enumerate() {
            let (word, masked) = (&texts[index], &draft.words[index]);
            let before = index.checked_sub(1).map_or("", |it| &texts[it]);
            let judgement = match role {
                Role::Program if harmless::is_one_name(word) => {
                    Judgement::Shown(own_secrets_masked(word))
                }
                Role::LauncherArgument if !word.contains(char::is_whitespace) => {
                    Judgement::Shown(own_secrets_masked(word))
                }
                Role::Value(name) if is_setting(name.as_bytes()) => {
                    Judgement::Shown(secrets::mask_variable(&name, word))
                }
                _ if records_arguments => continue,
                Role::Exports => Judgement::Shown(exports(word)),
                Role::Program => harmless::judge_program(word, masked),
                _ => harmless::judge(word, masked, before),
            };
            draft.words[index] = match judgement {
                Judgement::Shown(text) => text,
                Judgement::IfPath { start, otherwise } => {
                    draft.candidates.push(Candidate {
                        index,
                        word: word.clone(),
                        path: OsStr::from_bytes(&words[index].as_bytes()[start..]).into(),
                        may_be_program: start == 0 && !word.contains('/'),
                    });
                    otherwise
                }
            };
        }
        draft.candidates.truncate(MOST_PATHS);
        draft
    }

    pub fn may_name_paths(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// Both callbacks access a file system, which may hang.
    pub fn with_paths(
        mut self,
        exists: impl Fn(&Path) -> bool,
        is_program: impl Fn(&Path) -> bool,
    ) -> Vec<String> {
        let mut searches = 0..MOST_PROGRAMS;
        for it in self.candidates {
            if exists(&it.path)
                || (it.may_be_program && searches.next().is_some() && is_program(&it.path))
            {
                self.words[it.index] = it.word;
            }
        }
        self.words
    }
}

/// Also within a launcher that another command starts, as in `srun torchrun` or `env A=1 srun`.
fn roles(words: &[OsString], texts: &[String], kind: Launcher) -> Vec<Role> {
    let mut roles = vec![Role::Unknown; words.len()];
    // Whether only options have followed the name of a Python.
    let mut is_at_python = false;
    for (index, text) in texts.iter().enumerate() {
        let name = text.rsplit('/').next().unwrap_or_default();
        let before = index.checked_sub(1).map_or("", |it| &texts[it]);
        let is_python = name.starts_with("python");
        let own_kind = match kind {
            Launcher::Exec | Launcher::Attach | Launcher::Other => launchers::kind_by_name(name),
            _ if index > 0 || is_python => launchers::kind_by_name(name),
            _ => kind,
        };
        let is_operand = before == "--" || !before.starts_with('-');
        let starts_command = index == 0
            || roles[index] == Role::Program
            || (is_at_python && before == "-m")
            || (own_kind != Launcher::Other && is_operand && roles[index] == Role::Unknown);
        if starts_command {
            let own = launchers::roles(&words[index..], own_kind);
            for (role, own) in roles[index..].iter_mut().zip(own) {
                if *role == Role::Unknown {
                    *role = own;
                }
            }
        }
        is_at_python = is_python || (is_at_python && text.starts_with('-'));
    }
    roles
}

/// The dashes are set aside first, since `-pA100` is a partition here and not a password.
fn own_secrets_masked(word: &str) -> String {
    let rest = word.trim_start_matches('-');
    word[..word.len() - rest.len()].to_owned() + &secrets::mask_text(rest)
}

fn exports(word: &str) -> String {
    match word.split_once('=') {
        Some((option, list)) if option.starts_with("--") => {
            format!("{option}={}", secrets::mask_assignments(list, ','))
        }
        _ if word.contains(char::is_whitespace) => MASK.into(),
        _ => secrets::mask_assignments(word, ','),
    }
}
