//! What a running launcher's command says of the other hosts that it waits for.

use std::ffi::OsString;
use std::path::Path;

use fabwrap_record::log::Launcher;

use super::roles::{Role, roles};

const LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];
const HOST_OPTIONS: [&str; 5] = ["-H", "-host", "--host", "-hosts", "--hosts"];
const SHELLS: [&str; 2] = ["ssh", "rsh"];
const DAEMONS: [&str; 5] = ["orted", "prted", "pmi_proxy", "bstrap_proxy", "mpispawn"];
const SSH_OPTIONS_WITH_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";

fn runs(words: &[OsString], programs: &[&str]) -> bool {
    let name = words.first().and_then(|it| Path::new(it).file_stem());
    name.is_some_and(|name| programs.iter().any(|it| name == *it))
}

pub fn is_mpi_launcher(words: &[OsString]) -> bool {
    runs(words, &LAUNCHERS)
}

/// Also as `python torchrun` or `python -m torch.distributed.run`.
pub fn is_torchrun(words: &[OsString]) -> bool {
    let is_module = |word: &OsString| super::identify::TORCHRUN.iter().any(|it| word == it);
    runs(words, &["torchrun", "python", "python3"])
        && (0..words.len().min(4))
            .any(|at| runs(&words[at..], &["torchrun"]) || is_module(&words[at]))
}

/// `None` unless `word` is a plain host name, which cannot be misread as shell syntax or an option.
pub fn host_name(word: &str) -> Option<String> {
    let fits = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
    let is_name = (1..=255).contains(&word.len()) && word.chars().all(fits);
    (is_name && !word.starts_with('-')).then(|| word.into())
}

/// The destination of an ssh or rsh command, if that starts an MPI daemon there.
pub fn daemon_host(words: &[OsString]) -> Option<String> {
    runs(words, &SHELLS).then_some(())?;
    let mut words = words[1..].iter().map(|it| it.to_string_lossy());
    let destination = loop {
        let word = words.next()?;
        match word.strip_prefix('-') {
            Some(flag) if flag.len() == 1 && SSH_OPTIONS_WITH_VALUE.contains(flag) => {
                words.next()?
            }
            Some(_) => continue,
            None => break word,
        };
    };
    let starts_daemon = words.any(|word| DAEMONS.iter().any(|it| word.contains(it)));
    host_name(destination.rsplit('@').next()?).filter(|_| starts_daemon)
}

/// The hosts on a launcher's command line, as in `-H n1:4,n2:4`.
pub fn listed_hosts(words: &[OsString]) -> Vec<String> {
    if !is_mpi_launcher(words) {
        return Vec::new();
    }
    // The program may have such an option too, and its value may be a secret.
    let roles = roles(words, Launcher::Hydra);
    let is_list = |&at: &usize| {
        roles[at] == Role::LauncherArgument && HOST_OPTIONS.iter().any(|it| words[at - 1] == *it)
    };
    let list = (1..words.len())
        .find(is_list)
        .map(|at| words[at].to_string_lossy());
    let list = list.unwrap_or_default();
    Vec::from_iter(
        list.split(',')
            .filter_map(|it| host_name(it.split(':').next()?)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn a_remote_shell_counts_only_if_it_starts_a_daemon() {
        let host = |line| daemon_host(&words(line));
        let open_mpi =
            "/usr/bin/ssh -x -p 2222 -oBatchMode=yes me@n2 PATH=/bin; orted -mca ess env";
        assert_eq!(host(open_mpi).as_deref(), Some("n2"));
        assert_eq!(
            host("ssh -x n3 \"/bin/hydra_pmi_proxy\"").as_deref(),
            Some("n3")
        );
        assert_eq!(host("ssh n2 tar c data"), None);
        assert_eq!(host("ssh -p"), None);
    }

    #[test]
    fn hosts_are_listed_only_by_a_launcher() {
        let hosts = |line| listed_hosts(&words(line));
        assert_eq!(hosts("mpirun.openmpi -H n1:4,n2 -n 5 app"), ["n1", "n2"]);
        assert_eq!(hosts("curl -H secret"), [""; 0]);
        assert_eq!(hosts("mpirun -n 4 app -H secret"), [""; 0]);
    }
}
