//! Finds a profile and all that it extends.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use fabwrap_diagnose::document::suggestion;
use fabwrap_diagnose::profile::{BUILT_IN, parse};
use fabwrap_record::log::references::Profile;

use crate::config;

/// The built-in profile that expects nothing.
const NONE: &str = "none";

/// Whether an option's value switches off what a variable or a file would give.
pub fn is_none(word: &OsStr) -> bool {
    word.is_empty() || word.eq_ignore_ascii_case(NONE)
}

#[derive(Clone, PartialEq)]
pub enum Source {
    BuiltIn(&'static str, &'static str),
    File(PathBuf),
}

pub fn is_path(word: &OsStr) -> bool {
    word.as_bytes().contains(&b'/') || word.as_bytes().ends_with(b".toml")
}

impl Source {
    /// The search for a name skips the files in `chain`, so that a site's `roce` can extend the built-in one.
    fn find(word: &OsStr, chain: &[Self]) -> Result<Self> {
        if is_path(word) {
            return Ok(Self::File(word.into()));
        }
        let name = word.to_string_lossy();
        let folders = config::profile_folders().into_iter();
        let mut files = folders
            .map(|folder| folder.join(format!("{name}.toml")))
            .filter(|path| path.exists())
            .map(Self::File);
        let found = files
            .find(|file| !chain.iter().any(|link| link.is(file)))
            .or_else(|| Self::built_in(&name))
            .or_else(|| Path::new(word).is_file().then(|| Self::File(word.into())));
        found.ok_or_else(|| {
            let names = names();
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            anyhow!(
                "there is no profile '{name}'; {}",
                suggestion(&name, &names)
            )
        })
    }

    fn built_in(name: &str) -> Option<Self> {
        let found = BUILT_IN
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|&(name, text)| Self::BuiltIn(name, text))
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(one), Self::File(other)) if one != other => one
                .canonicalize()
                .is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other)),
            _ => self == other,
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(name, _) => name.to_string(),
            Self::File(path) => path.display().to_string(),
        }
    }

    fn text(&self) -> Result<String> {
        match self {
            Self::BuiltIn(_, text) => Ok(text.to_string()),
            Self::File(path) => fabwrap_node::text_file::read_text(path)
                .with_context(|| format!("cannot read the profile {}", path.display())),
        }
    }

    /// The profile that `word` names in this one's `extends`.
    fn parent(&self, word: &str, chain: &[Self]) -> Result<Self> {
        let parent = match self {
            Self::BuiltIn(..) => Self::built_in(word).context("it is not built in")?,
            Self::File(path) if is_path(word.as_ref()) => Self::File(config::beside(path, word)),
            Self::File(_) => Self::find(word.as_ref(), chain)?,
        };
        if chain.iter().any(|link| link.is(&parent)) {
            bail!("{} extends itself", parent.name());
        }
        Ok(parent)
    }
}

pub fn names() -> BTreeSet<String> {
    let folders = config::profile_folders().into_iter();
    let files = folders.flat_map(fabwrap_node::host::named_entries);
    let own = files.filter_map(|(name, _)| name.strip_suffix(".toml").map(String::from));
    own.chain(BUILT_IN.iter().map(|(name, _)| name.to_string()))
        .collect()
}

/// With the text of each part, those that are extended first.
#[derive(Default)]
pub struct Resolved {
    pub profile: Profile,
    pub parts: Vec<(Source, String)>,
}

impl Resolved {
    pub fn new(word: &OsStr) -> Result<Self> {
        let word = if is_none(word) { NONE.as_ref() } else { word };
        let mut this = Self::default();
        this.profile.name = word.to_string_lossy().into();
        this.add(&[Source::find(word, &[])?])?;
        // Such as the file that a failed capture has left.
        if this.profile.expectations.is_empty()
            && !this.parts.iter().any(|(part, _)| part.name() == NONE)
        {
            bail!("the profile {} expects nothing", this.profile.name);
        }
        Ok(this)
    }

    /// Adds the last of `chain`, in which each profile extends the next.
    fn add(&mut self, chain: &[Source]) -> Result<()> {
        let Some(source) = chain
            .last()
            .filter(|source| !self.parts.iter().any(|(part, _)| part.is(source)))
        else {
            return Ok(());
        };
        let text = source.text()?;
        let name = source.name();
        let file = parse(&name, &text).map_err(|mistake| anyhow!("{name}:{mistake}"))?;
        for (word, line) in &file.extends {
            let parent = source.parent(word, chain);
            parent
                .and_then(|parent| self.add(&[chain, &[parent]].concat()))
                .with_context(|| format!("{name}:{line}"))?;
        }
        self.profile.description = file.description;
        self.profile.expectations.extend(file.expectations);
        self.parts.push((source.clone(), text));
        Ok(())
    }
}

pub fn load(word: &OsStr) -> Result<Profile> {
    Ok(Resolved::new(word)?.profile)
}
