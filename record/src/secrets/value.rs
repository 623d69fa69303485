//! Finds where a secret ends, in text whose language is not known. In doubt it ends later.

use super::ARGUMENT_END;

pub const QUOTES: &[u8] = b"\"'`";

/// How far a value reaches if it does not start with a quote or a bracket.
#[derive(Clone, Copy)]
pub enum Reach {
    /// To the next blank, as in a script.
    Word,
    Argument,
    /// To the next `name=` after this separator, as in a URL's query.
    Field(u8),
    /// To this quote, which was opened before the secret's name.
    Quote(u8),
}

pub fn is_blank(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == ARGUMENT_END
}

pub fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

/// The first index from `at` on whose byte is not to be skipped.
pub fn skip(text: &[u8], at: usize, skips: impl Fn(u8) -> bool) -> usize {
    at + text[at..].iter().take_while(|&&byte| skips(byte)).count()
}

/// Also skips the backslash that continues a line.
pub fn skip_blanks(text: &[u8], mut at: usize) -> usize {
    loop {
        at = skip(text, at, is_blank);
        match text[at..] {
            [b'\\', next, ..] if is_blank(next) => at += 1,
            _ => return at,
        }
    }
}

/// Of the value that starts at `start`.
pub fn end(text: &[u8], start: usize, reach: Reach) -> usize {
    if start > 0 && text[start - 1] == ARGUMENT_END {
        return end_of_argument(text, start);
    }
    let is_enclosed = matches!(
        text[start..],
        [b'"' | b'\'' | b'[' | b'{' | b'(', ..] | [b'\\', b'"', ..]
    );
    match reach {
        Reach::Quote(quote) => closing(text, start, &[quote]),
        Reach::Word => end_of_word(text, start, if is_enclosed { b",;&}])" } else { b"" }),
        // No shell has read this argument, so its quotes may be the password's own.
        Reach::Argument if text[..start].ends_with(b"=") => end_of_argument(text, start),
        Reach::Argument | Reach::Field(_) if is_enclosed => {
            let end = end_of_word(text, start, b",;&}])");
            // A bare password may start with a bracket too.
            match QUOTES.contains(&text[end - 1]) {
                true => end,
                false => end_of_argument(text, end),
            }
        }
        Reach::Argument => end_of_argument(text, start),
        Reach::Field(separator) => {
            let starts_field = |at: usize| {
                let end = skip(text, at, is_in_name);
                end > at
                    && matches!(text[end..], [b'=', next, ..] if next != b'=' && !is_blank(next))
            };
            let ends = |&at: &usize| {
                text[at] == ARGUMENT_END || (text[at] == separator && starts_field(at + 1))
            };
            (start..text.len()).find(ends).unwrap_or(text.len())
        }
    }
}

pub fn end_of_argument(text: &[u8], at: usize) -> usize {
    skip(text, at, |byte| byte != ARGUMENT_END)
}

/// Where `quote` next stands unescaped, or else the argument's end.
fn closing(text: &[u8], mut at: usize, quote: &[u8]) -> usize {
    while at < text.len() && text[at] != ARGUMENT_END && !text[at..].starts_with(quote) {
        at += escape_length(text, at);
    }
    at
}

fn escape_length(text: &[u8], at: usize) -> usize {
    match text[at..] {
        [b'\\', next, ..] if next != ARGUMENT_END => 2,
        _ => 1,
    }
}

/// The first blank or byte of `stops` outside of quotes and brackets.
fn end_of_word(text: &[u8], mut at: usize, stops: &[u8]) -> usize {
    let mut depth = 0usize;
    while let Some(&byte) = text.get(at).filter(|&&byte| byte != ARGUMENT_END) {
        if depth == 0 && (is_blank(byte) || stops.contains(&byte)) {
            break;
        }
        let quote = match &text[at..] {
            // Python's long strings, and JSON within a string.
            [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..] => &text[at..at + 3],
            [b'\\', b'"', ..] => &text[at..at + 2],
            _ if QUOTES.contains(&byte) => &text[at..=at],
            _ => {
                depth += usize::from(b"[{(".contains(&byte));
                depth = depth.saturating_sub(b"]})".contains(&byte).into());
                at += escape_length(text, at);
                continue;
            }
        };
        at = closing(text, at + quote.len(), quote);
        if text[at..].starts_with(quote) {
            at += quote.len();
        }
    }
    at
}
