//! Gets the shim to Open MPI's remote ranks. Over ssh its launcher passes on only the variables
//! that it is told to, and its own. srun and Hydra pass on all.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use fabwrap_record::launch;

use super::prepare::Prepared;
use crate::shim;

/// With this setting, Open MPI 4 takes any `-x` for a fatal error.
const VARIABLE_LIST: &str = "mca_base_env_list";
/// These name further files, in which that setting may stand.
const FILE_PARAMETERS: &[&str] = &[
    "mca_base_param_files",
    "mca_param_files",
    "mca_base_param_file_prefix",
    "mca_base_envar_file_prefix",
    "mca_base_override_param_file",
];
/// A command that Open MPI 4 puts in front of each rank.
const FORK_AGENT: &str = "orte_fork_agent";
/// Makes a variable one of Open MPI's own.
const CARRIER: &str = "OMPI_";
const SHIM: &str = "FABWRAP_SHIM";
const OWN_VARIABLES: [&str; 3] = [launch::LAUNCH, launch::AGENT, launch::CLAIM];

pub fn forward(prepared: &mut Prepared, shim: &Path, own_path: &Path) {
    let Some(launcher) = resolve(&prepared.words[0]) else {
        return;
    };
    // `mpirun` and `mpiexec` are links, and Hydra uses the same names.
    let is_version_4 = launcher.file_name() == Some("orterun".as_ref());
    let is_version_5 = launcher.with_file_name("ompi_info").exists() && names_prterun(&launcher);
    if !is_version_4 && !is_version_5 {
        return;
    }
    let words = &prepared.words;
    if is_version_5 || !would_exports_harm(words, &launcher) {
        prepared.words = with_exports(
            words,
            prepared.variables.iter().map(|(name, _)| name.as_os_str()),
        );
    } else if is_fork_agent_safe(words, &launcher, own_path) {
        let own = prepared
            .variables
            .iter()
            .filter(|(name, _)| name != "LD_PRELOAD")
            .cloned()
            .chain([(SHIM.into(), shim.into())]);
        let carried: Vec<_> = own
            .map(|(name, value)| {
                (
                    OsString::from_iter([CARRIER.as_ref(), name.as_os_str()]),
                    value,
                )
            })
            .collect();
        prepared.variables = carried;
        prepared.variables.push((
            format!("OMPI_MCA_{FORK_AGENT}").into(),
            OsString::from_iter([own_path.as_os_str(), " __rank".as_ref()]),
        ));
    }
}

fn resolve(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return fs::canonicalize(program).ok();
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())?
        .canonicalize()
        .ok()
}

/// Version 5's `mpirun` is a small program that runs PRRTE's launcher.
fn names_prterun(launcher: &Path) -> bool {
    let is_small = fs::metadata(launcher).is_ok_and(|file| file.len() < 1 << 20);
    launcher.file_name() == Some("mpirun".as_ref())
        && is_small
        && fs::read(launcher).is_ok_and(|bytes| contains(&bytes, "prterun"))
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes
        .windows(text.len())
        .any(|window| window == text.as_bytes())
}

/// `-x` would fail, be ignored, or change which ranks get the user's own preload.
fn would_exports_harm(words: &[OsString], launcher: &Path) -> bool {
    ["LD_PRELOAD", "OPAL_SYSCONFDIR"]
        .iter()
        .any(|name| env::var_os(name).is_some_and(|value| !value.is_empty()))
        || has_option(words, &["app", "tune", "am"])
        || words
            .iter()
            .any(|word| word.as_bytes().starts_with(b"LD_PRELOAD"))
        || [VARIABLE_LIST]
            .iter()
            .chain(FILE_PARAMETERS)
            .any(|parameter| is_set(parameter, words, launcher))
}

/// It is split at spaces, and it finds the program without Open MPI's `--path`. If neither way is
/// safe, only the ranks on this host are seen.
fn is_fork_agent_safe(words: &[OsString], launcher: &Path, own_path: &Path) -> bool {
    !is_set(FORK_AGENT, words, launcher)
        && !has_option(words, &["path"])
        && !own_path.as_os_str().as_bytes().contains(&b' ')
}

/// Long options take one dash or two.
fn has_option(words: &[OsString], names: &[&str]) -> bool {
    let mut options = words
        .iter()
        .filter_map(|word| word.to_str()?.strip_prefix('-'));
    options.any(|option| names.contains(&option.trim_start_matches('-')))
}

/// Whether an MCA parameter is given on the command line, in the environment or in a file.
fn is_set(parameter: &str, words: &[OsString], launcher: &Path) -> bool {
    let user = env::var_os("HOME").map(|home| Path::new(&home).join(".openmpi/mca-params.conf"));
    let folders = [launcher.with_file_name("../etc"), "/etc/openmpi".into()];
    let site = folders.iter().flat_map(|folder| {
        ["", "-override"].map(|kind| folder.join(format!("openmpi-mca-params{kind}.conf")))
    });
    let in_file = |path: PathBuf| {
        crate::host::read(path).is_some_and(|text| {
            text.lines()
                .any(|line| line.trim_start().starts_with(parameter))
        })
    };
    words.iter().any(|word| word == parameter)
        || env::var_os(format!("OMPI_MCA_{parameter}")).is_some()
        || site.chain(user).any(in_file)
}

/// Each program of an MPMD command has options of its own.
fn with_exports<'a>(words: &[OsString], names: impl Iterator<Item = &'a OsStr>) -> Vec<OsString> {
    let exports: Vec<OsString> = names.flat_map(|name| ["-x".into(), name.into()]).collect();
    let mut result = Vec::new();
    for (index, word) in words.iter().enumerate() {
        result.push(word.clone());
        if (index == 0 || word == ":") && index + 1 < words.len() {
            result.extend(exports.iter().cloned());
        }
    }
    result
}

/// `fabwrap __rank`, the fork agent: adds the shim to whatever this rank would have had.
pub fn start_rank(words: &[OsString]) -> ExitCode {
    let carried = |name: &str| env::var_os(format!("{CARRIER}{name}"));
    let command = |program: OsString| {
        let mut command = super::command(&[&[program], &words[1..]].concat());
        command.arg0(&words[0]).envs(
            OWN_VARIABLES
                .into_iter()
                .filter_map(|name| Some((name, carried(name)?))),
        );
        command.envs(carried(SHIM).map(|path| ("LD_PRELOAD", shim::preload(&path))));
        command
    };
    // Open MPI looks in the working folder after PATH.
    let program = if resolve(&words[0]).is_some() {
        words[0].clone()
    } else {
        Path::new(".").join(&words[0]).into()
    };
    super::exec(&mut command(program))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_program_of_an_mpmd_command_gets_the_exports() {
        let words: Vec<OsString> = "mpirun -n 1 a : -n 2 b :"
            .split(' ')
            .map(OsString::from)
            .collect();
        let result = with_exports(&words, [OsStr::new("V")].into_iter());
        assert_eq!(
            result.join(OsStr::new(" ")),
            "mpirun -x V -n 1 a : -x V -n 2 b :"
        );
    }
}
