//! The exception that a Python rank has printed just before it ends. Its message is never recorded.

use serde::{Deserialize, Serialize};

use super::{Frame, ProcessId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Raised {
    pub process: ProcessId,
    /// Its class, as in `ValueError`.
    pub kind: String,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// It is how a communication library says that a peer is gone, or has not come in time.
    pub is_about_peer: bool,
}
