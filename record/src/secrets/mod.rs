//! Masks what looks secret before it is written: job folders get attached to tickets.
//!
//! No list of forms is complete. So this guards only what is recorded on purpose: the libraries'
//! settings, and arguments under `--record-arguments`.

mod forms;
mod names;
#[cfg(test)]
mod tests;
mod value;

use std::ops::Range;

use crate::settings::is_setting;

pub const MASK: &str = "***";

/// A command is searched as one text, since a name and its value may be two arguments.
const ARGUMENT_END: u8 = 0;

pub fn mask_variable(name: &str, value: &str) -> String {
    if names::is_secret(name) {
        MASK.into()
    } else if name.contains("mca_base_env_list") && !name.ends_with("delimiter") {
        mask_assignments(&mask_text(value), ';')
    } else {
        mask_text(value)
    }
}

pub fn mask_text(text: &str) -> String {
    hide(text, forms::find(text))
}

/// Gives one word for each of `arguments`.
pub fn mask_command<S: AsRef<str>>(arguments: impl IntoIterator<Item = S>) -> Vec<String> {
    let (end, mut text) = (char::from(ARGUMENT_END), String::new());
    for argument in arguments {
        text += &argument.as_ref().replace(end, "");
        text.push(end);
    }
    let mut secrets = forms::find(&text);
    secrets.extend(forms::find_hexadecimal(&text));
    let masked = hide(&text, secrets);
    masked.split_terminator(end).map(String::from).collect()
}

/// A launcher's list of any variables, as in `ALL,A=1,B`. Only settings keep their values.
pub fn mask_assignments(list: &str, separator: char) -> String {
    let is_name = |name: &str| {
        is_variable_name(name) || ["all", "none", ""].contains(&name.to_lowercase().as_str())
    };
    let (mut entries, mut has_masked) = (Vec::new(), false);
    for entry in list.split(separator) {
        let shown = match entry.split_once('=') {
            Some((name, value)) if is_variable_name(name) && is_setting(name.as_bytes()) => {
                format!("{name}={}", mask_variable(name, value))
            }
            Some((name, _)) if is_variable_name(name) => format!("{name}={MASK}"),
            // After a masked value, it may be the rest of that.
            None if is_name(entry) && !has_masked => entry.into(),
            _ => MASK.into(),
        };
        has_masked |= shown != entry;
        entries.push(shown);
        if entry.contains(['"', '\'']) {
            break;
        }
    }
    entries.join(&separator.to_string())
}

/// In capitals, as is the custom, or that of a setting.
pub fn is_variable_name(name: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    name.starts_with(|letter: char| letter.is_ascii_uppercase())
        && name.chars().all(is_plain)
        && (!name.contains(char::is_lowercase) || is_setting(name.as_bytes()))
}

fn hide(text: &str, mut secrets: Vec<Range<usize>>) -> String {
    secrets.retain(|secret| !secret.is_empty());
    secrets.sort_by_key(|secret| secret.start);
    let (mut shown, mut end) = (Vec::new(), None);
    for secret in secrets {
        if end.is_none_or(|end| end < secret.start) {
            shown.extend(&text.as_bytes()[end.unwrap_or(0)..secret.start]);
            shown.extend(MASK.as_bytes());
        }
        end = end.max(Some(secret.end));
    }
    shown.extend(&text.as_bytes()[end.unwrap_or(0)..]);
    String::from_utf8_lossy(&shown).into()
}
