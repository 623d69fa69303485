//! Gets the shim past each launcher to its ranks, and changes nothing else that they receive.
//!
//! The environment does that unless the launcher filters it. Words are added only then, and only
//! where the launcher's grammar leaves no doubt.

mod grammar;
mod hydra;
mod identify;
mod mpirun_rsh;
pub mod open_mpi;
mod srun;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fabwrap_record::log::Launcher;

use crate::shim;
pub use identify::{identify, in_path_or_here};

pub const PRELOAD: &str = "LD_PRELOAD";

/// A command, and what is to reach its ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct Injection {
    pub words: Vec<OsString>,
    /// To be added to the command's environment.
    pub variables: Vec<(OsString, OsString)>,
    /// The command's own `LD_PRELOAD`, or `None` to leave it unset.
    pub preload: Option<OsString>,
    shim: PathBuf,
    /// As it would be without fabwrap.
    users_preload: Option<OsString>,
}

/// Why the command stays as it is, although some ranks may then go unseen.
#[derive(Debug, PartialEq)]
pub struct Doubt(pub String);

fn doubt<T>(why: impl Into<String>) -> Result<T, Doubt> {
    Err(Doubt(why.into()))
}

impl Injection {
    pub fn new(words: &[OsString], variables: Vec<(OsString, OsString)>, shim: &Path) -> Self {
        Self::with_preload(words, variables, shim, env::var_os(PRELOAD))
    }

    fn with_preload(
        words: &[OsString],
        variables: Vec<(OsString, OsString)>,
        shim: &Path,
        inherited: Option<OsString>,
    ) -> Self {
        // An outer wrapper's shim is not the user's.
        let users_preload = inherited.and_then(|value| {
            let own = shim::without_shim(&value);
            (value.is_empty() || !own.is_empty()).then_some(own)
        });
        Self {
            words: words.into(),
            variables,
            preload: Some(shim::before(
                shim.as_os_str(),
                users_preload.as_deref().unwrap_or_default(),
            )),
            shim: shim.into(),
            users_preload,
        }
    }

    /// `program` is the launcher's file.
    pub fn adapt(&mut self, kind: Launcher, program: &Path, own_path: &Path) -> Result<(), Doubt> {
        let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
        match kind {
            Launcher::Srun => {
                let default = variable("SRUN_EXPORT_ENV").or_else(|| variable("SLURM_EXPORT_ENV"));
                srun::adapt(self, default.as_deref(), variable("HOME").as_deref())
            }
            Launcher::OpenMpi4 | Launcher::OpenMpi5 => {
                open_mpi::adapt(self, kind, program, own_path)
            }
            Launcher::Hydra | Launcher::IntelMpi => {
                let modes = ["HYDRA_ENV", "I_MPI_HYDRA_ENV"].map(variable);
                let is_filtered = modes.iter().flatten().any(|mode| mode != "all");
                let result = hydra::adapt(self, kind, is_filtered);
                hydra::guard_last_variable(self);
                result
            }
            Launcher::MpirunRsh => mpirun_rsh::adapt(self),
            Launcher::Torchrun | Launcher::Exec | Launcher::Other => Ok(()),
        }
    }

    fn user_preloads(&self) -> bool {
        self.users_preload.as_ref().is_some_and(|it| !it.is_empty())
    }

    fn shim_before(&self, preload: &[u8]) -> OsString {
        shim::before(self.shim.as_os_str(), OsStr::from_bytes(preload))
    }
}

fn assignment(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> OsString {
    [name.as_ref(), value.as_ref()].join("=".as_ref())
}

/// The value in `LD_PRELOAD=value`.
fn assigned_preload(word: &[u8]) -> Option<&[u8]> {
    word.strip_prefix(PRELOAD.as_bytes())?.strip_prefix(b"=")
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
        Self::with_preload(&words, variables, "/s".as_ref(), preload.map(Into::into))
    }

    fn line(&self) -> String {
        self.words.join(" ".as_ref()).to_string_lossy().into()
    }
}
