//! The two MPI ABIs, and the few questions that the shim asks of the library. All are local.

use core::ffi::{CStr, c_int};
use core::mem::transmute;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use crate::loader::Object;

/// A communicator, group or request. MPICH's are zero-extended.
pub type Handle = usize;

#[derive(Clone, Copy)]
enum Query {
    CommSize,
    CommRank,
    CommGroup,
    GroupTranslateRanks,
    GroupFree,
    Initialized,
    TypeSize,
    /// This and the rest are Open MPI's alone.
    CommF2c,
    RequestF2c,
    TypeF2c,
    /// A variable: the request that stands for every send that completed immediately.
    EmptyRequest,
}

const SYMBOLS: [&CStr; 11] = [
    c"PMPI_Comm_size",
    c"PMPI_Comm_rank",
    c"PMPI_Comm_group",
    c"PMPI_Group_translate_ranks",
    c"PMPI_Group_free",
    c"PMPI_Initialized",
    c"PMPI_Type_size",
    c"PMPI_Comm_f2c",
    c"PMPI_Request_f2c",
    c"PMPI_Type_f2c",
    c"ompi_request_empty",
];

static ADDRESSES: [AtomicUsize; SYMBOLS.len()] = [const { AtomicUsize::new(0) }; SYMBOLS.len()];
static IS_OPEN_MPI: AtomicBool = AtomicBool::new(false);
static OPEN_MPI_NULL_REQUEST: AtomicUsize = AtomicUsize::new(0);
static OPEN_MPI_NULL_TYPE: AtomicUsize = AtomicUsize::new(0);

/// Succeeds if `library` is the process's one watched MPI. A profiling tool in front of it is refused,
/// and the tool's own calls of MPI are watched instead.
pub fn adopt(library: &Object) -> Option<()> {
    // The `mpi.h` of each ABI refers to one of these symbols, so every library of that ABI has it. Builds for
    // the standard ABI of MPI 5 may have it too.
    let open_mpi = library.find(c"ompi_mpi_comm_world").is_some();
    let known = open_mpi || library.find(c"MPIR_Dup_fn").is_some();
    let needed = if open_mpi {
        Query::EmptyRequest
    } else {
        Query::CommF2c
    };
    let found = SYMBOLS.map(|name| library.find(name).unwrap_or(0));
    let complete = found.iter().take(needed as usize).all(|&it| it != 0);
    if !known || !complete || library.file_name().starts_with(b"libmpi_abi") {
        return None;
    }

    let ([identity, ..], [first, ..]) = (found, &ADDRESSES);
    let taken = first.compare_exchange(0, identity, AcqRel, Acquire).err();
    taken.is_none_or(|it| it == identity).then(|| {
        IS_OPEN_MPI.store(open_mpi, Relaxed);
        for (cell, address) in ADDRESSES.iter().zip(found) {
            cell.store(address, Relaxed);
        }
    })
}

#[inline(always)]
fn address(query: Query) -> usize {
    let cell = ADDRESSES.get(query as usize);
    cell.map_or(0, |cell| cell.load(Relaxed))
}

/// # Safety
/// The adopted library must have the function, and the arguments must be valid for it.
unsafe fn call(query: Query, [a, b, c, d, e]: [usize; 5]) -> usize {
    type Real = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;
    // SAFETY: up to the caller. Spare arguments in registers do no harm.
    unsafe { transmute::<usize, Real>(address(query))(a, b, c, d, e) }
}

/// # Safety
/// As for [`call`], with a function that takes a handle and fills in an integer or a handle.
unsafe fn ask(query: Query, about: Handle) -> Option<usize> {
    let mut answer = 0usize;
    // SAFETY: up to the caller.
    let result = unsafe { call(query, [about, &raw mut answer as usize, 0, 0, 0]) };
    (result as c_int == 0).then_some(answer)
}

/// Means something only within a watched MPI call, when a library has been adopted.
#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    Mpich,
    OpenMpi,
}

pub struct Predefined {
    pub world: Handle,
    pub alone: Handle,
    pub null: Handle,
}

impl Abi {
    #[inline(always)]
    pub fn current() -> Self {
        match IS_OPEN_MPI.load(Relaxed) {
            true => Self::OpenMpi,
            false => Self::Mpich,
        }
    }

    /// The upper half of a word that carries an `int` is undefined.
    #[inline(always)]
    pub fn handle(self, word: usize) -> Handle {
        match self {
            Self::Mpich => word as u32 as usize,
            Self::OpenMpi => word,
        }
    }

    /// # Safety
    /// `array` must hold more than `position` handles.
    #[inline(always)]
    pub unsafe fn handle_in(self, array: usize, position: usize) -> Handle {
        // SAFETY: up to the caller.
        unsafe {
            match self {
                Self::Mpich => (array as *const u32).add(position).read_unaligned() as usize,
                Self::OpenMpi => (array as *const usize).add(position).read_unaligned(),
            }
        }
    }

    #[inline(always)]
    pub fn any_source(self) -> i32 {
        match self {
            Self::Mpich => -2,
            Self::OpenMpi => -1,
        }
    }

    #[inline(always)]
    pub fn exclusive_lock(self) -> i32 {
        match self {
            Self::Mpich => 234,
            Self::OpenMpi => 1,
        }
    }

    #[inline(always)]
    pub fn null_request(self) -> Handle {
        match self {
            Self::Mpich => 0x2c00_0000,
            Self::OpenMpi => OPEN_MPI_NULL_REQUEST.load(Relaxed),
        }
    }

    /// Whether this is a handle that many requests share, all of them complete from the start.
    #[inline(always)]
    pub fn is_shared_request(self, request: Handle) -> bool {
        match self {
            Self::Mpich => request >> 30 == 1,
            Self::OpenMpi => request == address(Query::EmptyRequest),
        }
    }

    /// `None` for what the library would refuse as no type, so that the program's own call gets that error.
    ///
    /// # Safety
    /// MPI must be running, and a call be about to use `word` as a type.
    #[inline(always)]
    pub unsafe fn type_size(self, word: usize) -> Option<u32> {
        let handle = self.handle(word);
        let is_type = match self {
            Self::Mpich => handle >> 26 & 0xf == 3 && handle >> 30 != 0,
            Self::OpenMpi => handle != 0 && handle != OPEN_MPI_NULL_TYPE.load(Relaxed),
        };
        is_type.then_some(())?;
        // SAFETY: up to the caller. A size beyond an `int` is given as negative.
        u32::try_from(unsafe { ask(Query::TypeSize, handle) }? as c_int).ok()
    }

    /// False if the `MPI_Init` that returned was a stub's, in front of the adopted library.
    pub fn confirm_start(self) -> bool {
        let mut started: c_int = 0;
        // SAFETY: the first may be called at any time, and the second once MPI has started.
        unsafe {
            call(Query::Initialized, [&raw mut started as usize, 0, 0, 0, 0]);
            if started != 0 && self == Self::OpenMpi {
                OPEN_MPI_NULL_REQUEST.store(call(Query::RequestF2c, [0; 5]), Relaxed);
                OPEN_MPI_NULL_TYPE.store(call(Query::TypeF2c, [0; 5]), Relaxed);
            }
        }
        started != 0
    }

    /// # Safety
    /// MPI must be running.
    pub unsafe fn predefined(self) -> Predefined {
        // The program may have its own copies of Open MPI's objects, so their symbols will not do.
        let [world, alone, null] = match self {
            Self::Mpich => [0x4400_0000, 0x4400_0001, 0x0400_0000],
            // SAFETY: up to the caller. The numbers are those of Open MPI's `mpif.h`.
            Self::OpenMpi => [0, 1, 2].map(|it| unsafe { call(Query::CommF2c, [it, 0, 0, 0, 0]) }),
        };
        Predefined { world, alone, null }
    }
}

/// # Safety
/// `comm` must be a valid communicator.
pub unsafe fn size_and_rank(comm: Handle) -> Option<(u32, u32)> {
    // SAFETY: up to the caller.
    let [size, rank] = [Query::CommSize, Query::CommRank].map(|it| unsafe { ask(it, comm) });
    Some((size? as u32, rank? as u32))
}

/// Gives `each` the world ranks of `comm`'s first `count` members, in order.
///
/// # Safety
/// Both must be valid communicators, and `comm` must have that many members.
pub unsafe fn world_ranks(
    comm: Handle,
    world: Handle,
    count: u32,
    mut each: impl FnMut(u32, u32),
) -> Option<()> {
    const BATCH: usize = 64;
    let translate = |from, to, start: u32| {
        let length = BATCH.min((count - start) as usize);
        let ranks: [u32; BATCH] = core::array::from_fn(|at| start + at as u32);
        let mut found = [0; BATCH];
        let (asked, answers) = (ranks.as_ptr() as usize, found.as_mut_ptr() as usize);
        // SAFETY: both groups are live, and both arrays have room for `length` ranks.
        let result = unsafe {
            call(
                Query::GroupTranslateRanks,
                [from, length, asked, to, answers],
            )
        };
        (result as c_int == 0).then_some(ranks.into_iter().zip(found).take(length))
    };
    // SAFETY: up to the caller.
    let groups = [comm, world].map(|it| unsafe { ask(Query::CommGroup, it) });
    let outcome = (0..count).step_by(BATCH).try_for_each(|start| {
        let [from, to] = groups;
        translate(from?, to?, start)?.for_each(|(rank, in_world)| each(rank, in_world));
        Some(())
    });
    for mut group in groups.into_iter().flatten() {
        // SAFETY: the reference to the group is the shim's own.
        unsafe { call(Query::GroupFree, [&raw mut group as usize, 0, 0, 0, 0]) };
    }
    outcome
}
