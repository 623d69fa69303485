//! Tells launchers apart by their contents. Four are called `mpirun`, and a link may have any name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use fabwrap_record::launch;
use fabwrap_record::log::Launcher;

use super::contains;

/// Intel's `mpiexec`, the largest, has 5 MB.
const LARGEST: u64 = 12 << 20;
pub const TORCHRUN: [&str; 2] = ["torch.distributed.run", "torch.distributed.launch"];

/// Strings that must all be in the launcher's binary. The first match wins.
const BINARIES: &[(Launcher, &[&str])] = &[
    // fabwrap's own binary contains this table, and so all the strings below.
    (Launcher::Other, &[launch::CLAIM]),
    (Launcher::Srun, &["Usage: srun"]),
    (Launcher::OpenMpi4, &["orte_submit_init"]),
    (Launcher::OpenMpi5, &["prterun", "PRTE_MCA_schizo_proxy"]),
    (Launcher::IntelMpi, &["-genvnone", "I_MPI_HYDRA"]),
    (Launcher::Hydra, &["-genvnone"]),
    (Launcher::MpirunRsh, &["Without hostfile option"]),
];
/// A user's script may mention any launcher, so only the vendors' own are known.
const SCRIPTS: &[(Launcher, &[&str])] = &[
    (
        Launcher::IntelMpi,
        &["export I_MPI_MPIRUN=", "mpiexec.hydra \"$@\""],
    ),
    (
        Launcher::Torchrun,
        &["from torch.distributed.run import main"],
    ),
];

/// The kind of command, and its file.
pub fn identify(words: &[OsString]) -> (Launcher, PathBuf) {
    let path = resolve(&words[0]).unwrap_or_default();
    let runs_module =
        |pair: &[OsString]| pair[0] == "-m" && TORCHRUN.iter().any(|it| pair[1] == *it);
    let name = path.file_name().unwrap_or_default();
    if name.as_bytes().starts_with(b"python") && words.windows(2).take(4).any(runs_module) {
        return (Launcher::Torchrun, path);
    }
    let is_small = fs::metadata(&path).is_ok_and(|it| it.is_file() && it.len() <= LARGEST);
    let bytes = is_small.then(|| fs::read(&path).ok()).flatten();
    (bytes.map_or(Launcher::Other, |bytes| kind_of(&bytes)), path)
}

fn kind_of(bytes: &[u8]) -> Launcher {
    let known = if bytes.starts_with(b"\x7fELF") {
        BINARIES
    } else {
        SCRIPTS
    };
    let found = known
        .iter()
        .find(|(_, texts)| texts.iter().all(|text| contains(bytes, text)));
    found.map_or(Launcher::Other, |&(kind, _)| kind)
}

/// srun and Open MPI look for a rank's program in the working folder after PATH.
pub fn in_path_or_here(program: &OsStr) -> OsString {
    let here = Path::new(".").join(program);
    if resolve(program).is_none() && here.is_file() {
        here.into()
    } else {
        program.into()
    }
}

/// As `execvp` would, and through links.
pub fn resolve(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return fs::canonicalize(program).ok();
    }
    let can_run = |path: &Path| {
        fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| can_run(path))?
        .canonicalize()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_mentions_a_launcher_is_none() {
        assert_eq!(
            kind_of(b"#!/bin/sh\nmpiexec -genvnone app"),
            Launcher::Other
        );
        assert_eq!(kind_of(b"\x7fELF -genvnone"), Launcher::Hydra);
        assert_eq!(kind_of(b"\x7fELF -genvnone FABWRAP_CLAIM"), Launcher::Other);
    }
}
