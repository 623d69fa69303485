//! Defaults for options, from the site's file, the user's file and the variables. A faulty source
//! gives one warning, and only its wrong values are ignored.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use clap::{Arg, Command};
use fabwrap_diagnose::document::{self, Item, Mistake, Value};
use fabwrap_diagnose::text;
use fabwrap_node::text_file::read_text;
use fabwrap_node::{timeout, variables};

use crate::config::{beside, files, in_home};
use crate::profiles;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Values for the options of `command`, by their long names, and the warnings. `keys` are those of all commands.
pub fn defaults(command: &Command, keys: &[&str]) -> (BTreeMap<String, OsString>, Vec<String>) {
    let (mut defaults, mut warnings) = (BTreeMap::new(), Vec::new());
    for (path, is_named) in files() {
        let own = path.clone();
        let read = timeout::within(TIMEOUT, move || read_text(&own));
        let items = match read.unwrap_or_else(|| Err(ErrorKind::TimedOut.into())) {
            Ok(text) => document::parse(&text).map_err(|mistake| format!(":{mistake}")),
            Err(error)
                if !is_named
                    && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                continue;
            }
            Err(error) => Err(format!(" cannot be read: {error}")),
        };
        let mut mistakes = Vec::new();
        for item in items.iter().flatten() {
            match default(command, keys, &path, item) {
                Ok(default) => defaults.extend(default),
                Err(mistake) => mistakes.push(mistake),
            }
        }
        let path = path.display();
        warnings.push(match (items, &mistakes[..]) {
            (Err(trouble), _) => format!("{path}{trouble}; the file is ignored"),
            (_, []) => continue,
            (_, [only]) => format!("{path}:{only} (the line is ignored)"),
            (_, [first, ..]) => format!(
                "{path}:{first} (lines {} are ignored)",
                text::ranges(mistakes.iter().map(|mistake| mistake.line as u64))
            ),
        });
    }
    for option in command.get_arguments() {
        if let Some((key, name)) = option.get_long().zip(option.get_env())
            && let Some(written) = variables::trimmed(name)
        {
            match checked(option, &written) {
                Ok(value) => drop(defaults.insert(key.into(), value)),
                Err(why) => warnings.push(format!(
                    "{} cannot be '{}': {why} (the variable is ignored)",
                    name.display(),
                    written.display()
                )),
            }
        }
    }
    (defaults, warnings)
}

/// `None` for the option of another command.
fn default(
    command: &Command,
    keys: &[&str],
    file: &Path,
    item: &Item,
) -> Result<Option<(String, OsString)>, Mistake> {
    let key = item.known(keys)?;
    let Some(option) = command
        .get_arguments()
        .find(|option| option.get_long() == Some(key))
    else {
        return Ok(None);
    };
    let written = match item.value {
        Value::Flag(flag) if !option.get_action().takes_values() => &flag.to_string(),
        _ => item.text()?,
    };
    let written = written.trim();
    let value: OsString = match key {
        "profile" if profiles::is_path(written.as_ref()) => beside(file, written).into(),
        "baseline" if !profiles::is_none(written.as_ref()) => beside(file, written).into(),
        // The shell that runs the command expands `~`.
        "on-finding" => written.into(),
        _ => in_home(written).into(),
    };
    checked(option, &value)
        .map(|value| Some((key.into(), value)))
        .map_err(|why| item.mistake(format!("{key} cannot be '{written}': {why}")))
}

/// `written` as `option` takes it, or why it does not.
fn checked(option: &Arg, written: &OsStr) -> Result<OsString, String> {
    let choices = option.get_possible_values();
    let value = if choices.is_empty() {
        written.into()
    } else {
        written.to_ascii_lowercase()
    };
    let alone = Arg::new("value").value_parser(option.get_value_parser().clone());
    let parsed = Command::new("fabwrap").arg(alone).try_get_matches_from([
        "fabwrap".into(),
        "--".into(),
        value.clone(),
    ]);
    let Err(error) = parsed else {
        return Ok(value);
    };
    let choices: Vec<_> = choices.iter().map(|it| it.get_name()).collect();
    Err(match std::error::Error::source(&error) {
        _ if !option.get_action().takes_values() => "it must be true or false".into(),
        Some(cause) => cause.to_string(),
        None if written.is_empty() => "it must not be empty".into(),
        None if choices.is_empty() => "it must be UTF-8 text".into(),
        None => format!("it must be {}", choices.join(" or ")),
    })
}
