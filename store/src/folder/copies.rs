//! Reads logs as people pass them on: gzipped, in a tar file, renamed, or moved out of `nodes`.
//!
//! Nobody writes to these, so each is read once.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use fabwrap_diagnose::Logs;
use fabwrap_diagnose::logs::NodeLog;
use fabwrap_diagnose::probe::ProbeLog;
use fabwrap_record::log::probe::{PROBE_SUFFIX, ProbeEvent};
use fabwrap_record::log::{Event, JOB_LOG, JobEvent, Line, LineReader, NODES, NodeEvent};
use flate2::read::MultiGzDecoder;

use super::names::{NODE_SUFFIX, log_name};
use super::tail::{Tail, open_regular};

/// Limits a log's first line. The wrapper's is long, since it has the command and the settings.
const LONGEST_LINE: u64 = 4 << 20;

pub fn is_archive(name: &str) -> bool {
    [".tar", ".tar.gz", ".tgz"]
        .iter()
        .any(|end| name.ends_with(end))
}

fn unpacked<'a>(name: &str, file: impl Read + 'a) -> Box<dyn BufRead + 'a> {
    if name.ends_with(".gz") || name.ends_with(".tgz") {
        Box::new(BufReader::new(MultiGzDecoder::new(file)))
    } else {
        Box::new(BufReader::new(file))
    }
}

/// Includes the newline.
pub fn first_line(log: &Path) -> Option<Vec<u8>> {
    let mut log = unpacked(&log.to_string_lossy(), open_regular(log).ok()?);
    Some(take_line(&mut log))
}

fn take_line(log: &mut dyn BufRead) -> Vec<u8> {
    let mut line = Vec::new();
    let _ = log.take(LONGEST_LINE).read_until(b'\n', &mut line);
    line
}

enum Kind {
    Job,
    Node,
    Probe,
}

/// What the log is that starts with `line`, and the launch that it names.
fn recognise(line: &[u8]) -> Option<(Kind, Option<String>)> {
    fn event<E: Event>(line: &[u8]) -> Option<E> {
        let mut event = None;
        LineReader::default().feed(line, |line| event = Some(line.event));
        event
    }
    if let Some(JobEvent::Launch(launch)) = event(line) {
        Some((Kind::Job, Some(launch.id)))
    } else if let Some(NodeEvent::Agent(agent)) = event(line) {
        Some((Kind::Node, Some(agent.launch)))
    } else {
        matches!(event(line), Some(ProbeEvent::Start(_))).then_some((Kind::Probe, None))
    }
}

/// From the start of a log, without reading it whole.
pub fn launch_id(log: &Path) -> Option<String> {
    recognise(&first_line(log)?)?.1
}

/// Adds copies to the logs that were read from their usual places.
pub struct Copies<'a> {
    logs: &'a mut Logs,
    /// One was left out because it is another launch's.
    pub has_other_launch: bool,
}

impl<'a> Copies<'a> {
    pub fn of(logs: &'a mut Logs) -> Self {
        for (name, node) in std::mem::take(&mut logs.nodes) {
            logs.keep_node(own_name(&node).unwrap_or(name), node);
        }
        for (name, probe) in std::mem::take(&mut logs.probes) {
            logs.keep_probe(name, probe);
        }
        Self {
            logs,
            has_other_launch: false,
        }
    }

    /// `name` is its place in the job folder. What is no log is passed over.
    pub fn add_file(&mut self, path: &Path, name: &str) {
        let read = if is_archive(name) && name.starts_with(NODES) {
            self.add_archive(path)
        } else if may_be_log(name) {
            open_regular(path).map(|file| self.add(name, file))
        } else {
            Ok(())
        };
        if let Err(error) = read {
            let words = format!("{name} cannot be read: {error}");
            self.logs.damage.push(words);
        }
    }

    pub fn add_archive(&mut self, path: &Path) -> io::Result<()> {
        let file = unpacked(&path.to_string_lossy(), open_regular(path)?);
        for entry in tar::Archive::new(file).entries()? {
            let entry = entry?;
            let path = entry.path()?;
            let base = path.file_name().unwrap_or_default().to_string_lossy();
            let name = match path.parent() {
                Some(folder) if folder.ends_with(NODES) => format!("{NODES}/{base}"),
                _ => base.into(),
            };
            if entry.header().entry_type().is_file() && may_be_log(&name) {
                self.add(&name, entry);
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, file: impl Read) {
        let mut file = unpacked(name, file);
        let first = take_line(&mut file);
        let plain = name.trim_end_matches(".gz");
        let in_nodes = plain
            .strip_prefix(NODES)
            .and_then(|it| it.strip_prefix('/'));
        let (kind, launch) = match (recognise(&first), in_nodes) {
            (Some(known), _) => known,
            (None, Some(log)) if log.ends_with(NODE_SUFFIX) => (Kind::Node, None),
            (None, _) if plain.ends_with(NODE_SUFFIX) && plain != JOB_LOG => return,
            (None, _) => {
                let words = format!("{name} cannot be read: it is neither a log nor a gzipped log");
                return self.logs.damage.push(words);
            }
        };
        let known = self.logs.launch_id();
        if known.is_some() && launch.is_some() && known != launch.as_deref() {
            self.has_other_launch = true;
            let words = format!("{name} is from another launch, and was left out");
            return self.logs.damage.push(words);
        }

        let log = first.as_slice().chain(file);
        let (mut part, file_name) = (Logs::default(), in_nodes.unwrap_or(plain));
        match kind {
            Kind::Job => {
                let damage = read(name, log, |line| part.add(line));
                part.damage.extend(damage);
            }
            Kind::Node => {
                let mut node = NodeLog::default();
                node.damage = read(name, log, |line| node.add(line));
                let key = own_name(&node).unwrap_or(file_name.into());
                part.nodes.insert(key, node);
            }
            Kind::Probe => {
                let mut probe = ProbeLog::default();
                part.damage.extend(read(name, log, |line| probe.add(line)));
                part.probes.insert(file_name.into(), probe);
            }
        }
        self.logs.join(part);
    }
}

/// Also with an ending after the log's own. macOS adds `._name` files to what passes through it.
fn may_be_log(name: &str) -> bool {
    let base = name.rsplit('/').next().unwrap_or(name);
    !base.starts_with('.')
        && !base.starts_with("requests")
        && (base.contains(NODE_SUFFIX) || base.contains(PROBE_SUFFIX))
}

/// The file name that its agent gave it. The wrapper's log refers to it by that name.
fn own_name(node: &NodeLog) -> Option<String> {
    let agent = node.agent.as_ref()?;
    Some(log_name(&agent.host, node.started, agent.pid, NODE_SUFFIX))
}

/// Returns what was damaged.
fn read<E: Event>(name: &str, log: impl Read, each: impl FnMut(Line<E>)) -> Option<String> {
    let mut tail = Tail::new(name.into());
    let outcome = tail.read_from(log, each);
    tail.damage(name, outcome)
}
