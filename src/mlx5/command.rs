//! Reads the firmware commands for queue pairs, and their answers.
//!
//! Fields are big-endian, and placed by bits as in the driver's `mlx5_ifc.h`.

use crate::sys;

pub const CREATE_QP: u32 = 0x500;
pub const RST2INIT_QP: u32 = 0x502;
pub const INIT2RTR_QP: u32 = 0x503;
pub const RTR2RTS_QP: u32 = 0x504;
pub const TO_ERROR: u32 = 0x507;
pub const TO_RESET: u32 = 0x50a;
const QUERY_QP: u16 = 0x50b;

/// Of the answer to [`query`].
pub const ANSWER_BYTES: usize = 272;

/// The first bit and the width of a field that lies within one 32-bit word.
#[derive(Clone, Copy)]
pub struct Field(usize, usize);

/// Where the queue pair's context starts, in all commands and answers that have one.
const CONTEXT: usize = 0xc0;
/// Its primary path.
const PATH: usize = CONTEXT + 0xc0;

pub const OPCODE: Field = Field(0, 16);
/// In the answer to a creation, and in every later command.
pub const NUMBER: Field = Field(0x48, 24);
pub const STATE: Field = Field(CONTEXT, 4);
pub const SERVICE: Field = Field(CONTEXT + 0x8, 8);
/// An `ibv_mtu`.
pub const MTU: Field = Field(CONTEXT + 0x40, 3);
/// Zero if sends are announced in the doorbell record.
pub const DOORBELL_MODE: Field = Field(CONTEXT + 0x80, 2);
pub const REMOTE_NUMBER: Field = Field(CONTEXT + 0xa8, 24);
pub const RETRY_COUNT: Field = Field(CONTEXT + 0x38d, 3);
pub const RNR_RETRY: Field = Field(CONTEXT + 0x390, 3);
pub const NEXT_SEND: Field = Field(CONTEXT + 0x3c8, 24);
pub const NEXT_RECEIVE: Field = Field(CONTEXT + 0x4a8, 24);
pub const DOORBELL_REGION: Field = Field(CONTEXT + 0x720, 32);
pub const HAS_ROUTE_HEADER: Field = Field(PATH + 0x28, 1);
pub const REMOTE_LID: Field = Field(PATH + 0x30, 16);
pub const TIMEOUT: Field = Field(PATH + 0x40, 5);
pub const GID_INDEX: Field = Field(PATH + 0x48, 8);
pub const TRAFFIC_CLASS: Field = Field(PATH + 0x64, 8);
pub const ETHERNET_PRIORITY: Field = Field(PATH + 0x121, 3);
pub const SERVICE_LEVEL: Field = Field(PATH + 0x124, 4);
pub const PORT: Field = Field(PATH + 0x128, 8);
const DSCP: Field = Field(PATH + 0x10a, 6);
const UDP_PORT: Field = Field(PATH + 0x110, 16);
const DOORBELL_OFFSET: usize = CONTEXT + 0x500;
const REMOTE_GID: usize = PATH + 0x80;

pub const STATE_RTS: u32 = 3;

/// A field beyond its end is absent.
#[derive(Clone, Copy)]
pub struct Command<'a>(pub &'a [u8]);

impl Command<'_> {
    /// # Safety
    /// The library must have accepted the buffer.
    pub unsafe fn accepted(start: *const u8, size: usize) -> Self {
        match start.is_null() {
            true => Self(&[]),
            // SAFETY: up to the caller.
            false => Self(unsafe { core::slice::from_raw_parts(start, size) }),
        }
    }

    fn bytes<const N: usize>(self, bit: usize) -> Option<[u8; N]> {
        self.0.get(bit / 8..)?.first_chunk().copied()
    }

    pub fn get(self, Field(bit, width): Field) -> Option<u32> {
        let word = u32::from_be_bytes(self.bytes(bit & !31)?);
        Some(word << (bit % 32) >> (32 - width))
    }

    pub fn byte(self, field: Field) -> Option<u8> {
        self.get(field).map(|value| value as u8)
    }

    pub fn remote_gid(self) -> Option<[u8; 16]> {
        self.bytes(REMOTE_GID)
    }

    /// Within the registered region.
    pub fn doorbell_offset(self) -> Option<usize> {
        self.bytes(DOORBELL_OFFSET)
            .map(|bytes| u64::from_be_bytes(bytes) as usize)
    }

    /// Only RoCE v2, which alone has a UDP port, uses the field.
    pub fn dscp(self) -> Option<u8> {
        self.byte(DSCP).filter(|_| self.get(UDP_PORT) > Some(0))
    }
}

/// The opcode of a command that the library has not accepted, so that `start` may be a bad pointer.
pub fn unchecked_opcode(start: *const u8, size: usize) -> Option<u32> {
    if start.is_null() || size < 8 || !sys::is_readable(start as usize) {
        return None;
    }
    // SAFETY: the kernel has just read these bytes.
    unsafe { Command::accepted(start, 8) }.get(OPCODE)
}

/// The only command that the shim ever sends. It changes nothing.
pub fn query(number: u32) -> [u8; 16] {
    (u128::from(QUERY_QP) << 112 | u128::from(number & 0xff_ffff) << 32).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config {
            rng_seed: match Config::default().rng_seed {
                RngSeed::Random => RngSeed::Fixed(1),
                chosen => chosen,
            },
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn fuzz_a_field_is_its_bits_or_absent(bytes in prop::collection::vec(any::<u8>(), 0..300)) {
            let command = Command(&bytes);
            let bit = |at: usize| u32::from(bytes[at / 8] >> (7 - at % 8) & 1);
            for field @ Field(first, width) in [
                OPCODE, NUMBER, STATE, SERVICE, MTU, DOORBELL_MODE, REMOTE_NUMBER, RETRY_COUNT,
                RNR_RETRY, NEXT_SEND, NEXT_RECEIVE, DOORBELL_REGION, HAS_ROUTE_HEADER, REMOTE_LID,
                TIMEOUT, GID_INDEX, TRAFFIC_CLASS, ETHERNET_PRIORITY, SERVICE_LEVEL, PORT, DSCP,
                UDP_PORT,
            ] {
                let is_there = first / 32 < bytes.len() / 4;
                let bits = || (first..first + width).fold(0, |value, at| value << 1 | bit(at));
                assert_eq!(command.get(field), is_there.then(bits));
            }
            assert_eq!(command.remote_gid().is_some(), bytes.len() >= 80);
            assert_eq!(command.doorbell_offset().is_some(), bytes.len() >= 192);
        }
    }
}
