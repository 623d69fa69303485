//! Words for numbers, lists and calls.

mod escape;

use std::time::Duration;

pub use fabwrap_record::host_list::{fold as host_list, ranges};
use fabwrap_record::log::{AwaitedFile, Call, CallKind, Calls, Library};
use itertools::Itertools;

use crate::grouping::Grouping;
pub use escape::*;

/// As in `1 rank` and `1,024 ranks`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", thousands(number))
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

/// Traffic: exact bytes while single messages still show in the total, and a [`size`] beyond that.
pub fn volume(bytes: u64) -> String {
    if bytes < 10_000_000 {
        count(bytes, "byte")
    } else {
        size(bytes)
    }
}

/// As in `MPICH 4.0.2, build 3f9a01c2`.
pub fn build(library: &Library) -> String {
    let name = library.product.iter().chain(&library.version).join(" ");
    match (&library.build_id, name.is_empty()) {
        (Some(id), true) => format!("build {id:.8}"),
        (Some(id), false) => format!("{name}, build {id:.8}"),
        (None, true) => "build unknown".into(),
        (None, false) => name,
    }
}

/// Its path, and then its [`build`].
pub fn library(library: &Library) -> String {
    format!("{} ({})", library.path, build(library))
}

/// The form of a word that goes with so many things.
pub fn agreeing<'a>(things: usize, one: &'a str, several: &'a str) -> &'a str {
    if things == 1 { one } else { several }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The file name of what a command runs.
pub fn program(command: &[String]) -> &str {
    command.first().map_or("", |path| file_name(path))
}

/// The same, but for Python the file name of its script or module.
pub fn launcher(command: &[String]) -> &str {
    let script = command.iter().skip(1).find(|it| !it.starts_with('-'));
    let script = script.filter(|it| program(command).starts_with("python") && *it != "***");
    script.map_or(program(command), |it| file_name(it))
}

/// As in `/data/a.bin (nfs4 server:/export, mounted on /data)`.
pub fn awaited_file(
    AwaitedFile {
        path,
        mount,
        source,
        kind,
    }: &AwaitedFile,
) -> String {
    format!("{path} ({kind} {source}, mounted on {mount})")
}

/// For picoseconds a byte.
pub fn speed(per_byte: u64) -> String {
    match 1e6 / per_byte.max(1) as f64 {
        megabytes @ 1000.0.. => format!("{:.1} GB/s", megabytes / 1000.0),
        megabytes @ 10.0.. => format!("{megabytes:.0} MB/s"),
        megabytes => format!("{megabytes:.2} MB/s"),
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

/// Of a step, from nanoseconds, to three digits.
pub fn step(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (size, unit) = units
        .into_iter()
        .find(|it| nanoseconds as f64 >= it.0)
        .unwrap_or((1.0, "ns"));
    let value = nanoseconds as f64 / size;
    let decimals = if size == 1.0 {
        0
    } else {
        usize::from(value < 100.0) + usize::from(value < 10.0)
    };
    format!("{value:.decimals$} {unit}")
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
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

/// For hosts and what holds for each: one line for each text, as in `n[1-2]: the port is down`.
pub fn by_hosts<'a>(texts: impl Iterator<Item = (String, &'a str)>) -> Vec<String> {
    let line = |(words, hosts)| format!("{}: {words}", host_list(hosts));
    texts.grouped().into_iter().map(line).collect()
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
        let peers = ranges(call.peers.iter().map(|peer| peer.0.into()));
        let noun = agreeing(call.peers.len(), "rank", "ranks");
        words += &format!(" {direction} {noun} {peers}");
    }
    if let Some(tag) = call.tag.filter(|&tag| tag >= 0) {
        words += &format!(", tag {tag}");
    }
    let mut communicators = calls.communicators.iter();
    let communicator = communicators.find(|it| Some(&it.id) == call.communicator.as_ref());
    if let Some(it) = communicator.filter(|_| call.kind == CallKind::Collective) {
        words += &format!(" (collective {} on {})", it.collectives, it.id);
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
    fn counts_read_as_words() {
        assert_eq!(count(13_107_200, "byte"), "13,107,200 bytes");
        assert_eq!([3100, 13_107_200].map(volume), ["3,100 bytes", "12.5 MiB"]);
        assert_eq!(
            at_most(1, "pair", ["a".into(), "b".into()]),
            ["a", "and 1 more pair"]
        );
    }
}
