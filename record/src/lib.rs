//! The formats in which fabwrap's parts exchange data.
//!
//! From shim to agent go [`handshake`] messages and [`shared`] memory. Both ends come from one
//! build, so these may change freely. The job folder ([`log`]) is kept by users and is versioned.
#![cfg_attr(not(any(feature = "log", test)), no_std)]

#[cfg(feature = "log")]
pub mod call_watch;
pub mod container;
pub mod handshake;
#[cfg(feature = "log")]
pub mod host_list;
pub mod launch;
#[cfg(feature = "log")]
pub mod launch_config;
#[cfg(feature = "log")]
pub mod log;
pub mod numbering;
#[cfg(feature = "log")]
pub mod preload;
#[cfg(feature = "log")]
pub mod secrets;
pub mod settings;
pub mod shared;
pub mod srun;
