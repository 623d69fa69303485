//! Reads AMD's GPUs from sysfs. It leaves out `xgmi_error`, which reading clears, and `pcie_bw`,
//! which sleeps.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fabwrap_record::log::{Gpu, GpuClock, GpuCounter, GpuId, GpuVendor, Throttle};

use super::{Message, PERIOD, Sample, Users, bound};
use crate::host;

/// Reading error counts sends the firmware a request for each block, so only one sample in this many has them.
const FULL_EVERY: u32 = 15;
/// Ranks open their GPUs during this many first samples, so each of those lists the processes.
const START_UP: u32 = 45;
/// A GPU that is being reset does not answer either, for fewer samples than this.
const LONGEST_RESET: u32 = 8;

pub fn watch(sysfs: &Path, send: impl Fn(Message) -> bool) -> Result<()> {
    let all = bound(sysfs, GpuVendor::Amd);
    anyhow::ensure!(!all.is_empty(), "sysfs shows no AMD GPU");
    let mut gpus = Vec::from_iter((0..).zip(all).map(|(id, it)| AmdGpu::new(sysfs, id, it)));
    for round in 0.. {
        let is_full = round % FULL_EVERY == 0;
        let samples = gpus
            .iter_mut()
            .map(|it| it.sample(is_full, is_full || round < START_UP));
        if !send(Message::Samples(samples.collect())) {
            break;
        }
        std::thread::sleep(PERIOD);
    }
    Ok(())
}

struct AmdGpu {
    folder: PathBuf,
    sensors: Option<PathBuf>,
    kfd: PathBuf,
    /// By which the compute driver knows it: one for each partition.
    kfd_ids: Vec<String>,
    health: Gpu,
    /// Samples in a row in which it did not answer.
    misses: u32,
}

impl AmdGpu {
    fn new(sysfs: &Path, id: u32, (pci, folder): (String, PathBuf)) -> Self {
        let kfd = sysfs.join("class/kfd/kfd");
        let kfd_ids = host::entries(kfd.join("topology/nodes")).filter_map(|node| {
            let properties = host::read(node.path().join("properties"))?;
            let [domain, place] =
                ["domain", "location_id"].map(|it| host::number_in(&properties, it));
            // Partitions differ in the function's bits.
            let (domain, bus, slot) = (domain.unwrap_or(0), place? >> 8, place? >> 3 & 0x1f);
            let is_own = pci.starts_with(&format!("{domain:04x}:{bus:02x}:{slot:02x}."));
            is_own.then(|| host::read(node.path().join("gpu_id")))?
        });
        Self {
            kfd_ids: kfd_ids.collect(),
            kfd,
            sensors: host::entries(folder.join("hwmon"))
                .next()
                .map(|it| it.path()),
            health: Gpu {
                id: GpuId(id),
                number: id,
                vendor: GpuVendor::Amd,
                uuid: host::read(folder.join("unique_id")),
                model: ["product_name", "device"]
                    .iter()
                    .find_map(|it| host::read(folder.join(it)).filter(|it| !it.is_empty())),
                driver: host::read(sysfs.join("module/amdgpu/version")),
                pci: Some(pci),
                ..Gpu::default()
            },
            folder,
            // One that never answers is lost at once.
            misses: LONGEST_RESET,
        }
    }

    fn sample(&mut self, is_full: bool, lists_users: bool) -> Sample {
        let is_there = self.answers();
        self.misses = if is_there { 0 } else { self.misses + 1 };
        self.health.is_lost = self.misses >= LONGEST_RESET;
        if is_full && is_there {
            self.read_health();
        }
        Sample {
            id: self.health.id,
            clock: is_there.then(|| self.clock()).flatten(),
            users: lists_users.then(|| self.users()),
            health: (is_full || !is_there).then(|| self.health.clone().into()),
        }
    }

    /// A read that no device answers gives all ones.
    fn answers(&self) -> bool {
        let mut header = [0; 16];
        let read =
            File::open(self.folder.join("config")).and_then(|mut it| it.read_exact(&mut header));
        read.is_err() || header != [0xff; 16]
    }

    fn sensor(&self, name: &str) -> Option<u64> {
        host::value(self.sensors.as_ref()?.join(name))
    }

    fn clock(&self) -> Option<GpuClock> {
        let megahertz = (self.sensor("freq1_input")? / 1_000_000) as u32;
        // At the junction, in the memory and at the edge. Each slows the GPU from its critical value on.
        let heat = [2, 3, 1]
            .map(|it| ["input", "crit"].map(|kind| self.sensor(&format!("temp{it}_{kind}"))));
        let is_hot = heat
            .iter()
            .any(|&[now, limit]| limit > Some(0) && now >= limit);
        let is_idle = host::value(self.folder.join("gpu_busy_percent")) == Some(0);
        Some(GpuClock {
            megahertz,
            celsius: heat
                .iter()
                .find_map(|[now, _]| *now)
                .map(|it| (it / 1000) as u32),
            throttle: is_idle
                .then_some(Throttle::Idle)
                .or(is_hot.then_some(Throttle::Thermal)),
        })
    }

    fn users(&self) -> Users {
        if self.kfd_ids.is_empty() {
            return Users::Unknown;
        }
        let folder = self.kfd.join("proc");
        let users = host::numbered_entries(folder.clone()).filter_map(|pid: u32| {
            let bytes = |id| host::value::<u64>(folder.join(format!("{pid}/vram_{id}")));
            Some((pid, self.kfd_ids.iter().filter_map(bytes).sum())).filter(|it| it.1 > 0)
        });
        Users::Listed(users.collect())
    }

    fn read_health(&mut self) {
        let value = |name| host::value::<u32>(self.folder.join(name));
        let uncorrected = host::read(self.folder.join("ras/umc_err_count"));
        let counts = [
            (
                GpuCounter::UncorrectedErrors,
                uncorrected.and_then(|it| host::number_in(&it, "ue")),
            ),
            (
                GpuCounter::PcieReplays,
                host::value(self.folder.join("pcie_replay_count")),
            ),
        ];
        self.health.counts = counts
            .into_iter()
            .filter_map(|(key, it)| Some((key, it?)))
            .collect();
        let lanes = value("current_link_width").zip(value("max_link_width"));
        self.health.pcie_lanes = lanes.map(Into::into);
        self.health.most_watts = self.sensor("power1_cap").map(|it| (it / 1_000_000) as u32);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use fabwrap_testing::tree;

    use super::*;

    #[test]
    fn a_gpu_is_read_with_its_users_until_it_is_lost() {
        let file = |name| format!("bus/pci/drivers/amdgpu/0000:c1:00.0/{name}");
        let root = tree(&[
            (file("unique_id").as_str(), "5a1f00c0ffee\n"),
            (&file("product_name"), "\n"),
            (&file("device"), "0x74a1\n"),
            (&file("ras/umc_err_count"), "ue: 2\nce: 40\nde: 0\n"),
            (&file("current_link_width"), "8\n"),
            (&file("max_link_width"), "16\n"),
            (&file("gpu_busy_percent"), "100\n"),
            (&file("hwmon/hwmon4/freq1_input"), "900000000\n"),
            (&file("hwmon/hwmon4/temp2_input"), "101000\n"),
            (&file("hwmon/hwmon4/temp2_crit"), "100000\n"),
            (
                "class/kfd/kfd/topology/nodes/0/properties",
                "location_id 0\ndomain 0\n",
            ),
            ("class/kfd/kfd/topology/nodes/0/gpu_id", "0\n"),
            (
                "class/kfd/kfd/topology/nodes/2/properties",
                "location_id 49409\ndomain 0\n",
            ),
            ("class/kfd/kfd/topology/nodes/2/gpu_id", "777\n"),
            ("class/kfd/kfd/proc/41/vram_777", "4096\n"),
            ("class/kfd/kfd/proc/42/vram_777", "0\n"),
        ]);
        let mut gpu = AmdGpu::new(root.path(), 0, bound(root.path(), GpuVendor::Amd).remove(0));
        let sample = gpu.sample(true, true);
        let hot = GpuClock {
            megahertz: 900,
            celsius: Some(101),
            throttle: Some(Throttle::Thermal),
        };
        assert_eq!(sample.clock, Some(hot));
        assert_eq!(sample.users, Some(Users::Listed(vec![(41, 4096)])));
        let health = sample.health.unwrap();
        assert_eq!(health.counts, [(GpuCounter::UncorrectedErrors, 2)].into());
        assert_eq!(
            (health.pcie_lanes, health.model.as_deref()),
            (Some([8, 16]), Some("0x74a1"))
        );
        assert!(gpu.sample(false, false).health.is_none());

        fs::write(root.path().join(file("config")), [0xff; 64]).unwrap();
        let is_lost = |_| gpu.sample(false, false).health.unwrap().is_lost;
        assert_eq!((0..20).map(is_lost).position(|it| it), Some(7));
    }
}
