//! Says why a rank ended: what had run out, or what its library had refused.

use fabwrap_record::log::{Call, CallKind, Exit, HandlerStack, Lack, LastCalls, Status};

use crate::job::limits;
use crate::model::ending::{SIGABRT, exception, fatal_calls, lost_peer, raised};
use crate::model::mpi::errors::class_of;
use crate::rules::prelude::*;
use crate::settings::transports;

const SIGBUS: u8 = 7;
const SEGV: Option<Status> = Some(Status::Signal(11));
/// A stack this large is seldom too small.
const AMPLE_STACK: u64 = 256 << 20;
/// MPICH has 2,048 contexts, some of which it uses itself. Other libraries have more.
const MANY_COMMUNICATORS: u32 = 1000;
/// A transport that cannot work fails within this many calls.
const FIRST_CALLS: u64 = 64;

#[derive(Default)]
pub struct Reason {
    /// Of one rank, as in `was killed for lack of memory`.
    pub how: Option<String>,
    pub evidence: Vec<(Signal, String)>,
    pub fix: Option<String>,
    pub domain: Option<Domain>,
}

struct Death<'a> {
    job: &'a Job<'a>,
    rank: &'a Member<'a>,
    exit: Exit,
    last: Option<&'a LastCalls>,
}

/// The words, the fix and the domain each come from the first source that has them. All sources add evidence.
pub fn of(job: &Job, rank: &Member, exit: Exit) -> Reason {
    let last = rank.process.last_calls.as_deref();
    let death = Death {
        job,
        rank,
        exit,
        last,
    };
    let sources = [
        Death::memory,
        Death::communicators,
        Death::room,
        Death::refused_write,
        Death::signalled_limit,
        Death::bus_error,
        Death::mpi_error,
        Death::transport,
        Death::stack,
        Death::address_space,
        Death::own_words,
    ];
    let found = sources.iter().filter_map(|it| it(&death));
    found.fold(Reason::default(), |known, next| Reason {
        how: known.how.or(next.how),
        evidence: [known.evidence, next.evidence].concat(),
        fix: known.fix.or(next.fix),
        domain: known.domain.or(next.domain),
    })
}

/// As in `in MPI_Recv from rank 3, tag 7`.
pub fn whereabouts(rank: &Member) -> Option<String> {
    let calls = &rank.process.last_calls.as_ref()?.calls;
    Some(match (calls.current.first(), &calls.last) {
        (Some(call), _) => format!("in {}", text::call(call, calls)),
        (None, last) => format!("in no call, after {}", text::call(last.as_ref()?, calls)),
    })
}

impl Death<'_> {
    fn current(&self) -> Option<&Call> {
        self.last?.calls.current.first()
    }

    /// As in `its stack limit is 8 MiB, from the submitting shell`.
    fn limit(&self, name: &str) -> Option<(u64, (Signal, String))> {
        let limit = self.rank.limit(name)?;
        let origin = limits::imposer(self.job, self.rank, name).words();
        let origin = origin.map(|it| format!(", {it}")).unwrap_or_default();
        let words = format!("its {name} limit is {}{origin}", limits::words(name, limit));
        Some((limit.soft?, (Signal::Limits, words)))
    }

    fn raise(&self, name: &str) -> String {
        limits::fix(name, limits::imposer(self.job, self.rank, name))
    }

    fn growth(&self) -> Option<(Signal, String)> {
        let [(began, first), (ended, last)] = self.rank.process.resident?;
        let words = match last >= first.saturating_mul(2) {
            true => {
                let lasted = text::duration(ended.since(began));
                format!(
                    "its resident memory grew from {} to {} in {lasted}",
                    text::size(first),
                    text::size(last)
                )
            }
            false => format!("it had {} resident when last sampled", text::size(last)),
        };
        Some((Signal::Limits, words))
    }

    fn memory(&self) -> Option<Reason> {
        let line = |words: &str| (Signal::Processes, words.to_string());
        if !self.exit.out_of_memory {
            (self.exit.status == Some(Status::Signal(9))).then_some(())?;
            let words = match self.exit.memory_ruled_out {
                true => {
                    "the kernel counted no out-of-memory kill on that host, so a user, a daemon or the launcher sent it"
                }
                false => "whether it was killed for lack of memory could not be seen",
            };
            return Some(Reason {
                evidence: vec![line(words)],
                ..Reason::default()
            });
        }
        let killed = line(
            "while it ran, the kernel killed a process of its cgroup or node for lack of memory",
        );
        let limit = self
            .rank
            .confinement()
            .and_then(|it| it.memory_limit.limited());
        let limit = limit.map(|(bytes, cgroup)| {
            (
                Signal::Limits,
                format!("the cgroup {cgroup} allows {}", text::size(bytes)),
            )
        });
        Some(Reason {
            how: Some("was killed for lack of memory".into()),
            evidence: [Some(killed), limit, self.growth()].into_iter().flatten().collect(),
            fix: Some("if its memory grew steadily, look for a leak; otherwise give the job more memory, or use fewer ranks on each node".into()),
            domain: None,
        })
    }

    fn communicators(&self) -> Option<Reason> {
        let last = self.last.filter(|it| it.open >= MANY_COMMUNICATORS)?;
        let failed = last.failed.as_ref().map(|it| &it.0);
        let name = self.current().map(|it| &it.name).or(failed);
        let makes = [
            "_dup",
            "_idup",
            "_split",
            "_create",
            "_sub",
            "_merge",
            "_open",
            "_allocate",
        ];
        let name = name.filter(|name| makes.iter().any(|it| name.contains(it)));
        let open = text::thousands(last.open.into());
        let words =
            format!("it had made {open} communicators, files or windows, and not freed them");
        Some(Reason {
            how: name.map(|it| format!("ran out of communicators in {it}")),
            evidence: vec![(Signal::Calls, words)],
            fix: name.map(|_| "free each with MPI_Comm_free, MPI_File_close or MPI_Win_free; the limit is built into MPI, and is 2,048 in MPICH".into()),
            domain: None,
        })
    }

    fn room(&self) -> Option<Reason> {
        let it = self
            .rank
            .process
            .no_room
            .as_ref()
            .filter(|_| !lost_peer(self.rank))?;
        let amount = |number| {
            if it.of_files {
                text::count(number, "file")
            } else {
                text::size(number)
            }
        };
        let (mount, limit, free) = (&it.mount, amount(it.limit), amount(it.free));
        let whose = if it.is_quota {
            "the user's quota on"
        } else {
            "the file system at"
        };
        let role = if it.is_written {
            "it was writing there"
        } else {
            "its working folder is there"
        };
        // A write that fails leads to an error or an abort, or in a mapped file to SIGBUS.
        let may_be_why = matches!(
            self.exit.status,
            None | Some(Status::Code(_) | Status::Signal(SIGABRT | SIGBUS))
        );
        let what = if it.is_quota { "quota" } else { "space" };
        Some(Reason {
            how: may_be_why.then(|| format!("failed with no {what} left on {mount}")),
            evidence: vec![(
                Signal::Limits,
                format!("{whose} {mount} is full, with {free} free of {limit}; {role}"),
            )],
            fix: may_be_why.then(|| {
                format!(
                    "make room on {}, or write elsewhere",
                    text::plain_or(mount, "that file system")
                )
            }),
            domain: may_be_why.then_some(Domain::Settings),
        })
    }

    /// Where no file system was found full: it may have had room again, or may not report its quotas.
    fn refused_write(&self) -> Option<Reason> {
        let (what, errno) = match self
            .exit
            .lacked
            .filter(|_| self.rank.process.no_room.is_none())?
        {
            Lack::Space => ("space", "ENOSPC"),
            Lack::Quota => ("quota", "EDQUOT"),
            _ => return None,
        };
        Some(Reason {
            how: Some(format!("failed with no {what} left on a file system")),
            evidence: vec![(
                Signal::Limits,
                format!("its last system error was {errno}; where was not seen"),
            )],
            fix: Some(
                "check the room and your quota where it writes, with df and quota or lfs quota"
                    .into(),
            ),
            domain: Some(Domain::Settings),
        })
    }

    fn bus_error(&self) -> Option<Reason> {
        let words = "SIGBUS comes from touching a mapped file that has no room or has shrunk, as in a full /dev/shm";
        (self.exit.status == Some(Status::Signal(7))).then(|| Reason {
            evidence: vec![(Signal::Processes, words.into())],
            ..Reason::default()
        })
    }

    /// The kernel has a signal of its own for each of these.
    fn signalled_limit(&self) -> Option<Reason> {
        let (name, how) = match self.exit.status? {
            Status::Signal(24) => ("cpu", "ran into the limit on CPU time"),
            status if status == Status::Signal(25) || self.exit.lacked == Some(Lack::FileSize) => {
                ("fsize", "ran into the limit on a file's size")
            }
            _ => return None,
        };
        Some(Reason {
            evidence: vec![self.limit(name)?.1],
            how: Some(how.into()),
            fix: Some(self.raise(name)),
            domain: Some(Domain::Settings),
        })
    }

    fn mpi_error(&self) -> Option<Reason> {
        let (last, class) = (self.last?, class_of(self.rank)?);
        let is_fatal = last.abort.is_some_and(|it| !it.by_program);
        let returned = last.failed.as_ref().filter(|_| !is_fatal);
        let name = returned
            .map(|it| &it.0)
            .or(self.current().map(|it| &it.name));
        let place = name.map_or("an MPI call", String::as_str);
        Some(Reason {
            how: Some(format!("failed in {place} with {}", class.name)),
            fix: Some(class.advice.into()),
            ..Reason::default()
        })
    }

    fn transport(&self) -> Option<Reason> {
        let last = self.last?;
        let start = fatal_calls(last).find(|it| it.is_start());
        let is_by_program = last.abort.is_some_and(|it| it.by_program) && last.failed.is_none();
        let is_in_library = last.failed.is_some()
            || last.abort.is_some()
            || self.current().is_some_and(|it| it.kind != CallKind::SetUp);
        let is_early = last.done <= FIRST_CALLS
            && is_in_library
            && !is_by_program
            && class_of(self.rank).is_none();
        (start.is_some() || is_early).then_some(())?;
        let choices = transports::Choices::of(self.rank, self.job.hosts().len());
        let lines = choices.lines().into_iter().map(|it| (Signal::Settings, it));
        Some(Reason {
            how: start.map(|it| format!("failed in {}", it.name)),
            evidence: lines.collect(),
            fix: choices
                .fix()
                .filter(|_| start.is_some() || self.exit.status != SEGV || choices.conflict())
                .map(String::from),
            domain: choices.conflict().then_some(Domain::Settings),
        })
    }

    /// An overflow by one large frame leaves only one trace: the signal handler has no stack to run on.
    fn stack(&self) -> Option<Reason> {
        let handler = self.last.and_then(|it| it.handler);
        (self.exit.status == SEGV && handler != Some(HandlerStack::Own)).then_some(())?;
        let (limit, line) = self.limit("stack").filter(|it| it.0 < AMPLE_STACK)?;
        let used = self.rank.process.usage.stack;
        let sign = if used >= limit / 2 {
            Some(format!("its stack had grown to {}", text::size(used)))
        } else {
            let words = "its library's handler for SIGSEGV never ran, as when no stack is left to run it on";
            (handler == Some(HandlerStack::NotRun)).then(|| words.into())
        };
        let advice = format!(
            "{}; OMP_STACKSIZE is the limit for OpenMP's threads. Or keep large arrays off the stack",
            self.raise("stack")
        );
        let Some(sign) = sign else {
            let words = format!(
                "{}; a stack overflow would end like this, and cannot be told from other faults",
                line.1
            );
            let fix = "try it with ulimit -s unlimited, and otherwise look at that rank's output or core file";
            return self.current().is_none().then(|| Reason {
                evidence: vec![(Signal::Limits, words)],
                fix: Some(fix.into()),
                ..Reason::default()
            });
        };
        Some(Reason {
            how: Some("was killed by SIGSEGV, most likely at a stack overflow".into()),
            evidence: vec![(Signal::Processes, sign), line],
            fix: Some(advice),
            domain: Some(Domain::Settings),
        })
    }

    /// An allocation that is refused may leave no trace, so the limit is shown in any case.
    fn address_space(&self) -> Option<Reason> {
        let name = ["as", "data"]
            .into_iter()
            .find(|it| self.limit(it).is_some())?;
        let ((limit, (signal, line)), mapped) = (self.limit(name)?, self.rank.process.usage.mapped);
        let is_near =
            (name == "as" && mapped >= limit - limit / 4) || self.exit.lacked == Some(Lack::Memory);
        let used = (
            signal,
            format!("{line}; it had mapped {}", text::size(mapped)),
        );
        Some(Reason {
            how: is_near.then(|| "ran out of memory under its limit on address space".into()),
            evidence: [Some(used), self.growth().filter(|_| is_near)]
                .into_iter()
                .flatten()
                .collect(),
            fix: is_near.then(|| format!("look for a leak, or {}", self.raise(name))),
            domain: None,
        })
    }

    fn own_words(&self) -> Option<Reason> {
        let (raised, abort) = (
            raised(self.rank).and_then(exception),
            self.last.and_then(|it| it.abort),
        );
        let aborted = abort.map(|abort| match (abort.by_program, self.current()) {
            (true, _) => format!("called MPI_Abort with code {}", abort.code),
            (false, Some(call)) => {
                format!("failed in {}, with error code {}", call.name, abort.code)
            }
            (false, None) => format!("had a fatal error in MPI, with code {}", abort.code),
        });
        let failed = self.last.and_then(|it| it.failed.as_ref());
        let failed = failed.map(|(name, code)| format!("got the error {code} from {name}"));
        let gave_up = matches!(
            self.exit.status,
            Some(Status::Code(_) | Status::Signal(SIGABRT))
        );
        let how = raised
            .clone()
            .or(aborted.clone())
            .or(failed.clone().filter(|_| gave_up));
        // A fatal error has its words from its class or its call.
        let aborted = aborted.filter(|_| abort.is_some_and(|it| it.by_program));
        let lines = [raised, aborted, failed].into_iter().flatten();
        Some(Reason {
            evidence: lines
                .map(|it| (Signal::Calls, format!("it {it}")))
                .collect(),
            how,
            ..Reason::default()
        })
    }
}
