//! `fabwrap __rank`, Open MPI's fork agent: adds the shim to whatever this rank would have had.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use fabwrap_cmdline::launchers::open_mpi::{FORWARDED_PREFIX, OWN_VARIABLES, SHIM};
use fabwrap_cmdline::launchers::{PRELOAD, in_path_or_here};
use fabwrap_record::preload;

use crate::wrapper;

pub fn run(words: &[OsString]) -> ExitCode {
    let forwarded = |name: &str| env::var_os(format!("{FORWARDED_PREFIX}{name}"));
    let command = |program: OsString| {
        let mut command = wrapper::command(&[&[program], &words[1..]].concat());
        command.arg0(&words[0]).envs(
            OWN_VARIABLES
                .into_iter()
                .filter_map(|name| Some((name, forwarded(name)?))),
        );
        let own = env::var_os(PRELOAD).unwrap_or_default();
        command.envs(forwarded(SHIM).map(|path| (PRELOAD, preload::before(&path, &own))));
        command
    };
    wrapper::exec(&mut command(in_path_or_here(&words[0])))
}
