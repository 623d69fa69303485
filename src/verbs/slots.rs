//! Hands out the queue pairs' slots in shared memory, and finds them again by number.

use core::mem::offset_of;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};

use fabwrap_record::shared::{Life, MAX_QUEUE_PAIRS, QpSlot};

use super::context::ContextId;
use crate::index::Index;
use crate::session::Session;
use crate::{mlx5, sys};

/// How many used slots to try for reuse before taking a new one.
const REUSE_TRIES: u32 = 16;

const SHORTCUTS: usize = 8192;

pub struct Lookup {
    /// The newest slot for each hash, so that most calls need not search the index.
    shortcuts: [AtomicPtr<QpSlot>; SHORTCUTS],
    index: Index<{ 2 * MAX_QUEUE_PAIRS }>,
    reuse_cursor: AtomicU32,
    serials: AtomicU32,
}

/// Numbers are only unique within a device, so the context is part of the key. Never zero.
#[derive(Clone, Copy)]
pub struct Key(u32);

impl Key {
    #[inline(always)]
    pub fn new(context: ContextId, number: u32) -> Self {
        Self((context.0 + 1) << 24 | number & 0xff_ffff)
    }

    pub fn of(slot: &QpSlot) -> Self {
        Self(slot.key.load(Relaxed))
    }

    pub fn context(self) -> ContextId {
        ContextId((self.0 >> 24).wrapping_sub(1))
    }

    /// Devices hand out the same runs of numbers, so each context starts elsewhere.
    #[inline(always)]
    fn hash(self) -> u32 {
        self.0.wrapping_add((self.0 >> 24) * 0x13c6f)
    }
}

#[inline(always)]
fn locate(session: &Session, key: Key) -> Option<(usize, &'static QpSlot)> {
    session.lookups.slots.index.find(key.hash(), |position| {
        let slot = session.shared.slots.get(position)?;
        (slot.key.load(Relaxed) == key.0).then_some((position, slot))
    })
}

#[inline(always)]
pub fn find(session: &Session, key: Key) -> Option<&'static QpSlot> {
    Some(locate(session, key)?.1)
}

#[inline(always)]
fn shortcut(session: &Session, key: Key) -> Option<&AtomicPtr<QpSlot>> {
    session
        .lookups
        .slots
        .shortcuts
        .get(key.hash() as usize % SHORTCUTS)
}

/// May miss a slot that [`find`] would give.
#[inline(always)]
pub fn find_quickly(session: &Session, key: Key) -> Option<&'static QpSlot> {
    // SAFETY: only slots are stored there, and they are never unmapped.
    unsafe { shortcut(session, key)?.load(Acquire).as_ref() }
        .filter(|slot| slot.key.load(Relaxed) == key.0)
}

/// Gives `key` a new slot, which `describe` fills before anyone else sees it.
pub fn open(
    session: &Session,
    key: Key,
    describe: impl FnOnce(&QpSlot),
) -> Option<&'static QpSlot> {
    retire(session, key);
    let lookup = &session.lookups.slots;
    let opened = reuse(session)
        .or_else(|| take_new(session))
        .and_then(|(position, slot)| {
            slot.serial.store(
                lookup.serials.fetch_add(1, Relaxed).wrapping_add(1),
                Relaxed,
            );
            slot.key.store(key.0, Relaxed);
            describe(slot);
            let listed = lookup.index.insert(key.hash(), position);
            slot.life
                .store(if listed { Life::Live } else { Life::Free } as u8, Release);
            shortcut(session, key)
                .filter(|_| listed)?
                .store(core::ptr::from_ref(slot).cast_mut(), Release);
            Some(slot)
        });
    if opened.is_none() {
        session.shared.head.status.note_overflow();
    }
    opened
}

/// Leaves the slot of `key` to the agent, which frees it after taking its last counts.
pub fn retire(session: &Session, key: Key) {
    if let Some((position, slot)) = locate(session, key) {
        retire_at(session, key, position, slot);
    }
}

/// Runs `destroy` and retires the slot if it says that the queue pair is gone.
///
/// The slot is found first: afterwards another thread may already have the number.
pub fn retire_if(session: &Session, key: Key, destroy: impl FnOnce(Option<&QpSlot>) -> bool) {
    let found = locate(session, key);
    let serial = found.map(|(_, slot)| slot.serial.load(Relaxed));
    found.inspect(|&(position, slot)| mlx5::release(session, position, slot));
    if destroy(found.map(|(_, slot)| slot))
        && let Some((position, slot)) = found
        && serial == Some(slot.serial.load(Relaxed))
    {
        retire_at(session, key, position, slot);
    }
}

/// Closing a device destroys the queue pairs that are left on it.
pub fn retire_all(session: &Session, context: ContextId) {
    let used = session.shared.head.status.slots_used.load(Acquire) as usize;
    for (position, slot) in session.shared.slots.iter().enumerate().take(used) {
        let key = Key(slot.key.load(Relaxed));
        if key.0 >> 24 == context.0 + 1 {
            retire_at(session, key, position, slot);
        }
    }
}

fn retire_at(session: &Session, key: Key, position: usize, slot: &QpSlot) {
    if slot.key.compare_exchange(key.0, 0, AcqRel, Relaxed).is_ok() {
        mlx5::release(session, position, slot);
        session
            .lookups
            .slots
            .index
            .remove(key.hash(), position as u32);
        slot.life.store(Life::Retired as u8, Release);
    }
}

fn claim(session: &Session, position: u32) -> Option<(u32, &'static QpSlot)> {
    let slot = session.shared.slots.get(position as usize)?;
    slot.life
        .compare_exchange(Life::Free as u8, Life::Claimed as u8, Acquire, Relaxed)
        .ok()?;
    // SAFETY: the fields are atomic integers, and nobody else uses a claimed slot.
    unsafe {
        core::ptr::from_ref(slot)
            .cast::<u8>()
            .cast_mut()
            .write_bytes(0, offset_of!(QpSlot, life))
    };
    Some((position, slot))
}

fn reuse(session: &Session) -> Option<(u32, &'static QpSlot)> {
    let used = session.shared.head.status.slots_used.load(Acquire);
    let cursor = &session.lookups.slots.reuse_cursor;
    (0..REUSE_TRIES.min(used))
        .find_map(|_| claim(session, cursor.fetch_add(1, Relaxed).checked_rem(used)?))
}

fn take_new(session: &Session) -> Option<(u32, &'static QpSlot)> {
    let used = &session.shared.head.status.slots_used;
    let grow = |next: u32| sys::back(session.shared.slots.get(next as usize)?).then_some(next + 1);
    loop {
        // A thread that looks for a slot to reuse may get the new one first.
        if let Some(claimed) = claim(session, used.fetch_update(AcqRel, Acquire, grow).ok()?) {
            return Some(claimed);
        }
    }
}
