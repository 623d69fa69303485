//! Logs where a quiet rank's NCCL connections stand, which shows whose turn it is to send.

use std::collections::BTreeMap;

use fabwrap_record::log::{NodeEvent, TcpEvent, Time, allowance};

use super::tracked::Tracked;
use crate::budget::Budget;
use crate::context::Context;
use crate::process::Processes;

pub struct Channels {
    /// By pid: its last progress before its latest line.
    logged: BTreeMap<u32, Time>,
    budget: Budget,
}

impl Channels {
    pub fn new() -> Self {
        Self {
            logged: BTreeMap::new(),
            budget: Budget::of(allowance::TCP_CHANNELS),
        }
    }

    pub fn log(&mut self, sockets: &mut BTreeMap<u64, Tracked>, all: &Processes, cx: &mut Context) {
        self.logged.retain(|pid, _| all.contains_key(pid));
        for process in all.values().filter(|it| it.calls.uses_nccl()) {
            let quiet_for = process.quiet_for(cx.now);
            let is_first = self.logged.get(&process.pid) != Some(&process.last_progress);
            let is_urgent = is_first && quiet_for >= cx.thresholds.idle / 2;
            if quiet_for < cx.thresholds.stall / 2 || !(is_urgent || self.budget.allows(cx.now)) {
                continue;
            }
            let (mut has_news, mut channels) = (is_first, Vec::new());
            for socket in sockets.values_mut() {
                if socket.socket.process == process.id {
                    has_news |= socket.take_channel_news();
                    channels.extend(socket.channel());
                }
            }
            if has_news && !channels.is_empty() {
                self.logged.insert(process.pid, process.last_progress);
                let size = cx.log(NodeEvent::Tcp(TcpEvent::Channels(process.id, channels)));
                self.budget.spend(size);
            }
        }
    }
}
