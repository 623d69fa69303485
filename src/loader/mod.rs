//! How hooks get between a caller and the real function.
//!
//! A linked caller binds to the shim's export. NCCL and MVAPICH2 instead ask `dlvsym` or `dlsym`
//! for a function in a library that they opened, which ignores preloads, so those are hooked too.

#[macro_use]
mod hook;
mod dlsym;
mod symbols;

pub use hook::Hook;
pub use symbols::{next_definition, sibling_definition};
