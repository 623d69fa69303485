use std::collections::BTreeMap;

use fabwrap_record::log::*;

/// One queue pair, with the history from which a stall can be told even after it has cleared.
#[derive(Default)]
pub struct QpLog {
    pub description: QueuePair,
    pub created: Time,
    pub closed: Option<Time>,
    pub counts: QpCounts,
    /// Once its doorbell record has moved: at least how many blocks were posted, and when the last.
    pub posts: Option<(u64, Time)>,
    pub debts: Vec<Debt>,
    pub sendings: Vec<Sending>,
    pub expectations: Vec<Expectation>,
    pub flows: BTreeMap<FlowPeer, FlowLog>,
    pub paces: super::PaceLog,
}

/// Signalled sends that were outstanding for longer than `--stall` while their queue was polled.
pub struct Debt {
    pub since: Time,
    pub sends: u64,
    pub repaid: Option<Time>,
}

/// The readings of the send number that follow one post.
pub struct Sending {
    pub last_post: Time,
    pub last_read: Time,
    /// A retransmit winds the number back for a moment, so this is the furthest that it came.
    pub next: Psn,
    pub resends: Resends,
}

/// Readings in a row that found the same packet expected next.
pub struct Expectation {
    pub next: Psn,
    pub first_read: Time,
    pub last_read: Time,
}

#[derive(Default)]
pub struct FlowLog {
    pub datagrams: u64,
    pub bytes: u64,
    pub growths: Vec<Growth>,
}

/// This many datagrams were counted after one time and no later than another.
pub struct Growth {
    pub after: Time,
    pub last: Time,
    pub datagrams: u64,
}

impl QpLog {
    pub(super) fn new(created: Time) -> Self {
        Self {
            created,
            ..Self::default()
        }
    }

    pub(super) fn owe(&mut self, since: Time, sends: u64) {
        self.debts.push(Debt {
            since,
            sends,
            repaid: None,
        });
    }

    pub(super) fn add_reading(&mut self, at: Time, reading: Sequence) {
        let Sequence {
            send,
            expect,
            last_post,
            resends,
            ..
        } = reading;
        match self.sendings.last_mut() {
            Some(sending) if sending.last_post == last_post => {
                (sending.last_read, sending.resends) = (at, resends);
                if send.ahead_of(sending.next).is_some() {
                    sending.next = send;
                }
            }
            _ => self.sendings.push(Sending {
                last_post,
                last_read: at,
                next: send,
                resends,
            }),
        }
        match self.expectations.last_mut() {
            Some(expectation) if expectation.next == expect => expectation.last_read = at,
            _ => self.expectations.push(Expectation {
                next: expect,
                first_read: at,
                last_read: at,
            }),
        }
    }

    pub(super) fn add_flow(&mut self, after: Time, flow: Flow) {
        let log = self.flows.entry(flow.peer).or_default();
        log.growths.push(Growth {
            after,
            last: flow.last,
            datagrams: flow.datagrams.saturating_sub(log.datagrams),
        });
        (log.datagrams, log.bytes) = (flow.datagrams, flow.bytes);
    }

    /// Whether its requests go straight to the adapter. A program may also ask for that way and not use it.
    pub fn is_direct(&self) -> bool {
        self.description.direct.is_some() && self.counts.requests == 0
    }

    /// Whether its counts, even if zero, say nothing of its traffic.
    pub fn is_unobserved(&self) -> bool {
        self.description.posts_unseen || self.is_direct()
    }

    /// The first failed completion, unless that was a flush.
    pub fn error(&self) -> Option<CompletionError> {
        self.description
            .first_error
            .filter(|error| !error.is_flush())
    }
}
