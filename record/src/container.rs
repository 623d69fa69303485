//! Recognises a command that starts its program in a container, which inherits `LD_PRELOAD` but not the
//! host's files. The shim asks this before an `exec`, so nothing here allocates or can panic.

use crate::srun;

/// With one of these set, Slurm's commands start a container without any option. By the last three,
/// a job hands its options on to the steps within it.
const VARIABLES: &[u8] = b"PYXIS_CONTAINER_IMAGE PYXIS_CONTAINER_NAME \
    SRUN_CONTAINER SALLOC_CONTAINER SBATCH_CONTAINER SLURM_CONTAINER \
    _SLURM_SPANK_OPTION_pyxis_container_image _SLURM_SPANK_OPTION_pyxis_container_name";

/// `arguments` start with the program's name, and `variables` are `NAME=value` entries.
pub fn is_entered_by<'a>(
    mut arguments: impl Iterator<Item = &'a [u8]>,
    mut variables: impl Iterator<Item = &'a [u8]>,
) -> bool {
    let Some(program) = arguments.next().map(file_name) else {
        return false;
    };
    let is_slurm = matches!(program, b"srun" | b"salloc" | b"sbatch");
    if is_slurm && variables.any(is_variable) {
        return true;
    }
    let (mut place, mut runtime) = (Place::Options, Runtime::named(program));
    runtime == Some(Runtime::Always)
        || arguments.any(|word| {
            let is_own_option = match program {
                b"srun" => place.passes_option(word),
                _ => is_slurm,
            };
            // A launcher's daemon starts the runtime, and no shim is there to see that.
            runtime = Runtime::named(file_name(word)).or(runtime);
            (is_own_option && is_option(word)) || runtime.is_some_and(|it| it.enters_at(word))
        })
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

fn is_variable(entry: &[u8]) -> bool {
    let entry = entry.strip_prefix(b"SLURM_SPANK_").unwrap_or(entry);
    let mut names = VARIABLES.split(|&byte| byte == b' ');
    names.any(|name| matches!(entry.strip_prefix(name), Some([b'=', _, ..])))
}

/// Any unique start of an option's name will do.
fn is_option(word: &[u8]) -> bool {
    let name = word.split(|&byte| byte == b'=').next().unwrap_or(word);
    let shortens = |whole: &[u8], least: &[u8]| whole.starts_with(name) && name.starts_with(least);
    name == b"--container"
        || shortens(b"--container-image", b"--container-im")
        || shortens(b"--container-name", b"--container-n")
}

/// Where a word stands in a command of `srun`.
#[derive(Clone, Copy)]
enum Place {
    Options,
    Value,
    AfterUnknownOption,
    Program,
}

impl Place {
    /// Moves on by one word, and says whether that may be an option of `srun` itself.
    fn passes_option(&mut self, word: &[u8]) -> bool {
        let is_option = matches!(self, Self::Options | Self::AfterUnknownOption)
            && word.starts_with(b"-")
            && word != b"--";
        *self = match *self {
            _ if is_option => match srun::takes_next_word(word) {
                Some(true) => Self::Value,
                None if !word.contains(&b'=') => Self::AfterUnknownOption,
                _ => Self::Options,
            },
            _ if word == b":" => Self::Options,
            Self::Value | Self::AfterUnknownOption => Self::Options,
            Self::Options | Self::Program => Self::Program,
        };
        is_option
    }
}

/// Those that pass their caller's environment on. Docker and `enroot start` do not.
#[derive(Clone, Copy, PartialEq)]
enum Runtime {
    Always,
    Apptainer,
    Podman,
}

impl Runtime {
    fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"ch-run" | b"run-singularity" => Some(Self::Always),
            b"apptainer" | b"singularity" => Some(Self::Apptainer),
            b"podman" | b"podman-hpc" => Some(Self::Podman),
            _ => None,
        }
    }

    fn enters_at(self, word: &[u8]) -> bool {
        match self {
            Self::Always => true,
            Self::Apptainer => matches!(word, b"exec" | b"run" | b"shell" | b"instance"),
            Self::Podman => matches!(word, b"--env-host" | b"--env-host=true"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enters(line: &str, variable: &str) -> bool {
        let words = line.split_whitespace().map(str::as_bytes);
        is_entered_by(words, [b"A=1", variable.as_bytes()].into_iter())
    }

    #[test]
    fn each_option_and_runtime_is_a_way_in() {
        for line in [
            "/usr/bin/srun -N 2 --container-image=i app",
            "srun -lN2 --container-im i app",
            "srun --plugin x --container-name n app",
            "srun --plugin --container /bundle app",
            "srun app : --container=/bundle app",
            "sbatch -a 1-3 --container-image i script",
            "apptainer --silent exec i.sif app",
            "mpirun -n 2 /opt/bin/singularity run i.sif",
            "ch-run",
            "srun ch-run image -- app",
            "podman run --env-host image",
        ] {
            assert!(enters(line, ""), "{line}");
        }
    }

    #[test]
    fn a_variable_is_a_way_in_for_slurm_alone() {
        for variable in [
            "PYXIS_CONTAINER_IMAGE=i",
            "PYXIS_CONTAINER_NAME=n",
            "SRUN_CONTAINER=/bundle",
            "SLURM_CONTAINER=/bundle",
            "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_image=i",
        ] {
            assert!(enters("srun app", variable), "{variable}");
            assert!(!enters("python srun", variable), "{variable}");
        }
        assert!(!enters("srun app", "PYXIS_CONTAINER_IMAGE="));
        assert!(!enters("srun app", "SLURM_CONTAINER_ID=7"));
    }

    #[test]
    fn look_alikes_stay_on_the_host() {
        for line in [
            "",
            "srun -n 2 app --container-image=i",
            "srun --exclusive --plugin=x app --container i",
            "srun -J --container app",
            "srun -- app --container-name n",
            "srun --container-mounts=/a --container-id 7 app",
            "python --container-image i",
            "apptainer pull i.sif",
            "podman run image",
        ] {
            assert!(!enters(line, ""), "{line}");
        }
    }
}
