//! Keeps a node log within its limit by writing it anew with less history.
//!
//! The result is an ordinary log. Its newest lines are untouched. Of the older ones, facts, faults
//! and dumps stay, and of what recurs only the totals and what a rule could make something of.
//! The log is read twice, line by line, since the agent has no room to hold it.

mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, Seek, SeekFrom, Write};

use super::*;
pub use survey::timings_to_keep;
use survey::{Subject, Survey};

pub const DEFAULT_LIMIT: u64 = 8 << 20;

const FORGOTTEN: &str = "to keep the log small, early CPU samples and connections that closed \
                         without a fault were dropped from it";

/// Says when a growing log is to be thinned.
pub struct Cap {
    limit: u64,
    due_at: u64,
}

impl Cap {
    pub fn new(limit: u64) -> Self {
        Self {
            limit,
            due_at: limit,
        }
    }

    /// A little early, so that the lines of the next tick still fit.
    pub fn is_due(&self, size: u64) -> bool {
        size > self.due_at - self.limit / 32
    }

    /// What must stay may exceed the limit. The next attempt then waits until the log has grown by a third.
    pub fn note_attempt(&mut self, size_left: u64) {
        self.due_at = self.limit.max(size_left + size_left / 3);
    }

    /// Writes the thinned `log` to `out`. Returns its size.
    pub fn thin(&self, log: &mut (impl BufRead + Seek), out: &mut impl Write) -> io::Result<u64> {
        let old = log.seek(SeekFrom::End(0))?.saturating_sub(self.limit / 8);
        let mut survey = Survey::default();
        each_line(log, old, |index, _, line| {
            line.into_iter().for_each(|line| survey.add(index, line));
            Ok(())
        })?;
        survey.finish();
        let gentle = rewrite(log, old, &survey, false, &mut io::sink())?;
        rewrite(log, old, &survey, gentle > self.limit / 4 * 3, out)
    }
}

/// Visits the whole lines within the first `length` bytes, and returns where they end.
fn each_line(
    log: &mut (impl BufRead + Seek),
    length: u64,
    mut visit: impl FnMut(usize, &[u8], Option<Line<NodeEvent>>) -> io::Result<()>,
) -> io::Result<u64> {
    log.rewind()?;
    let (mut text, mut offset) = (Vec::new(), 0);
    for index in 0.. {
        text.clear();
        let end = offset + log.read_until(b'\n', &mut text)? as u64;
        if end > length || !text.ends_with(b"\n") {
            break;
        }
        offset = end;
        visit(index, &text, NodeEvent::parse(&text))?;
    }
    Ok(offset)
}

fn rewrite(
    log: &mut (impl BufRead + Seek),
    old: u64,
    survey: &Survey,
    forgets: bool,
    out: &mut impl Write,
) -> io::Result<u64> {
    let mut filter = Filter {
        survey,
        forgets,
        quiet_processes: BTreeSet::new(),
        timings_seen: BTreeMap::new(),
        kept_at: Default::default(),
    };
    let (mut size, mut buffer) = (0, Vec::new());
    let end = each_line(log, old, |index, text, line| {
        match line.map(|mut line| (filter.action(index, &mut line), line)) {
            None | Some((Action::Stays, _)) => buffer.extend_from_slice(text),
            Some((Action::Changed, line)) => line.append_to(&mut buffer),
            Some((Action::Goes, _)) => {}
        }
        size += buffer.len() as u64;
        out.write_all(&buffer).map(|()| buffer.clear())
    })?;
    let note = forgets && !survey.notes.contains(FORGOTTEN);
    let note = note.then(|| NodeEvent::Unobserved(FORGOTTEN.into()));
    for line in survey.totals().into_iter().chain(note.map(|event| Line {
        at: survey.until,
        event,
    })) {
        line.append_to(&mut buffer);
    }
    out.write_all(&buffer)?;
    log.seek(SeekFrom::Start(end))?;
    Ok(size + buffer.len() as u64 + io::copy(log, out)?)
}

enum Action {
    Stays,
    Changed,
    Goes,
}

struct Filter<'a> {
    survey: &'a Survey,
    /// The last resort, for jobs that make and close connections without end.
    forgets: bool,
    /// Processes whose latest line that stayed says that they are quiet.
    quiet_processes: BTreeSet<ProcessId>,
    timings_seen: BTreeMap<(QpId, Traffic), usize>,
    /// Of the last lines of times and of steps that stayed.
    kept_at: [Time; 2],
}

impl Filter<'_> {
    fn action(&mut self, index: usize, line: &mut Line<NodeEvent>) -> Action {
        let survey = self.survey;
        let stays_if = |stays| if stays { Action::Stays } else { Action::Goes };
        let changed_unless = |goes| if goes { Action::Goes } else { Action::Changed };
        if let Some(subject) = Subject::of(&line.event) {
            return stays_if(survey.is_first_or_last(&subject, index));
        }
        match &mut line.event {
            NodeEvent::Alive | NodeEvent::Counts(_) => Action::Goes,
            NodeEvent::Times(times) => {
                let is_last = |it: &Spent| survey.last_times[&it.process] == index;
                let is_needed = times.calls.is_some() || times.spent.iter().any(is_last);
                stays_if(self.is_far_enough(0, line.at) || is_needed)
            }
            NodeEvent::Steps(_) => stays_if(self.is_far_enough(1, line.at)),
            NodeEvent::QueuePair(qp) => stays_if(self.remembers(qp.id)),
            NodeEvent::Closed(id, _) => stays_if(self.remembers(*id)),
            NodeEvent::SendTimings(send_timings) => {
                send_timings.retain(|timing| self.keeps_timing(timing));
                changed_unless(send_timings.is_empty())
            }
            NodeEvent::Sequences(readings) => {
                readings.retain(|it| {
                    self.remembers(it.queue_pair) && survey.keeps_reading(it.queue_pair, index)
                });
                changed_unless(readings.is_empty())
            }
            NodeEvent::Quiet(quiet) if survey.notable_quiet_lines.contains(&index) => {
                self.quiet_processes.insert(quiet.process);
                Action::Stays
            }
            // The line is dropped, but the quiet period before it must still end here.
            NodeEvent::Quiet(quiet) if self.quiet_processes.remove(&quiet.process) => {
                line.at = quiet.doing_since;
                line.event = NodeEvent::Moving(quiet.process);
                Action::Changed
            }
            NodeEvent::Quiet(_) => Action::Goes,
            NodeEvent::Moving(process) => stays_if(self.quiet_processes.remove(process)),
            NodeEvent::CpuWindow(window)
                if !self.forgets && survey.windows.contains_key(&index) =>
            {
                window.clone_from(&survey.windows[&index]);
                Action::Changed
            }
            NodeEvent::CpuWindow(_) => Action::Goes,
            NodeEvent::Tcp(TcpEvent::Socket(socket)) => stays_if(self.remembers_socket(socket.id)),
            NodeEvent::Tcp(TcpEvent::Counts(counts)) => {
                counts.retain(|&(id, _)| {
                    self.remembers_socket(id) && survey.last_socket_counts[&id] == index
                });
                changed_unless(counts.is_empty())
            }
            NodeEvent::Tcp(TcpEvent::Closed(closed)) => {
                closed.retain(|&(id, _)| self.remembers_socket(id));
                changed_unless(closed.is_empty())
            }
            _ => Action::Stays,
        }
    }

    fn is_far_enough(&mut self, series: usize, at: Time) -> bool {
        let is_far = is_far_enough([self.kept_at[series], at, self.survey.until]);
        if is_far {
            self.kept_at[series] = at;
        }
        is_far
    }

    fn remembers(&self, id: QpId) -> bool {
        !self.forgets || !self.survey.closed.contains(&id) || self.survey.faulty.contains(&id)
    }

    fn remembers_socket(&self, id: SocketId) -> bool {
        !self.forgets
            || !self.survey.closed_sockets.contains(&id)
            || self.survey.blocked_sockets.contains(&id)
    }

    fn keeps_timing(&mut self, timing: &SendTiming) -> bool {
        let series = (timing.queue_pair, timing.traffic);
        let seen = self.timings_seen.entry(series).or_default();
        let place = std::mem::replace(seen, *seen + 1);
        self.remembers(timing.queue_pair) && self.survey.kept_timings[&series][place]
    }
}
