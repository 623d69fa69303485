//! A folder of its own for each test, and shell commands that run in it.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::report::{FABWRAP, Report, leave_out};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Sandbox(TempDir);

pub struct Output {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

/// A command in a process group of its own, which ends with it.
pub struct Running<'a> {
    sandbox: &'a Sandbox,
    child: Child,
}

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The letter that `ps` shows, if the process is still there.
pub fn state_of(pid: impl std::fmt::Display) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?
        .1
        .chars()
        .next()
        .filter(|&state| state != 'Z')
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// `None`, with a word on what is left out, unless `script` succeeds in it.
    pub fn prepared(script: &str, what: &str) -> Option<Self> {
        let sandbox = Self::new();
        let Output { status, err, .. } = sandbox.run(script);
        if !status.success() {
            leave_out(&format!(
                "{what} ({})",
                err.lines().next().unwrap_or("not installed")
            ));
        }
        status.success().then_some(sandbox)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    /// `fabwrap` is on the path, the job folder is `job`, and `$TESTS` is the folder of the tests.
    fn command(&self, script: &str) -> Command {
        let path = format!(
            "{}:{}",
            Path::new(FABWRAP).parent().unwrap().display(),
            env::var("PATH").unwrap()
        );
        let mut command = Command::new("bash");
        command
            .args(["-c", script])
            .current_dir(self.0.path())
            .stdin(Stdio::null())
            .process_group(0);
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.0.path())
            .env("FABWRAP_DIR", "job");
        command.env("TESTS", concat!(env!("CARGO_MANIFEST_DIR"), "/../tests"));
        command
    }

    pub fn run(&self, script: &str) -> Output {
        let output = self.command(script).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Output {
            status: output.status,
            out,
            err,
        }
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub fn output(&self, script: &str) -> String {
        let output = self.run(script);
        assert!(
            output.status.success(),
            "{script}: {}\n{}",
            output.status,
            output.err
        );
        output.out
    }

    /// With its output in the files `out` and `err`.
    pub fn start(&self, script: &str) -> Running<'_> {
        let [out, err] = ["out", "err"].map(|name| File::create(self.path(name)).unwrap());
        Running {
            sandbox: self,
            child: self
                .command(script)
                .stdout(out)
                .stderr(err)
                .spawn()
                .unwrap(),
        }
    }

    #[track_caller]
    pub fn wait_for(&self, file: &str, text: &str) {
        wait_until(&format!("{file} has '{text}'"), || {
            self.read(file).contains(text)
        });
    }

    pub fn report(&self) -> Report {
        Report::of(&[self.path("job")])
    }
}

impl Running<'_> {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn finish(mut self) -> Output {
        wait_until("the command ends", || state_of(self.pid()).is_none());
        let _ = killpg(self.pid(), Signal::SIGKILL);
        Output {
            status: self.child.wait().unwrap(),
            out: self.sandbox.read("out"),
            err: self.sandbox.read("err"),
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
