//! Where each rank's GPU is in its NCCL operations. Only `--nccl-events` shows that.

pub use fabwrap_record::log::Kernel;
use fabwrap_record::log::{EventTrust, KernelState, Operation, Time};

use crate::grouping::Grouping;
use crate::job::{Job, Member};
use crate::logs::KernelLog;

const PLUGIN: &str = "NCCL_PROFILER_PLUGIN";

impl<'a> Member<'a> {
    /// For a rank that made no progress then. `None` without events that can be trusted, and while
    /// the GPU may be in a collective that gives none.
    ///
    /// [`Kernel::Queued`] does not say why: the GPU may be in another communicator's kernel.
    pub fn kernel_at(&self, communicator_id: &str, at: Time) -> Option<Kernel> {
        Some(self.front_at(communicator_id, at)?.state)
    }

    /// The operation that runs or is next, as in `ncclAllReduce number 13`.
    pub fn operation_at(&self, communicator_id: &str, at: Time) -> Option<String> {
        let front = self.front_at(communicator_id, at)?;
        Some(match front.operation.as_ref()? {
            Operation::Collective(function, number) => format!("{function} number {number}"),
            Operation::Send(peer) => format!("ncclSend to its communicator's rank {peer}"),
            Operation::Receive(peer) => format!("ncclRecv from its communicator's rank {peer}"),
        })
    }

    /// Of all communicators whose state is certain, and of nameless ones that run an operation.
    pub fn kernels_at(&self, at: Time) -> &'a [KernelState] {
        self.timeline().at(at).map_or(&[], |span| span.kernels)
    }

    /// If it has events that can be trusted.
    pub fn kernel_times(&self) -> Option<&'a KernelLog> {
        let log = self.process.kernels.as_deref();
        log.filter(|it| it.whole.trust == EventTrust::Trusted)
    }

    fn front_at(&self, communicator_id: &str, at: Time) -> Option<&'a KernelState> {
        let mut fronts = self.kernels_at(at).iter();
        fronts.find(|it| it.communicator.as_deref() == Some(communicator_id))
    }
}

/// The ranks on which `--nccl-events` shows nothing, in words.
pub(super) fn gaps(job: &Job) -> impl Iterator<Item = String> {
    let ranks = job.ranks.iter();
    let ranks = ranks.filter_map(|rank| Some((why_unseen(rank)?, rank)));
    ranks.grouped().into_iter().map(|(why, ranks)| {
        let ranks = job.placed(ranks);
        format!("{ranks}: --nccl-events shows nothing, because {why}")
    })
}

fn why_unseen(rank: &Member) -> Option<&'static str> {
    Some(match rank.process.kernels.as_ref()?.whole.trust {
        EventTrust::Trusted => return None,
        EventTrust::NotLoaded if !rank.may_read(PLUGIN) => return None,
        EventTrust::NotLoaded if rank.setting(PLUGIN).is_some_and(|it| !it.is_empty()) => {
            "NCCL_PROFILER_PLUGIN is set"
        }
        EventTrust::NotLoaded => {
            "NCCL has not loaded the plugin; that needs a shared NCCL 2.27 or later, and a communicator"
        }
        EventTrust::OtherPlugin => "NCCL has another profiler plugin",
        EventTrust::Offered => "this NCCL does not take the plugin; that needs 2.27 or later",
        EventTrust::NoRoom => "there was no room for all communicators",
        EventTrust::SendToSelf => {
            "NCCL's events are wrong after a send to self, as in an all-to-all, and were switched off"
        }
        EventTrust::GroupedBroadcasts => {
            "NCCL's events are wrong after a group of broadcasts with different roots, and were switched off"
        }
        EventTrust::Graphs => "NCCL's events cannot be trusted with CUDA graphs",
        EventTrust::Unknown => "its events cannot be trusted",
    })
}
