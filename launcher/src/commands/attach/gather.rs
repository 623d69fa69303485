//! Starts an agent on each host, and writes the logs that they print to the folder.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabwrap_agent::stream;
use fabwrap_diagnose::{Logs, text};
use fabwrap_node::{clock, processes};
use fabwrap_record::log::{JOB_LOG, JobEvent, NODES};
use fabwrap_store::folder::{self, Reader};
use nix::sys::signal::Signal;

use super::target::{Route, Target};
use crate::wrapper::clocks::Clocks;
use crate::wrapper::job_folder::JobFolder;

/// For the last agent to start. A host that is down would hold srun for much longer.
const START_TIMEOUT: Duration = Duration::from_secs(20);
/// For taking stacks, after the time given by `--for`.
const END_TIMEOUT: Duration = Duration::from_secs(20);
const ROUND: Duration = Duration::from_millis(400);

enum Output {
    Log(String, Vec<u8>),
    Error(String),
}

struct Gathering<'a> {
    folder: &'a Path,
    outputs: Receiver<Output>,
    reader: Reader,
    clocks: Clocks,
    /// The logs, by name.
    files: BTreeMap<String, File>,
    errors: Vec<String>,
}

pub fn run(target: &Target, job: &JobFolder, duration: Duration) -> Result<Logs> {
    fabwrap_node::limits::raise_own_descriptors();
    let program = std::env::current_exe().context("cannot find fabwrap's own path")?;
    let (sender, outputs) = channel();
    let mut gathering = Gathering {
        folder: &job.path,
        outputs,
        reader: Reader::new(&job.path),
        clocks: Clocks::default(),
        files: BTreeMap::new(),
        errors: Vec::new(),
    };
    let mut children = Vec::new();
    for route in &target.routes {
        let mut selector = target.selector.clone();
        selector.root = selector.root.filter(|_| matches!(route, Route::Here));
        let mut command = route.command(&program);
        command.args(["__attach", &job.id, &duration.as_millis().to_string()]);
        command.args(selector.arguments()).stdin(Stdio::piped());
        match command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
        {
            Ok(child) => children.push((listen(child, &sender)?, route.hosts())),
            Err(error) => gathering.errors.push(format!(
                "cannot run {}: {error}",
                command.get_program().display()
            )),
        }
    }
    drop(sender);

    let (began, mut all_began) = (Instant::now(), None);
    while gathering.round()? {
        let has_failed = |(child, hosts): &mut (Child, usize)| {
            child
                .try_wait()
                .ok()?
                .filter(|it| !it.success())
                .map(|_| *hosts)
        };
        let failed: usize = children.iter_mut().filter_map(has_failed).sum();
        if gathering.files.len() + failed < target.hosts() && began.elapsed() < START_TIMEOUT {
            continue;
        }
        let together = all_began.get_or_insert_with(Instant::now).elapsed();
        // Two ends' numbers prove a stall only if they were read at the same time. So the agents that
        // started early go on until their input ends.
        if together >= fabwrap_agent::thresholds_for(duration).stall {
            children.iter_mut().for_each(|it| drop(it.0.stdin.take()));
        }
        let nodes = &gathering.reader.logs.nodes;
        let have_ended = nodes.len() == gathering.files.len() && nodes.values().all(|it| it.ended);
        if have_ended && !nodes.is_empty() || together >= duration + END_TIMEOUT {
            break;
        }
    }

    let nodes = gathering.reader.logs.nodes.values();
    if nodes.filter(|it| it.ended).count() < target.hosts() {
        // srun then cancels its own step, and no other.
        let late = children
            .iter_mut()
            .filter_map(|(it, _)| it.try_wait().ok()?.is_none().then(|| it.id()));
        processes::signal_all(late, Signal::SIGTERM);
    }
    if let missing @ 1.. = target.hosts().saturating_sub(gathering.files.len()) {
        let all = text::count(target.hosts(), "host");
        let why = gathering
            .errors
            .first()
            .map_or("no answer came in time", String::as_str);
        gathering.log(JobEvent::Unobserved(format!(
            "{missing} of {all} could not be watched: {why}"
        )))?;
    }
    gathering.reader.refresh();
    Ok(gathering.reader.logs)
}

impl Gathering<'_> {
    fn log(&self, event: JobEvent) -> std::io::Result<()> {
        folder::append(&self.folder.join(JOB_LOG), event)
    }

    /// Writes what arrives for a while, and says whether more can come.
    fn round(&mut self) -> Result<bool> {
        let (mut arrived, until) = (BTreeMap::<_, Vec<u8>>::new(), Instant::now() + ROUND);
        let is_open = loop {
            match self
                .outputs
                .recv_timeout(until.saturating_duration_since(Instant::now()))
            {
                Ok(Output::Log(name, bytes)) => arrived.entry(name).or_default().extend(bytes),
                Ok(Output::Error(line)) => self.errors.push(line),
                Err(error) => break error == RecvTimeoutError::Timeout,
            }
        };
        let received = clock::now();
        for (name, bytes) in arrived {
            let path = self.folder.join(NODES).join(&name);
            let failure = || format!("cannot write {}", path.display());
            // It is kept open, since root may be writing below a folder that another user can replace.
            let file = match self.files.entry(name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(folder::create_log(&path).with_context(failure)?),
            };
            file.write_all(&bytes).with_context(failure)?;
        }
        for (log, ahead) in self
            .clocks
            .corrections(self.reader.refresh(), received..received)
        {
            self.log(JobEvent::Clock { log, ahead })?;
        }
        Ok(is_open)
    }
}

fn listen(mut child: Child, sender: &Sender<Output>) -> Result<Child> {
    fn pass_on(
        pipe: Option<impl Read + Send + 'static>,
        sender: Sender<Output>,
        parse: fn(&[u8]) -> Option<Output>,
    ) -> Result<()> {
        let lines = BufReader::new(pipe.context("a pipe was asked for")?).split(b'\n');
        let outputs = lines.map_while(Result::ok).filter_map(move |it| parse(&it));
        std::thread::Builder::new().spawn(move || outputs.for_each(|it| drop(sender.send(it))))?;
        Ok(())
    }
    pass_on(child.stdout.take(), sender.clone(), |line| {
        stream::receive(line).map(|(name, bytes)| Output::Log(name, bytes))
    })?;
    pass_on(child.stderr.take(), sender.clone(), |line| {
        let line = String::from_utf8_lossy(line.trim_ascii()).into_owned();
        // ssh notes a new host's key like this.
        (!line.is_empty() && !line.starts_with("Warning")).then_some(Output::Error(line))
    })?;
    Ok(child)
}
