//! Gets the shim past each launcher to its ranks, and changes nothing else that they receive.
//!
//! The environment does that unless the launcher filters it. Words are added only then, and only
//! where the launcher's grammar leaves no doubt.

mod container;
mod grammar;
mod hydra;
mod identify;
mod mpirun_rsh;
pub mod open_mpi;
pub mod remote;
mod roles;
mod srun;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fabwrap_node::variables::{self, non_empty};
use fabwrap_record::log::Launcher;

use container::Containers;
pub use identify::{identify, in_path_or_here, resolve};
pub use roles::{Role, is_mpi_option, kind_by_name, roles};

pub const PRELOAD: &str = "LD_PRELOAD";

/// A command, and what is to reach its ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct Injection {
    pub words: Vec<OsString>,
    /// To be added to the command's environment.
    pub variables: Vec<(OsString, OsString)>,
    /// The command's own `LD_PRELOAD`, or `None` to leave it unset.
    pub preload: Option<OsString>,
    /// `None` if the shim must not be loaded, so that only the variables go to the ranks.
    shim: Option<PathBuf>,
    /// `LD_PRELOAD` as it would be without fabwrap.
    users_preload: Option<OsString>,
}

/// Why the command stays as it is, although some ranks may then go unseen.
pub type Ambiguity = &'static str;

impl Injection {
    /// `inherited` is this process's `LD_PRELOAD`.
    pub fn new(
        words: &[OsString],
        variables: Vec<(OsString, OsString)>,
        shim: &Path,
        inherited: Option<OsString>,
    ) -> Self {
        // An outer wrapper's shim is not the user's.
        let users_preload = inherited.and_then(|value| {
            let own = fabwrap_record::preload::without_shim(&value);
            (value.is_empty() || !own.is_empty()).then_some(own)
        });
        Self {
            words: words.into(),
            variables,
            preload: Some(fabwrap_record::preload::before(
                shim.as_os_str(),
                users_preload.as_deref().unwrap_or_default(),
            )),
            shim: Some(shim.into()),
            users_preload,
        }
    }

    /// Keeps the shim from a container that lacks it, where the loader would complain in each
    /// process. Returns a warning, unless the ranks will be seen.
    pub fn check_containers(
        &mut self,
        kind: Launcher,
        own_path: &Path,
        folder: &Path,
    ) -> Option<String> {
        let containers = Containers::of(&self.words, kind, &variables::all());
        let needed = [self.shim.as_deref()?, own_path, folder];
        let lacking = needed.into_iter().find(|path| !containers.all_have(path))?;
        let warning = format!(
            "ranks may go unseen: {} is not mounted in the container, as far as the command shows; to see them, mount {} and {} at the same paths, and put `fabwrap exec --` in front of the program",
            lacking.display(),
            own_path.display(),
            folder.parent().unwrap_or(folder).display()
        );
        if !containers.all_have(needed[0]) {
            (self.shim, self.preload) = (None, self.users_preload.clone());
        }
        let is_exec =
            |pair: &[OsString]| pair[0].as_bytes().ends_with(b"fabwrap") && pair[1] == "exec";
        (!self.words.windows(2).any(is_exec)).then_some(warning)
    }

    /// `program` is the launcher's file.
    pub fn adapt(
        &mut self,
        kind: Launcher,
        program: &Path,
        own_path: &Path,
    ) -> Result<(), Ambiguity> {
        match kind {
            Launcher::Srun => {
                let default =
                    non_empty("SRUN_EXPORT_ENV").or_else(|| non_empty("SLURM_EXPORT_ENV"));
                srun::adapt(self, default.as_deref())
            }
            Launcher::OpenMpi4 | Launcher::OpenMpi5 => {
                open_mpi::adapt(self, kind, program, own_path)
            }
            Launcher::Hydra | Launcher::IntelMpi => {
                let modes = ["HYDRA_ENV", "I_MPI_HYDRA_ENV"].map(non_empty);
                let is_filtered = modes.iter().flatten().any(|mode| mode != "all");
                let result = hydra::adapt(self, kind, is_filtered);
                hydra::guard_last_variable(self);
                result
            }
            Launcher::MpirunRsh => mpirun_rsh::adapt(self),
            Launcher::Torchrun | Launcher::Exec | Launcher::Attach | Launcher::Other => Ok(()),
        }
    }

    fn user_preloads(&self) -> bool {
        self.users_preload.as_ref().is_some_and(|it| !it.is_empty())
    }

    fn shim_before(&self, preload: &[u8]) -> OsString {
        let preload = OsStr::from_bytes(preload);
        let with_shim = |path: &PathBuf| fabwrap_record::preload::before(path.as_os_str(), preload);
        self.shim.as_ref().map_or_else(|| preload.into(), with_shim)
    }

    fn assignments(&self) -> impl Iterator<Item = OsString> {
        self.variables
            .iter()
            .map(|(name, value)| assignment(name, value))
    }

    fn shim_assignment(&self) -> Option<OsString> {
        Some(assignment(PRELOAD, self.shim.as_ref()?))
    }
}

fn assignment(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> OsString {
    [name.as_ref(), value.as_ref()].join("=".as_ref())
}

/// The value in `LD_PRELOAD=value`.
fn assigned_preload(word: &[u8]) -> Option<&[u8]> {
    word.strip_prefix(PRELOAD.as_bytes())?.strip_prefix(b"=")
}

fn mentions(words: &[OsString], text: &str) -> bool {
    words.iter().any(|word| contains(word.as_bytes(), text))
}

fn contains(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

#[cfg(test)]
impl Injection {
    /// With the shim `/s`, and one variable of fabwrap's, `V=1`.
    fn example(line: &str, preload: Option<&str>) -> Self {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let variables = vec![("V".into(), "1".into())];
        Self::new(&words, variables, "/s".as_ref(), preload.map(Into::into))
    }

    fn line(&self) -> String {
        self.words.join(" ".as_ref()).to_string_lossy().into()
    }
}
