//! The trait that each source of facts implements for the agent's loop.

use std::time::Duration;

use fabwrap_record::log::{NodeDump, ProcessId, Request};

use crate::context::Context;
use crate::process::{Processes, Watched};

/// How often [`Collector::sample`] is called.
pub const TICK: Duration = Duration::from_millis(250);

/// A gap between ticks this long means that the agent itself was stopped.
pub const PAUSE: Duration = Duration::from_secs(3);

/// All methods run on the loop's thread while ranks may wait for it, so a read that can block
/// belongs on a [`fabwrap_node::worker::Worker`]. The agent may be killed at any moment, so a
/// collector logs what it finds at once, and charges lines that recur to a [`crate::budget::Budget`].
/// Running totals go to [`Context::unlogged`], which the loop logs.
pub trait Collector {
    /// Each tick. A costly source keeps a slower schedule of its own.
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context);

    /// Between ticks, at [`Context::glance_at`]. It may read shared memory, and no more.
    fn glance(&mut self, _processes: &Processes, _cx: &mut Context) {}

    fn follow(&mut self, _stage: Stage, _process: &mut Watched, _cx: &mut Context) {}

    fn handle(&mut self, _event: &mut Event, _processes: &mut Processes, _cx: &mut Context) {}

    /// Whether it sees a stall that is worth a dump, if no wrapper decides that.
    fn sees_stall(&self) -> bool {
        false
    }

    /// Whether it awaits a result that is worth holding an exiting rank for.
    fn has_pending_work(&self) -> bool {
        false
    }
}

/// A step in the life of one process.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// It is new, runs another program, or has begun to communicate. It waits meanwhile.
    Registered,
    /// Its MPI or NCCL library has started. Its record is logged again after this.
    LibraryUp,
    /// It is about to end of a signal, and waits meanwhile.
    Crashing,
    /// Its shared memory is about to be dropped, since it exits or has registered again.
    LastRead,
    /// Its exit is logged next. If it was killed, the agent has milliseconds left.
    Exiting,
    /// Its exit is logged, and what is kept about it can go.
    Exited,
}

pub enum Event<'a> {
    /// The process waits, and then closes its sockets.
    Closing(ProcessId),
    /// From the wrapper, of a kind that the loop does not serve itself.
    Request(&'a Request),
    /// The log should be current, and the dump complete but for its stacks.
    Dump(&'a mut NodeDump),
    /// The loop is about to sleep. It is the time to log what a worker has found.
    Flush,
}
