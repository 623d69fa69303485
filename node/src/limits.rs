//! The resource limits of processes, and where they come from.

use std::collections::BTreeMap;
use std::path::Path;

use fabwrap_record::handshake::LIMIT_NAMES;
use fabwrap_record::log::{Daemon, Limit, SharedMemory};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{host, processes};

/// By the start of a process's name.
const DAEMONS: [(&str, &str); 11] = [
    ("slurmstepd", "slurmd"),
    ("slurmd", "slurmd"),
    ("sshd", "sshd"),
    ("pbs_mom", "pbs_mom"),
    ("sbatchd", "sbatchd"),
    ("sge_shepherd", "sge_execd"),
    ("flux-broker", "flux"),
    ("palsd", "palsd"),
    ("containerd-shim", "containerd"),
    ("conmon", "the container runtime"),
    ("condor_starter", "condor"),
];
/// The limits that jobs run into.
const INHERITED: [&str; 6] = ["memlock", "nofile", "stack", "nproc", "as", "data"];

/// Anyone may read these, also of another user's process.
pub fn of(pid: u32) -> BTreeMap<String, Limit> {
    parse(&host::read(format!("/proc/{pid}/limits")).unwrap_or_default())
}

/// The kernel lists them by number, after a heading. procfs would refuse a table that lacks one.
fn parse(table: &str) -> BTreeMap<String, Limit> {
    let rows = LIMIT_NAMES.into_iter().zip(table.lines().skip(1));
    let limits = rows.filter_map(|(name, row)| {
        let mut values = row.split_whitespace().filter_map(|word| match word {
            "unlimited" => Some(None),
            number => number.parse().ok().map(Some),
        });
        let (soft, hard) = (values.next()?, values.next()?);
        Some((name.into(), Limit { soft, hard }))
    });
    limits.collect()
}

pub fn daemon_above(pid: u32) -> Option<Daemon> {
    processes::ancestors(pid).find_map(|ancestor| {
        let command = host::read(format!("/proc/{ancestor}/comm"))?;
        let &(_, name) = DAEMONS
            .iter()
            .find(|(start, _)| command.starts_with(start))?;
        let mut limits = of(ancestor);
        limits.retain(|name, _| INHERITED.contains(&name.as_str()));
        Some(Daemon {
            name: name.into(),
            limits,
        })
    })
}

/// Lets this process open as many descriptors as its hard limit allows.
pub fn raise_own_descriptors() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// `CAP_IPC_LOCK` counts only in the host's user namespace, which maps every id to itself.
pub fn may_exceed_memlock(pid: u32) -> bool {
    const IPC_LOCK: u64 = 1 << 14;
    host::field_in(&processes::status(pid), "CapEff")
        .and_then(|bits| u64::from_str_radix(bits, 16).ok())
        .is_some_and(|bits| bits & IPC_LOCK != 0)
        && host::read(format!("/proc/{pid}/uid_map"))
            .is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// Of the file system at `path`. `None` also for one without a limit.
pub fn shared_memory(path: impl AsRef<Path>) -> Option<SharedMemory> {
    let space = nix::sys::statvfs::statvfs(path.as_ref())
        .ok()
        .filter(|it| it.blocks() != 0)?;
    let bytes = |blocks: u64| blocks.saturating_mul(space.fragment_size());
    Some(SharedMemory {
        size: bytes(space.blocks()),
        free: bytes(space.blocks_available()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_table_gives_what_getrlimit_does() {
        let limits = of(std::process::id());
        let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap();
        let finite = |value| (value != libc::RLIM_INFINITY).then_some(value);
        assert_eq!(
            (limits.len(), limits["memlock"]),
            (
                16,
                Limit {
                    soft: finite(soft),
                    hard: finite(hard)
                }
            )
        );
    }

    #[test]
    fn a_short_table_and_a_limit_past_the_signed_range_are_read() {
        let limits = parse("Limit\nMax cpu time 18446744073708503040 unlimited seconds\nodd");
        assert_eq!(
            limits["cpu"],
            Limit {
                soft: Some(18_446_744_073_708_503_040),
                hard: None
            }
        );
    }
}
