//! Real NCCL on stand-in GPUs, on loopback. docs/internals/gpu.md describes the rig.

use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::Deref;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, iter};

use crate::Sandbox;
use crate::needs::skip;
use crate::paths::{fabwrap, in_checkout, in_target};
use crate::process::{Output, run};

/// The ranks spin, so jobs that ran side by side would starve each other.
static ONE_JOB: Mutex<()> = Mutex::new(());

/// A sandbox with `launch`, `train` and the rest on its path. Waits spin, as on a real GPU.
pub struct Rig {
    sandbox: Sandbox,
    ranks: u32,
    per_host: u32,
    _turn: MutexGuard<'static, ()>,
}

impl Rig {
    /// Each rank is a host of its own: n1, n2 and so on. `None`, and the test is skipped, without NCCL.
    #[track_caller]
    pub fn new(ranks: u32) -> Option<Self> {
        if !cfg!(target_arch = "x86_64") {
            // Nothing could be installed to mend this, so it is no failure under FABWRAP_TEST_ALL.
            let why = "skipped: a test of real NCCL, since the stand-in GPU needs x86-64";
            let _ = writeln!(io::stderr(), "{why}");
            return None;
        }
        let [programs, nvidia] = ["gpu", "gpu-nvidia"].map(in_target);
        if !nvidia.join("wheels").exists() {
            skip("a test of real NCCL, which tests/gpu/build fetches");
            return None;
        }
        let turn = ONE_JOB.lock().unwrap_or_else(PoisonError::into_inner);
        let mut build = Command::new(in_checkout("tests/gpu/build"));
        run(build.args([&programs, &nvidia])).succeeded("tests/gpu/build");

        let inherited = env::var_os("PATH").unwrap();
        let path = iter::once(programs)
            .chain(fabwrap().parent().map(Into::into))
            .chain(env::split_paths(&inherited));
        let sandbox = Sandbox::new()
            .with("PATH", env::join_paths(path).unwrap())
            .with("VGPU_SPIN", "1");
        Some(Self {
            sandbox,
            ranks,
            per_host: 1,
            _turn: turn,
        })
    }

    /// Ranks of one host talk through shared memory, which fabwrap sees as little as NVLink.
    pub fn per_host(self, per_host: u32) -> Self {
        Self { per_host, ..self }
    }

    pub fn with(self, variable: &'static str, value: impl Into<OsString>) -> Self {
        let sandbox = self.sandbox.with(variable, value);
        Self { sandbox, ..self }
    }

    /// The shell's words that start the ranks of a program, which may have arguments.
    pub fn launch(&self, program: &str) -> String {
        let (per_host, ranks) = (self.per_host, self.ranks);
        format!("launch --per-host {per_host} {ranks} {program}")
    }

    /// Runs `train ARGUMENTS` under `fabwrap OPTIONS`, which must end it if it hangs. `report` then reads the job.
    #[track_caller]
    pub fn train(&self, options: &str, arguments: &str) -> Output {
        let job = self.launch(&format!("train {arguments}"));
        self.run(&format!("fabwrap {options} {job}"))
    }
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
