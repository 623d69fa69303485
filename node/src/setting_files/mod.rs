//! Finds and reads the configuration files of communication libraries, each in its library's order.

mod syntax;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fabwrap_record::log::{Library, SettingFile};

use crate::{host, text_file};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    Nccl,
    Rccl,
    Mvapich2,
    Ucx,
    OpenMpi,
}

/// What a process's libraries go by when they look for their files.
#[derive(Default)]
pub struct Search {
    pub variables: BTreeMap<String, String>,
    pub working_folder: PathBuf,
    pub libraries: Vec<Library>,
}

impl Reader {
    /// The readers that these libraries contain.
    pub fn among(libraries: &[Library]) -> Vec<Self> {
        let has = |name: &str| {
            let is_it = |it: &Library| it.name() == name || it.product.as_deref() == Some(name);
            libraries.iter().any(is_it)
        };
        let all = [
            // PyTorch may have NCCL linked in.
            (Self::Nccl, has("libnccl") || has("libtorch_cuda")),
            (Self::Rccl, has("librccl")),
            (Self::Mvapich2, has("MVAPICH2")),
            (Self::Ucx, has("libucp")),
            (Self::OpenMpi, has("Open MPI")),
        ];
        all.into_iter()
            .filter_map(|(reader, is_there)| is_there.then_some(reader))
            .collect()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Nccl => "NCCL",
            Self::Rccl => "RCCL",
            Self::Mvapich2 => "MVAPICH2",
            Self::Ucx => "UCX",
            Self::OpenMpi => "Open MPI",
        }
    }
}

impl Search {
    /// The files that exist. The first that sets a variable wins.
    pub fn read(&self, readers: &[Reader]) -> Vec<SettingFile> {
        let mut files: Vec<SettingFile> = Vec::new();
        for &reader in readers {
            for path in self.paths(reader).into_iter().flatten() {
                let file = read(reader, &self.working_folder.join(path));
                files.extend(file.filter(|file| files.iter().all(|known| known.path != file.path)));
            }
        }
        files
    }

    fn paths(&self, reader: Reader) -> Vec<Option<PathBuf>> {
        let in_folder = |variable, name| Some(self.path_in(variable)?.join(name));
        match reader {
            Reader::Nccl | Reader::Rccl => {
                let name = format!("{}.conf", reader.name().to_lowercase());
                // NCCL asks the user database. `HOME` stands in where that is not a local file.
                let home = || {
                    Some(
                        listed_home()
                            .or(self.path_in("HOME"))?
                            .join(format!(".{name}")),
                    )
                };
                vec![
                    self.path_in("NCCL_CONF_FILE").or_else(home),
                    Some(Path::new("/etc").join(&name)),
                ]
            }
            Reader::Mvapich2 => {
                let is_wanted =
                    |switch: &str| self.variables.get(switch).is_none_or(|value| value == "0");
                let own = self
                    .path_in("MV2_USER_CONFIG")
                    .or(in_folder("HOME", ".mvapich2.conf"));
                vec![
                    own.filter(|_| is_wanted("MV2_IGNORE_USER_CONFIG")),
                    is_wanted("MV2_IGNORE_SYSTEM_CONFIG").then(|| "/etc/mvapich2.conf".into()),
                ]
            }
            Reader::Ucx => {
                let prefix = self.prefix_of(|library| library.name() == "libucp");
                vec![
                    Some("ucx.conf".into()),
                    in_folder("UCX_CONFIG_DIR", "ucx.conf"),
                    in_folder("HOME", "ucx.conf"),
                    prefix.map(|prefix| prefix.join("etc/ucx/ucx.conf")),
                    prefix
                        .is_none_or(is_system)
                        .then(|| "/etc/ucx/ucx.conf".into()),
                ]
            }
            Reader::OpenMpi => {
                let site = |name| Some(self.open_mpi_folder()?.join(name));
                let mut paths = vec![site("openmpi-mca-params-override.conf")];
                match self.variables.get("OMPI_MCA_mca_base_param_files") {
                    Some(list) => {
                        paths.extend(list.split([',', ':']).map(|path| Some(path.into())))
                    }
                    None => paths.extend([
                        in_folder("HOME", ".openmpi/mca-params.conf"),
                        site("openmpi-mca-params.conf"),
                    ]),
                }
                paths
            }
        }
    }

    fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.variables
            .get(variable)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    }

    /// The folder above the one that holds a library.
    fn prefix_of(&self, is_it: impl Fn(&&Library) -> bool) -> Option<&Path> {
        Path::new(&self.libraries.iter().find(is_it)?.path)
            .ancestors()
            .nth(2)
    }

    /// Open MPI's `sysconfdir` is compiled into the library, so this tries the places where builds put it.
    fn open_mpi_folder(&self) -> Option<PathBuf> {
        let prefix = self.prefix_of(|library| library.product.as_deref() == Some("Open MPI"));
        let mut folders = vec![
            self.path_in("OPAL_SYSCONFDIR"),
            self.path_in("OPAL_PREFIX").map(|prefix| prefix.join("etc")),
            prefix.map(|prefix| prefix.join("etc")),
        ];
        if prefix.is_none_or(is_system) {
            let red_hat = format!("/etc/openmpi-{}", std::env::consts::ARCH);
            folders.extend([Some("/etc/openmpi".into()), Some(red_hat.into())]);
        }
        folders.into_iter().flatten().find(|folder| folder.is_dir())
    }
}

/// Whether what is installed there belongs to the distribution, and so looks in `/etc`.
fn is_system(prefix: &Path) -> bool {
    prefix == Path::new("/usr")
        || ["/usr/lib", "/usr/lib64", "/lib"]
            .iter()
            .any(|folder| prefix.starts_with(folder))
}

fn listed_home() -> Option<PathBuf> {
    // The user whose files this thread reads. An invalid id changes nothing.
    let user = nix::unistd::setfsuid(u32::MAX.into()).to_string();
    host::read("/etc/passwd")?.lines().find_map(|line| {
        let fields: Vec<_> = line.split(':').collect();
        (fields.get(2) == Some(&user.as_str())).then_some(fields.get(5)?.into())
    })
}

fn read(reader: Reader, path: &Path) -> Option<SettingFile> {
    let mut file = SettingFile {
        path: path.to_string_lossy().into(),
        reader: reader.name().into(),
        overrides: path.ends_with("openmpi-mca-params-override.conf"),
        ..SettingFile::default()
    };
    match contents(path) {
        Ok(bytes) => syntax::parse(reader, &String::from_utf8_lossy(&bytes), &mut file),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return None;
        }
        Err(_) => file.unreadable = true,
    }
    Some(file)
}

/// What is no regular file counts as missing: to read a pipe would take its text from the library.
fn contents(path: &Path) -> std::io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(ErrorKind::NotFound.into());
    }
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    text_file::read_small(options.open(path)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fabwrap_testing::tree;

    /// The files that are read, without `root` and without those of this machine.
    fn order(root: &Path, reader: Reader, variables: &[(&str, &str)]) -> Vec<String> {
        let library = |name, product: Option<&str>| Library {
            path: root.join("opt/lib").join(name).to_string_lossy().into(),
            product: product.map(String::from),
            ..Library::default()
        };
        let in_root = |value: &str| value.replace('~', &root.to_string_lossy());
        let search = Search {
            variables: variables
                .iter()
                .map(|&(name, value)| (name.into(), in_root(value)))
                .collect(),
            working_folder: root.join("work"),
            libraries: vec![
                library("libucp.so.0", None),
                library("libmpi.so.40", Some("Open MPI")),
            ],
        };
        let files = search.read(&[reader]).into_iter();
        files
            .filter_map(|file| Some(file.path.strip_prefix(&in_root("~/"))?.into()))
            .collect()
    }

    #[test]
    fn each_library_has_its_own_order() {
        let ucx = [
            "work/ucx.conf",
            "custom/ucx.conf",
            "home/ucx.conf",
            "opt/etc/ucx/ucx.conf",
        ];
        let open_mpi = [
            "opt/etc/openmpi-mca-params-override.conf",
            "home/.openmpi/mca-params.conf",
            "opt/etc/openmpi-mca-params.conf",
        ];
        let all = ucx
            .iter()
            .chain(&open_mpi)
            .chain(&["home/.mvapich2.conf", "work/own.conf"]);
        let root = tree(&all.map(|&name| (name, "")).collect::<Vec<_>>());
        let (root, home) = (root.path(), ("HOME", "~/home"));

        assert_eq!(
            order(root, Reader::Ucx, &[home, ("UCX_CONFIG_DIR", "~/custom")]),
            ucx
        );
        assert_eq!(order(root, Reader::OpenMpi, &[home]), open_mpi);
        assert_eq!(
            order(root, Reader::Nccl, &[("NCCL_CONF_FILE", "own.conf")]),
            ["work/own.conf"]
        );
        assert_eq!(
            order(root, Reader::Mvapich2, &[home]),
            ["home/.mvapich2.conf"]
        );
        assert!(
            order(
                root,
                Reader::Mvapich2,
                &[home, ("MV2_IGNORE_USER_CONFIG", "1")]
            )
            .is_empty()
        );
    }

    #[test]
    fn a_pipe_is_left_to_the_library() {
        let root = tree(&[("work/other", "")]);
        nix::unistd::mkfifo(
            &root.path().join("work/pipe"),
            nix::sys::stat::Mode::S_IRWXU,
        )
        .unwrap();
        assert!(order(root.path(), Reader::Nccl, &[("NCCL_CONF_FILE", "pipe")]).is_empty());
    }
}
