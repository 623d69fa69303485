//! Links at the calls of UCX and libfabric, whatever carries them.
//!
//! There a send also waits for its receiver. So all that is said of a path rests on both ends: the send, and
//! the receive that matches it.

use std::time::Duration;

use fabwrap_record::log::{Envelope, Outstanding, Resends, Role, Time};

use super::{
    Cohort, Endpoint, Episode, Failure, Proof, RailRates, Slow, Source, Transport, Window,
};
use crate::job::Job;
use crate::job::messaging::{Messages, User};
use crate::logs::{self, TimingLog};
use crate::model::Signal;
use crate::model::ending::{TIE, ending};
use crate::statistics::total;
use crate::text;

const fn library(name: &'static str, benchmark: &'static str) -> Transport {
    Transport {
        name,
        // The library's own work is part of each time.
        slow: 2.5,
        signal: Signal::Traffic,
        is_test: false,
        is_answered_by_kernel: false,
        stall_checks: super::rdma::VERBS.stall_checks,
        speed_checks: super::rdma::VERBS.speed_checks,
        benchmark,
    }
}

static UCX: Transport = library("UCX", "ucx_perftest");
static LIBFABRIC: Transport = library("libfabric", "fi_pingpong");
static SHARED_MEMORY: Transport = library("shared memory", "");

/// Bytes a second. Nothing shows a transfer's progress, so it is given the time that it takes at this rate.
const LOWEST_RATE: u64 = 100_000_000;
/// A send's timing is also compared with the receive timings that follow within this time.
const NEXT_WINDOW: Duration = Duration::from_secs(6);

/// A wait with its start and its end, by the wrapper's clock.
type Wait<'a> = (&'a Outstanding, Time, Option<Time>);

impl<'a> User<'a> {
    fn waits(self) -> impl Iterator<Item = Wait<'a>> {
        let time = move |at| self.node.time(at);
        (self.log.waits.iter()).map(move |(it, until)| (it, time(it.since), until.map(time)))
    }

    fn waits_at(self, at: Time) -> impl Iterator<Item = &'a Outstanding> {
        let holds = move |&(_, since, until): &Wait| since <= at && until.is_none_or(|it| at < it);
        self.waits().filter(holds).map(|(it, ..)| it)
    }

    fn timings(
        self,
        id: &fabwrap_record::log::QpId,
    ) -> impl Iterator<Item = (u64, &'a Vec<logs::Window>)> + use<'a> {
        let series = self.node.log.messaging.timings.get(id).into_iter();
        series
            .flat_map(TimingLog::iter)
            .map(|(traffic, windows)| (traffic.size, windows))
    }
}

impl Messages<'_> {
    fn is_own(&self, sent: &Envelope) -> bool {
        sent.to == self.peer.address && matches!(sent.role, Role::Send | Role::OneSided)
    }

    /// Whether the receiver then polled for what would take `sent`.
    pub(crate) fn is_awaited(&self, sent: &Envelope, at: Time) -> bool {
        (self.to.waits_at(at)).any(|it| it.envelope.takes(sent, &self.from.log.workers))
    }

    /// The operations that had outlasted `--stall` when the logs end.
    pub fn outstanding(&self) -> u64 {
        let open = self
            .from
            .waits()
            .filter(|(it, _, until)| until.is_none() && self.is_own(&it.envelope));
        total(open.map(|(it, ..)| it.operations))
    }

    /// As in `dc_mlx5/mlx5_0:1`, or else the library's name.
    pub fn way(&self) -> String {
        match &self.peer.route.lanes[..] {
            [] => self.transport().name.into(),
            lanes => lanes.join(" and "),
        }
    }

    fn episode(&self, job: &Job, send: Wait, receive: Wait) -> Option<Episode> {
        let (limit, ends) = (job.thresholds.stall, [self.from, self.to]);
        let since = send.1.max(receive.1);
        let bytes = total(
            ends.iter()
                .flat_map(|it| it.waits_at(since + TIE))
                .map(|it| it.bytes),
        );
        let due = since + limit + Duration::from_secs(bytes / LOWEST_RATE);
        let ended = send.2.into_iter().chain(receive.2).min();
        let heard = ends
            .iter()
            .map(|it| it.node.last_heard())
            .chain(ended)
            .min()?;
        let do_both_wait = ends.iter().all(|it| job[it.rank].timeline().waits_at(due));
        (due <= heard && do_both_wait).then_some(())?;

        // Operations also end when the library gives up, or the job is ended.
        let exits = ends.map(|it| job[it.rank].exit().map(|(at, _)| at));
        let last = exits
            .into_iter()
            .flatten()
            .chain(ending(job, job.step_of(self.from.rank)))
            .min();
        let has_failed = last.filter(|_| !job.succeeded());
        Some(Episode {
            proof: Proof::Operations {
                count: send.0.operations,
                is_one_sided: send.0.envelope.role == Role::OneSided,
            },
            since,
            until: ended.filter(|&at| has_failed.is_none_or(|last| at + limit < last)),
            closed: exits[0],
            resends: Resends::default(),
        })
    }

    /// The least that the matching receives took around then, as bounds like a window's.
    fn receives(&self, sent: &Envelope, size: u64, at: Time) -> Option<[u64; 2]> {
        let (to, senders) = (self.to, &self.from.log.workers);
        let matching = to
            .log
            .timed
            .iter()
            .filter(|(it, _)| it.takes(sent, senders));
        let series = matching
            .flat_map(|(_, id)| to.timings(id))
            .filter(|it| it.0 == size);
        let around = series.flat_map(|(_, windows)| {
            let known = |until| windows.partition_point(|it| to.node.time(it.end()) <= until);
            let until_next = windows.iter().take(known(at + NEXT_WINDOW).max(1));
            until_next.skip(known(at).saturating_sub(1))
        });
        let bounds = around.map(|it| [it.at_least(), it.at_most()]);
        bounds.reduce(|one, other| [0, 1].map(|bound| one[bound].min(other[bound])))
    }
}

impl<'a> Source<'a> for Messages<'a> {
    fn transport(&self) -> &'static Transport {
        match self.peer.route.library.as_str() {
            _ if self.is_shared_memory() => &SHARED_MEMORY,
            "ucx" => &UCX,
            _ => &LIBFABRIC,
        }
    }

    fn ends(&self) -> [Endpoint<'a>; 2] {
        let [near, far] = self.ports();
        [(self.from, near), (self.to, far)].map(|(user, port)| Endpoint {
            host: Some(user.node.host),
            rank: Some(user.rank),
            port,
        })
    }

    fn bytes(&self) -> u64 {
        self.peer.bytes
    }

    fn route(&self, job: &Job) -> String {
        let [from, to] = [self.from, self.to]
            .map(|it| format!("{} ({})", job.rank_list([it.rank]), it.node.host));
        format!("{from} to {to} over {}", self.way())
    }

    /// Of those that overlap, the earliest stands for all.
    fn episodes(&self, job: &Job) -> Vec<Episode> {
        let sends = self
            .from
            .waits()
            .filter(|it| self.leaves_host() && self.is_own(&it.0.envelope));
        let mut all = Vec::from_iter(sends.flat_map(|send| {
            let takes = move |it: &Wait| {
                it.0.envelope
                    .takes(&send.0.envelope, &self.from.log.workers)
            };
            self.to
                .waits()
                .filter(takes)
                .filter_map(move |receive| self.episode(job, send, receive))
        }));
        all.sort_by_key(|it| it.since);
        all.dedup_by(|later, first| {
            let overlaps = first.until.is_none_or(|until| later.since < until);
            if overlaps {
                first.until = first
                    .until
                    .zip(later.until)
                    .map(|(one, other)| one.max(other));
            }
            overlaps
        });
        all
    }

    fn failure(&self, _: &Job) -> Option<Failure> {
        None
    }

    /// Whichever of the two was posted later has waited for nothing but the transfer.
    fn windows(&self, each: &mut dyn FnMut(Window)) {
        let first = Envelope {
            to: self.peer.address,
            ..Envelope::default()
        };
        let own = self
            .from
            .log
            .timed
            .range(first..)
            .take_while(|(it, _)| self.is_own(it));
        let mut all = Vec::new();
        for (sent, id) in own.filter(|_| self.leaves_host()) {
            for (size, windows) in self.from.timings(id) {
                all.extend(windows.iter().filter_map(|window| {
                    let end = self.from.node.time(window.end());
                    let [at_least, at_most] = self.receives(sent, size, end)?;
                    Some(Window {
                        end,
                        size,
                        is_read: false,
                        at_least: at_least.min(window.at_least()),
                        at_most: at_most.min(window.at_most()),
                        blames_path: true,
                    })
                }));
            }
        }
        all.sort_by_key(|it| (it.size, it.end));
        all.into_iter().for_each(each);
    }

    fn cohort(&self, rates: &RailRates<'a>) -> Option<Cohort<'a>> {
        let known = self
            .ports()
            .into_iter()
            .filter_map(|port| rates.get(&port?));
        self.leaves_host()
            .then_some(Cohort::Rate(known.min().copied()))
    }

    fn describe(&self, _: &Job, slow: &Slow) -> [String; 2] {
        let [own, usual] = [slow.picoseconds_a_byte, slow.usual].map(text::speed);
        let (from, to, size) = (self.from.node.host, self.to.node.host, slow.size >> 10);
        [
            format!("{from} to {to} over {}: messages of {size} KiB move at {own}, on comparable pairs at {usual}", self.way()),
            "both the sends and their receives take that long while they are polled, so neither rank is late".into(),
        ]
    }
}
