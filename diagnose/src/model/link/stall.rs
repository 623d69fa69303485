//! Decides, for any transport, whether what did not arrive is a stall, and whose.

use std::time::Duration;

use fabwrap_record::log::{Resends, Time};

use super::Link;
use crate::job::{Job, Member};
use crate::model::ending::{TIE, ending};
use crate::text;

/// A time in which a transport saw that something was sent and did not arrive.
pub(super) struct Episode {
    pub proof: Proof,
    pub since: Time,
    /// When it moved again.
    pub until: Option<Time>,
    /// When the sender closed the link or ended.
    pub closed: Option<Time>,
    /// What the sender's port counted meanwhile.
    pub resends: Resends,
}

pub struct Stall {
    pub proof: Proof,
    pub since: Time,
    /// When it moved again or, if it did not, the latest that is known of it.
    pub until: Time,
    pub is_cleared: bool,
    pub resends: Resends,
    /// The receiver answers that it has no buffer, so the path works.
    pub is_refused: bool,
    /// The peer had ended or was frozen, so the network is not at fault.
    pub peer_failed: bool,
    /// The peer's node has not been heard from since, so it may be down.
    pub awaits_peer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proof {
    /// This many signalled sends have no completion although their queue is polled.
    Completions(u64),
    /// By both ends' sequence numbers, the receiver has yet to get this many packets.
    Packets(u32),
    /// This many datagrams went out while none came in.
    Datagrams(u64),
    /// The peer's kernel does not answer TCP's retransmits.
    Unacknowledged { bytes: u64, retransmits: u64 },
    /// A library polls for these in vain, and the peer for their receive or, if they need none, at all.
    Operations { count: u64, is_one_sided: bool },
    /// A pair answered the probe at first, and then nothing arrived in two tests.
    Test,
}

pub(super) fn judge(job: &Job, link: &Link) -> Vec<Stall> {
    let (source, limit) = (link.source(), job.thresholds.stall);
    let episodes = source.episodes(job);
    if episodes.is_empty() {
        return Vec::new();
    }
    let (transport, [_, to]) = (source.transport(), source.ends());
    let step = link.step.filter(|_| !transport.is_test);
    let step = step.map(|step| &job.steps[step]);
    let ending = step.and_then(|it| ending(job, it));
    let peer = to.rank.map(|it| &job[it]);
    // A job that succeeded was not held up for good.
    let success = job.exit.filter(|_| step.is_some() && job.succeeded());
    let latest = success.map(|(at, _)| at).or(step.map(|it| it.last_heard));

    let stalls = episodes.into_iter().filter_map(|episode| {
        let (since, until, resends) = (episode.since, episode.until, episode.resends);
        let settled = since + limit / 2;
        // Ranks that are being ended stop answering.
        if ending.is_some_and(|ending| ending <= settled) {
            return None;
        }
        let span = peer.and_then(|it| it.timeline().at(since + limit));
        let is_frozen = span.is_some_and(|it| it.activity.is_frozen());
        let is_unheard =
            |it: &Member| it.exit().is_none() && it.node.last_heard() < settled.max(since + TIE);
        Some(Stall {
            proof: episode.proof,
            since,
            until: until.or(episode.closed).or(latest).unwrap_or(since),
            is_cleared: until.is_some() || success.is_some(),
            resends,
            is_refused: peer.is_some()
                && resends.not_ready.unwrap_or(0) > resends.timeouts.unwrap_or(0),
            peer_failed: peer.is_some_and(|it| it.had_ended(settled))
                || (is_frozen && !transport.is_answered_by_kernel),
            awaits_peer: until.is_none() && peer.is_some_and(is_unheard),
        })
    });
    stalls.collect()
}

impl Stall {
    pub fn lasted(&self) -> Duration {
        self.until.since(self.since)
    }

    /// Whether the peer was alive, so that the fault may be in either port or in the path between them.
    pub fn is_peer_alive(&self) -> bool {
        !self.peer_failed && !self.awaits_peer
    }
}

impl Proof {
    pub fn words(self) -> String {
        match self {
            Self::Completions(sends) => format!(
                "no completion for {}, though the queue is polled",
                text::count(sends, "signalled send")
            ),
            Self::Packets(packets) => format!(
                "by both ends' sequence numbers {} never arrived",
                text::count(packets, "packet")
            ),
            Self::Datagrams(datagrams) => format!(
                "{} went out and none arrived, though the receiver polls",
                text::count(datagrams, "datagram")
            ),
            Self::Unacknowledged { bytes, retransmits } => format!(
                "{} unacknowledged, and no answer to {}",
                text::count(bytes, "byte"),
                text::count(retransmits, "retransmit")
            ),
            Self::Operations {
                count,
                is_one_sided: true,
            } => format!(
                "no completion for {}, though both ends poll",
                text::count(count, "one-sided operation")
            ),
            Self::Operations { count, .. } => format!(
                "no completion for {}, though the matching receive is posted and both ends poll",
                text::count(count, "send")
            ),
            Self::Test => {
                "nothing arrived, also when measured again while no other pair sent".into()
            }
        }
    }
}
