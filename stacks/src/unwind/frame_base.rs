//! Finds the frame pointer of a thread that was not stopped.
//!
//! /proc shows no frame pointer, and code built with -O0 or -fno-omit-frame-pointer cannot be
//! unwound without. The function's prologue tells how large its frame is at least. Unless it grew
//! at run time, the return address is right above.

use super::rules::Rules;
use crate::arch::{self, Callee, Registers};
use crate::capture::Memory;
use crate::maps::Maps;

const MAX_SEARCHED_WORDS: u64 = 16 << 10;

pub struct Candidate {
    pub registers: Registers,
    /// The frame has just the size that its prologue gives, and no call contradicts it.
    pub certain: bool,
}

/// Best first. `function` is the run-time address of the function that `rules` describe.
pub fn candidates<'a>(
    rules: &Rules,
    function: u64,
    registers: &'a Registers,
    memory: &'a Memory,
    maps: &'a Maps,
) -> Option<impl Iterator<Item = Candidate> + use<'a>> {
    let (base, distance) = rules.base()?;
    let size = arch::locals_size(function, memory)?.checked_add(rules.saved_size())?;
    let lowest_top = registers.sp().checked_add(size)?;
    Some((0..MAX_SEARCHED_WORDS).filter_map(move |words| {
        let top = lowest_top.checked_add(words * 8)?;
        let return_address = memory.word(top.checked_sub(8)?)?;
        if !maps.is_code(return_address) {
            return None;
        }
        // Either a leftover from an earlier call, or our function was reached by a tail call.
        let calls_another = match arch::callee_before(return_address, memory)? {
            Callee::At(callee) => callee != function,
            Callee::Unknown => false,
        };
        if calls_another && words > 0 {
            return None;
        }
        let mut registers = registers.clone();
        registers.set(base, Some(top.wrapping_sub(distance as u64)));
        let certain = words == 0 && !calls_another;
        Some(Candidate { registers, certain })
    }))
}
