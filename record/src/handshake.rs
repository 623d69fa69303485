//! The messages that a process sends to its agent over a Unix socket.
//!
//! A message is one packet of fields, each a tag byte, a 32-bit length and a value. The agent
//! answers with its pid once the message is in its log.

/// Well under the kernel's default socket buffer, so that a message is never split.
pub const MAX_MESSAGE: usize = 128 * 1024;

/// The answer to a process outside the agent's pid namespace, which must find another agent.
pub const UNSEEN: u32 = 0;

/// To be raised in a release that changes these messages or [`crate::shared`].
pub const VERSION: u64 = 1;

/// Resource numbers 0 to 15 are the same on x86-64 and aarch64.
pub const LIMIT_NAMES: [&str; 16] = [
    "cpu",
    "fsize",
    "data",
    "stack",
    "core",
    "rss",
    "nproc",
    "nofile",
    "memlock",
    "as",
    "locks",
    "sigpending",
    "msgqueue",
    "nice",
    "rtprio",
    "rttime",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Tag {
    /// Opens a registration. Words: [`VERSION`], and the pid whose claim was inherited.
    Hello = 1,
    /// Opens a process's last message. Word: the status given to `exit` or to an abort.
    Goodbye,
    /// The process uses verbs, MPI, NCCL or Gloo. Its shared memory is attached if it got any.
    Communicates,
    /// Words: resource number, soft limit, hard limit.
    Limit,
    /// The CPU mask.
    Cpus,
    /// Words: the memory policy's mode, then its node mask.
    MemoryPolicy,
    /// The arguments, each ended by a NUL.
    Command,
    /// `NAME=value`.
    Variable,
    /// Something did not fit into the message.
    Truncated,
    /// The process has registered before, and its MPI, NCCL or Gloo library is now up.
    LibraryIsUp,
    /// Opens a message: the library is about to close its connections.
    Closing,
    /// With `Goodbye` or `Closing`: the latest that Python has written to standard error.
    Errors,
    /// Opens a message: a handler is about to raise a fatal signal again.
    Crashing,
}

const HEADER: usize = 5;

pub struct Writer<'a> {
    buffer: &'a mut [u8],
    used: usize,
    truncated: bool,
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self {
            buffer,
            used: 0,
            truncated: false,
        }
    }

    pub fn bytes(&mut self, tag: Tag, value: &[u8]) {
        self.field(tag, value.len(), value.iter().copied());
    }

    pub fn words(&mut self, tag: Tag, words: &[u64]) {
        let value = words.iter().flat_map(|word| word.to_le_bytes());
        self.field(tag, size_of_val(words), value);
    }

    pub fn field(&mut self, tag: Tag, length: usize, value: impl Iterator<Item = u8>) {
        let end = self.used + HEADER + length;
        let kept_for_the_mark = if tag == Tag::Truncated { 0 } else { HEADER };
        if end + kept_for_the_mark > self.buffer.len() {
            self.truncated = true;
            return;
        }
        let bytes = [tag as u8]
            .into_iter()
            .chain((length as u32).to_le_bytes())
            .chain(value);
        for (place, byte) in self.buffer.iter_mut().skip(self.used).zip(bytes) {
            *place = byte;
        }
        self.used = end;
    }

    pub fn finish(mut self) -> &'a [u8] {
        if self.truncated {
            self.bytes(Tag::Truncated, &[]);
        }
        self.buffer.get(..self.used).unwrap_or_default()
    }
}

/// A received message. Whatever follows a malformed field is ignored.
#[derive(Clone, Copy)]
pub struct Message<'a>(pub &'a [u8]);

impl<'a> Message<'a> {
    pub fn all(self, wanted: Tag) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        let fields = core::iter::from_fn(move || {
            let (&tag, tail) = rest.split_first()?;
            let (length, tail) = tail.split_first_chunk()?;
            let (value, tail) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            rest = tail;
            Some((tag, value))
        });
        fields.filter_map(move |(tag, value)| (tag == wanted as u8).then_some(value))
    }

    pub fn first(self, wanted: Tag) -> Option<&'a [u8]> {
        self.all(wanted).next()
    }
}

pub fn words(value: &[u8]) -> impl Iterator<Item = u64> {
    value.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_does_not_fit_is_dropped_and_marked() {
        let mut buffer = [0; 40];
        let mut writer = Writer::new(&mut buffer);
        writer.words(Tag::Goodbye, &[3]);
        writer.bytes(Tag::Variable, &[b'x'; 100]);
        writer.bytes(Tag::Variable, b"A=1");
        let message = Message(writer.finish());

        assert!(words(message.first(Tag::Goodbye).unwrap()).eq([3]));
        assert!(message.all(Tag::Variable).eq([b"A=1"]));
        assert!(message.first(Tag::Truncated).is_some());
    }

    #[test]
    fn a_length_past_the_end_ends_the_message() {
        let message = Message(&[Tag::Variable as u8, 0xff, 0xff, 0xff, 0xff, b'A']);
        assert_eq!(message.first(Tag::Variable), None);
    }
}
