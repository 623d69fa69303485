//! What the rules read: what each rank is doing, what moves on each link, and what was not seen.
//! Each source of observations is converted to these once.

pub mod attached;
pub mod coverage;
pub mod ending;
pub mod idleness;
pub mod kernels;
pub mod launch;
pub mod link;
pub(crate) mod mpi;
pub(crate) mod nccl;
pub(crate) mod rails;
pub(crate) mod retransmits;
mod scope;
pub(crate) mod standstill;
pub mod time;
pub mod timeline;
pub(crate) mod wait_graph;

use crate::job::Job;
use crate::job::dumps::{Dump, dumps};
use crate::job::ports::{UsedPort, used_ports};

pub use coverage::Signal;
pub use link::{Link, LinkState, Via};
pub(crate) use scope::Scope;
pub use timeline::{Activity, Span, Timeline};

pub struct Model<'a> {
    pub job: &'a Job<'a>,
    /// By step, and within that by transport.
    pub links: Vec<Link<'a>>,
    pub ports: Vec<UsedPort<'a>>,
    /// Oldest first.
    pub dumps: Vec<Dump<'a>>,
}

impl<'a> Model<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        let ports = used_ports(job);
        Self {
            job,
            links: link::links(job, &ports),
            ports,
            dumps: dumps(job),
        }
    }

    /// The links of one step and one transport at a time.
    pub(crate) fn networks(&self) -> impl Iterator<Item = &[Link<'a>]> {
        self.links.chunk_by(Link::is_in_network_of)
    }
}
