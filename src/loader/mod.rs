//! How hooks get between a caller and the real function.
//!
//! A linked caller binds to the shim's export. NCCL and MVAPICH2 instead ask `dlvsym` or `dlsym`
//! for a function in a library that they opened, which ignores preloads, so those are hooked too.

#[macro_use]
mod hook;
#[macro_use]
mod trampoline;
mod dlsym;
mod route;
mod scope;
mod symbols;
mod weak;

pub use hook::Hook;
pub use route::{Route, padded};
pub use scope::Library;
pub use symbols::{next_definition, same_name, sibling_definition};
pub use trampoline::{Frame, REGISTERS, resolve_keeping_arguments};

pub fn on_load() {
    scope::note_start();
    weak::sweep();
}
