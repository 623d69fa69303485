//! MVAPICH2's `mpirun_rsh` passes on the `NAME=value` words between its hosts and the program.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::grammar::{self, Edits, Part, is_among};
use super::{Ambiguity, Injection, PRELOAD, assigned_preload, assignment};

const WITHOUT_VALUE: &str = "debug export export-all fastssh legacy rsh show ssh tv v xterm";
const WITH_VALUE: &str = "config hostfile n np paramfile sg";

pub fn values(words: &[OsString]) -> Option<usize> {
    let name = grammar::name(&words[0]);
    if grammar::attached(&words[0]).is_some() || is_among(&name, WITHOUT_VALUE) {
        Some(0)
    } else {
        is_among(&name, WITH_VALUE).then_some(1)
    }
}

pub fn adapt(injection: &mut Injection) -> Result<(), Ambiguity> {
    let words = &injection.words;
    let part = grammar::part(words, 1, values);
    let is_known = |flag: &grammar::Flag| values(&words[flag.words.start..]).is_some();
    if part.last("config").is_some() || !part.flags.iter().all(is_known) {
        return Err("with these options fabwrap cannot tell where the program's name is");
    }
    let Some(start) = after_hosts(words, &part) else {
        // It will print its usage.
        return Ok(());
    };

    let mut edits = Edits::default();
    let mut added = Vec::from_iter(injection.assignments());
    let settings =
        (start..words.len()).take_while(|&index| words[index].as_bytes().contains(&b'='));
    let preloads: Vec<_> = settings
        .filter_map(|index| Some((index, assigned_preload(words[index].as_bytes())?)))
        .collect();
    for &(index, own) in &preloads {
        edits.replace(
            index..index + 1,
            [assignment(PRELOAD, injection.shim_before(own))],
        );
    }
    if let Some(shim) = injection.shim_assignment()
        && preloads.is_empty()
        && part.last("export export-all").is_none()
    {
        if injection.user_preloads() {
            return Err("LD_PRELOAD is set, and does not reach the ranks on other hosts");
        }
        added.push(shim);
    }
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+.,/:=@".contains(byte);
    let texts = added
        .iter()
        .map(OsString::as_os_str)
        .chain(injection.shim.as_deref().map(Path::as_os_str));
    if !texts.flat_map(OsStrExt::as_bytes).all(is_plain) {
        return Err(
            "mpirun_rsh hands variables to a shell, which would misread one of fabwrap's paths",
        );
    }
    edits.insert(start, added);
    edits.apply(&mut injection.words);
    Ok(())
}

/// `mpirun_rsh` takes one word for each rank as a host, if there are enough and the first has no `=`.
/// Words added at the returned index do not change that guess.
pub fn after_hosts(words: &[OsString], part: &Part) -> Option<usize> {
    let first = part.end_of_flags();
    let is_setting = words.get(first)?.as_bytes().contains(&b'=');
    if is_setting || part.last("hostfile").is_some() {
        return Some(first);
    }
    let count = part.last("n np")?;
    let text = words[count.words.end - 1].to_str()?.rsplit('=').next()?;
    let hosts: usize = text.parse().ok()?;
    Some(if words.len() - first > hosts {
        first + hosts
    } else {
        first
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_go_between_the_hosts_and_the_program() {
        for (line, wanted) in [
            ("-np 2 h1 h2 app A=1", "-np 2 h1 h2 V=1 P=/s app A=1"),
            (
                "-ssh -n=2 h1 h2 A=1 app",
                "-ssh -n=2 h1 h2 V=1 P=/s A=1 app",
            ),
            (
                "-np 2 -hostfile f app a : c",
                "-np 2 -hostfile f V=1 P=/s app a : c",
            ),
            ("-np 2 app a", "-np 2 V=1 P=/s app a"),
            (
                "-np 1 A=1 LD_PRELOAD=p app LD_PRELOAD=q",
                "-np 1 V=1 A=1 P=/s:p app P=q",
            ),
            ("-export -np 1 h app", "-export -np 1 h V=1 app"),
            ("-np 2", "-np 2"),
        ] {
            let mut injection = Injection::example(&format!("m {line}"), None);
            assert_eq!(adapt(&mut injection), Ok(()));
            assert_eq!(injection.line()[2..].replace(PRELOAD, "P"), wanted);
        }
    }

    #[test]
    fn in_doubt_no_word_changes() {
        for (line, preload, value) in [
            ("m -config c -hostfile f", None, "1"),
            ("m -new -np 1 h app", None, "1"),
            ("m -np 1 h app", Some("u"), "1"),
            ("m -np 1 h app", None, "/a b"),
        ] {
            let mut injection = Injection::example(line, preload);
            injection.variables[0].1 = value.into();
            assert!(adapt(&mut injection).is_err(), "{line}");
            assert_eq!(injection.line(), line);
        }
    }
}
