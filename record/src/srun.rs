//! What `srun` makes of its options, with those that pyxis adds. The shim uses this too.

const SHORT_WITH_VALUE: &[u8] = b"AbBcCdDeFGiJLmMnNopqrStTwWx";
/// Their value is optional, and so must be attached.
const SHORT_WITH_OPTIONAL_VALUE: &[u8] = b"IkK";
const SHORT_WITHOUT_VALUE: &[u8] = b"EhHlOQsuvVXZ";
/// With those whose value is optional.
const WITHOUT_VALUE: &[u8] = b"async bcast compress consolidate-segments contiguous debugger-test \
    disable-status exact exclusive external-launcher help hold immediate interactive \
    kill-on-bad-exit label multi-prog nice no-allocate no-kill oom-kill-step overcommit overlap \
    oversubscribe parsable preserve-env propagate pty quiet quit-on-interrupt reboot resv-ports \
    send-libs spread-job spread-segments stepmgr test-only unbuffered usage use-min-nodes verbose \
    version wait-for-children whole x11 \
    container-entrypoint container-entrypoint-log container-mount-home container-readonly \
    container-remap-root container-writable no-container-entrypoint no-container-mount-home \
    no-container-remap-root";
const WITH_VALUE: &[u8] =
    b"accel-bind account acctg-freq bb bbf bcast-exclude begin chdir cluster \
    cluster-constraint clusters comment constraint container container-id context core-spec \
    cores-per-socket cpu-bind cpu_bind cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot \
    dependency distribution epilog error exclude exp expo expor export extra extra-node-info gid \
    gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags het-group \
    hint ignore-signals input job-name jobid licenses mail-type mail-user mcs-label mem mem-bind \
    mem-per-cpu mem-per-gpu mem-update mincpus mpi msg-timeout network nodefile nodelist nodes \
    ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres \
    open-mode output pack-group partition prefer priority profile prolog qos relative reservation \
    resources runtime segment signal slurmd-debug sockets-per-node switches task-epilog \
    task-prolog tasks-per-node thread-spec threads threads-per-core time time-min tmp treewidth \
    tres-bind tres-per-task uid wait wckey \
    container-env container-image container-mounts container-name container-save \
    container-unshare container-workdir";

/// Whether the word after `option` is its value, or `None` if the option is unknown.
pub fn takes_next_word(option: &[u8]) -> Option<bool> {
    let Some(long) = option.strip_prefix(b"--") else {
        let mut letters = option.iter().skip(1);
        return match letters.find(|letter| !SHORT_WITHOUT_VALUE.contains(letter)) {
            Some(letter) if SHORT_WITH_VALUE.contains(letter) => Some(letters.next().is_none()),
            Some(letter) => SHORT_WITH_OPTIONAL_VALUE.contains(letter).then_some(false),
            None => Some(false),
        };
    };
    let name = long.split(|&byte| byte == b'=').next()?;
    let is_among = |names: &[u8]| names.split(|&byte| byte == b' ').any(|it| it == name);
    if is_among(WITHOUT_VALUE) {
        Some(false)
    } else {
        is_among(WITH_VALUE).then_some(name.len() == long.len())
    }
}

/// Whether the command gives its tasks an `LD_PRELOAD` by `--export`. Slurm prefers an inherited one.
pub fn exports_a_preload<'a>(
    mut arguments: impl Iterator<Item = &'a [u8]>,
    variables: impl Iterator<Item = &'a [u8]>,
) -> bool {
    let program = arguments.next().unwrap_or_default();
    let name = program.rsplit(|&byte| byte == b'/').next();
    let mut is_value = false;
    let of_options = arguments.filter_map(|word| {
        let mut parts = word.splitn(2, |&byte| byte == b'=');
        // Slurm takes any start of the name that fits no other option.
        let is_export = parts
            .next()
            .is_some_and(|it| it.len() >= 5 && b"--export".starts_with(it));
        let attached = parts.next().filter(|_| is_export);
        let is_list = core::mem::replace(&mut is_value, is_export && attached.is_none());
        attached.or(is_list.then_some(word))
    });
    let of_variables = variables.filter_map(|entry| {
        (entry.strip_prefix(b"SLURM_EXPORT_ENV="))
            .or(entry.strip_prefix(b"SRUN_EXPORT_ENV="))
            .or(entry.strip_prefix(b"SBATCH_EXPORT="))
    });
    let lists = of_options.chain(of_variables);
    let mut entries = lists.flat_map(|list| list.split(|&byte| byte == b','));
    matches!(name, Some(b"srun" | b"sbatch")) && entries.any(|it| it.starts_with(b"LD_PRELOAD="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preload_is_found_under_each_spelling_of_export() {
        let exports =
            |line: &str| exports_a_preload(line.split(' ').map(str::as_bytes), [].into_iter());
        assert!(exports("srun --export=ALL,LD_PRELOAD=a.so app"));
        assert!(exports("srun --expo=ALL,LD_PRELOAD=a.so app"));
        assert!(exports("srun --exp LD_PRELOAD=a.so app"));
        assert!(!exports("srun --export=ALL env LD_PRELOAD=a.so app"));
        assert!(!exports("srun -- LD_PRELOAD=a.so"));
    }
}
