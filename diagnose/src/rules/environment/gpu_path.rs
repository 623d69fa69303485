//! `no-gpudirect` and `iommu-acs`: the PCIe path between an adapter and a GPU's memory.

use fabwrap_record::log::{Acs, Adapter, Hardware};

use crate::rules::prelude::*;

const IOMMU_ACS: Rule =
    Rule::new("iommu-acs", Domain::Node, 34, Signal::Hardware).causes(super::BREAKS_MEMORY_ACCESS);
const NO_GPUDIRECT: Rule = Rule::new("no-gpudirect", Domain::Node, 67, Signal::Hardware);
pub const CHECK: Check = Check::step(&[IOMMU_ACS, NO_GPUDIRECT], &[Signal::Settings], |scope| {
    Vec::from_iter(iommu_acs(scope).into_iter().chain(no_gpudirect(scope)))
});

/// A rank that has sent this many bytes to other hosts has finished its set-up and registered its buffers.
const BULK: u64 = 16 << 20;
const BLOCKED_SUMMARY: &str = "the IOMMU or ACS blocks direct transfers between adapter and GPU";
const GPUDIRECT_FIX: &str = "load the module (modprobe nvidia_peermem), or use the open GPU driver with Linux 5.12 or later for dma-buf";
const IOMMU_FIX: &str = "ask an administrator to boot with iommu=pt, and to turn ACS off on the PCIe switches (lspci -vvv | grep ACSCtl)";

/// The GPU ranks' adapters that lie beside a GPU, with the bytes that each rank sent to other hosts through them.
fn near_adapters<'a>(scope: &Scope<'a>) -> Vec<(&'a Member<'a>, &'a Adapter, u64)> {
    if !scope.members.iter().any(uses_gpu) {
        return Vec::new();
    }
    let leaving = scope.connections.iter().filter(|it| it.to_host().is_some());
    let senders = leaving.map(|it| it.from);
    let by_device = senders.grouped_by(|end| (end.rank, end.port().device));
    let near = by_device.into_iter().filter_map(|((rank, device), ends)| {
        let rank = &scope.job[rank];
        let adapter = rank.hardware()?.adapters.get(device)?;
        let bytes = total(ends.iter().map(|end| end.qp.counts.bytes));
        (adapter.near_gpu && uses_gpu(rank)).then_some((rank, adapter, bytes))
    });
    near.collect()
}

/// MPI libraries load the driver's library to look for GPUs, also for programs that use none.
fn uses_gpu(rank: &Member) -> bool {
    let libraries = ["libnccl", "librccl", "libtorch_cuda"];
    libraries.iter().any(|name| rank.has_library(name))
}

fn no_gpudirect(scope: &Scope) -> Option<Finding> {
    let lacks_it = |rank: &Member| {
        rank.hardware().is_some_and(lacks_peer_memory) && !rank.process.usage.dma_buf
    };
    let near = near_adapters(scope).into_iter();
    let blamed = near.filter(|&(rank, _, bytes)| bytes >= BULK && lacks_it(rank));
    let blamed = Vec::from_iter(blamed.map(|(rank, ..)| rank));
    let is_wanted = matches!(
        blamed.first()?.setting("NCCL_NET_GDR_LEVEL"),
        Some("0" | "LOC")
    );
    let mut finding = scope.finding(NO_GPUDIRECT, Level::suspect_or_note(!is_wanted), blamed);
    let who = scope.who(&finding);
    finding.summary =
        format!("GPU traffic on {who} is copied through host memory: GPUDirect RDMA is off");
    finding.add("no peer-memory module is loaded, and no rank there has registered a dma-buf");
    finding.add("the adapters in use share a PCIe switch with a GPU");
    if is_wanted {
        finding.add("NCCL_NET_GDR_LEVEL turns it off in any case");
    }
    finding.fix = GPUDIRECT_FIX.into();
    Some(finding)
}

fn iommu_acs(scope: &Scope) -> Option<Finding> {
    let mut troubled = BTreeSet::new();
    for link in scope.broken_links() {
        let [from, to] = link.ends().map(|end| end.host);
        if link.failure().is_some_and(|it| it.kind.is_refusal()) {
            troubled.extend(from);
        } else if link.open_stall().is_some() {
            troubled.extend(from.into_iter().chain(to));
        }
    }
    troubled.first()?;
    let near = near_adapters(scope).into_iter();
    let blamed = Vec::from_iter(near.filter_map(|(rank, adapter, _)| {
        let is_at_fault =
            blocks_peer_to_peer(rank.hardware()?, adapter) && troubled.contains(rank.node.host);
        is_at_fault.then(|| (rank, obstacles(adapter)))
    }));
    blamed.first()?;
    let mut finding = scope.finding(IOMMU_ACS, Level::Suspect, blamed.iter().map(|it| it.0));
    let who = scope.who(&finding);
    finding.summary = format!("on {who} {BLOCKED_SUMMARY}, and RDMA fails there");
    finding.add_by_hosts(blamed);
    finding.fix = IOMMU_FIX.into();
    Some(finding)
}

/// For a node without a job. Only notes: a job may use dma-buf, and only a failure shows that ACS does harm.
pub fn idle(scope: &Scope) -> Vec<Finding> {
    let Some(hardware) = scope.members.first().and_then(Member::hardware) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    let mut note = |rule, summary: &str, line: &str, fix: &str| {
        let mut finding = scope.finding(rule, Level::Note, scope.members);
        (finding.summary, finding.fix) = (summary.into(), fix.into());
        finding.add(line);
        findings.push(finding);
    };
    let near = || hardware.adapters.values().filter(|it| it.near_gpu);
    if near().next().is_some() && lacks_peer_memory(hardware) {
        let line = "GPUDirect RDMA then works only for jobs that use dma-buf";
        let summary = "no peer-memory module is loaded";
        note(NO_GPUDIRECT, summary, line, GPUDIRECT_FIX);
    }
    if let Some(adapter) = near().find(|it| blocks_peer_to_peer(hardware, it)) {
        note(IOMMU_ACS, BLOCKED_SUMMARY, &obstacles(adapter), IOMMU_FIX);
    }
    findings
}

/// AMD's driver may offer peer memory without any sign in sysfs.
fn lacks_peer_memory(hardware: &Hardware) -> bool {
    hardware.gpus.contains_key("nvidia") && hardware.peer_memory.is_none()
}

/// A virtual machine needs both the IOMMU and ACS.
fn blocks_peer_to_peer(hardware: &Hardware, adapter: &Adapter) -> bool {
    !hardware.is_virtual && (adapter.is_translated() || matches!(adapter.acs, Acs::Redirects(_)))
}

fn obstacles(adapter: &Adapter) -> String {
    let iommu = match &adapter.iommu {
        Some(mode) if adapter.is_translated() => {
            format!("the IOMMU translates the adapter's addresses ({mode})")
        }
        _ => "the IOMMU does not translate".into(),
    };
    match &adapter.acs {
        Acs::Redirects(bridge) => format!("{iommu}; ACS redirects at {bridge}"),
        Acs::Unreadable => format!("{iommu}; only root can read whether ACS is on"),
        Acs::Off => format!("{iommu}; ACS is off"),
    }
}
