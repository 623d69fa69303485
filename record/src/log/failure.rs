//! What is known of a process that has failed, beside its status.

use serde::{Deserialize, Serialize};

use super::{Calls, ProcessId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastCalls {
    pub process: ProcessId,
    /// With only the communicators of its current and last calls.
    pub calls: Calls,
    /// How many have returned.
    pub done: u64,
    pub abort: Option<Abort>,
    /// One of its last few calls that returned an error, and that code.
    pub failed: Option<(String, i32)>,
    /// MPI's communicators, files and windows that it had made and not freed.
    pub open: u32,
    /// Where a library's handler for SIGSEGV has run, if that is known.
    pub handler: Option<HandlerStack>,
}

/// It has asked the launcher to end the job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abort {
    pub code: i32,
    /// With `MPI_Abort`. Otherwise it was MPI itself, at a fatal error.
    pub by_program: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HandlerStack {
    /// The thread's own stack, which therefore had not overflowed.
    Own,
    Alternate,
    /// It was installed to run on the thread's own stack, and has not run.
    NotRun,
}

/// A file system that had next to no room for a process when it failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NoRoom {
    pub process: ProcessId,
    pub mount: String,
    /// It had a file there open for writing. Otherwise it is that of its working folder.
    pub is_written: bool,
    /// The limit is the user's quota, and not the file system's size.
    pub is_quota: bool,
    /// The figures count files, and not bytes.
    pub of_files: bool,
    pub limit: u64,
    pub free: u64,
}
