use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use fabwrap_record::log::{Line, LineReader};
use serde::de::DeserializeOwned;

/// Follows one log, reading only what is new.
pub struct Tail {
    path: PathBuf,
    offset: u64,
    pub lines: LineReader,
}

impl Tail {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            offset: 0,
            lines: LineReader::default(),
        }
    }

    pub fn has_read(&self) -> bool {
        self.offset > 0
    }

    pub fn read<E: DeserializeOwned>(&mut self, mut each: impl FnMut(Line<E>)) -> io::Result<()> {
        // Opened anew each time, because only that makes NFS look for what others have appended.
        let mut file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&self.path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let mut buffer = [0; 32 << 10];
        loop {
            let length = file.read(&mut buffer)?;
            if length == 0 {
                return Ok(());
            }
            self.offset += length as u64;
            self.lines.feed(&buffer[..length], &mut each);
        }
    }
}
