//! What fabwrap's tests, benchmarks and examples share.

#[cfg(feature = "reports")]
pub mod browser;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod gpu;
#[cfg(feature = "jobs")]
pub mod jobs;
pub mod needs;
#[cfg(feature = "pages")]
pub mod pages;
pub mod paths;
pub mod process;
#[cfg(feature = "reports")]
pub mod report;
mod sandbox;
#[cfg(feature = "reports")]
pub mod schema;
pub mod torch;
pub mod wait;

pub use sandbox::{Running, Sandbox, tree};
