mod results;
pub use fabwrap_record::log::Frame;
pub use results::{Options, ProcessStacks, Thread};
