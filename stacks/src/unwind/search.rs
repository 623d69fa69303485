//! Unwinds without registers, from a return address that is found on the stack.

use gimli::UnwindContext;

use super::rules::Rules;
use super::{End, Place, Places, Trace, walk};
use crate::arch::{self, Callee, Registers};
use crate::capture::Changes;
use crate::maps::Maps;
use crate::memory::Memory;

/// Return addresses tried in one search.
const MAX_TRIED: usize = 64;

pub struct Search<'a, 'm> {
    pub maps: &'a Maps,
    pub places: &'a mut Places<'m>,
}

/// A call from which the stack can be followed to its outermost frame.
struct Call {
    callee: Callee,
    /// The caller's.
    sp: u64,
    trace: Trace,
}

impl Search<'_, '_> {
    /// The callers of a call that is known to be under way, and was made with this stack pointer.
    pub fn callers(&mut self, sp: u64, memory: &Memory) -> Option<Trace> {
        let slots = memory.slots().rev().filter(|&slot| slot < sp);
        let mut calls = self.calls(slots.take(arch::RETURN_ADDRESS_REACH), memory);
        calls.next().map(|call| call.trace)
    }

    /// The stack of a running thread, as far in as it has proved to be in use.
    pub fn running(&mut self, changes: &[Changes]) -> Option<Trace> {
        // The outermost return address that changed is that of a call made just now, by a function
        // whose own callers stood still.
        for Changes { memory, slots } in changes.iter().rev() {
            let call = self.calls(slots.iter().rev().copied(), memory).next();
            if let Some(call) = call {
                return Some(self.with_callee(call));
            }
        }
        let floor = *changes.iter().find_map(|it| it.slots.first())?;
        changes
            .iter()
            .find_map(|it| self.above(floor, None, &it.memory))
    }

    /// The frames above `floor`, which is known to be in use. The innermost may hold return addresses
    /// of earlier calls in variables that it has not set, so its size is what tells where it ends.
    /// `sizeless` is its place if it has no unwind tables. Then the call whose target is nearest before that place is taken.
    pub fn above(&mut self, floor: u64, sizeless: Option<Place>, memory: &Memory) -> Option<Trace> {
        let slots = memory.slots().filter(|&slot| slot >= floor);
        let mut calls: Vec<Call> = self.calls(slots, memory).collect();
        let certain = calls.iter().rposition(|call| {
            let size = self.frame_size(call.callee, memory);
            size.is_some_and(|size| call.sp.saturating_sub(size) <= floor)
                && !calls.iter().any(|outer| self.contradicts(outer, call))
        });
        let mut distance = |call: &Call| {
            let Callee::At(function) = call.callee else {
                return None;
            };
            let start = self.places.locate(function, self.maps);
            let innermost = sizeless.filter(|it| it.file == start.file)?;
            innermost.address.checked_sub(start.address)
        };
        let distances = calls.iter().enumerate();
        let nearest = distances.filter_map(|(at, call)| Some((distance(call)?, at)));
        let best = nearest.min().map(|(_, at)| at).or(certain);
        let mut call = (!calls.is_empty()).then(|| calls.swap_remove(best.unwrap_or(0)))?;
        call.trace.inferred |= best.is_none() || best != certain;
        Some(self.with_callee(call))
    }

    /// Whether `outer` is the caller that `call` leads to, but has called some other function.
    fn contradicts(&mut self, outer: &Call, call: &Call) -> bool {
        let Some((&place, callers)) = call.trace.places.split_first() else {
            return false;
        };
        let called = self.callee(outer).filter(|_| outer.trace.places == callers);
        called.is_some() && called != self.places.function_of(place)
    }

    fn calls(
        &mut self,
        slots: impl Iterator<Item = u64>,
        memory: &Memory,
    ) -> impl Iterator<Item = Call> {
        let maps = self.maps;
        let returns = slots.filter_map(move |slot| {
            let address = memory.word(slot)? & arch::CODE_ADDRESS_MASK;
            let callee = maps
                .is_code(address)
                .then(|| arch::callee_before(address, memory))??;
            Some((slot, address, callee))
        });
        returns
            .take(MAX_TRIED)
            .filter_map(|(slot, address, callee)| {
                let (sp, trace) = self.follow(slot, address - 1, memory)?;
                Some(Call { callee, sp, trace })
            })
    }

    /// Unwinds from the call at `pc`, whose return address is in `slot`. Also gives its stack pointer.
    fn follow(&mut self, slot: u64, pc: u64, memory: &Memory) -> Option<(u64, Trace)> {
        let rules = self.rules(pc);
        // A callee that keeps a frame pointer saves its caller's just below the return address.
        let fp = memory.word(slot.wrapping_sub(8));
        let mut registers = Registers::at(pc, slot + 8);
        if arch::HAS_LINK_REGISTER {
            // The slot is anywhere in the callee's frame, so only the frame pointer finds the caller's.
            let sp = rules.as_ref().zip(fp).and_then(|(it, fp)| it.sp_from(fp));
            registers = Registers::at(pc, sp.filter(|&sp| sp > slot).unwrap_or(slot + 8));
        }
        if arch::HAS_LINK_REGISTER || rules.is_none() {
            registers.set(arch::FP, fp);
        }
        let sp = registers.sp();
        let (trace, _) = walk(registers, memory, self.maps, self.places);
        (trace.end != End::Lost).then_some((sp, trace))
    }

    /// At least this much lies between a function's stack pointer and its caller's.
    fn frame_size(&mut self, callee: Callee, memory: &Memory) -> Option<u64> {
        let Callee::At(function) = callee else {
            return None;
        };
        let place = self.places.locate(function, self.maps);
        let cfi = self.places.module(place)?.cfi.as_ref().ok()?;
        let size = Rules::frame_size(cfi, place.address)?;
        let locals = arch::locals_size(function, memory).filter(|_| size.has_frame_pointer);
        size.bytes.checked_add(locals.unwrap_or(0))
    }

    fn rules(&mut self, pc: u64) -> Option<Rules> {
        let place = self.places.locate(pc, self.maps);
        let cfi = self.places.module(place)?.cfi.as_ref().ok()?;
        Rules::find(cfi, place.address, &mut UnwindContext::new())
    }

    /// A PLT entry that is not bound yet, or a stub made at run time, names no function.
    fn callee(&mut self, call: &Call) -> Option<Place> {
        let Callee::At(function) = call.callee else {
            return None;
        };
        let place = self.places.locate(function, self.maps);
        let function = self.places.function_of(place)?;
        (function.address == place.address).then_some(function)
    }

    fn with_callee(&mut self, mut call: Call) -> Trace {
        let callee = self.callee(&call);
        call.trace.places.splice(..0, callee);
        call.trace
    }
}
