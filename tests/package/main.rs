//! Each way to install fabwrap gives one that wraps a job outside the checkout.

mod cargo_install;
mod packages;
#[path = "../support/report.rs"]
mod report;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use report::{FABWRAP, Report};
use tempfile::TempDir;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// A folder outside the checkout, in which scripts find no fabwrap but the one that they install.
struct Elsewhere(TempDir);

impl Elsewhere {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-euo", "pipefail", "-c", &format!("umask 022; {script}")])
            .current_dir(&self.0);
        command
    }

    /// As a user, with nothing of the tests' environment.
    #[track_caller]
    fn output(&self, script: &str) -> String {
        let mut shell = self.shell(script);
        shell.env_clear().env("HOME", self.0.path());
        succeeded(
            shell
                .env("PATH", "/usr/bin:/bin:/usr/sbin")
                .output()
                .unwrap(),
        )
    }

    /// As a developer, with cargo, `$CHECKOUT` and the `$BUILT` binary.
    fn build(&self, script: &str) -> Output {
        let cargo_folder = Path::new(env!("CARGO")).parent().unwrap().display();
        let path = format!("{}:{cargo_folder}", env::var("PATH").unwrap());
        let variables = [("PATH", &*path), ("CHECKOUT", CHECKOUT), ("BUILT", FABWRAP)];
        self.shell(script).envs(variables).output().unwrap()
    }

    /// Runs two ranks under `fabwrap`, which may follow other commands, and returns their shim.
    #[track_caller]
    fn wraps_a_job(&self, fabwrap: &str) -> PathBuf {
        let preload = self.output(&format!(
            r#"rm -rf job
               {fabwrap} --dir job sh -c 'export WORLD_SIZE=2; RANK=0 env true; RANK=1 printenv LD_PRELOAD'"#
        ));
        Report::of(&[self.path("job")]).saw_all(2);
        Path::new(preload.trim()).into()
    }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{}\n{out}{err}", output.status);
    out.into()
}
