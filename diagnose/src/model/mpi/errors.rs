//! Names the error with which MPI has failed a call, or ended a rank.

use fabwrap_record::log::Status;

use crate::job::Member;
use crate::model::ending::SIGABRT;
use crate::model::standstill::is_poll;

pub struct ErrorClass {
    pub name: &'static str,
    /// In Open MPI, and in MPICH and those that derive from it.
    numbers: [i32; 2],
    pub advice: &'static str,
}

const fn class(name: &'static str, numbers: [i32; 2], advice: &'static str) -> ErrorClass {
    ErrorClass {
        name,
        numbers,
        advice,
    }
}

/// The classes for which there is advice. Others, such as `MPI_ERR_OTHER`, are too general.
const CLASSES: [ErrorClass; 20] = [
    class(
        "MPI_ERR_COUNT",
        [2, 2],
        "a count is negative: see whether it has overflowed an int",
    ),
    class(
        "MPI_ERR_TYPE",
        [3, 3],
        "the datatype is invalid, or was not committed",
    ),
    class(
        "MPI_ERR_TAG",
        [4, 4],
        "the tag is negative, or above MPI_TAG_UB, which differs between libraries and transports",
    ),
    class(
        "MPI_ERR_COMM",
        [5, 5],
        "the communicator is null or was freed, as for a rank that a split has left out",
    ),
    class(
        "MPI_ERR_RANK",
        [6, 6],
        "the communicator has no such rank: check the peer's number, and how many ranks were started",
    ),
    class(
        "MPI_ERR_REQUEST",
        [7, 19],
        "the request was never made, was freed, or is still active",
    ),
    class("MPI_ERR_ROOT", [8, 7], "the communicator has no such root"),
    class(
        "MPI_ERR_OP",
        [10, 9],
        "the operation is invalid, or not defined for that datatype",
    ),
    class(
        "MPI_ERR_TOPOLOGY",
        [11, 10],
        "the communicator has no such topology",
    ),
    class(
        "MPI_ERR_DIMS",
        [12, 11],
        "the grid does not fit the number of ranks",
    ),
    class("MPI_ERR_ARG", [13, 12], "check that call's arguments"),
    class(
        "MPI_ERR_TRUNCATE",
        [15, 14],
        "a message was longer than its receive: make the counts and types of both ends agree",
    ),
    class(
        "MPI_ERR_ACCESS",
        [20, 20],
        "check the permissions of the file and its folder",
    ),
    class(
        "MPI_ERR_IO",
        [35, 32],
        "check the file's system: its room, its locks, and that host's kernel log",
    ),
    class(
        "MPI_ERR_NO_MEM",
        [39, 34],
        "MPI could not get memory: ask for less, or raise the limits",
    ),
    class(
        "MPI_ERR_NO_SPACE",
        [41, 36],
        "make room on that file system, or write elsewhere",
    ),
    class(
        "MPI_ERR_NO_SUCH_FILE",
        [42, 37],
        "check that the path exists on every host",
    ),
    class(
        "MPI_ERR_QUOTA",
        [44, 39],
        "make room within your quota, or write elsewhere",
    ),
    class(
        "MPI_ERR_RMA_SYNC",
        [47, 50],
        "a one-sided call lies outside its epoch: check the fences and locks",
    ),
    class(
        "MPI_ERR_RMA_RANGE",
        [68, 55],
        "a one-sided call reaches beyond the target's window",
    ),
];

pub fn is_open_mpi(rank: &Member) -> bool {
    rank.libraries()
        .any(|it| it.product.as_deref() == Some("Open MPI"))
}

/// Of the error that a call had returned, or at which MPI ended the rank.
pub fn class_of(rank: &Member) -> Option<&'static ErrorClass> {
    let last = rank.process.last_calls.as_ref()?;
    // A poll stays current for a while after it has returned.
    let is_in_mpi = last
        .calls
        .current
        .iter()
        .any(|it| it.name.starts_with("MPI_") && !is_poll(it));
    let code = match (last.abort, &last.failed, rank.status()?) {
        (Some(abort), ..) if !abort.by_program => abort.code,
        // A crash does not follow from an error that was returned.
        (_, Some((name, code)), Status::Code(_) | Status::Signal(SIGABRT))
            if name.starts_with("MPI_") =>
        {
            *code
        }
        // MPICH does not go through the launcher for an error on part of the ranks.
        (None, _, Status::Code(code @ ..128)) if is_in_mpi && !is_open_mpi(rank) => code.into(),
        _ => return None,
    };
    rank.has_library("libmpi").then_some(())?;
    // MPICH keeps the class in the low seven bits of its error code.
    let (column, number) = if is_open_mpi(rank) {
        (0, code)
    } else {
        (1, code & 0x7f)
    };
    CLASSES.iter().find(|it| it.numbers[column] == number)
}
