use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::*};

use super::{Batch, Failure, Probe, Tally};

/// One queue pair from its creation, or from a reset, to its destruction or next reset.
#[repr(C, align(64))]
pub struct QpSlot {
    /// The context's index above the 24-bit queue-pair number. Zero once retired.
    pub key: AtomicU32,
    pub flags: AtomicU32,
    /// Bytes, requests, and requests that asked for a completion.
    pub posted: Tally<3>,
    /// Successful completions of sends, and of receives.
    pub completed: Tally<2>,
    pub receives_posted: Tally<1>,
    pub batch: Batch,

    /// When each `ibv_qp_state` was entered, in nanoseconds of `CLOCK_MONOTONIC`.
    pub entered: [AtomicU64; 7],
    /// Addresses of the send and receive completion queues, for [`super::PollQuestions`].
    pub queues: [AtomicU64; 2],
    pub path: PathCell,
    /// Status in the upper half and vendor code in the lower, of the first failed completion.
    /// A flush only stands here until a real error is known.
    pub first_error: AtomicU64,
    pub probe: Probe,
    pub direct: super::DirectCell,
    /// `posted` as it was before the first large send. Counts once `SENT_LARGE` is set.
    pub before_large: [AtomicU64; 3],
    pub failed_completions: AtomicU32,
    pub failed_modify: Failure,
    pub failed_send: Failure,
    pub failed_receive: Failure,
    pub failed_destroy: Failure,
    /// Counts this process's queue pairs from 1.
    pub serial: AtomicU32,
    pub number: AtomicU32,
    pub remote_number: AtomicU32,
    /// Index into the sources; the port is unknown until the queue pair is initialised.
    pub source: AtomicU32,
    /// Grows with each change of the attributes, so that the agent copies them only then.
    pub revision: AtomicU32,
    /// `ibv_qp_type`.
    pub kind: AtomicU8,
    /// `ibv_mtu`.
    pub mtu: AtomicU8,
    pub timeout: AtomicU8,
    pub retry_count: AtomicU8,
    pub rnr_retry: AtomicU8,
    /// A [`Life`]. Last, so that the fields before it can be cleared as one range.
    pub life: AtomicU8,
}

/// The shim moves a slot from `Free` to `Retired`. The agent frees it after its last counts.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Life {
    Free,
    Claimed,
    Live,
    Retired,
}

/// Bits of [`QpSlot::flags`].
pub mod flag {
    /// Those that a reset leaves.
    pub const LASTING: u32 =
        SIGNAL_ALL | POSTS_UNSEEN | EXTENDED | HAS_ATOMIC_WRITE | HAS_FLUSH | BUILDERS_HOOKED;
    /// Made for `ibv_wr_*`, perhaps with the operations that only newer libraries have.
    pub const EXTENDED: u32 = 1 << 24;
    pub const HAS_ATOMIC_WRITE: u32 = 1 << 25;
    pub const HAS_FLUSH: u32 = 1 << 26;
    pub const BUILDERS_HOOKED: u32 = 1 << 27;
    /// Its completion queue does not say whose a completion is.
    pub const COMPLETIONS_UNSEEN: u32 = 1 << 28;
    /// Its receives are posted to a shared queue.
    pub const SHARES_RECEIVES: u32 = 1 << 29;

    /// Every send completes, whatever its own flags say.
    pub const SIGNAL_ALL: u32 = 1;
    pub const DATAGRAM: u32 = 1 << 1;
    /// Sends may be posted through functions that are not hooked.
    pub const POSTS_UNSEEN: u32 = 1 << 2;
    pub const HAS_TIMEOUT: u32 = 1 << 3;
    pub const HAS_RETRY_COUNT: u32 = 1 << 4;
    pub const HAS_RNR_RETRY: u32 = 1 << 5;
    pub const SENT_LARGE: u32 = 1 << 6;
    /// The stages of timing a send: the next large one is wanted, is under way, has a result.
    pub const ARMED: u32 = 1 << 7;
    pub const TIMING: u32 = 1 << 8;
    pub const TIMED: u32 = 1 << 9;
    pub const FIRST_LARGE_SIGNALLED: u32 = 1 << 10;
}

/// An `ibv_ah_attr`: where packets go and how they are marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// Present with a global route header, which RoCE always has.
    pub gid: Option<u128>,
    pub lid: u16,
    pub service_level: u8,
    pub traffic_class: u8,
    /// Index into the sources.
    pub source: u16,
}

#[repr(C)]
pub struct PathCell {
    gid: GidCell,
    rest: AtomicU64,
}

const COMPLETE: u8 = 1;
const HAS_GID: u8 = 2;

impl PathCell {
    pub fn set(&self, path: Path) {
        let [lid0, lid1] = path.lid.to_le_bytes();
        let [source0, source1] = path.source.to_le_bytes();
        let (level, class, marks) = (
            path.service_level,
            path.traffic_class,
            self.gid.set(path.gid),
        );
        let rest = [marks, lid0, lid1, source0, source1, level, class, 0];
        self.rest.store(u64::from_le_bytes(rest), Release);
    }

    pub fn get(&self) -> Option<Path> {
        let [
            marks,
            lid0,
            lid1,
            source0,
            source1,
            service_level,
            traffic_class,
            _,
        ] = self.rest.load(Acquire).to_le_bytes();
        (marks & COMPLETE != 0).then(|| Path {
            gid: self.gid.get(marks),
            lid: u16::from_le_bytes([lid0, lid1]),
            service_level,
            traffic_class,
            source: u16::from_le_bytes([source0, source1]),
        })
    }
}

/// A local port with one entry of its GID table, as the verbs library describes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// NUL-padded.
    pub device: [u8; 64],
    /// 0 while only the device is known.
    pub port: u8,
    pub gid_index: u8,
    pub gid: Option<u128>,
    pub lid: u16,
    pub lmc: u8,
    /// `IBV_LINK_LAYER_*`.
    pub link_layer: u8,
    /// An `ibv_mtu`.
    pub active_mtu: u8,
}

#[repr(C)]
pub struct SourceCell {
    device: [AtomicU8; 64],
    gid: GidCell,
    rest: AtomicU64,
}

impl SourceCell {
    pub fn set(&self, source: &Source) {
        for (cell, byte) in self.device.iter().zip(source.device) {
            cell.store(byte, Relaxed);
        }
        let [lid0, lid1] = source.lid.to_le_bytes();
        let Source {
            port,
            gid_index,
            lmc,
            link_layer,
            active_mtu,
            ..
        } = *source;
        let rest = [
            self.gid.set(source.gid),
            lid0,
            lid1,
            port,
            gid_index,
            lmc,
            link_layer,
            active_mtu,
        ];
        self.rest.store(u64::from_le_bytes(rest), Release);
    }

    pub fn get(&self) -> Option<Source> {
        let [
            marks,
            lid0,
            lid1,
            port,
            gid_index,
            lmc,
            link_layer,
            active_mtu,
        ] = self.rest.load(Acquire).to_le_bytes();
        (marks & COMPLETE != 0).then(|| Source {
            device: self.device.each_ref().map(|cell| cell.load(Relaxed)),
            port,
            gid_index,
            gid: self.gid.get(marks),
            lid: u16::from_le_bytes([lid0, lid1]),
            lmc,
            link_layer,
            active_mtu,
        })
    }
}

#[repr(C)]
struct GidCell([AtomicU64; 2]);

impl GidCell {
    /// Returns the marks that complete the enclosing cell.
    fn set(&self, gid: Option<u128>) -> u8 {
        let bits = gid.unwrap_or_default();
        self.0[0].store((bits >> 64) as u64, Relaxed);
        self.0[1].store(bits as u64, Relaxed);
        COMPLETE | if gid.is_some() { HAS_GID } else { 0 }
    }

    fn get(&self, marks: u8) -> Option<u128> {
        let [high, low] = self.0.each_ref().map(|half| u128::from(half.load(Relaxed)));
        (marks & HAS_GID != 0).then_some(high << 64 | low)
    }
}
