//! The settings in force that choose or exclude a transport, and those of them that cannot work.

use super::Setting;
use crate::job::Member;

/// By the ends of their names.
const SELECTORS: &[&str] = &[
    "OMPI_MCA_pml",
    "OMPI_MCA_btl",
    "OMPI_MCA_mtl",
    "OMPI_MCA_osc",
    "_if_include",
    "_if_exclude",
    "_provider_include",
    "_provider_exclude",
    "_ucx_tls",
    "_ucx_devices",
    "UCX_TLS",
    "_DEVICES",
    "FI_PROVIDER",
    "_IFACE",
    "_DEVICE_NAME",
    "PSM3_NIC",
    "_NETMOD",
    "_PROVIDER",
    "_NOLOCAL",
    "_IBA_HCA",
    "_IB_HCA",
    "_GID_INDEX",
    "_USE_RoCE",
    "_USE_RDMA_CM",
    "I_MPI_FABRICS",
    "NCCL_NET",
    "NCCL_NET_PLUGIN",
    "NCCL_IB_DISABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_SHM_DISABLE",
    "_IFNAME",
    "NCCL_SOCKET_FAMILY",
];
/// The starts of the names of Open MPI's and UCX's transports that do not leave a host.
const WITHIN_A_HOST: [&str; 12] = [
    "self", "vader", "sm", "shm", "mm", "posix", "sysv", "xpmem", "cma", "knem", "cuda", "rocm",
];

pub struct Choices<'a> {
    all: Vec<(&'a str, &'a Setting)>,
    hosts: usize,
    /// It has loaded what takes the place of Open MPI's own transports.
    has_other_pml: bool,
}

impl<'a> Choices<'a> {
    /// `hosts` is how many the job has.
    pub fn of(rank: &Member<'a>, hosts: usize) -> Self {
        let all = rank.settings().iter().map(|(name, it)| (&**name, it));
        let is_read = |name: &str| {
            super::libraries_of(name).is_none()
                || rank.may_read(name)
                || name.starts_with("UCX_")
                || name.starts_with("FI_")
        };
        let all = all.filter(|(name, _)| {
            SELECTORS.iter().any(|it| name.ends_with(it))
                && !super::is_per_rank(name)
                && is_read(name)
        });
        Self {
            all: all.collect(),
            hosts,
            has_other_pml: ["libucp", "libfabric", "libpsm"]
                .iter()
                .any(|it| rank.has_library(it)),
        }
    }

    fn value(&self, name: &str) -> Option<&'a str> {
        Some(self.all.iter().find(|it| it.0 == name)?.1.value.trim())
    }

    /// Its words, unless it is unset or says what to leave out.
    fn list(&self, name: &str) -> Option<Vec<&'a str>> {
        let value = self
            .value(name)
            .filter(|it| !it.is_empty() && !it.starts_with('^'))?;
        Some(value.split(',').map(str::trim).collect())
    }

    fn conflicts(&self) -> Vec<String> {
        let mut found = Vec::new();
        for &(name, setting) in &self.all {
            let other = name
                .strip_suffix("_include")
                .map(|start| format!("{start}_exclude"));
            if let Some(other) = other.filter(|it| self.value(it).is_some()) {
                found.push(format!(
                    "{name} and {other} contradict each other: only one may be set"
                ));
            }
            if name.starts_with("OMPI_MCA_")
                && setting.value.trim().trim_start_matches('^').contains('^')
            {
                found.push(format!(
                    "{name} has a ^ inside its list; it may stand only at the start"
                ));
            }
        }
        let pml = self.list("OMPI_MCA_pml");
        let may_use_btl = pml.map_or(!self.has_other_pml, |it| it == ["ob1"]);
        if may_use_btl
            && self
                .list("OMPI_MCA_btl")
                .is_some_and(|it| !it.contains(&"self"))
        {
            found.push("OMPI_MCA_btl lacks self, so a rank cannot reach itself".into());
        }
        for name in ["OMPI_MCA_btl", "UCX_TLS", "I_MPI_FABRICS"] {
            let stays = |word: &&str| {
                WITHIN_A_HOST.iter().any(|it| word.starts_with(it)) && !word.contains(':')
            };
            let is_used = self.hosts > 1 && (may_use_btl || name != "OMPI_MCA_btl");
            if is_used && self.list(name).is_some_and(|it| it.iter().all(stays)) {
                found.push(format!(
                    "{name} allows nothing that leaves a host, and the job has {} hosts",
                    self.hosts
                ));
            }
        }
        let ib_disable = self.value("NCCL_IB_DISABLE").and_then(super::integer);
        if ib_disable.is_some_and(|it| it != 0)
            && self
                .value("NCCL_NET")
                .is_some_and(|it| it.eq_ignore_ascii_case("IB"))
        {
            found.push("NCCL_NET=IB and NCCL_IB_DISABLE contradict each other".into());
        }
        let (transports, devices) = (
            self.list("UCX_TLS"),
            self.list("UCX_NET_DEVICES").filter(|it| it != &["all"]),
        );
        if let Some((transports, devices)) = transports.zip(devices) {
            // RDMA devices are named with their port, and interfaces without.
            let needs_rdma = |it: &&str| {
                ["rc", "ud", "dc", "ib"]
                    .iter()
                    .any(|start| it.starts_with(start))
            };
            let fits = |device: &&str| match device.contains(':') {
                true => transports.iter().any(needs_rdma),
                false => transports.contains(&"tcp"),
            };
            let leaves = transports.iter().any(needs_rdma) || transports.contains(&"tcp");
            if leaves && !devices.iter().any(fits) {
                found.push("UCX_TLS and UCX_NET_DEVICES contradict each other: none of those transports runs on those devices".into());
            }
        }
        found
    }

    pub fn conflict(&self) -> bool {
        !self.conflicts().is_empty()
    }

    /// Lines of evidence. What only leaves transports out comes last, as distributions set that.
    pub fn lines(&self) -> Vec<String> {
        let mut all = self.all.clone();
        all.sort_by_key(|it| it.1.value.starts_with('^'));
        let line = |(name, it): (&str, &Setting)| {
            format!("in force: {name}={} (from {})", it.value, it.origin)
        };
        [
            self.conflicts(),
            crate::text::at_most(6, "setting", all.into_iter().map(line)),
        ]
        .concat()
    }

    pub fn fix(&self) -> Option<&'static str> {
        match self.conflict() {
            true => Some("correct those settings, where they are set"),
            false => (!self.all.is_empty()).then_some(
                "see the library's own message in that rank's output; if it found no transport or device, try without those settings",
            ),
        }
    }
}
