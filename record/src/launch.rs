//! The variables through which the wrapper reaches the shim and the agent.

/// `ID,STACKS,QUERIES,EVENTS,...`: the launch's id, `1` if stacks may be taken, [`Queries`] as a
/// digit, `1` for `--nccl-events`, then fields for the agent.
pub const LAUNCH: &str = "FABWRAP_LAUNCH";
/// Path of the binary that the shim starts as the agent.
pub const AGENT: &str = "FABWRAP_AGENT";
/// A [`Claim`], which the shim rewrites in place.
pub const CLAIM: &str = "FABWRAP_CLAIM";
/// Stands in for the node's host name.
pub const HOST: &str = "FABWRAP_HOST";
/// Stands in for `/sys`.
pub const SYSFS: &str = "FABWRAP_SYSFS";

/// How the shim's file name starts.
pub const SHIM_PREFIX: &str = "libfabwrap-";

/// The hidden subcommand that runs the agent, with the listening socket as standard input.
pub const AGENT_COMMAND: &core::ffi::CStr = c"__agent";

/// Whether the value of [`LAUNCH`] lets the agent take stacks.
pub fn allows_stacks(launch: &[u8]) -> bool {
    launch.split(|&byte| byte == b',').nth(1) == Some(b"1")
}

/// Whether the value of [`LAUNCH`] makes the shim NCCL's profiler plugin.
pub fn wants_nccl_events(launch: &[u8]) -> bool {
    launch.split(|&byte| byte == b',').nth(3) == Some(b"1")
}

/// Whether the shim may send an mlx5 adapter queries of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Queries {
    Off,
    On,
    /// Also at each queue pair's end, to check the decoder against hardware.
    Check,
}

impl Queries {
    /// From the value of [`LAUNCH`].
    pub fn of(launch: &[u8]) -> Self {
        match launch.split(|&byte| byte == b',').nth(2) {
            Some(&[digit]) => Self::from_number(digit.wrapping_sub(b'0')),
            _ => Self::Off,
        }
    }

    pub fn from_number(number: u8) -> Self {
        match number {
            1 => Self::On,
            2 => Self::Check,
            _ => Self::Off,
        }
    }
}

/// Which rank variables an ancestor has already registered under.
///
/// Children inherit a rank's variables, so this is what tells the outermost process from its
/// helpers. The wrapper starts the chain with the variables that it inherited itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// See [`crate::numbering::Fingerprint`].
    pub fingerprint: u64,
    /// The process that registered, or 0 for the wrapper.
    pub pid: u32,
    /// Its agent, or 0 if there is none.
    pub agent: u32,
    /// How many of its waits for an agent have run out in a row.
    pub misses: u8,
}

impl Claim {
    /// Every claim has this length, so one can replace another without `setenv`.
    pub const LENGTH: usize = 32;

    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.len() != Self::LENGTH {
            return None;
        }
        let bits = text.iter().try_fold(0u128, |bits, &digit| {
            Some(bits << 4 | u128::from(char::from(digit).to_digit(16)?))
        })?;
        Some(Self {
            fingerprint: (bits >> 64) as u64,
            pid: (bits >> 32) as u32,
            // Linux has no pid above 22 bits.
            agent: bits as u32 & 0xff_ffff,
            misses: (bits >> 24) as u8,
        })
    }

    pub fn text(self) -> [u8; Self::LENGTH] {
        let bits = u128::from(self.fingerprint) << 64
            | u128::from(self.pid) << 32
            | u128::from(self.misses) << 24
            | u128::from(self.agent);
        hexadecimal(bits)
    }
}

/// The lowest `N` hexadecimal digits of `bits`, without the formatting machinery of `core`.
pub fn hexadecimal<const N: usize>(mut bits: u128) -> [u8; N] {
    let mut text = [0; N];
    for place in text.iter_mut().rev() {
        let digit = (bits & 15) as u8;
        *place = digit + if digit < 10 { b'0' } else { b'a' - 10 };
        bits >>= 4;
    }
    text
}

/// FNV-1a, continued from `state`.
pub fn hash(state: u64, bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(state ^ 0xcbf2_9ce4_8422_2325, |hash, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_survives_its_text_form() {
        let claim = Claim {
            fingerprint: u64::MAX - 5,
            pid: 4_000_000,
            agent: 7,
            misses: 2,
        };
        assert_eq!(Claim::parse(&claim.text()), Some(claim));
    }

    #[test]
    fn a_damaged_claim_is_no_claim() {
        assert_eq!(Claim::parse(b"12"), None);
        assert_eq!(Claim::parse(&[b'x'; Claim::LENGTH]), None);
    }
}
