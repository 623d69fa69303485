//! Follows the queue pairs of processes without the shim, by the kernel's list of them.
//!
//! That has their states and packet sequence numbers, but no counts and no peer's address.

use std::collections::BTreeMap;

use fabwrap_node::rdma::{Listed, Netlink};
use fabwrap_node::{host, processes};
use fabwrap_record::log::*;

use crate::collector::Collector;
use crate::context::Context;
use crate::process::{Processes, Watched};

const READINGS_PER_STALL: u32 = 5;
/// Fewer packets, once, may be a library's keep-alive.
const BURST: u32 = 32;

#[derive(Default)]
pub struct ListedQueuePairs {
    netlink: Netlink,
    due: Time,
    /// By device and number.
    tracked: BTreeMap<(String, QpNumber), Tracked>,
    last_id: QpId,
}

struct Tracked {
    description: QueuePair,
    /// The furthest numbers so far. A retransmit winds the send number back for a moment.
    send: Psn,
    expect: Psn,
    last_post: Time,
    resends_then: Resends,
    has_moved: bool,
    read_at: Time,
}

impl Collector for ListedQueuePairs {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        let is_wanted = |it: &Watched| it.record.is_attached && it.record.communicates;
        if cx.now < self.due || !processes.values().any(is_wanted) {
            return;
        }
        let is_first = self.due == Time::default();
        self.due = cx.now + cx.thresholds.stall / READINGS_PER_STALL;
        let threads = processes
            .keys()
            .flat_map(|&pid| processes::threads(pid).map(move |tid| (tid, pid)));
        let owners = BTreeMap::from_iter(threads);
        let (mut readings, mut unlisted) = (Vec::new(), Vec::new());
        for device in host::rdma_devices(&host::sysfs()).into_keys() {
            let listed = self.netlink.queue_pairs(&device);
            if listed.is_none() && is_first {
                let what = format!("the kernel does not list the queue pairs of {device}");
                cx.log(NodeEvent::Unobserved(what));
            }
            unlisted.extend(listed.is_none().then(|| device.clone()));
            for qp in listed.into_iter().flatten() {
                if let Some(process) = owners.get(&qp.creator).and_then(|it| processes.get_mut(it))
                {
                    readings.extend(
                        self.track(&device, &qp, process.id, cx)
                            .read(&qp, process, cx),
                    );
                }
            }
        }
        self.tracked.retain(|(device, _), it| {
            let is_gone = it.read_at != cx.now && !unlisted.contains(device);
            if is_gone {
                cx.log(NodeEvent::Closed(it.description.id, QpCounts::default()));
            }
            !is_gone
        });
        if !readings.is_empty() {
            cx.log(NodeEvent::Sequences(readings));
        }
    }
}

impl ListedQueuePairs {
    fn track(
        &mut self,
        device: &str,
        qp: &Listed,
        process: ProcessId,
        cx: &mut Context,
    ) -> &mut Tracked {
        self.tracked
            .entry((device.into(), qp.number))
            .or_insert_with(|| {
                self.last_id.0 += 1;
                let local = Local {
                    device: device.into(),
                    port: qp.port,
                    ..Local::default()
                };
                cx.ports.watch_once(&local, &mut cx.journal, cx.now);
                Tracked {
                    send: qp.send,
                    expect: qp.peer.map_or(Psn(0), |it| it.1),
                    last_post: cx.now,
                    resends_then: cx.ports.fresh_retransmits(&local, cx.now),
                    has_moved: false,
                    read_at: cx.now,
                    description: QueuePair {
                        id: self.last_id,
                        process,
                        kind: qp.kind,
                        number: qp.number,
                        local,
                        posts_unseen: true,
                        completions_unseen: true,
                        ..QueuePair::default()
                    },
                }
            })
    }
}

impl Tracked {
    fn read(&mut self, qp: &Listed, process: &mut Watched, cx: &mut Context) -> Option<Sequence> {
        self.read_at = cx.now;
        let description = &mut self.description;
        let peer = qp
            .peer
            .filter(|_| !matches!(qp.state, QpState::Reset | QpState::Init));
        if description.states.last().is_none_or(|it| it.0 != qp.state) {
            description.states.push((qp.state, cx.now));
            description.remote = peer.map(|(number, _)| Remote {
                number,
                ..Remote::default()
            });
            cx.log(NodeEvent::QueuePair(Box::new(description.clone())));
        }
        let resends = cx.ports.fresh_retransmits(&description.local, cx.now);
        let sent = qp.send.ahead_of(self.send);
        if sent.is_some() {
            (self.send, self.last_post, self.resends_then) = (qp.send, cx.now, resends);
        }
        let expect = peer.map_or(self.expect, |it| it.1);
        let received = expect.ahead_of(std::mem::replace(&mut self.expect, expect));
        if let Some(packets) = sent.max(received) {
            process.signs.advanced |=
                std::mem::replace(&mut self.has_moved, true) || packets >= BURST;
        }
        (peer.is_some() && qp.kind == QpKind::Rc).then(|| Sequence {
            queue_pair: description.id,
            send: qp.send,
            expect,
            last_post: self.last_post,
            resends: resends.since(self.resends_then),
        })
    }
}
