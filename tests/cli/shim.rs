//! The built library must load into any process.

use crate::sandbox::Sandbox;

const SHIM: &str = ".cache/fabwrap/libfabwrap-*.so";

#[test]
fn it_needs_only_an_old_c_library_and_cannot_abort() {
    let sandbox = Sandbox::new();
    let dynamic = sandbox.output(&format!(
        "fabwrap true; readelf -W --dynamic --dyn-syms {SHIM}"
    ));
    let needed = dynamic
        .lines()
        .filter_map(|line| line.split_once("Shared library: ["))
        .map(|(_, name)| name);
    assert!(needed.clone().count() > 0);
    needed.for_each(|name| {
        assert!(
            ["libc.so.6]", "libdl.so.2]"].contains(&name) || name.starts_with("ld-linux"),
            "{name}"
        )
    });

    let imports: Vec<_> = dynamic
        .lines()
        .filter_map(|line| {
            line.split_once(" UND ")?
                .1
                .split(' ')
                .next()?
                .split_once("@GLIBC_2.")
        })
        .collect();
    assert!(!imports.is_empty());
    for (name, version) in imports {
        assert!(
            version.split('.').next().unwrap().parse::<u32>().unwrap() <= 17 && name != "abort",
            "{name} at 2.{version}"
        );
    }
}

#[test]
fn it_exports_nothing_but_its_hooks() {
    let names = Sandbox::new().output(&format!(
        "fabwrap true; nm -D --defined-only --format=just-symbols {SHIM}"
    ));
    let hooks = [
        "ibv_",
        "IBVERBS_",
        "mlx5dv_",
        "MLX5_",
        "MPI_",
        "PMPI_",
        "nccl",
        "dlsym",
        "dlvsym",
        "__asan_default_options",
    ];
    let others: Vec<_> = names
        .lines()
        .filter(|name| !hooks.iter().any(|prefix| name.starts_with(prefix)))
        .collect();
    assert_eq!(others, [""; 0]);
    assert!(names.contains("ibv_modify_qp@@IBVERBS_1.1"));
}

#[test]
fn a_damaged_copy_is_replaced_and_a_good_one_is_left_alone() {
    let sandbox = Sandbox::new();
    let inode = |before: &str| {
        sandbox.output(&format!(
            "{before} rm -rf job; fabwrap env RANK=0 WORLD_SIZE=1 true && stat -c %i {SHIM}"
        ))
    };
    assert_eq!(inode(""), inode(""));
    inode(&format!("chmod u+w {SHIM}; truncate -s 5000 {SHIM};"));
    sandbox.report().saw_all(1);
}

#[test]
fn programs_built_with_a_sanitizer_still_run() {
    for sanitizer in ["address", "thread"] {
        // ThreadSanitizer cannot cope with the address randomisation of recent kernels.
        let build = format!(
            "echo 'int main(void) {{ return 0; }}' | cc -fsanitize={sanitizer} -xc -o program - && setarch -R ./program"
        );
        let Some(sandbox) = Sandbox::prepared(&build, &format!("the {sanitizer} sanitizer")) else {
            continue;
        };
        sandbox.output("fabwrap setarch -R env RANK=0 WORLD_SIZE=1 ./program");
        sandbox.report().saw_all(1);
    }
}
