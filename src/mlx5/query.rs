//! Asks the adapter about a queue pair, if the user has allowed that.
//!
//! Each query is a firmware command, so their rate is limited here whatever the agent wants. They are
//! made by the program's own threads, while those set up or have nothing to do.

use core::mem::transmute;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

use fabwrap_record::launch::{self, Queries};
use fabwrap_record::shared::{QpSlot, Question, mark};

use super::Object;
use super::command::{self, *};
use super::devx::Exchange;
use crate::environment;
use crate::session::Session;
use crate::sys::{self, MILLISECOND};

const BURST: u64 = 1024;
/// After the burst, in nanoseconds.
const GAP: u64 = 100 * MILLISECOND;
/// In a row. Then the adapter is taken not to allow queries.
const MOST_FAILURES: u32 = 8;
/// So that a poll is never held up for long.
const MOST_PER_POLL: usize = 4;
const IBV_QPT_RC: u8 = 2;

pub struct State {
    /// When a whole burst will be allowed again.
    spent_until: AtomicU64,
    failures: AtomicU32,
    /// The slot that a polling thread is querying, which another may want to destroy.
    in_use: AtomicUsize,
    /// That thread.
    user: AtomicU64,
}

pub fn allowed() -> Queries {
    const UNKNOWN: u8 = u8::MAX;
    static DIGIT: AtomicU8 = AtomicU8::new(UNKNOWN);
    if DIGIT.load(Relaxed) == UNKNOWN {
        let queries =
            environment::find(launch::LAUNCH).map_or(Queries::Off, |it| Queries::of(it.value));
        DIGIT.store(queries as u8, Relaxed);
    }
    Queries::from_number(DIGIT.load(Relaxed))
}

impl State {
    fn take_token(&self) -> bool {
        let now = sys::now();
        let spend =
            |until: u64| Some(until.max(now) + GAP).filter(|&next| next <= now + BURST * GAP);
        self.failures.load(Relaxed) < MOST_FAILURES
            && self
                .spent_until
                .fetch_update(Relaxed, Relaxed, spend)
                .is_ok()
    }
}

/// The caller must keep the queue pair from being destroyed meanwhile.
fn ask<T>(session: &Session, slot: &QpSlot, read: impl FnOnce(Command) -> Option<T>) -> Option<T> {
    let (state, function) = (
        &session.mlx5.queries,
        slot.direct.query.load(SeqCst) as usize,
    );
    if function == 0 || !state.take_token() {
        return None;
    }
    let (question, mut answer) = (command::query(slot.number.load(Relaxed)), [0; ANSWER_BYTES]);
    let object = slot.direct.object.load(Relaxed) as *mut Object;
    // SAFETY: `at_connection` stored the function for this object, which lives until `forbid`.
    let result = unsafe {
        transmute::<usize, Exchange<Object>>(function)(
            object,
            question.as_ptr(),
            question.len(),
            answer.as_mut_ptr(),
            answer.len(),
        )
    };
    if result != 0 {
        state.failures.fetch_add(1, Relaxed);
        return None;
    }
    state.failures.store(0, Relaxed);
    read(Command(&answer))
}

fn read_numbers(session: &Session, slot: &QpSlot) -> Option<()> {
    let numbers = ask(session, slot, |answer| {
        Some([answer.get(NEXT_SEND)?, answer.get(NEXT_RECEIVE)?])
    })?;
    slot.direct.set_numbers(numbers);
    Some(())
}

/// Reads the traffic class of a queue pair that this thread has just connected, and allows later queries.
pub fn at_connection(
    session: &Session,
    slot: &QpSlot,
    object: *mut Object,
    find_function: impl FnOnce() -> Option<usize>,
) -> Option<()> {
    let cell = &slot.direct;
    if allowed() == Queries::Off || slot.kind.load(Relaxed) != IBV_QPT_RC || cell.has(mark::HELD) {
        return None;
    }
    let function = find_function()?;
    cell.object.store(object as u64, Relaxed);
    cell.query.store(function as u64, SeqCst);
    ask(session, slot, |answer| {
        let agrees = answer.get(STATE)? == STATE_RTS
            && answer.get(REMOTE_NUMBER)? == slot.remote_number.load(Relaxed)
            && answer.byte(MTU)? == slot.mtu.load(Relaxed);
        cell.dscp.store(answer.dscp().unwrap_or(0), Relaxed);
        let has_dscp = answer.dscp().map_or(0, |_| mark::HAS_DSCP);
        cell.add(mark::HELD | has_dscp | if agrees { mark::AGREES } else { 0 });
        Some(())
    })
}

/// For the check on hardware, before this thread stops or destroys the queue pair.
pub fn at_end(session: &Session, slot: &QpSlot) {
    if allowed() == Queries::Check && read_numbers(session, slot).is_some() {
        forbid(session, slot);
        slot.direct.add(mark::HAS_LAST_NUMBERS);
        slot.revision.fetch_add(1, Release);
    }
}

/// Answers some of the agent's questions. If another thread is already answering, this one goes on polling.
pub fn answer_questions(session: &Session) {
    const SEARCHING: usize = 1;
    let (status, in_use) = (&session.shared.head.status, &session.mlx5.queries.in_use);
    if in_use
        .compare_exchange(0, SEARCHING, SeqCst, Relaxed)
        .is_err()
    {
        return;
    }
    session.mlx5.queries.user.store(sys::thread(), SeqCst);
    status.has_questions.store(0, SeqCst);
    let slots = session
        .shared
        .slots
        .iter()
        .take(status.slots_used.load(Acquire) as usize);
    let mut open = slots.filter(|slot| slot.direct.question() == Question::Open);
    for slot in open.by_ref().take(MOST_PER_POLL) {
        in_use.store(core::ptr::from_ref(slot) as usize, SeqCst);
        let outcome = read_numbers(session, slot).map_or(Question::Failed, |()| Question::Answered);
        slot.direct.set_question(outcome);
    }
    if open.next().is_some() {
        status.has_questions.store(1, SeqCst);
    }
    in_use.store(0, SeqCst);
}

/// Returns once no query of the queue pair is under way, during which the kernel would refuse to
/// destroy it, and none can begin.
pub fn forbid(session: &Session, slot: &QpSlot) {
    let State { in_use, user, .. } = &session.mlx5.queries;
    if slot.direct.query.swap(0, SeqCst) != 0 {
        // A signal handler that cleans up may have interrupted the query, and would wait for itself.
        while in_use.load(SeqCst) == core::ptr::from_ref(slot) as usize
            && user.load(SeqCst) != sys::thread()
        {
            sys::wait_for_input(-1, MILLISECOND / 10);
        }
    }
}
