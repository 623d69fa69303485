//! Records the MPI, NCCL, Gloo or CUDA call that each thread is in.
//!
//! [`list`] names the functions and [`observe`] is the body that they share.

#[macro_use]
mod function;
pub mod aborts;
mod communicators;
mod description;
mod gloo;
mod gpu;
mod history;
mod identity;
mod list;
mod moment;
mod mpi;
mod nccl;
mod observe;
mod requests;
mod threads;
mod trail;

pub use communicators::Communicator;
pub use list::HOOKS;
pub use mpi::adopt as adopt_mpi;

/// What a process needs to make sense of its own handles.
pub struct Lookups {
    communicators: communicators::Lookup,
    create_group_counts: identity::CreateGroupCounts,
    requests: requests::Lookup,
}
