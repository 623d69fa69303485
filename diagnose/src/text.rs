//! Words for numbers, lists and text that came from a job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabwrap_record::log::{Call, CallKind, Calls, Library};

/// As in `0-3,8`.
pub fn ranges(numbers: impl IntoIterator<Item = u64>) -> String {
    padded_ranges(&numbers.into_iter().collect(), 0)
}

fn padded_ranges(numbers: &BTreeSet<u64>, width: usize) -> String {
    let mut runs: Vec<(u64, u64)> = Vec::new();
    for &number in numbers {
        match runs.last_mut() {
            Some((_, last)) if *last + 1 == number => *last = number,
            _ => runs.push((number, number)),
        }
    }
    let words = runs.into_iter().map(|(first, last)| {
        if first == last {
            format!("{first:0width$}")
        } else {
            format!("{first:0width$}-{last:0width$}")
        }
    });
    words.collect::<Vec<_>>().join(",")
}

/// As Slurm writes them: `su3-n[01-16,18]`.
pub fn host_list<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    let mut families = BTreeMap::<(&str, usize), BTreeSet<u64>>::new();
    for host in hosts {
        let stem = host.trim_end_matches(|letter: char| letter.is_ascii_digit());
        match host[stem.len()..].parse() {
            Ok(number) => drop(
                families
                    .entry((stem, host.len() - stem.len()))
                    .or_default()
                    .insert(number),
            ),
            Err(_) => drop(families.entry((host, 0)).or_default()),
        }
    }
    let words =
        families.iter().map(
            |(&(stem, width), numbers)| match padded_ranges(numbers, width) {
                list if numbers.len() > 1 => format!("{stem}[{list}]"),
                number => format!("{stem}{number}"),
            },
        );
    words.collect::<Vec<_>>().join(",")
}

/// As in `1 rank` and `1,024 ranks`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!(
        "{} {noun}{}",
        thousands(number),
        if number == 1 { "" } else { "s" }
    )
}

pub fn thousands(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// As in `64 KiB` and `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    let power = bytes.checked_ilog(1024).unwrap_or(0).min(4);
    match ["", "KiB", "MiB", "GiB", "TiB"][power as usize] {
        "" => count(bytes, "byte"),
        unit => {
            let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
            format!("{} {unit}", number.trim_end_matches(".0"))
        }
    }
}

/// As in `MPICH 4.0.2, build 3f9a01c2`.
pub fn build(library: &Library) -> String {
    let names: Vec<_> = [&library.product, &library.version]
        .into_iter()
        .flatten()
        .cloned()
        .collect();
    let id = library.build_id.as_ref().map(|id| format!("build {id:.8}"));
    let name = (!names.is_empty()).then(|| names.join(" "));
    match Vec::from_iter(name.into_iter().chain(id)) {
        parts if parts.is_empty() => "build unknown".into(),
        parts => parts.join(", "),
    }
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

/// The first `most` lines, and a last one that counts the rest.
pub fn at_most(most: usize, noun: &str, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut kept: Vec<_> = lines.by_ref().take(most).collect();
    if let rest @ 1.. = lines.count() {
        kept.push(format!("and {}", count(rest, &format!("more {noun}"))));
    }
    kept
}

/// One line that cannot steer a terminal or reorder the text around it.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control()
            || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            line.extend(letter.escape_default());
        } else {
            line.push(letter);
        }
    }
    line
}

/// `word` as one argument of a shell command.
pub fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "%+,-./:=@_".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

pub fn signal_name(number: i32) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    let name = usize::try_from(number.saturating_sub(1))
        .ok()
        .and_then(|index| NAMES.get(index));
    name.map_or_else(|| format!("signal {number}"), |name| format!("SIG{name}"))
}

/// As in `MPI_Recv from rank 3, tag 7`. `calls` are those of the same process.
pub fn call(call: &Call, calls: &Calls) -> String {
    let mut words = call.name.clone();
    let direction = match call.kind {
        CallKind::Send => "to",
        CallKind::Receive => "from",
        _ => "for",
    };
    if call.any_peer {
        words += &format!(" {direction} any rank");
    } else if !call.peers.is_empty() {
        words += &format!(
            " {direction} rank {}",
            ranges(call.peers.iter().map(|peer| peer.0.into()))
        );
    }
    if let Some(tag) = call.tag.filter(|&tag| tag >= 0) {
        words += &format!(", tag {tag}");
    }
    let communicator = calls
        .communicators
        .iter()
        .find(|it| Some(&it.id) == call.communicator.as_ref());
    if let Some(communicator) = communicator.filter(|_| call.kind == CallKind::Collective) {
        words += &format!(
            " (collective {} on {})",
            communicator.collectives, communicator.id
        );
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_fold_and_keep_their_zeroes() {
        let hosts = [
            "su3-n02",
            "su3-n01",
            "su3-n10",
            "login",
            "n7",
            "n99999999999999999999999",
        ];
        assert_eq!(
            host_list(hosts),
            "login,n7,n99999999999999999999999,su3-n[01-02,10]"
        );
        assert_eq!(
            ranges([8, 0, 1, 2, 2, u64::MAX]),
            format!("0-2,8,{}", u64::MAX)
        );
    }

    #[test]
    fn text_from_a_job_stays_text() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
        assert_eq!(quoted("n1; rm 'x'"), r"'n1; rm '\''x'\'''");
        assert_eq!(quoted(""), "''");
    }

    #[test]
    fn counts_read_as_words() {
        assert_eq!(count(13_107_200, "byte"), "13,107,200 bytes");
        assert_eq!(
            at_most(1, "pair", ["a".into(), "b".into()]),
            ["a", "and 1 more pair"]
        );
    }
}
