//! Says what each word of a launcher's command is, as far as the launcher's grammar is sure of it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use fabwrap_record::log::Launcher;

use super::grammar::{self, Flag, is_among};
use super::{hydra, mpirun_rsh, srun};

const OPEN_MPI_WITHOUT_VALUE: &str = "allow-run-as-root bycore bynode byslot bind-to-core
    bind-to-socket display-allocation display-map do-not-launch enable-recovery merge-stderr-to-stdout
    nooversubscribe noprefix oversubscribe pernode preload-binary q quiet report-bindings s
    tag-output timestamp-output use-hwthread-cpus";
const OPEN_MPI_WITH_VALUE: &str =
    "am app c cpu-list cpu-set cpus-per-proc cpus-per-rank display H N
    npernode npersocket output output-filename prefix rank-by rankfile rf stdin timeout tune wd x";
/// Each takes a parameter's name and its value.
const MCA: &str = "mca gmca omca pmixmca prtemca";
const TORCHRUN_WITHOUT_VALUE: &str = "m module no-python run-path standalone use-env";
const TORCHRUN_WITH_VALUE: &str = "local-addr log-dir master-addr master-port max-restarts
    monitor-interval nnodes node-rank nproc-per-node r rdzv-backend rdzv-conf rdzv-endpoint rdzv-id
    redirects role start-method t tee";
/// Options whose values are free text, and so may hold a secret.
const FREE_TEXT: &str = "bb comment extra gtool rdzv-conf rdzv_conf";

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Program,
    /// One of the launcher's options, or a value that only the launcher reads.
    LauncherArgument,
    /// Has a list of variables, after the `=` if it is an option too.
    Exports,
    /// The value of this variable.
    Value(String),
    Unknown,
}

/// For a launcher whose file is not at hand, or is a site's script around the real one.
pub fn kind_by_name(name: &str) -> Launcher {
    match name.split('.').next().unwrap_or_default() {
        "srun" => Launcher::Srun,
        "mpirun" | "mpiexec" | "orterun" | "prterun" => Launcher::Hydra,
        "mpirun_rsh" => Launcher::MpirunRsh,
        "torchrun" => Launcher::Torchrun,
        _ if super::identify::TORCHRUN.contains(&name) => Launcher::Torchrun,
        _ => Launcher::Other,
    }
}

/// Whether it is an option of some `mpirun`. Their long options may have a single dash.
pub fn is_mpi_option(word: &str) -> bool {
    word.starts_with('-') && !word.contains('=') && mpi(&[word.into(), "".into()]).is_some()
}

/// Open MPI's options and Hydra's hardly overlap, so one grammar reads both.
fn mpi(words: &[OsString]) -> Option<usize> {
    match is_among(&grammar::name(&words[0]), MCA) {
        true => Some(2),
        false => by_table(words, OPEN_MPI_WITHOUT_VALUE, OPEN_MPI_WITH_VALUE)
            .or_else(|| hydra::values(words)),
    }
}

fn torchrun(words: &[OsString]) -> Option<usize> {
    by_table(words, TORCHRUN_WITHOUT_VALUE, TORCHRUN_WITH_VALUE)
}

fn by_table(words: &[OsString], without_value: &str, with_value: &str) -> Option<usize> {
    let name = grammar::name(&words[0]).replace('_', "-");
    let is_attached = grammar::attached(&words[0]).is_some();
    match is_among(&name, with_value) {
        true => Some((!is_attached).into()),
        false => (is_attached || is_among(&name, without_value)).then_some(0),
    }
    // Hydra's `-genv=NAME VALUE` is none of these.
    .filter(|_| !is_among(&name, hydra::SETTERS))
}

/// One for each of `words`, of which the first is the launcher.
pub fn roles(words: &[OsString], kind: Launcher) -> Vec<Role> {
    let mut roles = vec![Role::Unknown; words.len()];
    roles[0] = Role::Program;
    let values = match kind {
        Launcher::Exec | Launcher::Attach | Launcher::Other => return roles,
        Launcher::Srun => srun::values,
        Launcher::MpirunRsh => mpirun_rsh::values,
        Launcher::Torchrun => torchrun,
        Launcher::OpenMpi4 | Launcher::OpenMpi5 | Launcher::Hydra | Launcher::IntelMpi => mpi,
    };
    let parts = match kind {
        Launcher::MpirunRsh | Launcher::Torchrun => vec![grammar::part(words, 1, values)],
        _ => grammar::parts(words, values),
    };
    let is_known = |flag: &Flag| {
        let option = words[flag.words.start].to_string_lossy();
        let name = option.split('=').next().unwrap_or_default();
        values(&[name.into(), "".into()]).is_some() && !is_among(&flag.name, FREE_TEXT)
    };
    for part in parts {
        for flag in part.flags.iter().filter(|it| it.is_sure && is_known(it)) {
            let own = &words[flag.words.clone()];
            roles.splice(flag.words.clone(), of_option(own, &flag.name, kind));
        }
        if !part.is_sure {
            continue;
        }
        let mut program = part.end_of_flags();
        if kind == Launcher::MpirunRsh {
            let hosts = program..mpirun_rsh::after_hosts(words, &part).unwrap_or(program);
            roles[hosts.clone()].fill(Role::LauncherArgument);
            let is_setting = |word: &&OsString| word.as_bytes().contains(&b'=');
            program = hosts.end + words[hosts.end..].iter().take_while(is_setting).count();
        }
        program += usize::from(words.get(program).is_some_and(|word| word == "--"));
        if let Some(role) = roles.get_mut(program) {
            *role = Role::Program;
        }
    }
    roles
}

/// `words` are a known option and its values.
fn of_option(words: &[OsString], name: &str, kind: Launcher) -> Vec<Role> {
    let mut roles = vec![Role::LauncherArgument; words.len()];
    let last = words.len() - 1;
    let text = |index: usize| words[index].to_string_lossy();
    if kind == Launcher::Srun {
        if srun::is_export(name) || name == "container-env" {
            roles[last] = Role::Exports;
        }
    } else if is_among(name, MCA) && last == 2 {
        roles[last] = Role::Value(format!("OMPI_MCA_{}", text(1)));
    } else if is_among(name, hydra::SETTERS) && last == 2 {
        roles[last] = Role::Value(text(1).into());
    } else if is_among(name, hydra::SETTERS) || name == "x" {
        let is_name = name == "x" && !text(last).contains('=');
        roles[last] = if is_name {
            Role::Exports
        } else {
            Role::Unknown
        };
    }
    roles
}
