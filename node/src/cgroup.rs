//! Reads a process's CPU quota, memory limit, throttling and out-of-memory kills from cgroups of either version.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use fabwrap_record::log::{CgroupLimit, Throttling};
use procfs_core::{ProcessCGroup, ProcessCGroups};

use crate::{host, processes};

/// Version 1 writes "unlimited" as the largest number of whole pages.
const NO_MEMORY_LIMIT: u64 = 1 << 62;

#[derive(Default)]
pub struct Cgroups {
    pub cpu_quota: CgroupLimit,
    pub memory_limit: CgroupLimit,
    cpu_mount: PathBuf,
}

impl Cgroups {
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self::read(&host::sysfs(), &processes::read(pid, "cgroup")?))
    }

    fn read(sysfs: &Path, membership: &ProcessCGroups) -> Self {
        let limit = |controller, read: fn(&Path) -> Option<u64>| {
            let (mount, own) = locate(sysfs, membership, controller)?;
            Some((tightest(&mount, own, read), mount))
        };
        let (cpu_quota, cpu_mount) = limit("cpu", cpu_quota).unwrap_or_default();
        Self {
            cpu_quota,
            memory_limit: limit("memory", memory_limit).unwrap_or_default().0,
            cpu_mount,
        }
    }

    /// The totals of the cgroup that sets the quota.
    pub fn throttling(&self) -> Option<Throttling> {
        let (_, cgroup) = self.cpu_quota.limited()?;
        let text = host::read(folder(&self.cpu_mount, Path::new(cgroup)).join("cpu.stat"))?;
        let number = |key| host::number_in(&text, key);
        let microseconds =
            number("throttled_usec").or_else(|| Some(number("throttled_time")? / 1000));
        Some(Throttling {
            cgroup: cgroup.into(),
            periods: number("nr_periods")?,
            throttled_periods: number("nr_throttled")?,
            throttled: microseconds? / 1000,
        })
    }
}

/// Counts the kernel's out-of-memory kills, on the node and in each cgroup that a process is found in.
#[derive(Default)]
pub struct OomKills {
    /// By file: the count when it was first read.
    at_start: BTreeMap<PathBuf, u64>,
}

impl OomKills {
    const NODE: &str = "/proc/vmstat";

    /// To be repeated, since a process may be moved.
    pub fn follow(&mut self, pid: u32) {
        let membership = processes::read(pid, "cgroup");
        let own = membership.and_then(|membership| {
            locate(&host::sysfs(), &membership, "memory").map(|(mount, own)| folder(&mount, own))
        });
        let names = ["memory.events", "memory.oom_control"];
        let files = own.iter().flat_map(|own| names.map(|name| own.join(name)));
        for file in files.chain([Self::NODE.into()]) {
            if !self.at_start.contains_key(&file) {
                self.at_start
                    .extend(Self::count(&file).map(|count| (file, count)));
            }
        }
    }

    /// Whether there has been a kill since. `None` if it may have hit another cgroup, or nothing is counted.
    pub fn any(&self) -> Option<bool> {
        let has_grown = |file: &Path| Some(Self::count(file)? > *self.at_start.get(file)?);
        let cgroups = self
            .at_start
            .keys()
            .filter(|it| *it != Path::new(Self::NODE));
        match (
            cgroups.filter_map(|it| has_grown(it)).max(),
            has_grown(Self::NODE.as_ref()),
        ) {
            (Some(true), _) => Some(true),
            (Some(false), Some(true)) => None,
            (_, on_node) => on_node,
        }
    }

    fn count(file: &Path) -> Option<u64> {
        host::field(file, "oom_kill")?.parse().ok()
    }
}

/// `None` if the counters were reset.
pub fn growth(before: &Throttling, after: &Throttling) -> Option<Throttling> {
    Some(Throttling {
        cgroup: after.cgroup.clone(),
        periods: after.periods.checked_sub(before.periods)?,
        throttled_periods: after
            .throttled_periods
            .checked_sub(before.throttled_periods)?,
        throttled: after.throttled.checked_sub(before.throttled)?,
    })
}

/// Where a controller is mounted, and the process's cgroup in it. Version 1 wins on a hybrid host.
fn locate<'a>(
    sysfs: &Path,
    membership: &'a ProcessCGroups,
    controller: &str,
) -> Option<(PathBuf, &'a Path)> {
    let root = sysfs.join("fs/cgroup");
    let find = |is_it: &dyn Fn(&[String]) -> bool| -> Option<&ProcessCGroup> {
        membership.0.iter().find(|it| is_it(&it.controllers))
    };
    let (mount, own) = match find(&|names| names.iter().any(|name| name == controller)) {
        Some(own) => {
            let mounts = [&own.controllers.join(","), controller].map(|name| root.join(name));
            (mounts.into_iter().find(|mount| mount.is_dir())?, own)
        }
        None if root.join("cgroup.controllers").exists() => (root, find(&<[_]>::is_empty)?),
        None => return None,
    };
    // A cgroup outside the reader's namespace is shown with `..`, and is not below the mount.
    let own = Path::new(&own.pathname);
    let is_outside = own.components().any(|part| part == Component::ParentDir);
    (!is_outside).then_some((mount, own))
}

fn folder(mount: &Path, cgroup: &Path) -> PathBuf {
    mount.join(cgroup.strip_prefix("/").unwrap_or(cgroup))
}

/// A container may have its own cgroup at the mount's root, under the host's name. Then only the
/// last of the ancestors is found.
fn tightest(mount: &Path, own: &Path, read: fn(&Path) -> Option<u64>) -> CgroupLimit {
    let ancestors = own.ancestors();
    let limits = ancestors.filter_map(|cgroup| Some((read(&folder(mount, cgroup))?, cgroup)));
    // Of equal limits the outer one is met first, since it counts more processes.
    match limits.min() {
        Some((value, cgroup)) => CgroupLimit::Limited {
            value,
            cgroup: cgroup.to_string_lossy().into(),
        },
        None if std::fs::read_dir(folder(mount, own)).is_ok() => CgroupLimit::Unlimited,
        None => CgroupLimit::Unreadable,
    }
}

/// In thousandths of a CPU. No quota is `max` in version 2 and `-1` in version 1.
fn cpu_quota(folder: &Path) -> Option<u64> {
    let read = |file| host::read(folder.join(file));
    let text = read("cpu.max").or_else(|| {
        let quota = read("cpu.cfs_quota_us").filter(|quota| quota != "-1")?;
        Some(format!("{quota} {}", read("cpu.cfs_period_us")?))
    })?;
    let (quota, period) = text.split_once(' ')?;
    let thousandths = quota.parse::<u64>().ok()?.checked_mul(1000)?;
    thousandths.checked_div(period.parse().ok()?)
}

fn memory_limit(folder: &Path) -> Option<u64> {
    let read = |file| host::read(folder.join(file));
    let text = read("memory.max").or_else(|| read("memory.limit_in_bytes"))?;
    text.parse().ok().filter(|&bytes| bytes < NO_MEMORY_LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fabwrap_testing::tree;

    fn read(sysfs: &Path, membership: &str) -> Cgroups {
        let membership = procfs_core::FromRead::from_read(membership.as_bytes());
        Cgroups::read(sysfs, &membership.unwrap())
    }

    #[test]
    fn in_version_2_the_tightest_ancestor_sets_the_limit_and_counts_the_throttling() {
        let root = tree(&[
            ("fs/cgroup/cgroup.controllers", "cpu memory\n"),
            ("fs/cgroup/job/cpu.max", "50000 100000\n"),
            (
                "fs/cgroup/job/cpu.stat",
                "nr_periods 9\nnr_throttled 4\nthrottled_usec 7000\n",
            ),
            ("fs/cgroup/job/step/cpu.max", "200000 100000\n"),
            ("fs/cgroup/job/step/task/cpu.max", "max 100000\n"),
            ("fs/cgroup/job/step/task/memory.max", "max\n"),
        ]);
        let cgroups = read(root.path(), "0::/job/step/task");
        assert_eq!(cgroups.cpu_quota.limited(), Some((500, "/job")));
        assert_eq!(cgroups.memory_limit, CgroupLimit::Unlimited);
        let totals = cgroups.throttling().unwrap();
        assert_eq!(
            (totals.periods, totals.throttled_periods, totals.throttled),
            (9, 4, 7)
        );
        assert_eq!(growth(&totals, &Throttling::default()), None);
    }

    #[test]
    fn in_version_1_a_container_finds_its_cgroup_at_the_root() {
        let root = tree(&[
            ("fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n"),
            ("fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            (
                "fs/cgroup/cpu,cpuacct/cpu.stat",
                "nr_periods 2\nnr_throttled 1\nthrottled_time 3000000\n",
            ),
            (
                "fs/cgroup/memory/memory.limit_in_bytes",
                "9223372036854771712\n",
            ),
            ("fs/cgroup/memory/a/memory.limit_in_bytes", "4096\n"),
        ]);
        let membership = "5:cpuset:/b\n4:memory:/a\n3:cpu,cpuacct:/docker/1\n0::/";
        let cgroups = read(root.path(), membership);
        assert_eq!(cgroups.cpu_quota.limited(), Some((1500, "/")));
        assert_eq!(cgroups.memory_limit.limited(), Some((4096, "/a")));
        assert_eq!(cgroups.throttling().unwrap().throttled, 3);
    }

    #[test]
    fn what_cannot_be_found_is_not_called_unlimited() {
        let root = tree(&[("fs/cgroup/cgroup.controllers", "")]);
        for membership in ["", "0::/elsewhere", "0::/../outside", "1:cpu:/"] {
            let cgroups = read(root.path(), membership);
            assert_eq!(cgroups.cpu_quota, CgroupLimit::Unreadable, "{membership}");
        }
    }
}
