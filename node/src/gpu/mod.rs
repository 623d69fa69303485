//! Reads a host's GPUs on a thread of its own, since a driver may block for ever.

mod amd;
mod nvidia;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use fabwrap_record::log::{Gpu, GpuClock, GpuId, GpuVendor, NodeEvent};
use serde::Deserialize;

use crate::host;

/// Between two [`Message::Samples`] of a healthy driver.
pub const PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Of every GPU. The first has their health.
    Samples(Vec<Sample>),
    Xid(GpuId, u32),
    /// Why there will be no more.
    Failed(String),
}

/// What was not read this time is absent.
#[derive(Debug, Default, Deserialize)]
pub struct Sample {
    pub id: GpuId,
    pub clock: Option<GpuClock>,
    pub users: Option<Users>,
    pub health: Option<Box<Gpu>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Users {
    /// Each pid with its bytes of the GPU's memory.
    Listed(Vec<(u32, u64)>),
    Unknown,
}

pub struct Source {
    pub vendor: GpuVendor,
    /// Where to look for NVML before the loader's usual places.
    pub library_folders: Vec<PathBuf>,
}

impl Source {
    /// For a process that has mapped these files, if they show that it may use a GPU.
    pub fn of_mapped<'f>(files: impl IntoIterator<Item = &'f String>) -> Option<Self> {
        let (mut library_folders, mut has_hip) = (Vec::new(), false);
        for (folder, name) in files.into_iter().filter_map(|it| it.rsplit_once('/')) {
            has_hip |= name.starts_with("libamdhip64.");
            // A container may have the driver's libraries where only its own variables lead.
            if name.starts_with("libnvidia-ml.so") || name.starts_with("libcuda.so") {
                library_folders.push(folder.into());
            }
        }
        let vendor = match library_folders.is_empty() {
            true => has_hip.then_some(GpuVendor::Amd)?,
            false => GpuVendor::Nvidia,
        };
        Some(Self {
            vendor,
            library_folders,
        })
    }

    /// For an idle host, if it has GPUs. NVIDIA's come first, since an AMD GPU beside them is the CPU's integrated one.
    pub fn of_host(sysfs: &Path) -> Option<Self> {
        let mut vendors = [GpuVendor::Nvidia, GpuVendor::Amd].into_iter();
        Some(Self {
            vendor: vendors.find(|&it| !bound(sysfs, it).is_empty())?,
            library_folders: Vec::new(),
        })
    }

    /// Reads until the receiver is dropped. `nvml_program` is that of `node/nvml/`.
    pub fn watch(self, sysfs: PathBuf, nvml_program: &'static [u8]) -> Receiver<Message> {
        let (sender, receiver) = channel();
        let on_failure = sender.clone();
        let started = std::thread::Builder::new().spawn(move || {
            let send = |message| sender.send(message).is_ok();
            let result = match self.vendor {
                GpuVendor::Nvidia => {
                    nvidia::watch(&sysfs, nvml_program, &self.library_folders, send)
                }
                GpuVendor::Amd => amd::watch(&sysfs, send),
            };
            if let Err(error) = result {
                send(Message::Failed(format!("{error:#}")));
            }
        });
        if let Err(error) = started {
            let _ = on_failure.send(Message::Failed(format!("cannot start a thread: {error}")));
        }
        receiver
    }
}

/// The log's line for GPUs that cannot be read.
pub fn unobserved(why: &str) -> NodeEvent {
    NodeEvent::Unobserved(format!("the GPUs' health is unknown: {why}"))
}

pub fn driver(vendor: GpuVendor) -> &'static str {
    match vendor {
        GpuVendor::Nvidia => "nvidia",
        GpuVendor::Amd => "amdgpu",
    }
}

/// The PCI addresses and folders of the GPUs that are bound to a driver, in order.
pub fn bound(sysfs: &Path, vendor: GpuVendor) -> Vec<(String, PathBuf)> {
    let entries = host::named_entries(sysfs.join("bus/pci/drivers").join(driver(vendor)));
    let mut all = Vec::from_iter(entries.filter(|(name, _)| name.contains(':')));
    all.sort();
    all
}
