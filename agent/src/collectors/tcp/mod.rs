//! Follows the ranks' TCP sockets. Which of them lead to other ranks is decided when the logs are joined.

mod channels;
mod diag;
mod network;
mod tracked;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use fabwrap_node::{clock, netlink};
use fabwrap_record::log::*;
use nix::errno::Errno;
use nix::sys::socket::SockProtocol;

use crate::budget::Budget;
use crate::collector::{Collector, Event, Stage, TICK};
use crate::context::Context;
use crate::process::{Processes, Watched};
use channels::Channels;
use diag::Reading;
use tracked::Tracked;

/// Sockets come and go while a process starts, so for this long they are read on every tick.
const START: Duration = Duration::from_secs(3);
const BUSY_GAP: Duration = Duration::from_secs(1);
const IDLE_GAP: Duration = Duration::from_secs(2);
const COUNT_EVERY: Duration = Duration::from_secs(3);
/// Bytes a second that count as progress. Heartbeats and monitors go on while a job hangs.
const PROGRESS: f64 = 16_384.0;

pub struct Tcp {
    /// Absent once the log says that the kernel has refused.
    netlink: Option<Result<netlink::Socket, Errno>>,
    /// By cookie.
    tracked: BTreeMap<u64, Tracked>,
    /// Cookies of this user's sockets that belong to no rank.
    foreign: HashSet<u64>,
    sockets_seen: u32,
    /// Local addresses seen so far. A new one has the interfaces read again.
    addresses: BTreeSet<IpAddr>,
    network: Option<Network>,
    access_logged: BTreeSet<ProcessId>,
    has_left_out: bool,
    registered_at: Time,
    sampled_at: Time,
    counted_at: Time,
    is_busy: bool,
    /// There has been a sample since the latest messages arrived.
    is_fresh: bool,
    /// Microseconds of CPU time: a sample walks a table that grows with the host's memory.
    time_budget: Budget,
    /// A second such budget for ranks that hang, since the first may have been spent while they ran.
    hang_budget: Budget,
    /// These four are bytes of log: for any socket, for sockets that matter, for counts and for stalls.
    socket_budget: Budget,
    reserve: Budget,
    counts_budget: Budget,
    stall_budget: Budget,
    channels: Channels,
}

fn log(cx: &mut Context, event: TcpEvent) -> usize {
    cx.log(NodeEvent::Tcp(event))
}

impl Collector for Tcp {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        let now = cx.now;
        let gap = match () {
            _ if now < self.registered_at + START => TICK,
            _ if self.is_busy => BUSY_GAP,
            _ => IDLE_GAP,
        };
        if now + TICK / 2 < self.sampled_at + gap {
            return;
        }
        let may_hang = self.is_busy && processes.values().any(|it| it.quiet_for(now) >= BUSY_GAP);
        if self.time_budget.allows(now) {
            let spent = self.update(processes, cx);
            self.time_budget.spend(spent);
        } else if may_hang && self.hang_budget.allows(now) {
            let spent = self.update(processes, cx);
            self.hang_budget.spend(spent);
        } else {
            return;
        }
        if now >= self.counted_at + COUNT_EVERY && self.counts_budget.allows(now) {
            self.counted_at = now;
            let size = self.log_counts(|_| true, false, cx);
            self.counts_budget.spend(size);
        }
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        match stage {
            Stage::Registered => {
                self.registered_at = cx.now;
                self.foreign.clear();
            }
            // Its exit says that its sockets are closed.
            Stage::Exited => self.tracked.retain(|_, it| it.socket.process != process.id),
            _ => {}
        }
    }

    fn handle(&mut self, event: &mut Event, processes: &mut Processes, cx: &mut Context) {
        match event {
            Event::Closing(process) => self.read_now(Some(*process), processes, cx),
            Event::Dump(_) => self.read_now(None, processes, cx),
            Event::Flush => self.is_fresh = false,
            _ => {}
        }
    }

    fn sees_stall(&self) -> bool {
        self.tracked.values().any(Tracked::is_stalled)
    }
}

impl Tcp {
    pub fn new(now: Time) -> Self {
        let socket = netlink::Socket::open(SockProtocol::NetlinkSockDiag);
        Self {
            netlink: Some(socket),
            tracked: BTreeMap::new(),
            foreign: HashSet::new(),
            sockets_seen: 0,
            addresses: BTreeSet::new(),
            network: None,
            access_logged: BTreeSet::new(),
            has_left_out: false,
            registered_at: now,
            sampled_at: now,
            counted_at: now,
            is_busy: false,
            is_fresh: false,
            time_budget: Budget::new(1_000_000, 1000),
            hang_budget: Budget::new(1_000_000, 1000),
            socket_budget: Budget::of(allowance::TCP_SOCKETS),
            reserve: Budget::of(allowance::TCP_RESERVE),
            counts_budget: Budget::of(allowance::TCP_COUNTS),
            stall_budget: Budget::of(allowance::TCP_STALLS),
            channels: Channels::new(),
        }
    }

    /// Exact counts of one process or of all.
    fn read_now(&mut self, only: Option<ProcessId>, processes: &mut Processes, cx: &mut Context) {
        if !self.is_fresh {
            self.update(processes, cx);
        }
        let is_wanted = |it: &Tracked| only.is_none_or(|only| it.socket.process == only);
        self.log_counts(is_wanted, true, cx);
    }

    /// Returns the microseconds of CPU time that it took.
    fn update(&mut self, processes: &mut Processes, cx: &mut Context) -> usize {
        let meter = clock::CpuMeter::start();
        let Some(readings) = self.read(processes, cx) else {
            return 0;
        };
        self.adopt(&readings, processes, cx.now);

        let mut moved = BTreeMap::<ProcessId, u64>::new();
        self.tracked.values_mut().for_each(|it| it.missed += 1);
        for reading in &readings {
            if let Some(it) = self.tracked.get_mut(&reading.cookie) {
                *moved.entry(it.socket.process).or_default() += it.update(reading, cx.now);
            }
        }
        let enough = PROGRESS * cx.now.since(self.sampled_at).max(TICK).as_secs_f64();
        moved.retain(|_, bytes| *bytes as f64 >= enough);
        for process in processes
            .values_mut()
            .filter(|it| moved.contains_key(&it.id))
        {
            process.note_progress(cx);
        }
        self.is_busy = !moved.is_empty() || self.tracked.values().any(Tracked::is_waiting);
        (self.sampled_at, self.is_fresh) = (cx.now, true);

        self.log_sockets(cx);
        self.log_blockages(cx);
        self.channels.log(&mut self.tracked, processes, cx);
        self.log_access(processes, cx);
        self.log_closed(cx);
        meter.spent().as_micros() as usize
    }

    /// The sockets of the job's user, and those that are known.
    fn read(&mut self, processes: &Processes, cx: &mut Context) -> Option<Vec<Reading>> {
        // Root may have attached to another user's job.
        let attached = processes.values().find(|it| it.record.is_attached);
        let user = attached.and_then(|it| fabwrap_node::processes::user(it.pid));
        let user = user.unwrap_or_else(|| nix::unistd::geteuid().as_raw());
        let mut readings = Vec::new();
        let socket = self.netlink.as_ref()?.as_ref().map_err(|errno| *errno);
        let outcome = socket.and_then(|socket| {
            diag::read(socket, |it| {
                if (it.user == user && it.inode != 0) || self.tracked.contains_key(&it.cookie) {
                    readings.push(it);
                }
            })
        });
        if let Err(Errno::ENOBUFS | Errno::ENOMEM) = outcome {
            // That passes. The old socket may still hold a part of the answer.
            self.netlink = Some(netlink::Socket::open(SockProtocol::NetlinkSockDiag));
        } else if let Err(errno) = outcome {
            self.netlink = None;
            let words = format!(
                "TCP connections, since the kernel gives no socket diagnostics ({}; is tcp_diag loaded?)",
                errno.desc()
            );
            cx.log(NodeEvent::Unobserved(words));
        }
        outcome.is_ok().then_some(readings)
    }

    /// Finds the owners of new sockets. The processes' descriptors are listed only if there is a new one.
    fn adopt(&mut self, readings: &[Reading], processes: &Processes, now: Time) {
        let known = std::mem::take(&mut self.foreign);
        let mut owners = None;
        for reading in readings {
            if self.tracked.contains_key(&reading.cookie) {
                continue;
            }
            let owner = (!known.contains(&reading.cookie)).then(|| {
                let all = owners.get_or_insert_with(|| network::owners(processes));
                all.get(&reading.inode).copied()
            });
            if let Some(owner) = owner.flatten() {
                self.sockets_seen = self.sockets_seen.wrapping_add(1);
                let new = Tracked::new(SocketId(self.sockets_seen), owner, reading, now);
                self.tracked.insert(reading.cookie, new);
            } else {
                self.foreign.insert(reading.cookie);
            }
        }
    }

    fn log_sockets(&mut self, cx: &mut Context) {
        let has_changed = |it: &&mut Tracked| it.logged_state != Some(it.socket.state);
        for it in self.tracked.values_mut().filter(has_changed) {
            let budget = if self.socket_budget.allows(cx.now) {
                &mut self.socket_budget
            } else if it.logged_state == Some(SocketState::Connecting)
                || (it.matters() && self.reserve.allows(cx.now))
            {
                &mut self.reserve
            } else {
                if !std::mem::replace(&mut self.has_left_out, true) {
                    let words = "some TCP connections were not recorded, to limit the log's size";
                    cx.log(NodeEvent::Unobserved(words.into()));
                }
                continue;
            };
            if self.addresses.insert(it.socket.local.ip()) {
                let network = network::read();
                if self.network.as_ref() != Some(&network) {
                    log(cx, TcpEvent::Network(network.clone()));
                    self.network = Some(network);
                }
            }
            budget.spend(log(cx, TcpEvent::Socket(it.socket)));
            it.logged_state = Some(it.socket.state);
        }
    }

    fn log_blockages(&mut self, cx: &mut Context) {
        for it in self.tracked.values_mut() {
            // Receivers that are often late must not use up the room for a real stall.
            let mut budget = &mut self.counts_budget;
            let event = it.take_blockage(cx.thresholds.stall, |why| {
                if why == Blocked::Unanswered {
                    budget = &mut self.stall_budget;
                }
                budget.allows(cx.now)
            });
            if let Some(event) = event {
                budget.spend(log(cx, event));
            }
        }
    }

    fn log_access(&mut self, processes: &Processes, cx: &mut Context) {
        let busy = self.tracked.values().filter(|it| it.carries_data());
        let users: BTreeSet<_> = busy.map(|it| it.socket.process).collect();
        for process in processes.values().filter(|it| it.record.communicates) {
            if users.contains(&process.id) && self.access_logged.insert(process.id) {
                log(cx, TcpEvent::Access(network::rdma_access(process)));
            }
        }
    }

    /// The kernel may skip a socket once while others come and go.
    fn log_closed(&mut self, cx: &mut Context) {
        let is_gone = |it: &Tracked| it.missed >= 2;
        let logged = self.tracked.values().filter(|it| it.logged_state.is_some());
        let closed: Vec<_> = logged
            .filter(|it| is_gone(it))
            .map(|it| (it.socket.id, it.last_seen))
            .collect();
        if !closed.is_empty() {
            let size = self.log_counts(is_gone, true, cx) + log(cx, TcpEvent::Closed(closed));
            self.socket_budget.spend(size);
        }
        self.tracked.retain(|_, it| !is_gone(it));
    }

    /// Returns the line's size.
    fn log_counts(
        &mut self,
        is_wanted: impl Fn(&Tracked) -> bool,
        exact: bool,
        cx: &mut Context,
    ) -> usize {
        let wanted = self.tracked.values_mut().filter(|it| is_wanted(it));
        let counts: Vec<_> = wanted.filter_map(|it| it.take_counts(exact)).collect();
        match counts.is_empty() {
            true => 0,
            false => log(cx, TcpEvent::Counts(counts)),
        }
    }
}
