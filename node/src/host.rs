//! Facts about the machine that this process runs on.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;

use fabwrap_record::launch;

use crate::variables;

pub fn name() -> String {
    let name = variables::non_empty(launch::HOST).or_else(|| nix::unistd::gethostname().ok());
    name.map_or_else(|| "unknown".into(), |name| name.to_string_lossy().into())
}

static SYSFS: OnceLock<PathBuf> = OnceLock::new();

/// Only before anything is read.
pub fn use_sysfs(folder: &Path) {
    let _ = SYSFS.set(folder.into());
}

pub fn sysfs() -> PathBuf {
    let folder = || variables::non_empty(launch::SYSFS).unwrap_or("/sys".into());
    SYSFS.get_or_init(|| folder().into()).clone()
}

/// The trimmed text of a small file, if it can be read.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().into())
}

/// Parses a file that holds a single value.
pub fn value<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    read(path)?.parse().ok()
}

/// What a folder holds, as far as it can be read.
pub fn entries<P: AsRef<Path>>(folder: P) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

pub fn named_entries(folder: PathBuf) -> impl Iterator<Item = (String, PathBuf)> {
    entries(folder).map(|entry| (entry.file_name().to_string_lossy().into(), entry.path()))
}

pub fn numbered_entries<T: FromStr>(folder: PathBuf) -> impl Iterator<Item = T> {
    entries(folder).filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Each one's folder, by its name.
pub fn rdma_devices(sysfs: &Path) -> BTreeMap<String, PathBuf> {
    named_entries(sysfs.join("class/infiniband")).collect()
}

/// What follows `key` on the first line that starts with it, less the `:` or `=` between them.
pub fn field_in<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    const GAP: [char; 5] = [' ', '\t', ':', '=', '"'];
    let mut rests = text.lines().filter_map(|line| line.strip_prefix(key));
    Some(rests.find(|rest| rest.starts_with(GAP))?.trim_matches(GAP))
}

/// Like [`field_in`], as a number without its unit.
pub fn number_in(text: &str, key: &str) -> Option<u64> {
    field_in(text, key)?.split_whitespace().next()?.parse().ok()
}

/// Like [`field_in`], for a file. It stops reading at that line.
pub fn field(path: impl AsRef<Path>, key: &str) -> Option<String> {
    let lines = BufReader::new(fs::File::open(path).ok()?).split(b'\n');
    let mut lines = lines.map_while(Result::ok);
    lines.find_map(|line| field_in(&String::from_utf8_lossy(&line), key).map(String::from))
}

/// What may set this host apart when only some hosts hang.
pub fn traits() -> BTreeMap<String, String> {
    // Reading /proc/cpuinfo stops at the first CPU: on some kernels each costs milliseconds.
    let cpu = if cfg!(target_arch = "x86_64") {
        "model name"
    } else {
        "CPU part"
    };
    let online = sysfs().join("devices/system/cpu/online");
    let facts = [
        ("kernel".into(), read("/proc/sys/kernel/osrelease")),
        ("system".into(), field("/etc/os-release", "PRETTY_NAME")),
        ("CPU".into(), field("/proc/cpuinfo", cpu)),
        ("CPUs online".into(), read(online)),
    ];
    let devices = rdma_devices(&sysfs()).into_iter();
    let firmware = devices.map(|(name, it)| (format!("{name} firmware"), read(it.join("fw_ver"))));
    let all = firmware.chain(facts);
    all.filter_map(|(name, it)| Some((name, it?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_read_whatever_else_the_file_has_or_lacks() {
        let status = "Name:\ta\nFDSize:\t64\nodd\nVmPinned:\t1 kB\nVmPin:\t      12 kB\n";
        let numbers = ["FDSize", "VmPin", "SigQ"].map(|key| number_in(status, key));
        assert_eq!(numbers, [Some(64), Some(12), None]);
    }
}
