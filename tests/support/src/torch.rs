//! Real PyTorch and JAX on the CPU, in a network namespace of the test's own.

use std::io::{self, Write};
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use crate::Sandbox;
use crate::paths::{fabwrap, in_checkout, in_target};

/// Importing PyTorch keeps a core busy for seconds.
static ONE_JOB: Mutex<()> = Mutex::new(());

/// A sandbox with `torchrun` on its path, and `$TRAIN` for tests/torch/programs/train.py.
pub struct Torch {
    sandbox: Sandbox,
    _turn: MutexGuard<'static, ()>,
}

impl Torch {
    /// `None`, and the test is skipped, without PyTorch or namespaces.
    #[track_caller]
    pub fn new() -> Option<Self> {
        if !in_target("torch/installed").exists() {
            // It needs micromamba, which Debian does not package, so it is no failure under FABWRAP_TEST_ALL.
            let why = "skipped: a test of real PyTorch, which tests/torch/install fetches";
            let _ = writeln!(io::stderr(), "{why}");
            return None;
        }
        let turn = ONE_JOB.lock().unwrap_or_else(PoisonError::into_inner);
        let inherited = env::var_os("PATH").unwrap();
        let own = [fabwrap().with_file_name(""), in_target("torch/bin")];
        let path = env::join_paths(own.into_iter().chain(env::split_paths(&inherited)));
        let sandbox = Sandbox::prepared("unshare -rnmu true", "a test that needs namespaces")?
            .with("PATH", path.unwrap())
            .with("TRAIN", in_checkout("tests/torch/programs/train.py"))
            .with("OMP_NUM_THREADS", "1");
        Some(Self {
            sandbox,
            _turn: turn,
        })
    }

    /// The shell's words that run `script` on a host called n1, which has only loopback.
    pub fn alone(&self, script: &str) -> String {
        let hosts = "echo 127.0.0.1 localhost n1 >hosts; mount --bind hosts /etc/hosts";
        self.put(
            "script",
            format!("ip link set lo up; hostname n1; {hosts}\n{script}"),
        );
        "rm -rf job store; unshare -rnmu bash script".into()
    }
}

/// As in `train.py:52`: the line of a program in tests/torch/programs whose comment names `mode`.
pub fn line_of(program: &str, mode: &str) -> Option<String> {
    let source = fs::read_to_string(in_checkout("tests/torch/programs").join(program)).unwrap();
    let is_marked = |line: &str| {
        let comment = line.split_once("  # ");
        comment.is_some_and(|it| it.1.split(", ").any(|it| it == mode))
    };
    Some(format!(
        "{program}:{})",
        source.lines().position(is_marked)? + 1
    ))
}

impl Deref for Torch {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
