//! A container gets no `LD_PRELOAD` that is not there, and the TaskProlog fails none of its steps.
//!
//! srun and pyxis are stand-ins here.

use fabwrap_testing::Sandbox;
use fabwrap_testing::needs::skip;

/// Shows the command's `LD_PRELOAD`, and whether it has fabwrap's variables.
const SHOW: &str = r#"printf '#!/bin/sh\necho "${LD_PRELOAD-none} ${FABWRAP_LAUNCH:+launch}"\n' >srun
    chmod +x srun; cp srun apptainer; export FABWRAP_CACHE=$PWD/cache"#;

#[test]
fn no_way_into_a_container_gets_the_shim() {
    for command in [
        "fabwrap ./srun --container-image=i app",
        "PYXIS_CONTAINER_IMAGE=i fabwrap ./srun app",
        "PYXIS_CONTAINER_NAME=n fabwrap ./srun app",
        "fabwrap ./srun --container /bundle app",
        "SRUN_CONTAINER=/bundle fabwrap ./srun app",
        "fabwrap ./srun --treewidth 2 --container-unshare net --container-im i app",
        "fabwrap ./srun apptainer exec i.sif app",
        "fabwrap ./apptainer exec i.sif app",
    ] {
        let output = Sandbox::new().run(&format!("{SHOW}; LD_PRELOAD=libm.so.6 {command}"));
        assert_eq!(output.out, "libm.so.6 launch\n", "{command}");
        let warnings = output.err.matches("is not mounted in the container");
        assert_eq!(warnings.count(), 1, "{command}: {}", output.err);
    }
}

#[test]
fn the_warning_names_what_the_container_lacks() {
    let run = |rest: &str| {
        Sandbox::new().run(&format!(
            "{SHOW}; fabwrap=$(command -v fabwrap); fabwrap ./srun --container-image=i {rest}"
        ))
    };
    for (mounts, lacking) in [
        ("$PWD", "/fabwrap is not mounted"),
        ("$PWD/cache,$fabwrap", "/job is not mounted"),
    ] {
        let output = run(&format!("--container-mounts={mounts} app"));
        assert!(output.err.contains(lacking), "{}", output.err);
    }
    for (rest, preload) in [
        ("--container-mounts=$PWD,$fabwrap app", "/libfabwrap-"),
        ("$fabwrap exec -- app", "none launch"),
    ] {
        let output = run(rest);
        assert!(output.out.contains(preload), "{rest}: {}", output.out);
        assert!(!output.err.contains("unseen"), "{rest}: {}", output.err);
    }
}

#[test]
fn a_task_prolog_adds_nothing_for_slurm_s_own_container() {
    let step = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 $TESTS/../examples/launchers/task-prolog";
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.output(&format!("SLURM_CONTAINER=/b {step}")), "");
    assert!(sandbox.output(step).contains("export LD_PRELOAD="));
}

/// A node that is set up as the manual says, and an image with `sh`, `env` and their libraries.
fn site() -> Option<Sandbox> {
    let script = r#"set -e; unshare --map-root-user --mount mount --rbind /proc /mnt
        mkdir -p image/{bin,root,tmp} host/{etc/slurm,etc/fabwrap,usr/bin,shared/fabwrap}
        cp /bin/sh /usr/bin/env image/bin
        cp --parents $(ldd image/bin/* | grep -o '\s/[^ ]*' | sort -u) /lib/*-gnu/libdl.so.2 image
        cp $TESTS/../examples/launchers/task-prolog host/etc/slurm
        cp $TESTS/../examples/launchers/enroot.fstab .
        cp $TESTS/../examples/site/config.toml host/etc/fabwrap
        ln $(command -v fabwrap) host/usr/bin || cp $(command -v fabwrap) host/usr/bin"#;
    Sandbox::prepared(script, "a test that needs user namespaces")
}

const TASK: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_JOB_UID=1234 \
    $TESTS/cli/programs/launchers/pyxis-task enroot.fstab";
const PROGRAM: &str = "sh -c 'echo ${LD_PRELOAD:+preloaded}; exit 3'";

#[test]
fn a_pyxis_step_fails_without_the_mounts_and_is_recorded_with_them() {
    let Some(sandbox) = site() else { return };
    let without = TASK.replace("enroot.fstab", "/dev/null");
    let output = sandbox.run(&format!("{without} {PROGRAM}"));
    assert_eq!(output.err, "TaskProlog failed status=127\n");

    let output = sandbox.run(&format!("chmod 3773 host/shared/fabwrap; {TASK} {PROGRAM}"));
    assert_eq!(
        (output.status.code(), &*output.out, &*output.err),
        (Some(3), "preloaded\n", "")
    );
    // The user is root in the container, and the folder is that of the real one.
    sandbox.output("mv host/shared/fabwrap/1234/job7.0-* job");
    sandbox.report().saw_all(1);
}

#[test]
fn a_pyxis_step_runs_unwatched_whatever_its_container_lacks() {
    // Stands in for a C library that is too old for the shim: its programs fail under a preload.
    let refuses_preloads = r#"mv image/bin/sh image/bin/real
        echo '#include <stdlib.h>
              #include <unistd.h>
              int main(int count, char **words) { return getenv("LD_PRELOAD") ? 1 : execv("/bin/real", words); }' |
          cc -xc -o image/bin/sh -"#;
    for change in [
        "rm host/usr/bin/fabwrap",
        "rm -r host/shared/fabwrap",
        "rm -r host/etc/fabwrap",
        "rm host/usr/bin/fabwrap; printf '\\177ELF\\0' >host/usr/bin/fabwrap; chmod +x host/usr/bin/*",
        refuses_preloads,
    ] {
        let Some(sandbox) = site() else { return };
        let output = sandbox.run(&format!("{change}; {TASK} {PROGRAM}"));
        assert_eq!(
            (output.status.code(), &*output.out, &*output.err),
            (Some(3), "\n", ""),
            "{change}"
        );
        assert_eq!(sandbox.output("find image -name job.jsonl"), "", "{change}");
    }
}

#[test]
fn a_pyxis_step_runs_in_an_image_with_musl() {
    let Some(sandbox) = site() else { return };
    let build = "echo 'int main() { return 3; }' | musl-gcc -xc -o image/bin/app - &&
                 cp --parents /lib/ld-musl-* image";
    if !sandbox.run(build).status.success() {
        return skip("a test that needs musl-gcc");
    }
    let output = sandbox.run(&format!("{TASK} app"));
    assert_eq!((output.status.code(), &*output.err), (Some(3), ""));
}
