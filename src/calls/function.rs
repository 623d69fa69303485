//! How a watched function is declared.

use fabwrap_record::shared::calls::Kind;

use crate::loader::{Frame, REGISTERS};

/// What a parameter means. Those that are not looked at are `_` in the list.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Other,
    Comm,
    /// Where a communicator is that the call frees.
    OldComm,
    /// Where the call leaves a communicator, or with `Count` several.
    NewComm,
    /// As the three above, which also stand for windows. A file's handle is a pointer in every MPI.
    File,
    OldFile,
    NewFile,
    To,
    From,
    Tag,
    /// Of a call that also receives.
    SendTag,
    /// Where the call leaves a request.
    NewRequest,
    /// Where the requests are that the call may complete: `Count` of them, or else one.
    Requests,
    Count,
    /// Where a poll leaves a number above zero if it has found something.
    Found,
    Size,
    Rank,
    Color,
    LockType,
    /// Of an abort.
    Code,
    /// Of a send or a collective: how many elements of which type, and the stream that it runs on.
    Elements,
    Type,
    /// At the root, these replace `Elements` and `Type`.
    RootElements,
    RootType,
    Root,
    Stream,
    /// The options of a Gloo collective, which begin with the address of its context.
    Options,
    /// Those of an all-reduce, which also have the number of elements.
    SizedOptions,
    /// Of PyTorch's `PrefixStore`: itself, its prefix, and the store that it wraps.
    NewStore,
    Prefix,
    InnerStore,
    /// NCCL's 128-byte id, by value.
    UniqueId,
    /// Where the first of several such ids is.
    UniqueIds,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Send,
    Receive,
    /// Sends and receives.
    Exchange,
    /// Looks for a message, and leaves it there.
    Peek,
    /// Makes a persistent request.
    Prepare,
    /// Starts persistent requests.
    Restart,
    /// May block, for all of its requests if it has any.
    Wait,
    WaitForAny,
    Collective,
    /// A collective that makes a communicator with the same members in the same order.
    Duplicate,
    /// A collective that gives each member at most one communicator, of some of the members.
    Split,
    /// Makes a communicator, and only its members call it.
    CreateGroup,
    /// Makes a communicator that cannot be identified.
    Connect,
    Free,
    /// A collective that frees a file or a window.
    Close,
    Lock,
    Unlock,
    /// Ends the job.
    Quit,
    /// Frees a communicator without waiting for its work.
    Abort,
    /// Launches a CUDA graph.
    Replay,
    /// Names the communicator that is made next.
    Name,
    /// Takes the exception in which the thread's collective has ended.
    Fail,
    Start,
    Finish,
    OpenGroup,
    CloseGroup,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Mpi,
    Nccl,
    Cuda,
    Gloo,
    /// The libraries by which MPI talks to its launcher.
    Pmi,
}

/// Known at compile time, so each hook keeps only the code for its own roles.
#[derive(Clone, Copy)]
pub struct Function {
    pub number: u8,
    pub family: Family,
    pub action: Action,
    /// By role, one more than its position among the argument words; zero if no parameter has it.
    positions: [u8; Role::UniqueIds as usize + 1],
    pub words: usize,
}

impl Function {
    /// x86-64 copies a large structure to the stack, past the registers. AArch64 passes a pointer.
    pub const ID_ON_STACK: bool = cfg!(target_arch = "x86_64");

    #[allow(clippy::indexing_slicing, reason = "runs at compile time")]
    pub const fn new(number: u8, family: Family, action: Action, roles: &[Role]) -> Self {
        let mut positions = [0; Role::UniqueIds as usize + 1];
        let (mut at, mut next, mut words) = (0, 0, roles.len());
        while at < roles.len() {
            if matches!(roles[at], Role::UniqueId) && Self::ID_ON_STACK {
                positions[Role::UniqueId as usize] = REGISTERS as u8 + 1;
                words = REGISTERS + 16;
            } else {
                next += 1;
                positions[roles[at] as usize] = next;
            }
            at += 1;
        }
        Self {
            number,
            family,
            action,
            positions,
            words,
        }
    }

    #[inline(always)]
    pub fn frees(&self) -> bool {
        matches!(self.action, Action::Free | Action::Close | Action::Abort)
    }

    #[inline(always)]
    pub fn kind(&self) -> Kind {
        match self.action {
            Action::Send => Kind::Send,
            Action::Receive | Action::Peek => Kind::Receive,
            Action::Collective
            | Action::Duplicate
            | Action::Split
            | Action::Connect
            | Action::Close => Kind::Collective,
            Action::Start | Action::Finish => Kind::SetUp,
            _ => Kind::Wait,
        }
    }
}

/// One call's arguments, by role.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub function: &'static Function,
    pub frame: Frame,
}

impl Arguments {
    #[inline(always)]
    pub fn position(self, role: Role) -> Option<usize> {
        usize::from(*self.function.positions.get(role as usize)?).checked_sub(1)
    }

    #[inline(always)]
    pub fn word(self, role: Role) -> Option<usize> {
        // SAFETY: the function has a parameter at that position.
        Some(unsafe { self.frame.word(self.position(role)?) })
    }

    #[inline(always)]
    pub fn int(self, role: Role) -> Option<i32> {
        Some(self.word(role)? as i32)
    }

    /// NCCL drops one without elements, so a rank may leave that out.
    #[inline(always)]
    pub fn is_collective(self) -> bool {
        let is_dropped =
            self.function.family == Family::Nccl && self.word(Role::Elements) == Some(0);
        self.function.kind() == Kind::Collective && !is_dropped
    }

    /// `None` also for a null pointer, which the library is left to complain about.
    #[inline(always)]
    pub fn address(self, role: Role) -> Option<usize> {
        self.word(role).filter(|&address| address != 0)
    }
}

macro_rules! role {
    (_) => {
        Role::Other
    };
    ($name:ident) => {
        Role::$name
    };
}

macro_rules! watched {
    (Mpi) => {
        Watched::Mpi { large_count: false }
    };
    (Mpi _c) => {
        Watched::Mpi { large_count: true }
    };
    ($other:ident) => {
        Watched::Always
    };
}

macro_rules! label {
    ($name:ident) => {
        stringify!($name)
    };
    ($name:ident $label:literal) => {
        $label
    };
}

/// Defines the functions' `HOOKS` and `LABELS`, by number.
macro_rules! functions {
    ($($family:ident {
        $($action:ident $name:ident $([$suffix:ident])? ($($role:tt),*) $(as $label:literal)?;)*
    })*) => {
        #[allow(non_camel_case_types)]
        enum Number { $($($name,)*)* }

        pub static LABELS: &[&str] = &[$($(label!($name $($label)?),)*)*];

        pub static HOOKS: [Hook; [$($(Number::$name,)*)*].len()] = [$($({
            const FUNCTION: Function = Function::new(
                Number::$name as u8,
                Family::$family,
                Action::$action,
                &[$(role!($role)),*],
            );
            const _: () = assert!(label!($name $($label)?).len() < NAME_BYTES);
            static BINDINGS: Bindings = Binding::all_free();

            handler!(handler(frame) {
                // SAFETY: only this function's trampolines come here.
                unsafe { observe_usual(Arguments { function: &FUNCTION, frame }) }
            } else {
                // SAFETY: as above.
                unsafe { observe(Arguments { function: &FUNCTION, frame }) }
            });
            trampolines!(entries => handler(BINDINGS));

            let first = entries as *const ();
            Hook {
                name: c_name!($name),
                watched: watched!($family $($suffix)?),
                entries: [
                    first,
                    first.wrapping_byte_add(ENTRY_BYTES),
                    first.wrapping_byte_add(2 * ENTRY_BYTES),
                    first.wrapping_byte_add(3 * ENTRY_BYTES),
                ],
                bindings: &BINDINGS,
            }
        },)*)*];
    };
}
