//! What surrounds a process: its libraries and their files, its use of limited resources, and its host.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Limit, ProcessId, Time};

/// The nearest ancestor that starts jobs or logins, and whose limits they inherit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Daemon {
    /// As an administrator knows it: `slurmd`, `sshd`.
    pub name: String,
    pub limits: BTreeMap<String, Limit>,
}

/// What had to be read from files that the process names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub process: ProcessId,
    pub libraries: Vec<Library>,
    /// Paths of the [`SettingFile`]s that its libraries read. The first that sets a variable wins.
    pub setting_files: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    /// Where the file's name does not tell, as for the many `libmpi.so`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub product: Option<String>,
    pub version: Option<String>,
    pub build_id: Option<String>,
}

impl Library {
    pub fn name(&self) -> &str {
        Self::name_at(&self.path)
    }

    /// As in `libnccl-net`.
    pub fn name_at(path: &str) -> &str {
        let file = path.rsplit('/').next().unwrap_or(path);
        file.split(".so").next().unwrap_or(file)
    }
}

/// A library's configuration file, as that library reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingFile {
    pub path: String,
    /// The library's name.
    pub reader: String,
    /// It exists, but could not be read.
    pub unreadable: bool,
    /// Its values override the environment's.
    pub overrides: bool,
    /// By variable: the line that counts, and its value.
    pub values: BTreeMap<String, (u32, String)>,
    /// Variables that it sets only on some hardware, by a test that is not repeated here.
    pub conditional: Vec<String>,
    pub misread: Vec<Misread>,
}

/// A line that does not do what it seems to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Misread {
    pub line: u32,
    pub text: String,
    pub effect: String,
}

/// The most that a process has used so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub process: ProcessId,
    /// Bytes that the kernel counts against the locked-memory limit.
    pub pinned: u64,
    /// The sum of all registrations, also of those that have been undone since.
    pub registered: u64,
    /// The largest registration that was refused for lack of memory or permission.
    pub refused: u64,
    /// It has registered GPU memory through dma-buf.
    pub dma_buf: bool,
    /// Its first `fork` after a registration.
    pub forked: Option<Time>,
    /// It has called `ibv_fork_init`.
    pub fork_protected: bool,
    /// Open descriptors. On old kernels they are counted only near the limit.
    pub descriptors: Option<u64>,
    /// The soft limit at that time.
    pub descriptor_limit: Option<u64>,
    /// In bytes, and zero if unknown: its resident memory, its address space and its main thread's stack.
    #[serde(default)]
    pub resident: u64,
    #[serde(default)]
    pub mapped: u64,
    #[serde(default)]
    pub stack: u64,
}

impl Usage {
    pub fn is_near_descriptor_limit(&self) -> bool {
        let both = self.descriptors.zip(self.descriptor_limit);
        both.is_some_and(|(open, limit)| open > limit - limit / 10)
    }
}

/// `/dev/shm` as the ranks see it, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedMemory {
    pub size: u64,
    pub free: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hardware {
    pub cpu_vendor: Option<String>,
    pub is_virtual: bool,
    /// How many are bound to each driver: `nvidia`, `amdgpu`.
    pub gpus: BTreeMap<String, u32>,
    /// The kernel module through which adapters reach GPU memory.
    pub peer_memory: Option<String>,
    /// Whether the kernel keeps registered pages with the parent across a `fork`.
    pub fork_is_safe: Option<bool>,
    /// RDMA devices by name.
    pub adapters: BTreeMap<String, Adapter>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Adapter {
    /// It shares a PCIe switch with a GPU.
    pub near_gpu: bool,
    /// The type of its IOMMU group, such as `identity` or `DMA-FQ`. Absent without an IOMMU.
    pub iommu: Option<String>,
    pub acs: Acs,
}

impl Adapter {
    pub fn is_translated(&self) -> bool {
        self.iommu.as_ref().is_some_and(|it| it.starts_with("DMA"))
    }
}

/// Whether a PCIe switch above an adapter sends traffic between devices up to the CPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Acs {
    #[default]
    Off,
    /// Only root may read it.
    Unreadable,
    /// At this bridge.
    Redirects(String),
}
