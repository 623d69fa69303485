//! One socket, from sample to sample.

use std::time::Duration;

use fabwrap_record::log::*;

use super::diag::Reading;

/// Less growth than this waits for a last reading, so that heartbeats fill no log.
const NOTABLE_BYTES: u64 = 64 << 10;
const NOTABLE_SEGMENTS: u64 = 500;

pub struct Tracked {
    pub socket: Socket,
    pub last_seen: Time,
    /// Samples in a row that did not find it.
    pub missed: u8,
    /// Absent until the log has it.
    pub logged_state: Option<SocketState>,
    counts: SocketCounts,
    logged_counts: SocketCounts,
    /// Since its counts were last logged.
    samples: u64,
    samples_queued: u64,
    best_rate: u64,
    /// The first sample that found data waiting and as much acknowledged as now.
    waiting_since: Option<Time>,
    blocked: Option<(Blocked, u8)>,
    logged_blocked: Option<Blocked>,
    unread: u32,
    moved_at: Time,
    /// Its bytes and those unread, as the log has them for a channel.
    logged_channel: (u64, u32),
}

fn acknowledged(counts: &SocketCounts) -> u64 {
    counts.sent.saturating_sub(counts.unacknowledged)
}

fn moved(counts: &SocketCounts) -> u64 {
    acknowledged(counts).saturating_add(counts.received)
}

impl Tracked {
    pub fn new(id: SocketId, process: ProcessId, reading: &Reading, now: Time) -> Self {
        Self {
            socket: Socket {
                id,
                process,
                state: reading.state,
                since: now,
                local: reading.local,
                remote: reading.remote,
            },
            last_seen: now,
            missed: 0,
            logged_state: None,
            counts: SocketCounts::default(),
            logged_counts: SocketCounts::default(),
            samples: 0,
            samples_queued: 0,
            best_rate: 0,
            waiting_since: None,
            blocked: None,
            logged_blocked: None,
            unread: 0,
            moved_at: now,
            logged_channel: (0, 0),
        }
    }

    /// Returns the bytes that have got through, in either direction.
    pub fn update(&mut self, reading: &Reading, now: Time) -> u64 {
        let has_moved = moved(&reading.counts) != moved(&self.counts);
        self.moved_at = if has_moved {
            reading.moved_at
        } else {
            reading.moved_at.min(self.moved_at)
        };
        self.unread = reading.unread;
        let before = std::mem::replace(&mut self.counts, reading.counts);
        let has_advanced = acknowledged(&self.counts) > acknowledged(&before);
        if has_advanced {
            self.best_rate = self.best_rate.max(self.counts.best_rate);
        }
        let since = self.waiting_since.filter(|_| !has_advanced).unwrap_or(now);
        self.waiting_since = (self.counts.unacknowledged > 0).then_some(since);
        self.samples += 1;
        self.samples_queued += self.counts.queued;
        (self.socket.state, self.blocked) = (reading.state, reading.blocked);
        (self.last_seen, self.missed) = (now, 0);
        moved(&self.counts).saturating_sub(moved(&before))
    }

    /// If data has only ever gone one way.
    pub fn channel(&self) -> Option<Channel> {
        let SocketCounts { sent, received, .. } = self.counts;
        ((sent == 0) != (received == 0) && self.logged_state.is_some()).then_some(Channel {
            socket: self.socket.id,
            received,
            unread: self.unread.into(),
            moved_at: self.moved_at,
        })
    }

    /// Whether it is a channel that has changed since this was last asked.
    pub fn take_channel_news(&mut self) -> bool {
        let now = (moved(&self.counts), self.unread);
        self.channel().is_some() && std::mem::replace(&mut self.logged_channel, now) != now
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting_since.is_some() || self.socket.state == SocketState::Connecting
    }

    pub fn is_stalled(&self) -> bool {
        self.logged_blocked == Some(Blocked::Unanswered)
    }

    pub fn carries_data(&self) -> bool {
        self.has_grown_since(&SocketCounts::default())
    }

    /// Whether it is worth a line even when there are too many sockets to log them all.
    pub fn matters(&self) -> bool {
        self.socket.state != SocketState::Open || self.blocked.is_some() || self.carries_data()
    }

    fn has_grown_since(&self, before: &SocketCounts) -> bool {
        moved(&self.counts).saturating_sub(moved(before)) >= NOTABLE_BYTES
            || self.counts.segments.abs_diff(before.segments) >= NOTABLE_SEGMENTS
    }

    /// The counts to log, if they have grown enough. With `exact`, any change is enough.
    pub fn take_counts(&mut self, exact: bool) -> Option<(SocketId, SocketCounts)> {
        let totals = |it: &SocketCounts| (it.sent, it.received, it.unacknowledged, it.retransmits);
        let is_first = self.logged_counts == SocketCounts::default();
        let is_news = totals(&self.counts) != totals(&self.logged_counts)
            && (exact || is_first || self.has_grown_since(&self.logged_counts));
        if !is_news || self.logged_state.is_none() {
            return None;
        }
        self.logged_counts = SocketCounts {
            best_rate: self.best_rate,
            queued: self.samples_queued / self.samples.max(1),
            ..self.counts
        };
        (self.samples, self.samples_queued, self.best_rate) = (0, 0, 0);
        Some((self.socket.id, self.logged_counts))
    }

    /// A blockage that has begun, changed or ended. One that `may_begin` refuses is offered again.
    pub fn take_blockage(
        &mut self,
        stall: Duration,
        may_begin: impl FnOnce(Blocked) -> bool,
    ) -> Option<TcpEvent> {
        let lasting = self
            .waiting_since
            .filter(|&since| self.last_seen >= since + stall);
        let Some(since) = lasting else {
            let ended = self.logged_blocked.take();
            return ended.map(|_| TcpEvent::Unblocked(self.socket.id));
        };
        let (why, attempts) = self.blocked?;
        if self.logged_state.is_none() || self.logged_blocked == Some(why) || !may_begin(why) {
            return None;
        }
        // A blockage whose reason has changed is dated from now.
        let before = self.logged_blocked.replace(why);
        Some(TcpEvent::Blocked(Blockage {
            socket: self.socket.id,
            why,
            since: before.map_or(since, |_| self.last_seen),
            bytes: self.counts.unacknowledged,
            attempts,
        }))
    }
}
