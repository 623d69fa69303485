//! Registers, and what else differs between processors.

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("fabwrap supports only Linux on x86-64 and AArch64");

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

pub use native::*;

/// By DWARF number. A thread that sleeps shows only a few.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub pc: u64,
    values: [Option<u64>; REGISTER_COUNT],
}

impl Registers {
    pub fn at(pc: u64, sp: u64) -> Self {
        let mut registers = Self {
            pc,
            ..Self::default()
        };
        registers.set(SP, Some(sp));
        registers
    }

    pub fn get(&self, register: gimli::Register) -> Option<u64> {
        *self.values.get(usize::from(register.0))?
    }

    pub fn set(&mut self, register: gimli::Register, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    pub fn sp(&self) -> u64 {
        self.get(SP).unwrap_or(0)
    }
}

/// What the instruction before a return address calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    At(u64),
    Unknown,
}
