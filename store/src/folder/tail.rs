//! Reads a log that is still being written.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use fabwrap_record::log::{Event, Line, LineReader};

/// Bytes kept to notice a replaced log. They include a time stamp or a total, which no other place in it has.
const MARK: usize = 64;

/// Follows one log, reading only what is new. It opens the file anew each time, because only that
/// makes NFS look for what others have appended.
#[derive(Default)]
pub struct Tail {
    path: PathBuf,
    offset: u64,
    /// The last bytes that were read.
    mark: Vec<u8>,
    pub lines: LineReader,
}

impl Tail {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    pub fn has_read(&self) -> bool {
        self.offset > 0
    }

    pub fn read<E: Event>(&mut self, each: impl FnMut(Line<E>)) -> io::Result<()> {
        self.read_on(open_regular(&self.path)?, each)
    }

    /// For a log that its writer may replace by a thinned copy. Then `sum` is made anew.
    pub fn fold<E: Event, Sum: Default>(
        &mut self,
        sum: &mut Sum,
        add: impl Fn(&mut Sum, Line<E>),
    ) -> io::Result<()> {
        let file = open_regular(&self.path)?;
        if self.was_replaced(&file)? {
            (*self, *sum) = (Self::new(self.path.clone()), Sum::default());
        }
        self.read_on(file, |line| add(sum, line))
    }

    /// What went wrong in reading the log `name`, in words.
    pub fn damage(&self, name: &str, read: io::Result<()>) -> Option<String> {
        match (read, self.lines.skipped()) {
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {
                Some(format!("{name} is missing"))
            }
            (Err(error), _) => Some(format!("{name} cannot be read: {error}")),
            _ if !self.has_read() => Some(format!("{name} is empty")),
            (_, 0) => self
                .lines
                .is_mid_line()
                .then(|| format!("{name} ends in an incomplete line, which was left out")),
            (_, 1) => Some(format!("{name}: 1 damaged or unknown line was left out")),
            (_, skipped) => Some(format!(
                "{name}: {skipped} damaged or unknown lines were left out"
            )),
        }
    }

    /// By content, since inode numbers are reused, and on some file systems made up.
    fn was_replaced(&self, file: &File) -> io::Result<bool> {
        let found = &mut [0; MARK][..self.mark.len()];
        match file.read_exact_at(found, self.offset - self.mark.len() as u64) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(true),
            read => read.map(|()| *found != self.mark),
        }
    }

    fn read_on<E: Event>(&mut self, mut file: File, each: impl FnMut(Line<E>)) -> io::Result<()> {
        file.seek(SeekFrom::Start(self.offset))?;
        self.read_from(file, each)
    }

    /// `file` has what follows the bytes that were read, wherever it comes from.
    pub(super) fn read_from<E: Event>(
        &mut self,
        mut file: impl Read,
        mut each: impl FnMut(Line<E>),
    ) -> io::Result<()> {
        let mut buffer = [0; 32 << 10];
        loop {
            let length = file.read(&mut buffer)?;
            if length == 0 {
                return Ok(());
            }
            self.offset += length as u64;
            self.mark
                .extend(&buffer[length.saturating_sub(MARK)..length]);
            self.mark.drain(..self.mark.len().saturating_sub(MARK));
            self.lines.feed(&buffer[..length], &mut each);
        }
    }
}

/// A pipe in a log's place does not block.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    Ok(file)
}
