//! Which of the host's paths are mounted in a launch's containers.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fabwrap_record::container::is_entered_by;
use fabwrap_record::log::Launcher;

use super::grammar::{self, Flag, Part};
use super::srun;

const ENROOT_CONFIG: &str = "/etc/enroot/enroot.conf";

type Variables = BTreeMap<String, String>;

/// For each container of a command, the folders and files that it surely has at the host's paths.
pub struct Containers(Vec<Vec<PathBuf>>);

impl Containers {
    pub fn of(words: &[OsString], kind: Launcher, variables: &Variables) -> Self {
        // A task prolog has no command.
        let Some((program, arguments)) = words.split_first() else {
            return Self(Vec::new());
        };
        let is_srun = kind == Launcher::Srun || Path::new(program).ends_with("srun");
        if !is_srun {
            let is_entered = enters(program, arguments, variables);
            return Self(Vec::from_iter(is_entered.then(Vec::new)));
        }
        let parts = grammar::parts(words, srun::values);
        let mounts = parts.iter().filter_map(|part| {
            let own = words[part.start..].split(|word| word == ":").next()?;
            enters("srun".as_ref(), own, variables)
                .then(|| pyxis_mounts(words, part, own.len(), variables))
        });
        Self(mounts.collect())
    }

    pub fn all_have(&self, path: &Path) -> bool {
        let has = |mounts: &Vec<PathBuf>| mounts.iter().any(|mount| path.starts_with(mount));
        self.0.iter().all(has)
    }
}

fn enters<'a>(
    program: &'a OsStr,
    arguments: impl IntoIterator<Item = &'a OsString>,
    variables: &Variables,
) -> bool {
    let entries = Vec::from_iter(variables.iter().map(|(name, it)| format!("{name}={it}")));
    let arguments = arguments.into_iter().map(|word| word.as_bytes());
    let words = Vec::from_iter([program.as_bytes()].into_iter().chain(arguments));
    is_entered_by(words.into_iter(), entries.iter().map(String::as_bytes))
}

/// `length` is the number of the part's words. An option overrides its variable.
fn pyxis_mounts(
    words: &[OsString],
    part: &Part,
    length: usize,
    variables: &Variables,
) -> Vec<PathBuf> {
    let named = |name: &'static str| part.flags.iter().filter(move |flag| flag.name == name);
    let variable = |option: &str| {
        let name = format!("PYXIS_{}", option.to_uppercase().replace('-', "_"));
        variables.get(&name).filter(|value| !value.is_empty())
    };
    let switch = |option: &str| {
        let given = part.flags.iter().rev().find_map(|flag| {
            let name = flag.name.strip_prefix("no-").unwrap_or(&flag.name);
            (name == option).then_some(name == flag.name)
        });
        given.or_else(|| variable(option).map(|value| is_yes(value)))
    };

    let is_of_pyxis = |flag: &Flag| flag.name.starts_with("container-");
    let others = (part.start..part.start + length).filter(|index| {
        let mut flags = part.flags.iter();
        !flags.any(|flag| is_of_pyxis(flag) && flag.words.contains(index))
    });
    let mut not_of_pyxis = variables.clone();
    not_of_pyxis.retain(|name, _| !name.starts_with("PYXIS_"));
    // Without an image pyxis may attach to a running container, and then mounts nothing.
    let has_image = named("container-image").count() > 0 || variable("container-image").is_some();
    if !has_image || enters("srun".as_ref(), others.map(|it| &words[it]), &not_of_pyxis) {
        return Vec::new();
    }

    let mut lists = Vec::from_iter(named("container-mounts").map(|it| srun::value(words, it)));
    if lists.is_empty() {
        lists.extend(variable("container-mounts").map(String::as_bytes));
    }
    let mounts = lists.iter().flat_map(|it| it.split(|&byte| byte == b','));
    let in_place = mounts.filter_map(|mount| {
        let ends = mount.split(|&byte| byte == b':');
        let mut ends = ends.map(|end| Path::new(OsStr::from_bytes(end)));
        let source = ends.next()?;
        (ends.next().is_none_or(|target| target == source)).then_some(source)
    });
    // If the user is root in the container, enroot mounts the home folder on /root.
    let is_root = || switch("container-remap-root").unwrap_or_else(|| enroot_remaps(variables));
    let has_home = switch("container-mount-home") == Some(true) && !is_root();
    let home = variables.get("HOME").filter(|_| has_home).map(Path::new);
    let all = in_place.chain(home).filter(|path| path.is_absolute());
    all.map(PathBuf::from).collect()
}

fn enroot_remaps(variables: &Variables) -> bool {
    const KEY: &str = "ENROOT_REMAP_ROOT";
    let of_site = || {
        let text = fabwrap_node::host::read(ENROOT_CONFIG)?;
        let value = text
            .lines()
            .find_map(|line| line.trim().strip_prefix(KEY))?;
        Some(value.trim_matches([' ', '\t', '=']).to_owned())
    };
    let value = variables.get(KEY).cloned().or_else(of_site);
    value.is_some_and(|value| is_yes(&value))
}

fn is_yes(value: &str) -> bool {
    ["1", "y", "yes", "true"].contains(&value.to_lowercase().as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `line` may start with variables, as in a shell.
    fn has_shim(line: &str) -> bool {
        let mut words = line.split(' ').peekable();
        let mut variables = Variables::from([
            ("HOME".into(), "/home/me".into()),
            ("ENROOT_REMAP_ROOT".into(), "n".into()),
        ]);
        while let Some((name, value)) = words.peek().and_then(|word| word.split_once('=')) {
            variables.insert(name.into(), value.into());
            words.next();
        }
        let words = Vec::from_iter(words.map(OsString::from));
        Containers::of(&words, Launcher::Other, &variables).all_have("/home/me/shim".as_ref())
    }

    #[test]
    fn a_mount_at_the_same_path_shows_the_shim() {
        for line in [
            "srun app --container-image=i",
            "srun --container-image=i --container-mounts=/a:/b,/:/:ro app",
            "srun --container-image i --container-mount-home app",
            "srun a : --container-image=i --container-name=n --container-mounts /home/:/home b",
            "PYXIS_CONTAINER_IMAGE=i PYXIS_CONTAINER_MOUNTS=/home srun app",
            "PYXIS_CONTAINER_MOUNT_HOME=1 srun --container-image=i app",
        ] {
            assert!(has_shim(line), "{line}");
        }
    }

    #[test]
    fn nothing_else_does() {
        for line in [
            "srun --container-image=i --container-mounts=/:/host,/home/m, app",
            "srun --container-name=running --container-mounts=/home app",
            "srun --container-image=i --container-mount-home --container-remap-root app",
            "ENROOT_REMAP_ROOT=y srun --container-image=i --container-mount-home app",
            "srun --container-image=i --container-mount-home --no-container-mount-home app",
            "PYXIS_CONTAINER_MOUNTS=/home srun --container-image=i --container-mounts=/a app",
            "srun --container-image=i --container-mounts=/home a : --container-image=j b",
            "srun --container-image=i --container-mounts=/home apptainer exec i.sif app",
            "srun --container=/bundle --container-mounts=/home app",
            "SRUN_CONTAINER=/bundle srun app",
            "mpirun apptainer exec i.sif app",
        ] {
            assert!(!has_shim(line), "{line}");
        }
    }
}
