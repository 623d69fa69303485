//! Builds the test programs, runs them under `fabwrap`, and reads what the agent logs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use fabwrap_record::log::{Calls, Line, LineReader, NODES, NodeEvent};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::report::{FABWRAP, leave_out};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/calls/programs");
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Keeps both MPIs on this host's shared memory, whoever runs them on however few cores.
const SETTINGS: [(&str, &str); 7] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("UCX_TLS", "self,sm"),
];

/// Whether all the programs are installed. Says so if not.
pub fn installed(programs: &[&str]) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let absent = |name: &&&str| !env::split_paths(&path).any(|dir| dir.join(name).exists());
    let Some(missing) = programs.iter().find(absent) else {
        return true;
    };
    let test = thread::current().name().unwrap_or("a test").to_owned();
    leave_out(&format!("{test}, since {missing} is not installed"));
    false
}

/// Says so if it does not.
pub fn exists(path: &str) -> bool {
    let exists = Path::new(path).exists();
    if !exists {
        leave_out(&format!("a test that needs {path}"));
    }
    exists
}

/// A test's own folder. There is one at a time, since waiting ranks spin.
pub struct Bench {
    pub folder: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl Bench {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let name = format!("calls-{}", std::process::id());
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&folder).unwrap();
        Self {
            folder,
            _turn: turn,
        }
    }

    /// Runs a shell command in which `$P` is the folder of the programs' sources.
    pub fn shell(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).env("P", PROGRAMS);
        let output = command.current_dir(&self.folder).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}: {errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn start(&self, script: &str) -> Job {
        let _ = fs::remove_dir_all(self.folder.join("job"));
        let wrapper = Command::new(FABWRAP)
            .args(["--dir", "job", "--stall", "1s", "--", "sh", "-c", script])
            .current_dir(&self.folder)
            .envs(SETTINGS)
            .env("XDG_CACHE_HOME", self.folder.join("cache"))
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(File::create(self.folder.join("out")).unwrap())
            .stderr(File::create(self.folder.join("errors")).unwrap())
            .spawn()
            .unwrap();
        Job {
            wrapper,
            folder: self.folder.clone(),
        }
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

pub struct Job {
    wrapper: Child,
    folder: PathBuf,
}

impl Job {
    pub fn output(&self) -> String {
        fs::read_to_string(self.folder.join("out")).unwrap()
    }

    pub fn finish(mut self) -> String {
        assert!(self.wrapper.wait().unwrap().success(), "{}", self.errors());
        self.output()
    }

    /// Waits until each quiet process is in the calls of one entry, joined by `+`, and returns
    /// them in that order. Equal entries are ordered by world rank.
    pub fn hangs_in<const N: usize>(&mut self, expected: [&str; N]) -> [Calls; N] {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let quiet = self.quiet();
            let mut left = quiet.clone();
            let found = expected.iter().map(|&names| {
                let position = left.iter().position(|calls| current(calls) == names)?;
                Some(left.remove(position))
            });
            if let Some(found) = found.collect::<Option<Vec<_>>>() {
                return found.try_into().unwrap();
            }
            let running = self.wrapper.try_wait().unwrap().is_none();
            assert!(
                running && Instant::now() < deadline,
                "expected {expected:?}, found {quiet:#?}\n{}{}",
                self.output(),
                self.errors()
            );
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn errors(&self) -> String {
        fs::read_to_string(self.folder.join("errors")).unwrap()
    }

    fn quiet(&self) -> Vec<Calls> {
        let mut quiet = BTreeMap::new();
        for event in self.events() {
            match event {
                NodeEvent::Quiet(it) => quiet.insert(it.process, it.calls),
                NodeEvent::Moving(process) => quiet.remove(&process),
                _ => None,
            };
        }
        let mut all: Vec<_> = quiet.into_values().flatten().collect();
        all.sort_by_key(|calls| calls.world_rank);
        all
    }

    fn events(&self) -> Vec<NodeEvent> {
        let mut events = Vec::new();
        let logs = fs::read_dir(self.folder.join("job").join(NODES));
        for log in logs.into_iter().flatten() {
            let text = fs::read(log.unwrap().path()).unwrap();
            LineReader::default().feed(&text, |line: Line<NodeEvent>| events.push(line.event));
        }
        events
    }
}

impl Drop for Job {
    /// The launcher and the wrapper end when the ranks do. Open MPI's may crash or hang instead.
    fn drop(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(10);
        while matches!(self.wrapper.try_wait(), Ok(None)) && Instant::now() < deadline {
            let mut live = BTreeMap::new();
            for event in self.events() {
                match event {
                    NodeEvent::Process(it) => live.insert(it.id, it.pid),
                    NodeEvent::Exit(it) => live.remove(&it.process),
                    _ => None,
                };
            }
            for pid in live.into_values() {
                let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
            }
            thread::sleep(Duration::from_millis(100));
        }
        if matches!(self.wrapper.try_wait(), Ok(None)) {
            let _ = killpg(Pid::from_raw(self.wrapper.id() as i32), Signal::SIGKILL);
        }
        let _ = self.wrapper.wait();
    }
}

fn current(calls: &Calls) -> String {
    let mut names: Vec<_> = calls.current.iter().map(|call| &*call.name).collect();
    names.sort();
    names.join("+")
}
