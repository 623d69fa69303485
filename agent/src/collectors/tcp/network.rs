//! Who owns a socket, which addresses the host has, and what a process has to use RDMA with.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use fabwrap_node::{addresses, host, processes};
use fabwrap_record::log::*;
use nix::errno::Errno;
use nix::net::if_::InterfaceFlags;
use nix::unistd::{AccessFlags, access};

use crate::process::{Processes, Watched};

const FAMILY: usize = 32;
const MOST_ADDRESSES: usize = 256;
/// Those that choose between RDMA and TCP.
const LIBRARIES: [&str; 7] = [
    "libmpi.",
    "libmpich.",
    "libnccl.",
    "librccl.",
    "libucp.",
    "libfabric.",
    "libibverbs.",
];

/// By inode. A script owns its descendants' sockets, since a program that uses plain sockets never
/// registers. The children of an MPI or NCCL process are data loaders and the like, and are left out.
pub fn owners(processes: &Processes) -> HashMap<u32, ProcessId> {
    // Descendants register later, so they override their ancestors here.
    let mut watched = Vec::from_iter(processes.values());
    watched.sort_by_key(|process| process.id);
    let mut members = HashMap::new();
    for process in watched {
        for pid in processes::family(process.pid, FAMILY, |_| true) {
            let counts = pid == process.pid || !process.record.communicates;
            members.insert(pid, counts.then_some(process.id));
        }
    }
    let mut owners = HashMap::new();
    for (pid, id) in members.into_iter().filter_map(|(pid, id)| Some((pid, id?))) {
        for inode in socket_inodes(pid) {
            let owner = owners.entry(inode).or_insert(id);
            *owner = id.max(*owner);
        }
    }
    owners
}

fn socket_inodes(pid: u32) -> impl Iterator<Item = u32> {
    host::entries(format!("/proc/{pid}/fd")).filter_map(|entry| {
        let target = fs::read_link(entry.path()).ok()?;
        let inode = target.to_str()?.strip_prefix("socket:[")?;
        inode.strip_suffix(']')?.parse().ok()
    })
}

pub fn read() -> Network {
    let addresses = addresses::own(InterfaceFlags::IFF_UP);
    let boot = host::read("/proc/sys/kernel/random/boot_id");
    let namespace = fs::read_link("/proc/self/ns/net").ok();
    Network {
        stack: boot
            .zip(namespace)
            .map(|(boot, namespace)| format!("{boot} {}", namespace.display())),
        addresses: addresses.take(MOST_ADDRESSES).collect(),
    }
}

/// The agent was started by a rank, so it sees the same files with the same rights.
pub fn rdma_access(process: &Watched) -> RdmaAccess {
    let paths = processes::mapped_files(process.pid);
    let files: BTreeSet<_> = paths
        .iter()
        .filter_map(|it| it.rsplit('/').next())
        .collect();
    let is_library = |file: &&str| LIBRARIES.iter().any(|name| file.starts_with(name));
    let files = || files.iter().copied();
    RdmaAccess {
        process: process.id,
        devices: devices(&host::sysfs(), Path::new("/dev/infiniband")),
        libraries: files().filter(is_library).map(String::from).collect(),
        providers: files().filter_map(provider).map(String::from).collect(),
    }
}

/// Providers with an interface of their own are mapped under that library's name.
fn provider(file: &str) -> Option<&str> {
    let name = file.strip_prefix("lib")?;
    let plain = name.split_once("-rdmav").map(|(name, _)| name);
    plain.or_else(|| {
        let (name, _) = name.split_once(".so")?;
        ["mlx4", "mlx5", "efa", "mana", "hns"]
            .contains(&name)
            .then_some(name)
    })
}

fn devices(sysfs: &Path, nodes: &Path) -> Option<Vec<RdmaDevice>> {
    fs::read_dir(sysfs.join("class")).ok()?;
    let node_names: HashMap<_, _> = host::named_entries(sysfs.join("class/infiniband_verbs"))
        .filter_map(|(node, folder)| Some((host::read(folder.join("ibdev"))?, nodes.join(node))))
        .collect();
    let devices = host::rdma_devices(sysfs).into_iter().map(|(name, folder)| {
        let mut states = host::entries(folder.join("ports"))
            .filter_map(|port| host::read(port.path().join("state")));
        let driver = fs::read_link(folder.join("device/driver")).ok();
        let node = node_names.get(&name);
        RdmaDevice {
            driver: driver.and_then(|path| Some(path.file_name()?.to_string_lossy().into())),
            is_active: states.any(|state| state.ends_with("ACTIVE")),
            node: node.map_or(DeviceNode::NotOffered, |path| device_node(path)),
            name,
        }
    });
    Some(devices.collect())
}

fn device_node(path: &Path) -> DeviceNode {
    match access(path, AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) => DeviceNode::Usable,
        Err(Errno::ENOENT) => DeviceNode::Absent(path.display().to_string()),
        Err(_) => DeviceNode::Denied(path.display().to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_device_is_traced_to_its_node() {
        let root = fabwrap_testing::tree(&[
            ("class/infiniband/a/ports/1/state", "4: ACTIVE\n"),
            ("class/infiniband/b/ports/1/state", "1: DOWN\n"),
            ("class/infiniband/c/ports/2/state", "4: ACTIVE\n"),
            ("class/infiniband_verbs/uverbs0/ibdev", "b\n"),
            ("class/infiniband_verbs/uverbs1/ibdev", "a\n"),
            ("uverbs0", ""),
        ]);
        let found = devices(root.path(), root.path()).unwrap().into_iter();
        let absent = DeviceNode::Absent(root.path().join("uverbs1").display().to_string());
        assert_eq!(
            Vec::from_iter(found.map(|device| (device.is_active, device.node))),
            [
                (true, absent),
                (false, DeviceNode::Usable),
                (true, DeviceNode::NotOffered)
            ]
        );
        assert_eq!(devices(&root.path().join("none"), root.path()), None);
    }

    #[test]
    fn providers_are_told_from_other_libraries() {
        let files = [
            "librxe-rdmav34.so",
            "libmlx5.so.1.24.44.0",
            "libibverbs.so.1",
        ];
        assert_eq!(files.map(provider), [Some("rxe"), Some("mlx5"), None]);
    }
}
