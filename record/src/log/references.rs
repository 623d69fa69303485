//! What a job is compared with, besides its own hosts: a profile, and an earlier good run. The job's
//! log keeps both, so that its verdict does not depend on files that may change or go.

use serde::{Deserialize, Serialize};

use super::{Link, Traffic};

/// Something of a host, port or rank that has a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Class,
    Trust,
    /// The priorities with flow control, as in `3` or `off`.
    Pfc,
    Mtu,
    /// How many ports are active.
    Ports,
    /// In megabits a second.
    Rate,
    Limit(String),
    Variable(String),
    /// By its file's name up to `.so`.
    Library(String),
    /// One of the agent's traits.
    Host(String),
}

/// Includes the expectations of all profiles that it extends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub description: String,
    /// Where two on one subject select the same place, the later one holds.
    pub expectations: Vec<Expectation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub subject: Subject,
    pub wanted: Wanted,
    /// As in `site.toml:12`.
    pub at: String,
    pub scope: Scope,
    pub advice: Advice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wanted {
    /// Lifts an earlier expectation.
    Any,
    /// `u64::MAX` is unlimited.
    AtLeast(u64),
    Unset,
    OneOf {
        values: Vec<String>,
        or_unset: bool,
    },
    NoneOf {
        values: Vec<String>,
        or_unset: bool,
    },
}

/// What is empty selects all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub hosts: Vec<String>,
    pub devices: Vec<String>,
    pub link: Option<Link>,
    /// Ranks that have mapped a library whose name starts like one of these.
    pub libraries: Vec<String>,
    pub when: Option<Occasion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    Job,
    Check,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    pub is_note: bool,
    /// `check` counts it against a node that does not show the fact.
    pub required: bool,
    pub reason: Option<String>,
    pub fix: Option<String>,
}

/// A summary of a good run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// Its folder.
    pub name: String,

    /// Sorted. The rest names a host by its index here.
    pub hosts: Vec<String>,
    pub facts: Vec<KnownFact>,
    #[serde(rename = "paces")]
    pub send_timings: Vec<KnownSpeed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<KnownStep>,
}

/// A run's median step, with what tells whether another run's is the same work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownStep {
    pub nanoseconds: u64,
    pub ranks: usize,
    pub elements: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownFact {
    pub subject: Subject,
    pub device: Option<String>,
    /// Each value with the hosts that had it, in order. `None` is unset.
    pub values: Vec<(Option<String>, Vec<usize>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownSpeed {
    /// From and to. Absent for the median of all pairs.
    pub hosts: Option<[usize; 2]>,
    pub traffic: Traffic,
    /// Picoseconds a byte.
    pub at_most: u64,
}
