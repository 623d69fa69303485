//! Whether the loader of a program that is about to run will accept the shim.

use core::ffi::{CStr, c_char, c_int};

use crate::environment;
use crate::sys::{self, syscall};

#[cfg(target_arch = "x86_64")]
const MACHINE: u16 = libc::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const MACHINE: u16 = libc::EM_AARCH64;
/// As much as the kernel reads of a script's first line.
const HEADER_BYTES: usize = 256;
/// As deep as the kernel follows interpreters that are scripts.
const MOST_INTERPRETERS: u32 = 4;
/// A program that locks its own file does so early.
const LOW_DESCRIPTORS: usize = 32;
/// Longer paths are not looked at, since the stack may be small.
const PATH_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    /// Also when the file cannot be examined.
    Native,
    /// Built for 32 bits, or for another CPU.
    Foreign,
}

impl Program {
    /// # Safety
    /// `path` must be null or a C string.
    pub unsafe fn at(path: usize) -> Option<Self> {
        // SAFETY: up to the caller.
        Self::in_file(unsafe { text(path) }?, MOST_INTERPRETERS)
    }

    /// # Safety
    /// `name` must be null or a C string.
    pub unsafe fn on_path(name: usize) -> Option<Self> {
        // SAFETY: up to the caller.
        let name = unsafe { text(name) }?;
        if name.to_bytes().contains(&b'/') {
            return Self::in_file(name, MOST_INTERPRETERS);
        }
        let folders = environment::find("PATH").map_or(&b"/bin:/usr/bin"[..], |it| it.value);
        let found = folders.split(|&byte| byte == b':').find_map(|folder| {
            let separator: &[u8] = if folder.is_empty() { b"" } else { b"/" };
            with_path(&[folder, separator, name.to_bytes()], |path| {
                Self::in_file(path, MOST_INTERPRETERS)
            })
        });
        Some(found.unwrap_or(Self::Native))
    }

    pub fn open_as(fd: usize) -> Option<Self> {
        Some(Self::read(fd as c_int, MOST_INTERPRETERS))
    }

    fn in_file(path: &CStr, interpreters: u32) -> Option<Self> {
        // Opening a pipe or a device would have effects of its own.
        let file = sys::status(path)?;
        (file.st_mode & libc::S_IFMT == libc::S_IFREG && file.st_mode & 0o111 != 0).then_some(())?;
        // Closing any descriptor of a file drops the process's locks on it.
        let open = || sys::open(path, libc::O_RDONLY | libc::O_NONBLOCK);
        let Some(fd) = (!may_be_open(&file)).then(open).flatten() else {
            return Some(Self::Native);
        };
        let program = Self::read(fd, interpreters);
        sys::close(fd);
        Some(program)
    }

    #[inline(never)]
    fn read(fd: c_int, interpreters: u32) -> Self {
        let mut header = [0u8; HEADER_BYTES + 1];
        // SAFETY: there is room for that many bytes.
        let _ = unsafe { syscall!(SYS_pread64, fd, header.as_mut_ptr(), HEADER_BYTES, 0) };
        match &mut header {
            [0x7f, b'E', b'L', b'F', class, rest @ ..] => {
                let machine = rest.get(13..15) == Some(&MACHINE.to_le_bytes());
                match *class == libc::ELFCLASS64 && machine {
                    true => Self::Native,
                    false => Self::Foreign,
                }
            }
            [b'#', b'!', line @ ..] if interpreters > 0 => {
                let start = line.iter().take_while(|it| b" \t".contains(it)).count();
                let word = line.get_mut(start..).unwrap_or_default();
                if let Some(end) = word.iter_mut().find(|it| b" \t\n".contains(it)) {
                    *end = 0;
                }
                let interpreter = CStr::from_bytes_until_nul(word).ok();
                let program = interpreter.and_then(|it| Self::in_file(it, interpreters - 1));
                program.unwrap_or(Self::Native)
            }
            _ => Self::Native,
        }
    }
}

fn may_be_open(file: &libc::stat) -> bool {
    // Unlike `fstat`, this asks no file server.
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
    // SAFETY: zeroes are valid for the structure, and the kernel writes no more than it.
    unsafe {
        let mut it: libc::statx = core::mem::zeroed();
        (0..LOW_DESCRIPTORS).any(|fd| {
            let asked = syscall!(
                SYS_statx,
                fd,
                c"".as_ptr(),
                flags,
                libc::STATX_INO,
                &raw mut it
            );
            asked.is_ok() && it.stx_ino == file.st_ino
        })
    }
}

/// Does what the loader will do with the library at `path`, in this root and as this user.
pub fn can_load(path: &[u8]) -> bool {
    let try_it = |path: &CStr| {
        let flags = libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CLOEXEC;
        // SAFETY: the path is a C string, and the mapping is new and never touched.
        unsafe {
            // Unlike `open`, this does without the capabilities that `exec` is about to drop.
            syscall!(SYS_faccessat, libc::AT_FDCWD, path.as_ptr(), libc::R_OK)?;
            let fd = syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags)?;
            let access = libc::PROT_READ | libc::PROT_EXEC;
            let mapped = syscall!(SYS_mmap, 0, sys::PAGE, access, libc::MAP_PRIVATE, fd);
            sys::close(fd as c_int);
            syscall!(SYS_munmap, mapped?, sys::PAGE)
        }
    };
    // These are this process's shortages, which its child need not have.
    let is_transient = |error| {
        matches!(
            error,
            libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN | libc::EINTR
        )
    };
    with_path(&[path], |path| try_it(path).err()).is_none_or(is_transient)
}

#[inline(never)]
fn with_path<T>(parts: &[&[u8]], work: impl FnOnce(&CStr) -> Option<T>) -> Option<T> {
    let mut path = [0; PATH_BYTES];
    for (place, &byte) in path.iter_mut().zip(parts.iter().copied().flatten()) {
        *place = byte;
    }
    work(CStr::from_bytes_until_nul(&path).ok()?)
}

unsafe fn text<'a>(address: usize) -> Option<&'a CStr> {
    // SAFETY: up to the caller.
    (address != 0).then(|| unsafe { CStr::from_ptr(address as *const c_char) })
}
