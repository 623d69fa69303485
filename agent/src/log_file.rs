//! The node log on disk: appended to, and replaced by a thinned copy when it reaches its limit.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use fabwrap_record::log::NODES;
use fabwrap_record::log::thin::Cap;
use fabwrap_store::folder;

pub struct LogFile {
    path: PathBuf,
    file: File,
    size: u64,
    cap: Cap,
}

impl LogFile {
    /// Without a shared file system the job folder does not exist on this node yet.
    pub fn create(job_folder: &Path, name: &str, limit: u64) -> io::Result<Self> {
        folder::make_private(job_folder)?;
        folder::make_private(&job_folder.join(NODES))?;
        let path = job_folder.join(NODES).join(name);
        Ok(Self {
            file: folder::create_log(&path)?,
            path,
            size: 0,
            cap: Cap::new(limit),
        })
    }

    /// Leaves in `bytes` what did not fit, so that a line cut off by a full disk is completed later.
    pub fn write_some(&mut self, bytes: &mut Vec<u8>) {
        while !bytes.is_empty()
            && let Ok(written @ 1..) = self.file.write(bytes)
        {
            bytes.drain(..written);
            self.size += written as u64;
        }
        // Closing any descriptor makes NFS send the data; a sync would also be slow on local disks.
        drop(self.file.try_clone());
    }

    /// If that fails, or the agent is killed meanwhile, the log is as it was.
    pub fn thin_if_due(&mut self) {
        if !self.cap.is_due(self.size) {
            return;
        }
        let draft = self.path.with_extension(&folder::DRAFT_SUFFIX[1..]);
        match self.replace_by(&draft) {
            Ok(replaced) => (self.file, self.size) = replaced,
            Err(_) => drop(fs::remove_file(draft)),
        }
        self.cap.note_attempt(self.size);
    }

    fn replace_by(&self, draft: &Path) -> io::Result<(File, u64)> {
        let mut out = BufWriter::new(folder::create_log(draft)?);
        let mut log = BufReader::new(File::open(&self.path)?);
        let size = self.cap.thin(&mut log, &mut out)?;
        let file = out.into_inner()?;
        file.sync_data()?;
        fs::rename(draft, &self.path)?;
        Ok((file, size))
    }
}

#[cfg(test)]
mod tests {
    use fabwrap_record::log::*;

    use super::*;
    use fabwrap_store::folder::Reader;

    const LIMIT: u64 = 32 << 10;

    fn append(log: &mut LogFile, second: u64, event: NodeEvent) {
        let (mut bytes, at) = (Vec::new(), Time(second * 1000));
        Line { at, event }.append_to(&mut bytes);
        log.write_some(&mut bytes);
        log.thin_if_due();
    }

    #[test]
    fn readers_follow_a_log_across_thinnings_however_seldom_they_look() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogFile::create(folder.path(), "n1.jsonl", LIMIT).unwrap();
        let mut readers = [7, 1100].map(|every| (every, Reader::new(folder.path())));
        for second in 1..=7700 {
            let event = match second % 1000 {
                1 => NodeEvent::Unobserved(second.to_string()),
                _ => NodeEvent::Alive,
            };
            append(&mut log, second, event);
            assert!(fs::metadata(&log.path).unwrap().len() <= LIMIT);
            for (_, reader) in readers.iter_mut().filter(|(every, _)| second % *every == 0) {
                reader.refresh();
                let node = &reader.logs.nodes["n1.jsonl"];
                assert_eq!(node.last_heard, Time(second * 1000));
                assert_eq!(node.unobserved.len() as u64, second.div_ceil(1000));
                assert_eq!(reader.logs.all_damage().next(), None);
            }
        }
    }

    #[test]
    fn faults_dumps_and_totals_outlast_the_routine_around_them() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogFile::create(folder.path(), "n1.jsonl", LIMIT).unwrap();
        let (queue_pair, process) = (QpId(0), ProcessId(0));
        let traffic = Traffic {
            size: 65_536,
            is_read: false,
        };
        append(&mut log, 1, NodeEvent::Process(Box::default()));
        append(&mut log, 1, NodeEvent::QueuePair(Box::default()));
        for second in 2..2000 {
            let now = Time(second * 1000);
            let quiet = |doing| {
                NodeEvent::Quiet(Box::new(Quiet {
                    doing,
                    doing_since: now,
                    ..Quiet::default()
                }))
            };
            let event = match second {
                ..100 => NodeEvent::Counts(Counts {
                    queue_pairs: vec![(queue_pair, [second; 7].into())],
                    ..Counts::default()
                }),
                100 => NodeEvent::SendStalled {
                    queue_pair,
                    since: now,
                    sends: 1,
                },
                101 => NodeEvent::Dump(Box::new(NodeDump {
                    id: "first".into(),
                    reason: DumpReason::Stall,
                    began: now,
                    processes: Vec::new(),
                    ports: Vec::new(),
                    stacks: Stacks::default(),
                })),
                102 => NodeEvent::SendResumed(queue_pair),
                200 => quiet(Doing::Stopped),
                _ if second % 2 == 1 => quiet(Doing::Waiting),
                _ => NodeEvent::Moving(process),
            };
            append(&mut log, second, event);
            let timing = if (500..503).contains(&second) {
                400
            } else {
                100 + second % 30
            };
            let timing = SendTiming {
                queue_pair,
                traffic,
                at_least: timing,
                at_most: timing,
            };
            append(&mut log, second, NodeEvent::SendTimings(vec![timing]));
        }
        assert!(log.size <= LIMIT);
        let logs = Reader::open(folder.path()).unwrap().logs;
        let node = &logs.nodes["n1.jsonl"];
        let qp = node.queue_pairs.get(&queue_pair).unwrap();
        assert_eq!((qp.counts.bytes, node.dumps.len()), (99, 1));
        assert_eq!(qp.stalls[0].resumed, Some(Time(102_000)));
        let slow = qp
            .send_timings
            .iter()
            .flat_map(|(_, all)| all)
            .filter(|it| it.at_least() == 400);
        assert_eq!(slow.count(), STEADY_WINDOWS);
        let spells = &node.processes[&process].spells;
        let stop = spells.iter().find(|it| it.quiet.doing == Doing::Stopped);
        assert_eq!(stop.unwrap().until, Some(Time(201_000)));
    }

    #[test]
    fn a_log_that_cannot_be_replaced_goes_on() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogFile::create(folder.path(), "n1.jsonl", LIMIT).unwrap();
        fs::create_dir(log.path.with_extension("thinning")).unwrap();
        (1..=2000).for_each(|second| append(&mut log, second, NodeEvent::Alive));
        assert_eq!(fs::read_to_string(&log.path).unwrap().lines().count(), 2000);
    }
}
