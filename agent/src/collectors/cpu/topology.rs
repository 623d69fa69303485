//! Reads the host's sockets, cores and NUMA nodes, and where its RDMA devices are.

use std::path::Path;

use fabwrap_node::host;
use fabwrap_node::port::PortFolder;
use fabwrap_record::log::{CpuSet, DevicePlace, Topology};

/// Fills in every field but `allowed`.
pub fn read(sysfs: &Path) -> Topology {
    let cpus = sysfs.join("devices/system/cpu");
    let online = host::value::<CpuSet>(cpus.join("online")).filter(|online| !online.is_empty());
    let siblings = |file| online.iter().flat_map(move |all| groups(sysfs, all, file));
    let sockets: Vec<_> = siblings("core_siblings_list").collect();
    let shared_cores = siblings("thread_siblings_list").filter(|core| core.len() > 1);

    let nodes = host::named_entries(sysfs.join("devices/system/node"));
    let numa_nodes = nodes.filter_map(|(name, folder)| {
        let number = name.strip_prefix("node")?.parse().ok()?;
        Some((number, host::value(folder.join("cpulist"))?))
    });
    let devices = host::rdma_devices(sysfs).into_keys().map(|name| {
        let place = device(sysfs, &name, sockets.len() > 1);
        (name, place)
    });
    Topology {
        shared_cores: shared_cores.collect(),
        numa_nodes: numa_nodes.collect(),
        devices: devices.collect(),
        sockets,
        online,
        allowed: None,
    }
}

/// Splits the CPUs by a file that lists each one's siblings, reading it once for each group.
fn groups(sysfs: &Path, all: &CpuSet, file: &str) -> Vec<CpuSet> {
    let (mut groups, mut left) = (Vec::new(), all.clone());
    for cpu in all.iter() {
        if left.iter().next() != Some(cpu) {
            continue;
        }
        let path = sysfs.join(format!("devices/system/cpu/cpu{cpu}/topology/{file}"));
        let Some(group) = host::value(path).filter(|it: &CpuSet| it.iter().any(|it| it == cpu))
        else {
            return Vec::new();
        };
        left = left.without(&group);
        groups.push(group);
    }
    groups
}

/// Reading a port's state costs a firmware command, so it is skipped on a host with one socket.
fn device(sysfs: &Path, name: &str, with_ports: bool) -> DevicePlace {
    let folder = sysfs.join("class/infiniband").join(name);
    let ports = host::numbered_entries(folder.join("ports")).filter(|_| with_ports);
    let active = ports.filter_map(|port| PortFolder::new(sysfs, name, port).active_link());
    let (link, megabits) = active.max_by_key(|&(_, megabits)| megabits).unzip();
    DevicePlace {
        // The kernel writes -1 if it does not know.
        numa_node: host::value(folder.join("device/numa_node")),
        link,
        megabits,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fabwrap_testing::tree;

    #[test]
    fn two_sockets_with_hardware_threads_and_a_device_of_unknown_place() {
        let root = tree(&[
            ("devices/system/cpu/online", "0-3\n"),
            (
                "devices/system/cpu/cpu0/topology/core_siblings_list",
                "0,2\n",
            ),
            (
                "devices/system/cpu/cpu1/topology/core_siblings_list",
                "1,3\n",
            ),
            (
                "devices/system/cpu/cpu0/topology/thread_siblings_list",
                "0,2\n",
            ),
            (
                "devices/system/cpu/cpu1/topology/thread_siblings_list",
                "1,3\n",
            ),
            ("devices/system/node/node1/cpulist", "1,3\n"),
            ("devices/system/node/node2/cpulist", "\n"),
            ("class/infiniband/a/device/numa_node", "1\n"),
            ("class/infiniband/b/device/numa_node", "-1\n"),
        ]);
        let topology = read(root.path());
        let socket = |name: &str| topology.socket_of_device(&topology.devices[name]);
        assert_eq!((socket("a"), socket("b")), (Some(1), None));
        assert!(topology.is_one_core(&"1,3".parse().unwrap()));
        assert!(!topology.is_one_core(&"0-1".parse().unwrap()));
        assert!(topology.numa_nodes[&2].is_empty());
    }

    #[test]
    fn an_empty_sysfs_gives_no_facts() {
        assert_eq!(read(tree(&[]).path()), Topology::default());
    }
}
