//! Makes a linker's name readable.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

const MAX_NAME_BYTES: usize = 1024;

/// Refuses more text when full, because a short mangled name can expand without limit.
#[derive(Default)]
struct Bounded {
    text: String,
    full: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.full {
                return Err(fmt::Error);
            }
            self.full = self.text.len() >= MAX_NAME_BYTES;
            self.text.push(if self.full { '…' } else { character });
        }
        Ok(())
    }
}

/// Text from the target, cut to a sane length.
pub fn bounded(text: &str) -> String {
    let mut output = Bounded::default();
    let _ = output.write_str(text);
    output.text
}

pub fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    let mut output = Bounded::default();
    let result = if let Ok(rust) = rustc_demangle::try_demangle(&name) {
        // rustc-demangle may panic if its writer fails, and has a size limit of its own.
        output.write_str(&format!("{rust:#}"))
    } else if name.starts_with("_Z")
        && let Ok(symbol) = Symbol::new(name.as_bytes())
    {
        symbol.structured_demangle(&mut output, &DemangleOptions::new().no_return_type())
    } else {
        Err(fmt::Error)
    };
    if result.is_ok() || output.full {
        output.text
    } else {
        bounded(&name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_reads_as_its_source() {
        assert_eq!(demangle(b"_ZN4ring4waitEi"), "ring::wait(int)");
        assert_eq!(demangle(b"_ZN4ring4wait17h0123456789abcdefE"), "ring::wait");
        assert_eq!(demangle(b"_RNvCs1234_4ring4wait"), "ring::wait");
        assert_eq!(demangle(b"f"), "f");
        assert_eq!(demangle(b"_Z!"), "_Z!");
    }

    #[test]
    fn a_long_name_is_cut() {
        let name = demangle(format!("_Z1f{}", "i".repeat(5000)).as_bytes());
        assert!(name.starts_with("f(int, ") && name.ends_with('…'));
        assert_eq!(name.chars().count(), MAX_NAME_BYTES + 1);
    }
}
