//! Reads sysfs for the ports that the job's queue pairs use.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fabwrap_record::log::{Gid, Local, Port, PortDump, Resends, Time};

use crate::host;

/// Each driver's names for packets sent again after a timeout: mlx5, mlx4, rxe, bnxt_re, irdma.
const TIMEOUTS: &[&str] = &[
    "local_ack_timeout_err",
    "roce_adp_retrans",
    "sq_num_to",
    "completer_retry_err",
    "to_retransmits",
    "tcpRetransSegs",
];
/// The same for "receiver not ready" answers that this port got.
const NOT_READY: &[&str] = &[
    "rnr_nak_retry_err",
    "sq_num_rnr",
    "rcvd_rnr_err",
    "rnr_naks_rcvd",
];
const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// GID tables have hundreds of entries, nearly all empty, and gaps in containers.
const GIDS_READ: u32 = 32;

#[derive(Default)]
pub struct Ports(Vec<Watched>);

struct Watched {
    device: String,
    port: u8,
    folder: PathBuf,
    timeouts: Vec<PathBuf>,
    not_ready: Vec<PathBuf>,
    totals: Resends,
    sampled: Time,
}

impl Ports {
    /// Returns the port's addresses when it is met for the first time.
    pub fn watch(&mut self, local: &Local) -> Option<Port> {
        let port = local
            .port
            .filter(|_| self.position(local).is_none() && !local.device.contains('/'))?;
        let folder = host::sysfs().join(format!("class/infiniband/{}/ports/{port}", local.device));
        let present = |names: &[&str]| {
            names
                .iter()
                .map(|name| folder.join("hw_counters").join(name))
                .filter(|path| path.exists())
                .collect()
        };
        let gids = (0..GIDS_READ).filter_map(|index| {
            host::read(folder.join(format!("gids/{index}")))?
                .parse()
                .ok()
        });
        let mut gids: Vec<_> = gids
            .map(Gid)
            .filter(|gid| gid.0.to_bits() as u64 != 0)
            .collect();
        gids.dedup();

        let (timeouts, not_ready) = (present(TIMEOUTS), present(NOT_READY));
        let mut watched = Watched {
            device: local.device.clone(),
            port,
            folder,
            timeouts,
            not_ready,
            totals: Resends::default(),
            sampled: Time::default(),
        };
        watched.sample(Time::default());
        self.0.push(watched);
        Some(Port {
            device: local.device.clone(),
            port,
            gids,
        })
    }

    pub fn look(&mut self, now: Time) {
        self.0
            .iter_mut()
            .filter(|port| now >= port.sampled + SAMPLE_EVERY)
            .for_each(|port| port.sample(now));
    }

    /// As of the last look.
    pub fn resend_totals(&self, local: &Local) -> Resends {
        self.position(local)
            .map(|index| self.0[index].totals)
            .unwrap_or_default()
    }

    pub fn fresh_resend_totals(&mut self, local: &Local, now: Time) -> Resends {
        if let Some(index) = self
            .position(local)
            .filter(|&index| self.0[index].sampled < now)
        {
            self.0[index].sample(now);
        }
        self.resend_totals(local)
    }

    pub fn dump(&self) -> Vec<PortDump> {
        self.0.iter().map(Watched::dump).collect()
    }

    fn position(&self, local: &Local) -> Option<usize> {
        self.0
            .iter()
            .position(|port| Some(port.port) == local.port && port.device == local.device)
    }
}

impl Watched {
    fn sample(&mut self, now: Time) {
        let sum = |paths: &[PathBuf]| {
            paths
                .iter()
                .filter_map(|path| counter(path))
                .reduce(u64::saturating_add)
        };
        self.totals = Resends {
            timeouts: sum(&self.timeouts),
            not_ready: sum(&self.not_ready),
        };
        self.sampled = now;
    }

    fn dump(&self) -> PortDump {
        let files = ["counters", "hw_counters"]
            .into_iter()
            .flat_map(|name| fs::read_dir(self.folder.join(name)))
            .flatten()
            .flatten();
        let mut counters: BTreeMap<String, u64> = files
            .filter_map(|file| Some((file.file_name().into_string().ok()?, counter(&file.path())?)))
            .collect();
        // How long the driver caches its counters.
        counters.remove("lifespan");
        PortDump {
            device: self.device.clone(),
            port: self.port,
            state: host::read(self.folder.join("state")),
            counters,
        }
    }
}

fn counter(path: &Path) -> Option<u64> {
    host::read(path)?.parse().ok()
}

/// A counter that was reset or has wrapped gives no figure.
pub fn growth(before: Resends, after: Resends) -> Resends {
    let grown = |before: Option<u64>, after: Option<u64>| after?.checked_sub(before?);
    Resends {
        timeouts: grown(before.timeouts, after.timeouts),
        not_ready: grown(before.not_ready, after.not_ready),
    }
}
