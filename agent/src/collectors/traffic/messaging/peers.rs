//! The counts of what a process has sent to each peer, and the routes to them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use fabwrap_node::{host, port, processes};
use fabwrap_record::log::*;
use fabwrap_record::shared::messaging::MessagingBoard;

use super::Sampling;

/// In a large job each rank may talk to all others. Peers are logged as they come up to the first number, and up to
/// the second if they get more bytes than the mean of those logged.
const LISTED: [usize; 2] = [64, 192];
const MOST_RECENT: usize = 24;

#[derive(Default)]
pub struct Peers {
    /// As on the board.
    all: Vec<Peer>,
    routes: BTreeMap<u32, Route>,
    unnamed_ports: Vec<(String, u8)>,
    listed: usize,
    listed_bytes: u64,
    has_left_out: bool,
    has_unsized_sends: bool,
}

#[derive(Clone, Default)]
struct Peer {
    id: Option<QpId>,
    /// Bytes and operations.
    sent: [u64; 2],
    last_send: Time,
}

impl Peers {
    /// `is_awaited` names those that are to be logged in any case.
    pub(super) fn sample(
        &mut self,
        is_awaited: impl Fn(WorkerAddress) -> bool,
        sampling: &mut Sampling,
    ) {
        let cells = sampling.board.peers.used();
        self.all.resize(cells.len(), Peer::default());
        let (mut new, mut left_out, mut is_unsized) = (BTreeMap::<_, Vec<_>>::new(), false, false);
        for (peer, cell) in self.all.iter_mut().zip(cells) {
            let (sent, to) = (cell.sent.read(), WorkerAddress(cell.address.load(Acquire)));
            let [bytes, operations] = [0, 1].map(|it| sent[it].abs_diff(peer.sent[it]));
            let is_wanted = peer.id.is_none() && sampling.is_quiet && is_awaited(to);
            if sent == peer.sent && !is_wanted {
                continue;
            }
            sampling.signs.bytes += bytes;
            sampling.signs.events += operations;
            is_unsized |= cell.has_unsized_sends.load(Relaxed) != 0;
            (peer.sent, peer.last_send) = (sent, sampling.cx.now);

            let is_busy = || sent[0] > self.listed_bytes / self.listed as u64;
            let has_room = self.listed < LISTED[0] || (self.listed < LISTED[1] && is_busy());
            if peer.id.is_some() {
                self.listed_bytes = self.listed_bytes.saturating_add(bytes);
            } else if has_room || is_wanted {
                let id = *peer.id.insert(sampling.new_id());
                new.entry(cell.route.load(Relaxed))
                    .or_default()
                    .push((id, to));
                self.listed += 1;
                self.listed_bytes = self.listed_bytes.saturating_add(sent[0]);
            }
            left_out |= peer.id.is_none();
            let counts = QpCounts {
                bytes: sent[0],
                requests: sent[1],
                ..QpCounts::default()
            };
            (sampling.cx.unlogged.queue_pairs).extend(peer.id.map(|id| (id, counts)));
        }
        for (index, peers) in new {
            let route = self.routes.entry(index).or_insert_with(|| {
                let route = read_route(sampling.board, index);
                if route.lanes.is_empty() {
                    self.unnamed_ports = unnamed_ports(sampling);
                }
                for port in route.ports.iter().chain(&self.unnamed_ports) {
                    (sampling.cx.ports).watch_once(
                        &local(port),
                        &mut sampling.cx.journal,
                        sampling.cx.now,
                    );
                }
                route
            });
            sampling.log(MessagingEvent::Peers(route.clone(), peers));
        }
        if left_out && !std::mem::replace(&mut self.has_left_out, true) {
            sampling.log(MessagingEvent::PeersLeftOut);
        }
        if is_unsized && !std::mem::replace(&mut self.has_unsized_sends, true) {
            sampling.log(MessagingEvent::UnsizedSends);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.listed == 0
    }

    /// The RDMA ports that may carry its messages.
    pub fn ports(&self) -> impl Iterator<Item = Local> {
        let named = self.routes.values().flat_map(|it| &it.ports);
        named.chain(&self.unnamed_ports).map(local)
    }

    /// The last tags of each of the peers that were sent to last.
    pub fn recent(&self, board: &MessagingBoard) -> Vec<(Envelope, Time)> {
        let all = self.all.iter().zip(board.peers.used());
        let mut listed = Vec::from_iter(all.filter(|(peer, _)| peer.id.is_some()));
        listed.sort_by_key(|(peer, _)| Reverse(peer.last_send));
        let sends = listed
            .into_iter()
            .take(MOST_RECENT)
            .flat_map(|(peer, cell)| {
                let to = WorkerAddress(cell.address.load(Relaxed));
                // One without a tag still shows that something was sent.
                let mut tags = BTreeSet::from_iter(cell.last_tags());
                tags.extend(tags.is_empty().then_some(0));
                let envelope = move |tag| Envelope {
                    to,
                    tag,
                    ..Envelope::default()
                };
                tags.into_iter()
                    .map(move |tag| (envelope(tag), peer.last_send))
            });
        sends.collect()
    }
}

/// Where a verbs device is in use and neither the library nor a queue pair says which, it may be any.
fn unnamed_ports(sampling: &Sampling) -> Vec<(String, u8)> {
    let is_verbs = |path: String| path.contains("/infiniband/uverbs");
    if sampling.has_queue_pairs
        || !processes::mapped_files(sampling.pid)
            .into_iter()
            .any(is_verbs)
    {
        return Vec::new();
    }
    let all = port::all(&host::sysfs()).unwrap_or_default();
    all.into_iter().map(|it| (it.device, it.port)).collect()
}

fn local((device, port): &(String, u8)) -> Local {
    Local {
        device: device.clone(),
        port: Some(*port),
        ..Local::default()
    }
}

fn read_route(board: &MessagingBoard, index: u32) -> Route {
    let cell = board.routes.used().get(index as usize);
    let text = cell.map(|it| it.get().to_vec()).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let mut words = text.trim_end_matches('\0').split(' ').map(String::from);
    let (library, lanes) = (words.next().unwrap_or_default(), Vec::from_iter(words));
    let mut ports = Vec::from_iter(lanes.iter().filter_map(|lane| port_in(lane)));
    ports.retain(|(device, port)| {
        let folder = format!("class/infiniband/{device}/ports/{port}");
        host::sysfs().join(folder).exists()
    });
    ports.sort();
    ports.dedup();
    Route {
        library,
        lanes,
        ports,
    }
}

/// UCX gives a device with its port, and libfabric one with a suffix for the kind of endpoint.
fn port_in(lane: &str) -> Option<(String, u8)> {
    let (_, device) = lane.rsplit_once('/')?;
    let (device, port) = device.split_once(':').unwrap_or((device, "1"));
    let (device, _) = device.split_once('-').unwrap_or((device, ""));
    Some((device.into(), port.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_found_in_both_libraries_names() {
        let lanes = [
            "dc_mlx5/mlx5_3:2",
            "efa/rdmap16s27-rdm",
            "verbs;ofi_rxm/rxe0",
        ];
        let ports = [("mlx5_3", 2), ("rdmap16s27", 1), ("rxe0", 1)];
        assert_eq!(
            lanes.map(port_in),
            ports.map(|(it, port)| Some((it.into(), port)))
        );
    }
}
