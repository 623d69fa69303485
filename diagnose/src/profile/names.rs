//! Patterns for hosts and devices: `*`, `?`, and Slurm's lists, as in `su3-n[01-16,18],gpu*`.

use wildmatch::WildMatch;

/// More would make matching slow, and no name has as many numbers.
const MOST_BRACKETS: usize = 4;

/// The patterns in a list, unless one is malformed.
pub fn split(list: &str) -> Option<Vec<String>> {
    let mut is_inside = false;
    let parts = list.split(|letter: char| {
        is_inside = (is_inside || letter == '[') && letter != ']';
        !is_inside && (letter == ',' || letter.is_whitespace())
    });
    let patterns: Vec<_> = parts
        .filter(|part| !part.is_empty())
        .map(String::from)
        .collect();
    let is_sound = |pattern: &String| {
        let mut pieces = pattern.split('[');
        let head = pieces.next().unwrap_or_default();
        !head.contains(']')
            && pieces.clone().count() <= MOST_BRACKETS
            && pieces.all(|piece| {
                piece.split_once(']').is_some_and(|(ranges, rest)| {
                    !rest.contains(']') && ranges.split(',').all(|text| range(text).is_some())
                })
            })
    };
    (!patterns.is_empty() && patterns.iter().all(is_sound)).then_some(patterns)
}

/// Its first and last number, and the width that zeroes fill up to.
fn range(text: &str) -> Option<(u64, u64, usize)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (low, high) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (low <= high).then_some((low, high, first.trim().len()))
}

pub fn matches(pattern: &str, name: &str) -> bool {
    let parts = pattern
        .split_once('[')
        .and_then(|(head, rest)| Some((head, rest.split_once(']')?)));
    let Some((head, (ranges, tail))) = parts else {
        return WildMatch::new(pattern).matches(name);
    };
    let is_listed = |digits: &str| {
        ranges
            .split(',')
            .filter_map(range)
            .any(|(low, high, width)| {
                digits.parse().is_ok_and(|number: u64| {
                    (low..=high).contains(&number) && format!("{number:0width$}") == digits
                })
            })
    };
    name.char_indices().any(|(start, _)| {
        let digits = name[start..].bytes().take_while(u8::is_ascii_digit).count();
        (start + 1..=start + digits).any(|end| {
            is_listed(&name[start..end])
                && matches(head, &name[..start])
                && matches(tail, &name[end..])
        })
    })
}

/// No pattern selects all.
pub fn selects(patterns: &[String], name: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, name))
}

/// Also by its name without the domain.
pub fn selects_host(patterns: &[String], host: &str) -> bool {
    selects(patterns, host)
        || host
            .split_once('.')
            .is_some_and(|(short, _)| selects(patterns, short))
}
