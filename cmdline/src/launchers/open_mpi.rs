//! Gets the shim to Open MPI's remote ranks. Over ssh its launcher passes on only the variables
//! that it is told to, and its own.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fabwrap_record::launch;
use fabwrap_record::log::Launcher;

use super::grammar::{self, is_among};
use super::{Ambiguity, Injection, PRELOAD, mentions};

/// With this setting, Open MPI 4 treats any `-x` as a fatal error.
const VARIABLE_LIST: &str = "mca_base_env_list";
/// These name further files, which may contain that setting.
const FILE_PARAMETERS: &[&str] = &[
    "mca_base_param_files",
    "mca_param_files",
    "mca_base_param_file_prefix",
    "mca_base_envar_file_prefix",
    "mca_base_override_param_file",
];
/// These set a command that Open MPI 4 and 5 put in front of each rank.
const FORK_AGENT: &str = "OMPI_MCA_orte_fork_agent";
const EXEC_AGENT: &str = "PRTE_MCA_odls_base_exec_agent";
/// Open MPI forwards variables with this prefix to all ranks.
pub const FORWARDED_PREFIX: &str = "OMPI_";
pub const SHIM: &str = "FABWRAP_SHIM";
pub const OWN_VARIABLES: [&str; 3] = [launch::LAUNCH, launch::AGENT, launch::CLAIM];

pub fn adapt(
    injection: &mut Injection,
    kind: Launcher,
    launcher: &Path,
    own_path: &Path,
) -> Result<(), Ambiguity> {
    let words = &injection.words;
    if !injection.user_preloads() && !would_exports_harm(words, launcher) {
        let own = injection.variables.iter().map(|(name, _)| name.as_os_str());
        let preload = injection.shim.as_ref().map(|_| PRELOAD.as_ref());
        injection.words = with_exports(words, own.chain(preload));
        return Ok(());
    }
    let agent = if kind == Launcher::OpenMpi4 {
        FORK_AGENT
    } else {
        EXEC_AGENT
    };
    let parameter = agent.split_once("_MCA_").map_or(agent, |(_, name)| name);
    if is_set(parameter, words, launcher) || mentions(words, "exec-agent") {
        return Err(
            "-x is not safe here, and Open MPI already puts a command in front of each rank",
        );
    }
    // The agent's command is split at spaces, and it finds the program without Open MPI's help.
    if has_option(words, "path") || own_path.as_os_str().as_bytes().contains(&b' ') {
        return Err(
            "-x is not safe here, nor is a fork agent with --path or a space in fabwrap's path",
        );
    }
    let shim = injection
        .shim
        .clone()
        .map(|path| (SHIM.into(), path.into()));
    injection.variables.extend(shim);
    for (name, _) in &mut injection.variables {
        *name = OsString::from_iter([FORWARDED_PREFIX.as_ref(), name.as_os_str()]);
    }
    let command = OsString::from_iter([own_path.as_os_str(), " __rank".as_ref()]);
    injection.variables.push((agent.into(), command));
    injection.preload = injection.users_preload.clone();
    Ok(())
}

/// `-x` would fail, be ignored, or displace a preload on the command line.
fn would_exports_harm(words: &[OsString], launcher: &Path) -> bool {
    fabwrap_node::variables::non_empty("OPAL_SYSCONFDIR").is_some()
        || has_option(words, "app tune am")
        || mentions(words, PRELOAD)
        || [VARIABLE_LIST]
            .iter()
            .chain(FILE_PARAMETERS)
            .any(|parameter| is_set(parameter, words, launcher))
}

/// Long options take one dash or two.
fn has_option(words: &[OsString], names: &str) -> bool {
    let mut options = words.iter().filter(|it| it.as_bytes().starts_with(b"-"));
    options.any(|option| is_among(&grammar::name(option), names))
}

/// Whether an MCA parameter is given on the command line, in the environment or in a file.
fn is_set(parameter: &str, words: &[OsString], launcher: &Path) -> bool {
    let home = PathBuf::from(env::var_os("HOME").unwrap_or_default());
    let user = [".openmpi", ".prte"].map(|folder| home.join(folder).join("mca-params.conf"));
    let folders = [launcher.with_file_name("../etc"), "/etc/openmpi".into()];
    let site = folders.iter().flat_map(|folder| {
        [
            "openmpi-mca-params",
            "openmpi-mca-params-override",
            "prte-mca-params",
        ]
        .map(|name| folder.join(format!("{name}.conf")))
    });
    let in_file = |path: PathBuf| {
        fabwrap_node::host::read(path).is_some_and(|text| {
            text.lines()
                .any(|line| line.trim_start().starts_with(parameter))
        })
    };
    words.iter().any(|word| word == parameter)
        || ["OMPI", "PRTE"]
            .iter()
            .any(|layer| env::var_os(format!("{layer}_MCA_{parameter}")).is_some())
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
