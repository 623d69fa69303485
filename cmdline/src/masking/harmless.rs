//! Which part of a word is plainly harmless, where nothing is known of the program that reads it.

use fabwrap_record::secrets::{self, MASK};
use fabwrap_record::settings::is_setting;

use crate::launchers;

/// Kept in any letter case. Rules look for `env` in a recorded command.
const WORDS: [&str; 10] = [
    "",
    "-",
    "--",
    ":",
    "env",
    "/usr/bin/env",
    "exec",
    "probe",
    "true",
    "false",
];
/// A longer number is not a count or a size, and may be a secret.
const MOST_DIGITS: usize = 15;
/// Where a password is as likely as a number: after `-p`, or attached to a short option.
const MOST_DOUBTFUL_DIGITS: usize = 3;

pub enum Judgement {
    Shown(String),
    /// The word is kept whole if a path that exists starts at this byte.
    IfPath {
        start: usize,
        otherwise: String,
    },
}

/// `masked` is the word with what looks secret masked, and `before` is the word before it.
pub fn judge(word: &str, masked: &str, before: &str) -> Judgement {
    let most_digits = match before {
        "-p" | "-P" => MOST_DOUBTFUL_DIGITS,
        _ => MOST_DIGITS,
    };
    let is_plain = WORDS.iter().any(|it| it.eq_ignore_ascii_case(word))
        || is_number(word, most_digits)
        || word.strip_prefix("--").is_some_and(is_made_of_words)
        || launchers::is_mpi_option(word);
    if is_plain && masked == word {
        return Judgement::Shown(word.into());
    }

    let (name, value) = word.split_at(length_of_name(word));
    let otherwise = match masked.starts_with(name) && name.starts_with(is_shown_alone) {
        true => format!("{name}{MASK}"),
        false => MASK.into(),
    };
    let is_short_option = name.starts_with('-') && !name.ends_with('=');
    let most_digits = if is_short_option {
        MOST_DOUBTFUL_DIGITS
    } else {
        most_digits
    };
    let is_plain_value = value.is_empty()
        || is_number(value, most_digits)
        || ["true", "false"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(value));
    let setting = name
        .strip_suffix('=')
        .filter(|it| is_setting(it.as_bytes()));
    match setting {
        _ if masked != word => Judgement::Shown(otherwise),
        _ if is_plain_value => Judgement::Shown(word.into()),
        // A rank's settings are recorded anyway. With other characters it may be a script.
        Some(setting) if is_made_of(value, "_-.,:/=^+%") => {
            Judgement::Shown(format!("{name}{}", secrets::mask_variable(setting, value)))
        }
        _ => Judgement::IfPath {
            start: name.len(),
            otherwise,
        },
    }
}

/// For a program's name with more in it: a path with blanks, or a title that the process has set.
pub fn judge_program(word: &str, masked: &str) -> Judgement {
    match masked.split_once(char::is_whitespace) {
        Some((first, _)) if is_one_name(first) => Judgement::IfPath {
            start: 0,
            otherwise: format!("{first} {MASK}"),
        },
        _ => judge(word, masked, ""),
    }
}

/// Neither several words nor an assignment.
pub fn is_one_name(word: &str) -> bool {
    let first = word.split('/').next().unwrap_or_default();
    !word.contains(char::is_whitespace) && !first.contains('=')
}

/// The name of an option or a variable. A lower-case name is shown only with its value.
fn is_shown_alone(first: char) -> bool {
    first == '-' || first.is_ascii_uppercase()
}

/// Of `--name=`, `-n`, `NAME=` or `name=` at the word's start.
fn length_of_name(word: &str) -> usize {
    if let [b'-', letter, ..] = word.as_bytes()
        && letter.is_ascii_alphabetic()
    {
        return 2;
    }
    let Some((name, value)) = word.split_once('=') else {
        return 0;
    };
    let is_name = match name.strip_prefix("--") {
        Some(option) => is_made_of_words(option),
        // Base64 ends in `=`, and a script may start with an assignment.
        None if value.is_empty() || value.starts_with('=') => false,
        None if value.contains(char::is_whitespace) => false,
        None => {
            secrets::is_variable_name(name)
                || (is_made_of_words(name) && !name.contains(char::is_uppercase))
        }
    };
    if is_name { name.len() + 1 } else { 0 }
}

fn is_made_of(text: &str, signs: &str) -> bool {
    text.chars()
        .all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter))
}

/// As `lr`, `use_fp16` and `maxSteps` are, and a random string is not.
fn is_made_of_words(name: &str) -> bool {
    let is_word = |word: &str| {
        let capitals = word.chars().filter(char::is_ascii_uppercase).count();
        let digits = word.chars().filter(char::is_ascii_digit).count();
        let is_mixed = capitals > 0 && word.contains(char::is_lowercase);
        word.len() <= 24 && capitals <= 4 && digits <= if is_mixed { 0 } else { 3 }
    };
    name.starts_with(char::is_alphabetic)
        && is_made_of(name, "-_.")
        && name.split(['-', '_', '.']).all(is_word)
}

/// Also a list, a range or a time, and with a unit: `3e-4`, `0-3,8`, `1:00:00`, `2x4`, `64MiB`.
fn is_number(word: &str, most_digits: usize) -> bool {
    const UNITS: [&str; 18] = [
        "", "%", "b", "k", "kb", "kib", "m", "mb", "mib", "g", "gb", "gib", "t", "s", "ms", "us",
        "h", "d",
    ];
    let number = word.trim_end_matches(|it: char| it.is_ascii_alphabetic() || it == '%');
    let digits = number.chars().filter(char::is_ascii_digit).count();
    let letters = number.chars().filter(char::is_ascii_alphabetic).count();
    (1..=most_digits).contains(&digits)
        && letters <= 2
        && number
            .chars()
            .all(|it| it.is_ascii_digit() || "+-.,:_eEx".contains(it))
        && UNITS.contains(&word[number.len()..].to_lowercase().as_str())
}
