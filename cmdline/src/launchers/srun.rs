//! Slurm's `srun` passes on the whole environment, unless `--export` or its variable says otherwise.
//!
//! With `ALL,NAME=value` the caller's own NAME wins. So where the user has no `LD_PRELOAD`, srun
//! must get none either, and the shim goes into the list.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::grammar::{self, Edits, Flag, Part};
use super::{Ambiguity, Injection, PRELOAD, assigned_preload, assignment, contains, mentions};

pub fn values(words: &[OsString]) -> Option<usize> {
    let word = words[0].as_bytes();
    fabwrap_record::srun::takes_next_word(word).map(usize::from)
}

/// srun accepts any unique prefix of an option's name.
pub fn is_export(name: &str) -> bool {
    name.len() >= "exp".len() && "export".starts_with(name)
}

pub fn value<'a>(words: &'a [OsString], flag: &Flag) -> &'a [u8] {
    match &words[flag.words.clone()] {
        [_, value] => value.as_bytes(),
        own => grammar::attached(&own[0]).unwrap_or_default(),
    }
}

/// `default` is the value of `--export` that srun takes from its environment.
pub fn adapt(injection: &mut Injection, default: Option<&OsStr>) -> Result<(), Ambiguity> {
    let parts = grammar::parts(&injection.words, values);
    let result = add_to_exports(injection, &parts, default);
    let is_in_default = default.is_some_and(|list| contains(list.as_bytes(), PRELOAD));
    if result.is_err() && (is_in_default || mentions(&injection.words, PRELOAD)) {
        injection.preload = injection.users_preload.clone();
    }
    result
}

fn add_to_exports(
    injection: &mut Injection,
    parts: &[Part],
    default: Option<&OsStr>,
) -> Result<(), Ambiguity> {
    let words = &injection.words;
    // Each part's list, and the words that it is to replace.
    let (mut lists, mut carried) = (Vec::new(), None);
    for part in parts {
        let own = part.flags.iter().rfind(|flag| {
            is_export(&flag.name) && words[flag.words.start].as_bytes().starts_with(b"--")
        });
        let (list, place) = match (own, carried, default.map(OsStr::as_bytes)) {
            (Some(flag), ..) if !flag.is_sure => {
                return Err(
                    "--export follows an option that fabwrap does not know, and may be the program's",
                );
            }
            (Some(flag), ..) => (value(words, flag), flag.words.clone()),
            (None, Some(earlier), Some(default)) if earlier != default => {
                return Err(
                    "either an earlier --export or SLURM_EXPORT_ENV may hold for a later part",
                );
            }
            (None, earlier, default) => (
                earlier.or(default).unwrap_or(b"ALL"),
                part.start..part.start,
            ),
        };
        carried = Some(list);
        lists.push((entries(list), place));
    }
    let is_enough = |entries: &[&[u8]]| {
        has_all(entries) && !entries.iter().any(|entry| contains(entry, PRELOAD))
    };
    if lists.iter().all(|(entries, _)| is_enough(entries)) {
        return Ok(());
    }

    let mut edits = Edits::default();
    for (entries, place) in lists {
        edits.replace(
            place,
            [assignment("--export", with_shim(injection, &entries)?)],
        );
    }
    edits.apply(&mut injection.words);
    if injection.users_preload.is_none() {
        injection.preload = None;
    }
    Ok(())
}

/// The entries before `NONE`, where srun stops reading. A comma between quotes does not separate.
fn entries(list: &[u8]) -> Vec<&[u8]> {
    let mut quote = None;
    let all = list.split(|&byte| {
        if b"'\"".contains(&byte) && quote.is_none_or(|open| open == byte) {
            quote = quote.xor(Some(byte));
        }
        byte == b',' && quote.is_none()
    });
    all.filter(|entry| !entry.is_empty())
        .take_while(|entry| !entry.eq_ignore_ascii_case(b"NONE"))
        .collect()
}

fn has_all(entries: &[&[u8]]) -> bool {
    entries
        .iter()
        .any(|entry| entry.eq_ignore_ascii_case(b"ALL"))
}

fn with_shim(injection: &Injection, entries: &[&[u8]]) -> Result<OsString, Ambiguity> {
    let has_any = |bytes: &[u8], set: &[u8]| bytes.iter().any(|byte| set.contains(byte));
    let shim = injection.shim_assignment();
    if shim.iter().any(|it| has_any(it.as_bytes(), b",'\"")) {
        return Err("--export cannot hold the shim's path, which has a comma or a quote");
    }
    // Later entries replace earlier ones, so the user's own preload replaces this one.
    let mut result = Vec::from_iter(shim);
    result.extend(injection.variables.iter().map(|(name, _)| name.clone()));
    for &entry in entries {
        if contains(entry, PRELOAD) && has_any(entry, b"'\"") {
            return Err("--export has LD_PRELOAD with quotes");
        }
        result.push(match assigned_preload(entry) {
            Some(own) => assignment(PRELOAD, injection.shim_before(own)),
            None => OsStr::from_bytes(entry).into(),
        });
    }
    Ok(result.join(",".as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The command as it is run, with srun's own preload in front, and `@` for what each list gains.
    fn adapted(line: &str, preload: Option<&str>, default: Option<&str>) -> String {
        let mut injection = Injection::example(line, preload);
        let result = adapt(&mut injection, default.map(OsStr::new));
        let own = injection.preload.clone().unwrap_or("-".into());
        let line = injection.line().replace("LD_PRELOAD=/s,V", "@");
        format!(
            "{}{} {line}",
            if result.is_err() { "? " } else { "" },
            own.display()
        )
    }

    #[test]
    fn a_command_that_passes_everything_on_is_left_alone() {
        for line in [
            "srun",
            "srun -N4 --plugin x app",
            "srun --export=all,A=1 app : app",
            "srun -n 2 app --export=NONE",
            "srun -K app --export=NONE",
            "srun -lN2 --bcast app --export=NONE",
            "srun -- app --export=NONE",
            "srun -J --export=NONE app",
            "srun --export=NONE --export=ALL app",
        ] {
            assert_eq!(adapted(line, None, None), format!("/s {line}"));
        }
    }

    #[test]
    fn each_form_of_export_gains_the_shim_and_nothing_else() {
        for (line, wanted) in [
            ("--export=NONE a", "--export=@ a"),
            ("-lN 2 --expo none a", "-lN 2 --export=@ a"),
            (
                "--plugin=x --flag --export A,B='1,NONE' a",
                "--plugin=x --flag --export=@,A,B='1,NONE' a",
            ),
            (
                "--export=ALL,LD_PRELOAD=p a",
                "--export=@,ALL,LD_PRELOAD=/s:p a",
            ),
            (
                "--export=A a : b : --export=ALL c",
                "--export=@,A a : --export=@,A b : --export=@,ALL c",
            ),
            ("a : --export=NONE b", "--export=@,ALL a : --export=@ b"),
        ] {
            assert_eq!(
                adapted(&format!("srun {line}"), None, None),
                format!("- srun {wanted}")
            );
        }
        assert_eq!(
            adapted("srun a", Some("u"), Some("NONE")),
            "/s:u srun --export=@ a"
        );
        assert_eq!(
            adapted("srun --export=ALL a", None, Some("NONE")),
            "/s srun --export=ALL a"
        );
    }

    #[test]
    fn in_doubt_no_word_changes_and_no_preload_is_displaced() {
        for (line, default, own) in [
            ("srun --plugin x --export=NONE a", None, "/s"),
            ("srun --plugin x --export=ALL,LD_PRELOAD=p a", None, "-"),
            ("srun --export=ALL,LD_PRELOAD='p' a", None, "-"),
            ("srun --export=A a : b", Some("NONE"), "/s"),
        ] {
            assert_eq!(adapted(line, None, default), format!("? {own} {line}"));
        }
    }
}
