//! Notices ports that keep retransmitting while a process waits, where the shim sees no completions.
//!
//! For direct queue pairs without a query of the adapter, and for messages that a library has called complete, this
//! is the only sign that something does not arrive.

use std::time::Duration;

use fabwrap_record::log::{Doing, Local, NodeEvent, Resending, Time};

use super::messaging::Messaging;
use super::queue_pairs::{QueuePairs, Tracked};
use crate::context::Context;
use crate::process::Watched;

/// Counters are read once a second, and one reading may straddle the last progress.
const LAG: Duration = Duration::from_millis(1250);
const FEWEST_GROWTHS: u32 = 2;

#[derive(Default)]
pub struct RetransmittingPorts(Vec<Port>);

#[derive(Default)]
struct Port {
    local: Local,
    total: u64,
    /// When the total last grew, or was first read.
    calm_since: Time,
    run: Option<Resending>,
    /// Readings that have found growth since the process's last progress.
    growths: u32,
    logged_growths: u32,
}

impl RetransmittingPorts {
    pub fn sample(
        &mut self,
        process: &Watched,
        queue_pairs: &QueuePairs,
        messaging: &Messaging,
        cx: &mut Context,
    ) {
        let peers = &messaging.peers;
        // Under DC a queue pair has no peer, and an older UCX names no device.
        let hides_completions = |qp: &&Tracked| {
            qp.description.direct.is_some() && (qp.is_connected() || !peers.is_empty())
        };
        let named = Vec::from_iter(peers.ports());
        let direct = queue_pairs.iter().filter(hides_completions);
        for local in direct.map(|qp| &qp.description.local).chain(&named) {
            let is_known =
                |port: &Port| (&port.local.device, port.local.port) == (&local.device, local.port);
            if !self.0.iter().any(is_known) {
                self.0.push(Port {
                    local: local.clone(),
                    total: cx.ports.retransmits(local).timeouts.unwrap_or(0),
                    calm_since: cx.now,
                    ..Port::default()
                });
            }
        }
        for port in &mut self.0 {
            port.sample(process, messaging, cx);
        }
    }
}

impl Port {
    fn sample(&mut self, process: &Watched, messaging: &Messaging, cx: &mut Context) -> Option<()> {
        let (stall, last_progress) = (cx.thresholds.stall, process.last_progress);
        if cx.now < last_progress + LAG {
            (self.growths, self.logged_growths) = (0, 0);
        }
        let total = cx.ports.retransmits(&self.local).timeouts?;
        let growth = total
            .checked_sub(std::mem::replace(&mut self.total, total))
            .filter(|&growth| growth > 0)?;
        let calm = cx
            .now
            .since(std::mem::replace(&mut self.calm_since, cx.now));
        if calm >= (stall * 2).max(LAG * 3) {
            self.run = None;
        }
        let run = self.run.get_or_insert(Resending {
            process: process.id,
            device: self.local.device.clone(),
            port: self.local.port?,
            retransmits: 0,
            began: cx.now,
            was_calm: calm >= stall + LAG,
            recent: Vec::new(),
        });
        run.retransmits = run.retransmits.saturating_add(growth);
        self.growths += u32::from(cx.now >= last_progress + LAG);
        // Ever more rarely, and only for a wait that a rule could take for a stall.
        let is_news = self.growths >= FEWEST_GROWTHS.max(self.logged_growths * 2);
        if is_news
            && (process.is_doing(Doing::Waiting) || process.is_doing(Doing::WaitingForGpu))
            && cx.now >= last_progress + stall / 2
        {
            self.logged_growths = self.growths;
            run.recent =
                (messaging.peers).recent(&process.memory.as_ref()?.segment().head.messaging);
            cx.log(NodeEvent::Resending(run.clone()));
        }
        Some(())
    }
}
