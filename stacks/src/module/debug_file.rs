//! Finds debug information that was split off into another file.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::elf::{Elf, string_at};
use super::image::{Image, open_regular, under};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
const MAX_CHECKSUM_BYTES: u64 = 2 << 30;

enum Proof<'a> {
    BuildId(&'a [u8]),
    Checksum(u32),
}

/// The file that belongs to `file`, and its path. `root` is the process's root directory.
pub fn separate(file: &Elf, path: &Path, root: &Path) -> Option<(Elf, PathBuf)> {
    let id = file.build_id();
    let mut paths: Vec<_> = id.iter().filter_map(|id| build_id_path(id)).collect();
    let link = file.contents_of(".gnu_debuglink").unwrap_or_default();
    if let Some(name) = string_at(&link, 0).map(OsStr::from_bytes) {
        let directory = path.parent()?;
        paths.push(directory.join(name));
        paths.push(directory.join(".debug").join(name));
        paths.push(under(DEBUG_DIRECTORY.as_ref(), directory).join(name));
    }
    let proof = match &id {
        Some(id) => Proof::BuildId(id),
        None => Proof::Checksum(u32::from_le_bytes(*link.last_chunk()?)),
    };
    first_match(file, paths, root, &proof)
}

/// The file into which dwz moved what several debug files have in common.
pub fn supplement(file: &Elf, path: &Path, root: &Path) -> Option<Elf> {
    let link = file.contents_of(".gnu_debugaltlink")?;
    let name = string_at(&link, 0)?;
    let id = &link[name.len() + 1..];
    let mut paths = vec![path.parent()?.join(OsStr::from_bytes(name))];
    paths.extend(build_id_path(id));
    Some(first_match(file, paths, root, &Proof::BuildId(id))?.0)
}

fn build_id_path(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().take(64).map(|b| format!("{b:02x}")).collect();
    Some(format!("{DEBUG_DIRECTORY}/.build-id/{first:02x}/{rest}.debug").into())
}

fn first_match(
    owner: &Elf,
    paths: Vec<PathBuf>,
    root: &Path,
    proof: &Proof,
) -> Option<(Elf, PathBuf)> {
    let open = |path: &Path| {
        let file = open_regular(path)?;
        if matches!(*proof, Proof::Checksum(sum) if checksum(&file) != Some(sum)) {
            return None;
        }
        let elf = Elf::parse(Image::File(file), &owner.budget).ok()?;
        match *proof {
            Proof::BuildId(id) => (elf.build_id()? == id).then_some(elf),
            Proof::Checksum(_) => Some(elf),
        }
    };
    paths.into_iter().find_map(|path| {
        let elf = open(&under(root, &path)).or_else(|| open(&path))?;
        Some((elf, path))
    })
}

fn checksum(file: &File) -> Option<u32> {
    let mut hasher = crc32fast::Hasher::new();
    let mut buffer = vec![0; 1 << 16];
    let mut offset = 0;
    while offset < MAX_CHECKSUM_BYTES {
        let length = file.read_at(&mut buffer, offset).ok()?;
        if length == 0 {
            return Some(hasher.finalize());
        }
        hasher.update(&buffer[..length]);
        offset += length as u64;
    }
    None
}
