//! Traces a rank's limit to whoever imposed it.

use fabwrap_record::log::Limit;

use super::{Job, Member};
use crate::text;

/// Up to here a limit harms most RDMA jobs. Distributions give 64 KiB or 8 MiB.
pub const LOW_MEMLOCK: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Imposer<'a> {
    /// The node's daemon of that name.
    Daemon(&'a str),
    SubmittingShell,
    /// A script, a container or a PAM module between those and the rank; or the log does not say.
    Unknown,
}

impl<'a> Imposer<'a> {
    /// Scripts depend on these.
    pub fn id(self) -> Option<&'a str> {
        match self {
            Self::Daemon(name) => Some(name),
            Self::SubmittingShell => Some("shell"),
            Self::Unknown => None,
        }
    }

    /// As a clause.
    pub fn words(self) -> Option<String> {
        match self {
            Self::Daemon(daemon) => Some(format!("from {daemon}")),
            Self::SubmittingShell => Some("from the submitting shell".into()),
            Self::Unknown => None,
        }
    }
}

/// Who set the soft limit, which is the one that is enforced.
pub fn imposer<'a>(job: &Job, rank: &Member<'a>, name: &str) -> Imposer<'a> {
    let Some(own) = rank.limit(name) else {
        return Imposer::Unknown;
    };
    let daemon = rank.record().daemon.as_ref();
    let daemon = daemon.and_then(|it| Some((&it.name, it.limits.get(name)?)));
    let shell = job.logs.launch().and_then(|it| it.limits.get(name));
    match daemon {
        // A shell cannot pass on more than the daemon's hard limit.
        Some((name, its)) if its.hard == own.soft => Imposer::Daemon(name),
        _ if shell.is_some_and(|its| its.soft == own.soft) => Imposer::SubmittingShell,
        Some((name, its)) if its.soft == own.soft => Imposer::Daemon(name),
        _ => Imposer::Unknown,
    }
}

/// The limit on locked memory that is enforced for the rank, if any.
pub fn memlock(rank: &Member) -> Option<u64> {
    let soft = rank.limit("memlock")?.soft;
    soft.filter(|_| !rank.record().may_exceed_memlock)
}

pub fn amount(name: &str, value: Option<u64>) -> String {
    let is_size = ["memlock", "stack", "as", "data", "fsize", "core", "rss"].contains(&name);
    match value {
        None => "unlimited".into(),
        Some(bytes) if is_size => text::size(bytes),
        Some(count) => text::thousands(count),
    }
}

/// As in `64 KiB` and `64 KiB (hard unlimited)`.
pub fn words(name: &str, Limit { soft, hard }: Limit) -> String {
    if soft == hard {
        amount(name, soft)
    } else {
        format!("{} (hard {})", amount(name, soft), amount(name, hard))
    }
}

/// How to lift a limit, where it was imposed.
pub fn fix(name: &str, imposer: Imposer) -> String {
    let upper = name.to_uppercase();
    match imposer {
        Imposer::Daemon("sshd") => format!(
            "raise {name} in /etc/security/limits.conf on those hosts, and check that sshd uses pam_limits"
        ),
        Imposer::Daemon("containerd" | "the container runtime") => {
            format!("raise the container's limit, as with --ulimit {name}=-1")
        }
        Imposer::Daemon(daemon) => format!(
            "set Limit{upper}=infinity in {0}'s systemd unit (systemctl edit {0}) and restart it; limits.conf does not apply to a daemon that starts at boot",
            text::plain_or(daemon, "DAEMON")
        ),
        Imposer::SubmittingShell => format!(
            "raise {name} with ulimit in the shell that submits the job; or keep Slurm from passing it on with PropagateResourceLimitsExcept={upper}"
        ),
        Imposer::Unknown => format!(
            "raise {name} where the job's processes get it: the job script, the container (--ulimit {name}=-1), limits.conf, or Limit{upper}=infinity for the daemon that starts them"
        ),
    }
}
