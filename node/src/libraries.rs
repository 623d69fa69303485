//! Tells which build of a library a file is.

use std::collections::BTreeSet;
use std::fs::File;

use fabwrap_record::log::Library;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};

use crate::processes;

/// The starts of the file names of communication libraries.
pub const COMMUNICATION: &[&str] = &[
    "libmlx5",
    "librdmacm.",
    "libmpi.",
    "libmpich.",
    "libmpi_cray.",
    "libnccl",
    "librccl",
    "libucp.",
    "libuct_ib",
    "libfabric.",
    "libibverbs.",
    "libpsm",
    "libcxi.",
    "libnvshmem",
];
/// Those that show that a process uses a GPU.
pub const GPU: &[&str] = &["libcuda.so", "libtorch_cuda.so", "libamdhip64."];
/// Those whose constants are searched for a version. The others have it in their file names.
const SEARCHED: [&str; 6] = [
    "libmpi",
    "libmpich",
    "libnccl",
    "librccl",
    "libucp",
    "libfabric",
];
/// Bytes of `.rodata`, which every node reads from the shared file system. NCCL has half a megabyte, MPICH two.
const MOST_CONSTANTS: u64 = 4 << 20;
/// By the start of a string. Those that derive from MPICH come before it.
const PRODUCTS: [(&str, &str); 5] = [
    ("Open MPI v", "Open MPI"),
    ("Intel(R) MPI Library", "Intel MPI"),
    ("MVAPICH2 Version", "MVAPICH2"),
    ("MVAPICH Version", "MVAPICH"),
    ("MPICH Version", "MPICH"),
];

/// Paths of the files that `pid` has mapped whose names start with one of `names`.
pub fn mapped(pid: u32, names: &[&str]) -> Vec<String> {
    let wanted = processes::mapped_files(pid).into_iter().filter(|path| {
        let file = path.rsplit('/').next().unwrap_or_default();
        names.iter().any(|name| file.starts_with(name))
    });
    wanted.collect()
}

/// A file that has been replaced since it was mapped has " (deleted)" in its path, and so stays unknown.
pub fn identify(path: &str) -> Library {
    let mut library = Library {
        path: path.into(),
        ..Library::default()
    };
    read(&mut library);
    let in_name = path
        .rsplit_once(".so.")
        .map(|(_, digits)| format!("so.{digits}"));
    library.version = library.version.take().or(in_name);
    library
}

fn read(library: &mut Library) -> Option<()> {
    // To open a pipe would block for good.
    std::path::Path::new(&library.path)
        .is_file()
        .then_some(())?;
    // Not mapped: a file that shrinks under a mapping would end the agent.
    let cache = ReadCache::new(File::open(&library.path).ok()?);
    let elf = object::File::parse(&cache).ok()?;
    let hexadecimal = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    library.build_id = elf.build_id().ok().flatten().map(hexadecimal);

    SEARCHED.contains(&library.name()).then_some(())?;
    let section = elf
        .section_by_name(".rodata")
        .filter(|it| it.size() <= MOST_CONSTANTS)?;
    let constants = section.data().ok()?;
    let strings = constants
        .split(|&byte| byte == 0)
        .filter(|bytes| bytes.len() >= 3);
    let strings: Vec<_> = strings
        .filter_map(|bytes| str::from_utf8(bytes).ok())
        .collect();
    let product = PRODUCTS
        .iter()
        .find(|(start, _)| strings.iter().any(|it| it.starts_with(start)));
    library.product = product.map(|&(_, name)| name.into());

    let of_mpich = || {
        let is_it = |name: &str| matches!(name, "MPII_Version_string" | "MPIR_Version_string");
        let symbol = elf
            .dynamic_symbols()
            .find(|it| it.name().is_ok_and(is_it))?;
        let start = usize::try_from(symbol.address().checked_sub(section.address())?).ok()?;
        let text = std::ffi::CStr::from_bytes_until_nul(constants.get(start..)?).ok()?;
        Some(text.to_string_lossy().into())
    };
    library.version = announced(&strings)
        .or_else(of_mpich)
        .or_else(|| only_version(constants));
    Some(())
}

fn announced(strings: &[&str]) -> Option<String> {
    let starts = ["NCCL version ", "RCCL version ", "Intel(R) MPI Library "];
    let rests = strings
        .iter()
        .filter_map(|it| starts.iter().find_map(|start| it.strip_prefix(start)));
    let mut words = rests.filter_map(|rest| rest.split(' ').next());
    words
        .find(|word| word.starts_with(|first: char| first.is_ascii_digit()))
        .map(String::from)
}

/// The one string like `1.13.1`. With several, some belong to code that is linked in.
fn only_version(constants: &[u8]) -> Option<String> {
    let tails = constants.split(|&byte| byte == 0).filter_map(|bytes| {
        let start = bytes
            .iter()
            .rposition(|byte| !byte.is_ascii_digit() && *byte != b'.')
            .map_or(0, |at| at + 1);
        // A short string may follow a number's bytes with no NUL between them.
        let tail = str::from_utf8(&bytes[start..])
            .ok()
            .filter(|_| start <= 4)?;
        (tail.split('.').filter(|part| !part.is_empty()).count() == 3).then_some(tail)
    });
    let versions: BTreeSet<_> = tails.collect();
    versions
        .first()
        .filter(|_| versions.len() == 1)
        .map(|&it| it.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_not_guessed() {
        assert_eq!(
            only_version(b"x\0\xcdA1.13.1\x00127.0.0.1\0needs hwloc 2.1.0\0").as_deref(),
            Some("1.13.1")
        );
        assert_eq!(only_version(b"4.0.2\x000.13.99\0"), None);
        let strings = ["NCCL version information", "NCCL version 2.30.7+cuda12.9"];
        assert_eq!(announced(&strings).as_deref(), Some("2.30.7+cuda12.9"));
    }

    #[test]
    fn a_pipe_is_not_opened() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("libmpi.so.40");
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(identify(&path.to_string_lossy()).build_id, None);
    }

    #[test]
    fn a_file_that_is_gone_keeps_what_its_name_says() {
        let library = identify("/gone/libibverbs.so.1.14.44.0");
        assert_eq!(
            (
                library.name(),
                library.version.as_deref(),
                &library.build_id
            ),
            ("libibverbs", Some("so.1.14.44.0"), &None)
        );
    }
}
