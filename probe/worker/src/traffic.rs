//! The two timed loops. They measure as `ib_write_bw` and `ib_write_lat` do.

use core::sync::atomic::Ordering::{Acquire, Release};

use crate::connection::{DEPTH, WORD};
use crate::orders::{Echo, Flow, SLOTS, Stream, Trips};
use crate::port::{COMPLETIONS, Port};

const FIRST_WINDOW: u64 = 8;
const FEWEST_TRIPS: usize = 5;
const MOST_TRIPS: usize = 1000;
/// In place of a trip's number, it tells the other end that no more will come.
const LAST: u32 = u32::MAX;

fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// How many messages may be outstanding. It grows with what has arrived, so that a fast link is
/// kept full and a slow one is not left with minutes of backlog.
fn window(completed: u64, connections: usize) -> u64 {
    let most = DEPTH.min((COMPLETIONS / connections) as u64);
    (completed / 8).max(FIRST_WINDOW).min(most)
}

pub fn stream(port: &mut Port, stream: &Stream) {
    let bytes = stream.bytes.min(port.message_bytes as u32);
    let chosen = port.connections.iter().filter(|it| it.is_chosen).count();
    let began = now();
    // Returns whether the connection has more to wait for.
    let fill = |port: &mut Port, slot: usize, elapsed: u64| loop {
        let connection = &port.connections[slot];
        let wants_more = connection.flow.posted < stream.messages && elapsed <= stream.duration;
        let has_room = connection.outstanding() < window(connection.flow.completed, chosen);
        if connection.has_failed() || !wants_more || !has_room {
            return !connection.has_failed() && connection.outstanding() > 0;
        }
        port.write(slot, port.source(), connection.target.sink, bytes);
    };

    let mut busy = 0;
    for slot in 0..SLOTS {
        if port.connections[slot].is_chosen {
            port.connections[slot].flow = Flow::default();
            busy += usize::from(fill(port, slot, 0));
        }
    }
    while busy > 0 && now() - began < stream.duration + stream.send_timeout {
        port.poll(|port, slot| {
            let elapsed = now() - began;
            port.connections[slot].flow.elapsed = elapsed;
            busy -= usize::from(!fill(port, slot, elapsed));
        });
    }

    let elapsed = now() - began;
    for slot in 0..SLOTS {
        let was_chosen = core::mem::take(&mut port.connections[slot].is_chosen);
        if was_chosen && abandon_if_stuck(port, slot) {
            port.connections[slot].flow.elapsed = elapsed;
        }
    }
}

/// What is still on its way would disturb the next test.
fn abandon_if_stuck(port: &mut Port, slot: usize) -> bool {
    let connection = &port.connections[slot];
    let is_stuck = connection.outstanding() > 0 || connection.has_failed();
    if is_stuck {
        port.destroy(slot);
    }
    is_stuck
}

pub fn echo(port: &mut Port, slot: usize, echo: &Echo) -> Trips {
    port.connections[slot].flow = Flow::default();
    let mut ping_pong = PingPong { port, slot, echo };
    let trips = if echo.leads {
        ping_pong.lead()
    } else {
        ping_pong.follow();
        Trips::default()
    };
    ping_pong.wait(|port| (port.connections[slot].outstanding() == 0).then_some(()));
    abandon_if_stuck(port, slot);
    trips
}

struct PingPong<'r, 'l> {
    port: &'r mut Port<'l>,
    slot: usize,
    echo: &'r Echo,
}

impl PingPong<'_, '_> {
    fn lead(&mut self) -> Trips {
        let mut times = [0; MOST_TRIPS];
        let mut count = 0;
        // The first trip also waits for the other end to begin, so it is not timed.
        let mut is_alive = self.trip(1);
        let began = now();
        let mut last = began;
        while is_alive && count < MOST_TRIPS {
            is_alive = self.trip(count as u32 + 2);
            let time = now();
            times[count] = time - last;
            (count, last) = (count + usize::from(is_alive), time);
            let grace = if count < FEWEST_TRIPS {
                self.echo.send_timeout
            } else {
                0
            };
            if time - began >= self.echo.duration + grace {
                break;
            }
        }
        self.say(LAST);
        let times = &mut times[..count];
        times.sort_unstable();
        Trips {
            count: count as u32,
            least: times.first().copied().unwrap_or(0),
            median: times.get(count / 2).copied().unwrap_or(0),
        }
    }

    fn trip(&mut self, number: u32) -> bool {
        self.say(number);
        self.hear(number - 1) == Some(number)
    }

    fn follow(&mut self) {
        let mut last = 0;
        while let Some(number) = self.hear(last).filter(|&number| number != LAST) {
            self.say(number);
            last = number;
        }
    }

    fn say(&mut self, number: u32) {
        let slot = self.slot;
        self.wait(|port| (port.connections[slot].outstanding() < DEPTH).then_some(()));
        let outbox = self.port.outbox(slot);
        outbox.store(u64::from(self.echo.tag) << 32 | u64::from(number), Release);
        let (from, to) = (outbox.as_ptr(), self.port.connections[slot].target.mailbox);
        self.port.write(slot, from as u64, to, WORD);
    }

    /// The next number of this test that arrives.
    fn hear(&mut self, last: u32) -> Option<u32> {
        let (slot, tag) = (self.slot, self.echo.tag);
        self.wait(|port| {
            let word = port.mailbox(slot).load(Acquire);
            ((word >> 32) as u32 == tag && word as u32 > last).then_some(word as u32)
        })
    }

    fn wait<T>(&mut self, ready: impl Fn(&Port) -> Option<T>) -> Option<T> {
        let mut deadline = None;
        loop {
            // The clock is read seldom, to keep it out of a short trip's time.
            for _ in 0..64 {
                if let Some(found) = ready(self.port) {
                    return Some(found);
                }
                if self.port.connections[self.slot].outstanding() > 0 {
                    self.port.poll(|_, _| {});
                }
            }
            let time = now();
            let is_late = time > *deadline.get_or_insert(time + self.echo.send_timeout);
            if is_late || self.port.connections[self.slot].has_failed() {
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_window_overflows_a_queue() {
        for connections in 1..=SLOTS {
            for completed in [0, 100, u64::MAX] {
                let window = window(completed, connections);
                assert!((FIRST_WINDOW..=DEPTH).contains(&window));
                assert!(window as usize * connections <= COMPLETIONS);
            }
        }
    }
}
