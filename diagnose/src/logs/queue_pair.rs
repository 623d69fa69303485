//! Folds the lines on a node's queue pairs: their counts, stalls and sequence numbers.

use std::collections::BTreeMap;
use std::ops::Deref;

use fabwrap_record::log::*;

use super::{Description, TimingLog};

/// A node's queue pairs, in order of id.
#[derive(Default)]
pub struct QpLogs(Vec<(QpId, Box<QpLog>)>);

/// One queue pair. A large job has millions, so each field counts.
pub struct QpLog {
    pub description: Description,
    pub created: Time,
    pub closed: Option<Time>,
    pub counts: QpCounts,
    pub send_timings: TimingLog,
    history: Option<Box<History>>,
}

/// The records that show a stall even after it has cleared. A busy queue pair has none.
#[derive(Default)]
pub struct History {
    /// Once its doorbell record has moved: at least how many blocks were posted, and when the last.
    pub posts: Option<(u64, Time)>,
    pub stalls: Vec<SendStall>,
    pub sendings: Vec<Sending>,
    pub expectations: Vec<Expectation>,
    pub flows: BTreeMap<FlowPeer, FlowLog>,
}

/// Signalled sends that were outstanding for longer than `--stall` while their queue was polled.
pub struct SendStall {
    pub since: Time,
    pub sends: u64,
    pub resumed: Option<Time>,
}

/// The readings of the send number that follow one post.
pub struct Sending {
    pub last_post: Time,
    pub last_read: Time,
    /// A retransmit winds the number back for a moment, so this is the furthest that it came.
    pub next: Psn,
    /// The same without the last reading. A post can come between the agent's look at the counts and
    /// its reading, and only the next one has that post's time.
    pub confirmed: Option<Psn>,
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

impl QpLogs {
    pub fn get(&self, id: &QpId) -> Option<&QpLog> {
        Some(&self.0[self.place_of(*id).ok()?].1)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &QpLog> {
        self.0.iter().map(|(_, qp)| &**qp)
    }

    pub(super) fn get_mut(&mut self, id: QpId) -> Option<&mut QpLog> {
        let place = self.place_of(id).ok()?;
        Some(&mut self.0[place].1)
    }

    pub(super) fn history(&mut self, id: QpId) -> Option<&mut History> {
        Some(self.get_mut(id)?.history.get_or_insert_default())
    }

    pub(super) fn describe(&mut self, at: Time, description: Description) {
        match self.place_of(description.id) {
            Ok(place) => self.0[place].1.description = description,
            Err(place) => {
                let qp = Box::new(QpLog {
                    description,
                    created: at,
                    closed: None,
                    counts: QpCounts::default(),
                    send_timings: TimingLog::default(),
                    history: None,
                });
                self.0.insert(place, (qp.description.id, qp));
            }
        }
    }

    /// The agent counts ids up, so there is nothing to search unless lines are missing.
    fn place_of(&self, id: QpId) -> Result<usize, usize> {
        let first = self.0.first().ok_or(0_usize)?.0;
        let guess = id.0.wrapping_sub(first.0) as usize;
        match self.0.get(guess) {
            Some((known, _)) if *known == id => Ok(guess),
            _ => self.0.binary_search_by_key(&id, |(known, _)| *known),
        }
    }
}

impl Deref for QpLog {
    type Target = History;

    fn deref(&self) -> &History {
        static NONE: History = History {
            posts: None,
            stalls: Vec::new(),
            sendings: Vec::new(),
            expectations: Vec::new(),
            flows: BTreeMap::new(),
        };
        self.history.as_deref().unwrap_or(&NONE)
    }
}

impl History {
    pub(super) fn add_stall(&mut self, since: Time, sends: u64) {
        self.stalls.push(SendStall {
            since,
            sends,
            resumed: None,
        });
    }

    pub(super) fn add_reading(&mut self, at: Time, reading: Sequence) {
        let sending = Sending {
            last_post: reading.last_post,
            last_read: at,
            next: reading.send,
            confirmed: None,
            resends: reading.resends,
        };
        match self.sendings.last_mut() {
            Some(last) if last.last_post == sending.last_post => {
                (last.last_read, last.resends) = (at, sending.resends);
                last.confirmed = Some(last.next);
                if sending.next.ahead_of(last.next).is_some() {
                    last.next = sending.next;
                }
            }
            _ => push(&mut self.sendings, sending),
        }
        let expectation = Expectation {
            next: reading.expect,
            first_read: at,
            last_read: at,
        };
        match self.expectations.last_mut() {
            Some(last) if last.next == expectation.next => last.last_read = at,
            _ => push(&mut self.expectations, expectation),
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
}

impl QpLog {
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

/// Most lists stay at one item, where a `Vec` would start with room for four.
fn push<T>(list: &mut Vec<T>, item: T) {
    if list.is_empty() {
        list.reserve_exact(1);
    }
    list.push(item);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logs::NodeLog;

    #[test]
    fn queue_pairs_are_found_whatever_the_order_and_the_gaps_of_their_ids() {
        let mut node = NodeLog::default();
        for (id, number) in [(5, 1), (3, 2), (9, 3), (4, 4), (5, 5)] {
            let event = NodeEvent::QueuePair(Box::new(QueuePair {
                id: QpId(id),
                number: QpNumber(number),
                ..QueuePair::default()
            }));
            node.add(Line { at: Time(1), event });
        }
        let number = |qp: &QpLog| qp.description.number.0;
        let all = &node.queue_pairs;
        assert_eq!(Vec::from_iter(all.values().map(number)), [2, 4, 5, 3]);
        let found = [2, 3, 6, 9].map(|id| all.get(&QpId(id)).map(number));
        assert_eq!(found, [None, Some(2), None, Some(3)]);
    }
}
