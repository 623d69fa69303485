//! A process's address space.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::task::Task;

const MAX_BYTES: u64 = 64 << 20;

/// The same in every process that maps the file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    device: Vec<u8>,
    pub inode: u64,
    pub path: PathBuf,
    pub deleted: bool,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub executable: bool,
    /// The vdso counts as a file.
    pub file: Option<MappedFile>,
}

pub struct Maps {
    /// A live thread, through which memory and files are reached.
    pub task: Task,
    mappings: Vec<Mapping>,
}

impl Maps {
    pub fn read(task: Task) -> io::Result<Self> {
        let text = task.read("maps", MAX_BYTES)?;
        let lines = text.split(|&byte| byte == b'\n');
        let mappings: Vec<_> = lines.filter_map(parse).collect();
        if mappings.is_empty() {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        Ok(Self { task, mappings })
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|m| m.end <= address);
        self.mappings.get(index).filter(|m| m.start <= address)
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.find(address).is_some_and(|m| m.executable)
    }

    pub fn of_file(&self, file: &MappedFile) -> impl Iterator<Item = &Mapping> {
        let mappings = self.mappings.iter();
        mappings.filter(move |mapping| mapping.file.as_ref() == Some(file))
    }

    /// Where the first byte of this file is mapped, other than as code.
    pub fn start_of_data(&self, path: &Path) -> Option<u64> {
        let is_it = |m: &&Mapping| m.file.as_ref().is_some_and(|file| file.path == path);
        let mut mappings = self.mappings.iter().filter(is_it);
        Some(mappings.find(|m| m.offset == 0 && !m.executable)?.start)
    }

    pub fn code_files(&self) -> impl Iterator<Item = &Path> {
        let code = self.mappings.iter().filter(|mapping| mapping.executable);
        code.filter_map(|mapping| Some(mapping.file.as_ref()?.path.as_path()))
    }
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (start, end) = text()?.split_once('-')?;
    let executable = text()?.contains('x');
    let offset = hex(text()?)?;
    let device = text()?;
    let inode = text()?.parse().ok()?;
    let name = fields.next().unwrap_or_default().trim_ascii_start();
    let former_name = name.strip_suffix(b" (deleted)");
    let file = (name.starts_with(b"/") || name == b"[vdso]").then(|| MappedFile {
        device: device.into(),
        inode,
        path: OsStr::from_bytes(former_name.unwrap_or(name)).into(),
        deleted: former_name.is_some(),
    });
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset,
        executable,
        file,
    })
}
