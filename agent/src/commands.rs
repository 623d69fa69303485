//! Masks the commands of a node's processes. Which of their words are paths is found out on a
//! thread of its own, which a hung file system may block, so a command is first logged without them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use fabwrap_cmdline::masking::Draft;
use fabwrap_record::log::{Launcher, Process};

/// A process that ends waits for its paths until this long after their lookup began.
const TIMEOUT: Duration = Duration::from_millis(500);
/// Lookups are dropped beyond this many, which only a hung file system lets pile up.
const MOST_PENDING: usize = 1024;

/// A command, whose it is, and where its answer goes.
type Lookup = (Draft, View, Sender<Vec<String>>);

/// The folders against which a process resolves its paths.
struct View {
    root: PathBuf,
    working_folder: PathBuf,
}

/// A command with its paths, once they are known.
pub struct Pending {
    answer: Receiver<Vec<String>>,
    due: Instant,
}

pub struct Commands {
    records_arguments: bool,
    lookups: SyncSender<Lookup>,
    /// By a hash of the words, which is never written: it would let a password be guessed.
    numbers: HashMap<u64, u32>,
    hasher: RandomState,
    /// One wait has run out, so no other process is made to wait.
    is_slow: bool,
}

impl Commands {
    pub fn start(records_arguments: bool) -> std::io::Result<Self> {
        let (lookups, asked) = sync_channel::<Lookup>(MOST_PENDING);
        std::thread::Builder::new().spawn(move || {
            for (draft, view, answer) in asked {
                let _ = answer.send(draft.with_paths(|path| view.has(path), |_| false));
            }
        })?;
        Ok(Self {
            records_arguments,
            lookups,
            numbers: HashMap::new(),
            hasher: RandomState::new(),
            is_slow: false,
        })
    }

    /// Gives `record` its command. `earlier` is the record that the process has had so far.
    pub fn fill(
        &mut self,
        record: &mut Process,
        words: &[OsString],
        earlier: &Process,
        pending: Option<Pending>,
    ) -> Option<Pending> {
        let next = self.numbers.len() as u32;
        let number = self.numbers.entry(self.hasher.hash_one(words));
        record.command_number = Some(*number.or_insert(next));
        if earlier.command_number == record.command_number {
            record.command = earlier.command.clone();
            return pending;
        }
        let draft = Draft::new(words, Launcher::Other, self.records_arguments);
        record.command = draft.words.clone();
        draft.may_name_paths().then_some(())?;
        let (view, (answer, receiver)) = (View::of(record.pid), channel());
        self.lookups.try_send((draft, view, answer)).ok()?;
        Some(Pending {
            answer: receiver,
            due: Instant::now() + TIMEOUT,
        })
    }

    /// For a process that ends.
    pub fn wait_for(&mut self, pending: Pending) -> Option<Vec<String>> {
        let left = pending.due.saturating_duration_since(Instant::now());
        let timeout = if self.is_slow { Duration::ZERO } else { left };
        let answer = pending.answer.recv_timeout(timeout).ok();
        self.is_slow |= answer.is_none();
        answer
    }
}

impl Pending {
    pub fn answer(&self) -> Option<Vec<String>> {
        self.answer.try_recv().ok()
    }
}

impl View {
    /// To read these links touches no file system.
    fn of(pid: u32) -> Self {
        let entry = |name: &str| PathBuf::from(format!("/proc/{pid}/{name}"));
        let is_shared = |name: &str| {
            let own = fs::read_link(Path::new("/proc/self").join(name));
            own.is_ok_and(|own| fs::read_link(entry(name)).is_ok_and(|its| its == own))
        };
        match fs::read_link(entry("cwd")) {
            // This still holds when the process has ended or moved.
            Ok(working_folder) if is_shared("ns/mnt") && is_shared("root") => Self {
                root: "/".into(),
                working_folder,
            },
            _ => Self {
                root: entry("root"),
                working_folder: entry("cwd"),
            },
        }
    }

    fn has(&self, path: &Path) -> bool {
        let path = match path.strip_prefix("/") {
            Ok(below) => self.root.join(below),
            Err(_) => self.working_folder.join(path),
        };
        path.symlink_metadata().is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_that_never_answers_is_waited_for_once() {
        let mut commands = Commands::start(false).unwrap();
        let (_hung, answer) = channel();
        let due = Instant::now() + Duration::from_millis(1);
        assert_eq!(commands.wait_for(Pending { answer, due }), None);
        let (_hung, answer) = channel();
        let due = Instant::now() + Duration::from_secs(1 << 20);
        assert_eq!(commands.wait_for(Pending { answer, due }), None);
    }
}
