//! What a host's GPUs say of their health.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GpuId, ProcessId, Time};

/// A [`GpuEvent::Clocks`] covers at least this much time before it.
pub const CLOCK_WINDOW: Duration = Duration::from_secs(6);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuEvent {
    /// Repeated after a marked change. The change happened after the given time.
    Health(Time, Box<Gpu>),
    /// Of those whose clock has changed markedly.
    Clocks(Vec<(GpuId, GpuClock)>),
    /// Empty once the process has loaded a GPU's library, until the driver names its GPUs.
    Uses(ProcessId, Vec<GpuId>),
    /// The driver does not list this GPU's processes, or lists them by the pids of another namespace.
    UnknownUsers(GpuId),
    /// An error that NVIDIA's driver has reported.
    Xid(GpuId, u32),
    /// The driver has not answered since then.
    Silent(Time),
    /// It answers again.
    Answers,
}

/// What a GPU does not support is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub id: GpuId,
    /// Its place among the host's GPUs by PCI address, as `nvidia-smi` shows it outside a job.
    pub number: u32,
    pub vendor: GpuVendor,
    pub pci: Option<String>,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub driver: Option<String>,
    pub reports_xids: bool,
    pub is_lost: bool,
    pub counts: BTreeMap<GpuCounter, u64>,
    pub needs: Option<GpuRepair>,
    /// Those that are up.
    pub nvlinks: Option<u32>,
    /// In use, and possible. Absent while it saves power, since some GPUs then narrow their link.
    pub pcie_lanes: Option<[u32; 2]>,
    pub most_megahertz: Option<u32>,
    pub most_watts: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GpuVendor {
    #[default]
    Nvidia,
    Amd,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum GpuCounter {
    UncorrectedErrors,
    RemappedRows,
    NvlinkRecoveries,
    NvlinkReplays,
    PcieReplays,
}

/// What the driver says that a GPU needs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GpuRepair {
    /// A row of memory is to be remapped at the next reset. The GPU works meanwhile.
    Remap,
    Reset,
    Reboot,
    /// A row could not be remapped.
    Replacement,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuClock {
    pub megahertz: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub celsius: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throttle: Option<Throttle>,
}

/// Why a clock is held down.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    Idle,
    PowerCap,
    Thermal,
    PowerBrake,
    /// For heat or power, where the GPU does not say which.
    Hardware,
}

impl GpuClock {
    pub fn is_idle(&self) -> bool {
        self.throttle == Some(Throttle::Idle)
    }

    /// Its throttle, unless that is one which healthy GPUs have all the time.
    pub fn slowdown(&self) -> Option<Throttle> {
        self.throttle.filter(|&it| it > Throttle::PowerCap)
    }
}
