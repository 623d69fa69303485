//! A queue pair's description, counts, sequence numbers and send timings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::array_conversions;
use super::{Dscp, FailedCall, Gid, Lid, ProcessId, Psn, QpId, QpNumber, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueuePair {
    pub id: QpId,
    pub process: ProcessId,
    pub kind: QpKind,
    pub number: QpNumber,
    pub local: Local,
    /// Where it is connected to.
    pub remote: Option<Remote>,
    /// In bytes.
    pub mtu: Option<u16>,
    /// One attempt lasts 4.096 µs × 2^timeout.
    pub timeout: Option<u8>,
    pub retry_count: Option<u8>,
    pub rnr_retry: Option<u8>,
    /// The states that the program asked for, in order.
    pub states: Vec<(QpState, Time)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_calls: Vec<FailedCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_error: Option<CompletionError>,
    /// Sends may be posted through functions that are not counted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub posts_unseen: bool,
    /// Completions are polled in a way that does not say whose they are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub completions_unseen: bool,
    /// Its receives are posted to a shared queue, and so not counted until they complete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_receives: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_large: Option<FirstLarge>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direct: Option<super::Direct>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<super::Held>,
}

/// The first send of 2 KiB or more, by what had been posted before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FirstLarge {
    pub bytes: u64,
    pub requests: u64,
    pub signalled: u64,
    pub is_signalled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum QpKind {
    #[default]
    Rc,
    Uc,
    Ud,
    Xrc,
    Dc,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum QpState {
    Reset,
    Init,
    Rtr,
    Rts,
    Sqd,
    Sqe,
    Err,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Local {
    pub device: String,
    pub port: Option<u8>,
    pub link: Option<Link>,
    pub gid: Option<Gid>,
    pub gid_index: u8,
    pub lid: Option<Lid>,
    /// The port owns 2^lmc LIDs, from `lid` on.
    pub lmc: u8,
    /// In bytes.
    pub active_mtu: Option<u16>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    InfiniBand,
    Ethernet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Remote {
    pub number: QpNumber,
    pub gid: Option<Gid>,
    /// Only on InfiniBand.
    pub lid: Option<Lid>,
    /// As the program asked for it; absent without a global route header.
    pub traffic_class: Option<u8>,
    pub service_level: u8,
}

impl Remote {
    /// The kernel lists a queue pair with its peer's number alone.
    pub fn has_address(&self) -> bool {
        self.gid.is_some() || self.lid.is_some()
    }

    /// The DSCP asked for, where the link has such a thing.
    pub fn dscp(&self, link: Option<Link>) -> Option<Dscp> {
        let over_ip = link.map_or(self.lid.is_none(), |link| link == Link::Ethernet);
        self.traffic_class.filter(|_| over_ip).map(Dscp::of_class)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompletionError {
    /// An `ibv_wc_status`.
    pub status: u32,
    pub vendor_code: u32,
    pub at: Time,
}

impl CompletionError {
    /// Requests are flushed after a real error, and in many a healthy teardown.
    pub fn is_flush(&self) -> bool {
        self.status == 5
    }

    /// The adapter gave up after ACK timeouts.
    pub fn is_retry_exceeded(&self) -> bool {
        self.status == 12
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queue_pairs: Vec<(QpId, QpCounts)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flows: Vec<Flow>,
    #[serde(rename = "rounds", default, skip_serializing_if = "Vec::is_empty")]
    pub call_totals: Vec<super::CallTotals>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doorbells: Vec<super::Posts>,
}

/// Stored as an array in this order, since these make up most of a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[u64; 7]", into = "[u64; 7]")]
pub struct QpCounts {
    pub bytes: u64,
    pub requests: u64,
    pub signalled: u64,
    pub sends_completed: u64,
    pub receives_posted: u64,
    pub receives_completed: u64,
    pub failed_completions: u64,
}

impl QpCounts {
    /// Sends that asked for a completion and have not had it.
    pub fn outstanding(&self) -> u64 {
        self.signalled.saturating_sub(self.sends_completed)
    }
}

array_conversions!(QpCounts: [u64; 7] = [
    bytes, requests, signalled, sends_completed,
    receives_posted, receives_completed, failed_completions,
]);

/// Datagrams between one queue pair and one peer, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub queue_pair: QpId,
    pub peer: FlowPeer,
    pub datagrams: u64,
    pub bytes: u64,
    /// When the count last grew.
    pub last: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlowPeer {
    To(Remote),
    /// From any queue pair with this number: a completion on RoCE does not give the address.
    From(QpNumber),
}

/// A quiet queue pair's packet sequence numbers, according to the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub queue_pair: QpId,
    /// Of the next packet that it will send.
    pub send: Psn,
    /// Of the next packet that it expects.
    pub expect: Psn,
    /// When it last posted a send, or was made if it never has.
    pub last_post: Time,
    /// What its port has had to send again since then.
    pub resends: Resends,
}

/// Growth of port counters, which other jobs add to. `None` where the port has no such counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resends {
    /// After no acknowledgement came.
    pub timeouts: Option<u64>,
    /// After the receiver answered that it had no buffer.
    pub not_ready: Option<u64>,
}

impl Resends {
    pub fn since(self, before: Self) -> Self {
        let growth = |before: Option<u64>, after: Option<u64>| after?.checked_sub(before?);
        Self {
            timeouts: growth(before.timeouts, self.timeouts),
            not_ready: growth(before.not_ready, self.not_ready),
        }
    }

    pub fn any(&self) -> bool {
        self.timeouts > Some(0) || self.not_ready > Some(0)
    }
}

/// A timing that has held for this many windows is not logged again until it changes.
pub const STEADY_WINDOWS: usize = 3;

impl QpId {
    /// In a [`SendTiming`], the median of all the node's queue pairs.
    pub const MEDIAN: Self = Self(u32::MAX);
}

/// Sends whose times can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Traffic {
    /// With those that they waited behind, they have from this many bytes to twice as many.
    pub size: u64,
    /// RDMA reads, whose data comes from the peer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_read: bool,
}

/// How long sends stayed outstanding in one window: medians, in picoseconds a byte.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "SendTimingRow", into = "SendTimingRow")]
pub struct SendTiming {
    pub queue_pair: QpId,
    pub traffic: Traffic,
    /// Until the last poll that did not find the completion.
    pub at_least: u64,
    /// Until the poll that found it.
    pub at_most: u64,
}

/// As an array in the order of the fields, which takes a quarter of the room.
#[derive(Serialize, Deserialize)]
struct SendTimingRow(QpId, TrafficRow, u64, u64);

#[derive(Serialize, Deserialize)]
struct TrafficRow(
    u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")] bool,
);

impl From<SendTimingRow> for SendTiming {
    fn from(
        SendTimingRow(queue_pair, TrafficRow(size, is_read), at_least, at_most): SendTimingRow,
    ) -> Self {
        Self {
            queue_pair,
            traffic: Traffic { size, is_read },
            at_least,
            at_most,
        }
    }
}

impl From<SendTiming> for SendTimingRow {
    fn from(it: SendTiming) -> Self {
        let traffic = TrafficRow(it.traffic.size, it.traffic.is_read);
        Self(it.queue_pair, traffic, it.at_least, it.at_most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_timing_is_stored_as_an_array() {
        let stored = "[[7,[4096],1,2],[8,[4096,true],3,4]]";
        let send_timings: Vec<SendTiming> = serde_json::from_str(stored).unwrap();
        let kinds = send_timings
            .iter()
            .map(|it| (it.traffic.is_read, it.at_most));
        assert_eq!(Vec::from_iter(kinds), [(false, 2), (true, 4)]);
        assert_eq!(serde_json::to_string(&send_timings).unwrap(), stored);
    }
}
