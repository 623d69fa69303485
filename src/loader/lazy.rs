//! Diverts calls that the loader would bind only at their first use.
//!
//! That needs one library, and no other, to define the name. If it came with the program, nothing
//! can come before it later. If it was opened, a library that is opened afterwards still can. So
//! the word gets a stub of its own, which binds it at the first call as the loader would. If
//! another library with that name is opened before then, the word goes back to the loader.

use core::sync::atomic::{AtomicUsize, Ordering::*};

use super::list::Loaded;
use super::object::{Object, Reference, Table};
use super::{Hook, arrivals};
use crate::environment;

/// None is used twice, since a thread may be on its way into one.
const STUBS: usize = 2048;
const STUB_BYTES: usize = 16;

/// The stubs read the first two fields.
#[repr(C, align(64))]
struct Pending {
    place: AtomicUsize,
    entry: AtomicUsize,
    /// What led to the loader.
    original: AtomicUsize,
    /// These two are only for comparing: they may have been unloaded.
    user: AtomicUsize,
    library: AtomicUsize,
}

// SAFETY: zeroes are valid for atomics.
static PENDING: [Pending; STUBS] = unsafe { core::mem::zeroed() };
static USED: AtomicUsize = AtomicUsize::new(0);

pub fn divert(loaded: Loaded, hook: &Hook, user: &Object, reference: Reference) -> Option<()> {
    let (name, original) = (reference.name(), reference.value());
    // An auditor may bind it to whatever it likes.
    (leads_to_loader(user, reference) && environment::find("LD_AUDIT").is_none()).then_some(())?;
    let library = loaded.certain_source(user, name)?;
    let entry = hook.bind(
        loaded,
        library,
        name,
        library.matching(name, reference.version())?,
    )?;
    if loaded.came_with_program(library) {
        return swap(reference, original, entry);
    }
    arrivals::are_announced().then_some(())?;
    let index = USED.fetch_add(1, Relaxed);
    let pending = PENDING.get(index)?;
    pending.place.store(reference.place as usize, Relaxed);
    pending.entry.store(entry, Relaxed);
    pending.original.store(original, Relaxed);
    pending.user.store(user.id(), Relaxed);
    pending.library.store(library.id(), Relaxed);
    swap(reference, original, first_stub() + index * STUB_BYTES)
}

/// Gives the loader back each word that is still unbound, and that it might bind to `newcomer`.
pub fn yield_to(loaded: Loaded, newcomer: &Object) {
    let mut last_user = 0;
    for pending in PENDING.iter().take(USED.load(Relaxed)) {
        let id = pending.user.load(Relaxed);
        if core::mem::replace(&mut last_user, id) != id
            && let Some(user) = loaded.opened().find(|it| it.id() == id)
        {
            for reference in user.references(Table::Calls) {
                give_back(reference, newcomer);
            }
        }
    }
}

fn give_back(reference: Reference, newcomer: &Object) -> Option<()> {
    let stub = reference.value();
    let pending = PENDING.get(stub.checked_sub(first_stub())? / STUB_BYTES)?;
    let may_bind_elsewhere = pending.place.load(Relaxed) == reference.place as usize
        && pending.library.load(Relaxed) != newcomer.id()
        && newcomer.defines(reference.name());
    may_bind_elsewhere.then(|| swap(reference, stub, pending.original.load(Relaxed)))?
}

fn swap(reference: Reference, old: usize, new: usize) -> Option<()> {
    // SAFETY: the word is aligned, and writable since the loader has yet to bind it.
    let word = unsafe { AtomicUsize::from_ptr(reference.place) };
    let swapped = word.compare_exchange(old, new, Release, Relaxed);
    swapped.ok().map(drop)
}

/// Whether the word holds the address of the object's own code for lazy binding.
pub fn leads_to_loader(user: &Object, reference: Reference) -> bool {
    /// An optional landing pad, then what linkers start that code with: a push of the word's
    /// number, or mold's of `r11`.
    #[cfg(target_arch = "x86_64")]
    const CODE: (&[u8], &[&[u8]]) = (&[0xf3, 0x0f, 0x1e, 0xfa], &[&[0x68], &[0x41, 0x53]]);
    /// `bti c`, then `stp x16, x30, [sp, #-16]!`.
    #[cfg(target_arch = "aarch64")]
    const CODE: (&[u8], &[&[u8]]) = (&[0x5f, 0x24, 0x03, 0xd5], &[&[0xf0, 0x7b, 0xbf, 0xa9]]);

    let address = reference.value();
    if !user.allows_lazy_binding() || address <= user.base || address >= reference.place as usize {
        return false;
    }
    // SAFETY: it is code within the object, and more of the object follows.
    let code = unsafe { (address as *const [u8; 8]).read() };
    let (landing_pad, starts) = CODE;
    let code = code.strip_prefix(landing_pad).unwrap_or(&code);
    starts.iter().any(|start| code.starts_with(start))
}

fn first_stub() -> usize {
    stubs as *const () as usize
}

/// Stub `n` stores the entry point of `PENDING[n]` in its word, and jumps there.
#[unsafe(naked)]
unsafe extern "C" fn stubs() {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!(
        ".cfi_startproc",
        ".set .Lfabwrap_stub, 0",
        ".rept {count}",
        "endbr64",
        "lea r11, [rip + {pending} + .Lfabwrap_stub * {size}]",
        // A jump, in its long form even where the short one would reach.
        ".byte 0xe9",
        ".long 2f - . - 4",
        ".set .Lfabwrap_stub, .Lfabwrap_stub + 1",
        ".endr",
        "2:",
        "mov r10, [r11]",
        "mov r11, [r11 + 8]",
        "mov [r10], r11",
        "jmp r11",
        ".cfi_endproc",
        count = const STUBS, size = const size_of::<Pending>(), pending = sym PENDING,
    );
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!(
        ".cfi_startproc",
        ".set .Lfabwrap_stub, 0",
        ".rept {count}",
        "adrp x16, {pending} + .Lfabwrap_stub * {size}",
        "add x16, x16, :lo12:{pending} + .Lfabwrap_stub * {size}",
        "dmb ishld",
        "b 2f",
        ".set .Lfabwrap_stub, .Lfabwrap_stub + 1",
        ".endr",
        "2:",
        "ldp x17, x16, [x16]",
        "str x16, [x17]",
        "br x16",
        ".cfi_endproc",
        count = const STUBS, size = const size_of::<Pending>(), pending = sym PENDING,
    );
}
