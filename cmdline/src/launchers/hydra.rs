//! Hydra, the `mpiexec` of MPICH, MVAPICH and Intel MPI, passes on the whole environment unless told
//! otherwise. `-genv` overrides an inherited variable, and a program's `-env` overrides both.
//!
//! Ranks on the launcher's own host inherit its environment in spite of any filter.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use fabwrap_node::text_file::read_text;
use fabwrap_record::log::Launcher;

use super::grammar::{self, Edits, Flag, is_among};
use super::{Ambiguity, Injection, PRELOAD, assigned_preload, assignment, contains, mentions};

const WITHOUT_VALUE: &str = "disable-auto-cleanup disable-hostname-propagation disable-x enable-x
    envall envnone genvall genvnone l nolocal pmi-port prepend-rank prepend-timestamp
    print-all-exitcodes print-rank-map silent-abort skip-launch-node v verbose";
const WITH_VALUE: &str = "bind-to binding bootstrap bootstrap-exec configfile demux envexcl envlist
    errfile errfile-pattern f genvexcl genvlist gtool gtoolfile host hostfile hosts hosts-group iface
    launcher launcher-exec localhost machinefile map-by membind n nameserver np order-nodes outfile
    outfile-pattern path perhost ppn prepend-pattern rmk s topolib usize wdir";
const GLOBAL_FILTERS: &str = "genvnone genvlist genvexcl";
const LOCAL_FILTERS: &str = "envnone envlist envexcl";
pub const SETTERS: &str = "genv env";

pub fn values(words: &[OsString]) -> Option<usize> {
    let name = grammar::name(&words[0]);
    let attached = grammar::attached(&words[0]);
    let count = if is_among(&name, SETTERS) {
        let first = attached.or_else(|| Some(words.get(1)?.as_bytes()))?;
        if first.contains(&b'=') { 1 } else { 2 }
    } else if attached.is_some() || is_among(&name, WITH_VALUE) {
        1
    } else {
        return is_among(&name, WITHOUT_VALUE).then_some(0);
    };
    Some(count - usize::from(attached.is_some()))
}

/// An option's values, joined by `=`.
fn value(words: &[OsString], flag: &Flag) -> Vec<u8> {
    let own = &words[flag.words.clone()];
    let rest = own[1..].iter().map(|word| word.as_bytes());
    Vec::from_iter(grammar::attached(&own[0]).into_iter().chain(rest)).join(&b'=')
}

/// `is_filtered` if a variable does what `-genvnone` does.
pub fn adapt(
    injection: &mut Injection,
    kind: Launcher,
    is_filtered: bool,
) -> Result<(), Ambiguity> {
    let words = &injection.words;
    let parts = grammar::parts(words, values);
    let flags = || parts.iter().flat_map(|part| &part.flags);
    let is_filter =
        |flag: &Flag| is_among(&flag.name, GLOBAL_FILTERS) || is_among(&flag.name, LOCAL_FILTERS);
    let preload = |flag: &Flag| {
        let value = value(words, flag);
        assigned_preload(&value)
            .filter(|_| is_among(&flag.name, SETTERS))
            .map(Vec::from)
    };
    if flags().any(|flag| !flag.is_sure && (is_filter(flag) || preload(flag).is_some())) {
        return Err(
            "an option for the environment follows one that fabwrap does not know, and may be the program's",
        );
    }
    for flag in flags().filter(|flag| flag.name == "configfile") {
        let path = PathBuf::from(OsString::from_vec(value(words, flag)));
        // Reading a pipe would take its contents from the launcher.
        let text = path.is_file().then(|| read_text(&path).ok()).flatten();
        let matters = |text: String| {
            [PRELOAD, "envnone", "envlist", "envexcl"]
                .iter()
                .any(|word| contains(text.as_bytes(), word))
        };
        if text.map_or(is_filtered || flags().any(is_filter), matters) {
            return Err("the -configfile may choose the ranks' environment");
        }
    }

    let mut edits = Edits::default();
    for flag in flags() {
        if let Some(own) = preload(flag) {
            let option = format!("-{}", flag.name).into();
            edits.replace(
                flag.words.clone(),
                [option, assignment(PRELOAD, injection.shim_before(&own))],
            );
        }
    }
    let global_filter = flags().rfind(|flag| is_among(&flag.name, GLOBAL_FILTERS));
    let sets_preload = |flag: &Flag, option| flag.name == option && preload(flag).is_some();
    let has_global_preload = flags().any(|flag| sets_preload(flag, "genv"));
    let has_file = flags().any(|flag| flag.name == "configfile");
    for part in &parts {
        let own_filter = part.last(LOCAL_FILTERS);
        let filter = own_filter.or(global_filter);
        if filter.is_none() && !is_filtered {
            continue;
        }
        // Under Intel MPI a program's own filter also removes what `-genv` sets.
        let keeps_global = own_filter.is_none() || kind != Launcher::IntelMpi;
        let is_covered = (has_global_preload && keeps_global)
            || part.flags.iter().any(|flag| sets_preload(flag, "env"))
            || filter.is_some_and(|flag| lets_preload_through(&flag.name, &value(words, flag)));
        if !is_covered && injection.shim.is_some() && injection.user_preloads() {
            return Err(
                "LD_PRELOAD is set, and a filter keeps it from the ranks on other hosts only",
            );
        }
        let shim = injection.shim_assignment().filter(|_| !is_covered);
        let own = injection.assignments();
        let option = if has_file { "-genv" } else { "-env" };
        edits.insert(
            part.start,
            own.chain(shim).flat_map(|entry| [option.into(), entry]),
        );
    }
    edits.apply(&mut injection.words);
    Ok(())
}

/// MPICH's `-genvlist` never finds the environment's last variable. The wrapper sorts the
/// environment, which could move one of the user's there, so one of its own takes that place.
pub fn guard_last_variable(injection: &mut Injection) {
    if mentions(&injection.words, "envlist") || mentions(&injection.words, "configfile") {
        injection.variables.push(("zzz_fabwrap".into(), "1".into()));
    }
}

fn lets_preload_through(filter: &str, list: &[u8]) -> bool {
    let is_listed = list
        .split(|&byte| byte == b',')
        .any(|name| name == PRELOAD.as_bytes());
    (filter.ends_with("list") && is_listed) || (filter.ends_with("excl") && !is_listed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapted(line: &str, kind: Launcher, preload: Option<&str>) -> Option<String> {
        let mut injection = Injection::example(&format!("m {line}"), preload);
        let result = adapt(&mut injection, kind, false);
        assert!(result.is_ok() || injection.line()[2..] == *line);
        result
            .ok()
            .map(|()| injection.line()[2..].replace("LD_PRELOAD", "P"))
    }

    #[test]
    fn only_filters_and_preloads_in_front_of_the_program_count() {
        for (line, wanted) in [
            ("-genv A b -n 2 a -genvnone", "-genv A b -n 2 a -genvnone"),
            ("-genv A=b a -env LD_PRELOAD p", "-genv A=b a -env P p"),
            (
                "-env LD_PRELOAD p a : --genv=LD_PRELOAD=q b",
                "-env P=/s:p a : -genv P=/s:q b",
            ),
            (
                "-genvnone a : b",
                "-env V=1 -env P=/s -genvnone a : -env V=1 -env P=/s b",
            ),
            ("a : -envlist A,LD_PRELOAD b", "a : -env V=1 -envlist A,P b"),
            (
                "-genv LD_PRELOAD p -envnone a",
                "-env V=1 -genv P=/s:p -envnone a",
            ),
        ] {
            assert_eq!(adapted(line, Launcher::Hydra, None).unwrap(), wanted);
        }
    }

    #[test]
    fn in_doubt_no_word_changes() {
        assert_eq!(adapted("-new a -genvnone", Launcher::Hydra, None), None);
        assert_eq!(adapted("-genvnone a", Launcher::IntelMpi, Some("u")), None);
        assert_eq!(
            adapted("-genvnone -configfile /dev/stdin", Launcher::Hydra, None),
            None
        );
    }
}
