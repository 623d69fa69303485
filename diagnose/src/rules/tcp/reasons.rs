//! Says why a rank does not use RDMA: the first piece that is missing, from the settings down to its calls.

use fabwrap_record::log::{DeviceNode, FailedCall, RdmaAccess, RdmaDevice};

use crate::job::limits;
use crate::job::unobserved::ends_of;
use crate::rules::prelude::*;
use crate::settings::{Origin, Setting, integer, selects};

/// EPERM, EAGAIN, ENOMEM, EACCES, EMFILE and ENOSPC. With others a library only probes for a feature.
const REFUSALS: [u32; 6] = [1, 11, 12, 13, 24, 28];

const RDMA_BTLS: [&str; 3] = ["openib", "uct", "ofi"];

type RulesOut = fn(&str) -> bool;
const SWITCHES: [(&str, RulesOut); 9] = [
    ("NCCL_IB_DISABLE", |value| {
        integer(value).is_some_and(|number| number != 0)
    }),
    ("NCCL_NET", |value| value.eq_ignore_ascii_case("socket")),
    ("UCX_TLS", |list| {
        omits(list, &["all", "ib", "rc", "dc", "ud", "srd"])
            || excludes(list, &["ib"])
            || excludes(list, &["rc", "ud"])
    }),
    ("FI_PROVIDER", names_only_tcp),
    ("I_MPI_OFI_PROVIDER", names_only_tcp),
    ("MPIR_CVAR_OFI_USE_PROVIDER", names_only_tcp),
    ("I_MPI_FABRICS", |value| value.ends_with("tcp")),
    ("OMPI_MCA_pml", |list| {
        omits(list, &["ucx", "cm"]) || excludes(list, &["ucx"])
    }),
    ("OMPI_MCA_btl", |list| {
        list.split(',').any(|word| word == "tcp") && omits(list, &RDMA_BTLS)
    }),
];
/// These list the devices to use.
const FILTERS: [&str; 2] = ["NCCL_IB_HCA", "UCX_NET_DEVICES"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    OptOut,
    Port,
    DeviceNode,
    Filter,
    FailedCall,
    Library,
    Provider,
    Memlock,
    Unknown,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Reason {
    pub kind: Kind,
    pub words: String,
    /// The variable that is the reason.
    pub variable: Option<&'static str>,
}

impl Kind {
    /// How surely it is the rank's own fault.
    pub fn weight(self) -> u8 {
        match self {
            Self::Unknown => 0,
            Self::Memlock => 1,
            _ => 2,
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::OptOut => "unset that variable, unless TCP is meant",
            Self::Port => {
                "check the adapter's driver, cable and switch port, and the subnet manager"
            }
            Self::DeviceNode => {
                "load ib_uverbs and let the job open /dev/infiniband, which a container must be given"
            }
            Self::Filter => "name a device that ibv_devinfo lists there, or unset that variable",
            Self::FailedCall | Self::Memlock => {
                "check the locked-memory limit that ranks get there, and the kernel's log"
            }
            Self::Library => {
                "install libibverbs (rdma-core), and use a build of the library that has verbs support"
            }
            Self::Provider => {
                "install the device's provider (ibverbs-providers or rdma-core), with its file in /etc/libibverbs.d"
            }
            Self::Unknown => {
                "ask the library why: NCCL_DEBUG=INFO, UCX_LOG_LEVEL=debug or FI_LOG_LEVEL=info"
            }
        }
    }
}

pub fn access<'a>(rank: &Member<'a>) -> Option<&'a RdmaAccess> {
    rank.node.log.tcp.access.get(&rank.record().id)
}

pub fn reason(scope: &Scope, rank: &Member) -> Reason {
    let access = access(rank);
    let devices = access.and_then(|it| it.devices.as_deref());
    let first_refusal = refusals(scope, rank).next();
    // A library or program may turn to TCP by setting a variable, which is then no choice of the user's.
    let fell_back = || {
        let (name, failed) = (switch(rank)?, first_refusal?);
        let is_own = rank.settings().get(name)?.origin == Origin::Program;
        is_own.then_some(format!("{}; then: {}", refusal(failed), opt_out(rank)?))
    };
    let checks: [(Kind, &dyn Fn() -> Option<String>); 9] = [
        (Kind::FailedCall, &fell_back),
        (Kind::OptOut, &|| opt_out(rank)),
        (Kind::Port, &|| no_port(devices?)),
        (Kind::DeviceNode, &|| no_node(devices?)),
        (Kind::Filter, &|| Some(empty_filter(rank, devices?)?.1)),
        (Kind::FailedCall, &|| first_refusal.map(refusal)),
        (Kind::Library, &|| no_library(rank, access?)),
        (Kind::Provider, &|| no_provider(rank, access?)),
        (Kind::Memlock, &|| low_memlock(rank)),
    ];
    let found = checks.iter().find_map(|(kind, it)| Some((*kind, it()?)));
    let unknown = "nothing that RDMA needs was seen to be missing";
    let (kind, words) = found.unwrap_or((Kind::Unknown, unknown.into()));
    let variable = match kind {
        Kind::OptOut | Kind::FailedCall => switch(rank),
        Kind::Filter => devices.and_then(|it| Some(empty_filter(rank, it)?.0)),
        _ => None,
    };
    Reason {
        kind,
        words,
        variable,
    }
}

pub fn refusals<'a>(scope: &Scope<'a>, rank: &Member<'a>) -> impl Iterator<Item = &'a FailedCall> {
    let of_queue_pairs = ends_of(scope.job, rank)
        .iter()
        .flat_map(|end| &end.qp.description.failed_calls)
        .filter(|it| it.call == "ibv_modify_qp");
    let own = rank.process.verbs.failed_calls.iter();
    own.filter(|it| it.call == "ibv_open_device" || REFUSALS.contains(&it.errno))
        .chain(of_queue_pairs)
}

fn refusal(failed: &FailedCall) -> String {
    let error = std::io::Error::from_raw_os_error(failed.errno as i32);
    format!("{} failed: {error}", failed.call)
}

fn maps(rank: &Member, prefix: &str) -> bool {
    access(rank).is_some_and(|it| it.libraries.iter().any(|name| name.starts_with(prefix)))
}

/// The setting, if the library that reads it is in use. NCCL is often linked into a framework.
fn setting<'a>(rank: &Member<'a>, name: &str) -> Option<&'a str> {
    let applies = match name.split('_').next()? {
        "NCCL" => maps(rank, "libnccl") || maps(rank, "librccl") || !maps(rank, "libmpi"),
        "UCX" => maps(rank, "libucp"),
        "FI" => maps(rank, "libfabric"),
        _ => maps(rank, "libmpi"),
    };
    rank.setting(name)
        .filter(|_| applies || access(rank).is_none())
}

/// With its value and where that comes from.
fn cited(rank: &Member, name: &str) -> Option<String> {
    let Setting { value, origin } = rank.settings().get(name)?;
    Some(format!("{name}={value} (from {origin})"))
}

/// Whether it lists what may be used, and has nothing that starts with one of `wanted`.
fn omits(list: &str, wanted: &[&str]) -> bool {
    let is_wanted = |word: &str| wanted.iter().any(|it| word.starts_with(it));
    !list.is_empty() && !list.starts_with('^') && !words(list).any(is_wanted)
}

/// Whether it lists what may not be used, after a `^`, and has all of `names`.
fn excludes(list: &str, names: &[&str]) -> bool {
    let has = |list, name: &&str| words(list).any(|word| word == *name);
    let list = list.strip_prefix('^');
    list.is_some_and(|list| names.iter().all(|name| has(list, name)))
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    let words = list.split([',', ';', ':']);
    words.map(|word| word.trim_start_matches('\\'))
}

fn names_only_tcp(providers: &str) -> bool {
    let over_rdma = ["verbs", "mlx", "ucx", "psm", "efa", "cxi", "opx"];
    omits(providers, &over_rdma) || excludes(providers, &["verbs"])
}

fn opt_out(rank: &Member) -> Option<String> {
    Some(format!("{} rules RDMA out", cited(rank, switch(rank)?)?))
}

/// The variable that keeps it on TCP.
fn switch(rank: &Member) -> Option<&'static str> {
    let is_interface = |word| rank.node.addresses().any(|it| it.interface == word);
    let devices = setting(rank, "UCX_NET_DEVICES").filter(|list| list.split(',').all(is_interface));
    let is_set = |&(name, rules_out): &(_, RulesOut)| setting(rank, name).is_some_and(rules_out);
    // Open MPI's ob1 does RDMA through some BTLs.
    let names_rdma_btl = setting(rank, "OMPI_MCA_btl").is_some_and(|list| {
        !list.starts_with('^') && list.split(',').any(|it| RDMA_BTLS.contains(&it))
    });
    let switches = SWITCHES.into_iter();
    let mut switches = switches.filter(|it| !(names_rdma_btl && it.0 == "OMPI_MCA_pml"));
    let switch = switches.find(is_set).map(|(name, _)| name);
    switch.or(devices.map(|_| "UCX_NET_DEVICES"))
}

fn active(devices: &[RdmaDevice]) -> impl Iterator<Item = &RdmaDevice> + Clone {
    devices.iter().filter(|device| device.is_active)
}

fn names<'a>(devices: impl Iterator<Item = &'a RdmaDevice>) -> String {
    devices.map(|device| &device.name).join(", ")
}

fn no_port(devices: &[RdmaDevice]) -> Option<String> {
    match devices {
        [] => Some("the kernel shows no RDMA device".into()),
        _ if active(devices).next().is_some() => None,
        _ => Some(format!("no port of {} is active", names(devices.iter()))),
    }
}

fn no_node(devices: &[RdmaDevice]) -> Option<String> {
    let faults = active(devices).map(|RdmaDevice { name, node, .. }| {
        let fault = match node {
            DeviceNode::Usable => return None,
            DeviceNode::Absent(path) => format!("its device node {path} does not exist"),
            DeviceNode::Denied(path) => format!("its device node {path} may not be opened"),
            DeviceNode::NotOffered => "the kernel offers no device node for it".into(),
        };
        Some(format!("{name} is active, but {fault}"))
    });
    faults.collect::<Option<Vec<_>>>()?.into_iter().next()
}

fn empty_filter(rank: &Member, devices: &[RdmaDevice]) -> Option<(&'static str, String)> {
    FILTERS.into_iter().find_map(|name| {
        let value = setting(rank, name).filter(|it| !matches!(it.trim_matches(','), "" | "all"))?;
        let words = value.split(',');
        let without_ports = words.filter_map(|word| word.split(':').next()).join(",");
        let is_chosen = |device: &RdmaDevice| selects(name, &without_ports, &device.name);
        let usable = || active(devices).filter(|device| device.node == DeviceNode::Usable);
        let words = format!("{} selects none of {}", cited(rank, name)?, names(usable()));
        (!usable().any(is_chosen)).then_some((name, words))
    })
}

fn no_library(rank: &Member, access: &RdmaAccess) -> Option<String> {
    let is_missing = rank.process.verbs.devices_opened == 0 && !maps(rank, "libibverbs");
    is_missing.then(|| match &access.libraries[..] {
        [] => "libibverbs was not seen among its mappings".into(),
        others => format!("libibverbs is not loaded beside {}", others.join(", ")),
    })
}

fn no_provider(rank: &Member, access: &RdmaAccess) -> Option<String> {
    let devices = access.devices.as_deref()?;
    let serves = |provider: &String, device: &RdmaDevice| {
        let stem = provider.split('_').next().unwrap_or_default();
        let mut names = device.driver.iter().chain([&device.name]);
        names.any(|name| name.starts_with(stem))
    };
    let is_served =
        active(devices).any(|device| access.providers.iter().any(|it| serves(it, device)));
    let names = names(active(devices));
    (rank.process.verbs.devices_opened == 0 && !is_served).then(|| {
        format!("libibverbs is loaded, but no provider for {names}, and no device was opened")
    })
}

fn low_memlock(rank: &Member) -> Option<String> {
    let limit = limits::memlock(rank).filter(|&limit| limit <= limits::LOW_MEMLOCK)?;
    Some(format!("it may lock only {} of memory", text::size(limit)))
}
