//! The log reader, with the rules and the reports behind it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use fabwrap_diagnose::{Job, Logs, judge, sequence_questions};
use fabwrap_node::host;
use fabwrap_record::log::{JOB_LOG, LineReader, NODES, NodeEvent};
use fabwrap_testing::fuzz;
use fabwrap_testing::pages::every_page;
use fabwrap_testing::paths::in_checkout;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::Value;

/// Names a folder of job folders to start from, in place of the stored ones.
const SAMPLES: &str = "FABWRAP_FUZZ_FOLDERS";
const STORED: &str = "tests/cli/folders";
/// One of the replacement texts has it, and it must not reach a terminal.
const ESCAPE: char = '\x1b';

/// The lines of each log, with its name.
type Folder = Vec<(String, Vec<Value>)>;

fn paths_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = host::entries(folder).map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn load(folder: &Path) -> Folder {
    let paths = [folder.join(JOB_LOG)]
        .into_iter()
        .chain(paths_in(&folder.join(NODES)));
    let logs = paths.map(|path| {
        let text = fs::read_to_string(&path).unwrap();
        let lines = text
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok());
        (
            path.file_name().unwrap().to_string_lossy().into(),
            lines.collect(),
        )
    });
    logs.collect()
}

#[derive(Clone, Debug)]
enum Change {
    /// Of one value within the line, to one of the same type.
    Value(Index, u64, String),
    /// Of all numbers within one value.
    Numbers(Index, u64),
    /// The same in every line of every log that has such a value, which is what makes sums overflow.
    Everywhere(Index, u64),
    Remove,
    CopyTo(Index),
    EndLog,
}

fn change() -> impl Strategy<Value = Change> {
    let texts = select(vec![
        "",
        "0",
        "-1",
        "4294967295",
        "99999999999999999999",
        "n1",
        "é\x1b[2J",
        "0-8191",
        "::",
    ]);
    prop_oneof![
        8 => (any::<Index>(), fuzz::numbers(), texts).prop_map(|(at, number, text)| Change::Value(at, number, text.into())),
        2 => (any::<Index>(), fuzz::numbers()).prop_map(|(at, number)| Change::Numbers(at, number)),
        3 => (any::<Index>(), fuzz::numbers()).prop_map(|(at, number)| Change::Everywhere(at, number)),
        2 => Just(Change::Remove),
        2 => any::<Index>().prop_map(Change::CopyTo),
        1 => Just(Change::EndLog),
    ]
}

/// JSON pointers to `value` and all within it.
fn places(value: &Value, pointer: String) -> Vec<String> {
    let members = value.as_object().into_iter().flatten();
    let members = members.map(|(key, it)| (key.replace('~', "~0").replace('/', "~1"), it));
    let items = value.as_array().into_iter().flatten().enumerate();
    let inner = members.chain(items.map(|(index, it)| (index.to_string(), it)));
    let mut all: Vec<_> = inner
        .flat_map(|(key, it)| places(it, format!("{pointer}/{key}")))
        .collect();
    all.push(pointer);
    all
}

fn pick(line: &mut Value, place: Index) -> &mut Value {
    let places = places(line, String::new());
    line.pointer_mut(place.get::<String>(&places)).unwrap()
}

fn set_numbers(value: &mut Value, number: u64) {
    match value {
        Value::Number(_) => *value = number.into(),
        Value::Array(items) => items.iter_mut().for_each(|it| set_numbers(it, number)),
        Value::Object(members) => members.values_mut().for_each(|it| set_numbers(it, number)),
        _ => {}
    }
}

fn apply(folder: &mut Folder, log: Index, line: Index, change: Change) {
    let (_, lines) = log.get_mut(folder);
    if lines.is_empty() {
        return;
    }
    let at = line.index(lines.len());
    match change {
        Change::Value(place, number, text) => match pick(&mut lines[at], place) {
            Value::Bool(flag) => *flag = !*flag,
            Value::String(old) => *old = text,
            Value::Array(items) => items.clear(),
            object @ Value::Object(_) => *object = Value::Null,
            other => *other = number.into(),
        },
        Change::Numbers(place, number) => set_numbers(pick(&mut lines[at], place), number),
        Change::Everywhere(place, number) => {
            let places = places(&lines[at], String::new());
            let all = folder.iter_mut().flat_map(|(_, lines)| lines);
            let values = all.filter_map(|line| line.pointer_mut(place.get::<String>(&places)));
            values.for_each(|value| set_numbers(value, number));
        }
        Change::Remove => drop(lines.remove(at)),
        Change::CopyTo(place) => lines.insert(place.index(lines.len()), lines[at].clone()),
        Change::EndLog => lines.truncate(at),
    }
}

fn read(folder: &Folder) -> Logs {
    let mut logs = Logs::default();
    for (name, lines) in folder {
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let mut reader = LineReader::default();
        if name == JOB_LOG {
            reader.feed(text.as_bytes(), |line| logs.add(line));
        } else {
            let node = logs.nodes.entry(name.clone()).or_default();
            reader.feed(text.as_bytes(), |line| node.add(line));
        }
    }
    logs
}

#[test]
fn any_values_in_a_log_give_a_report_that_is_plain_text() {
    let samples = env::var_os(SAMPLES).map_or(in_checkout(STORED), PathBuf::from);
    let folders = paths_in(&samples).into_iter().filter(|path| path.is_dir());
    let samples: Vec<_> = folders.map(|path| load(&path)).collect();
    let changes = vec((any::<Index>(), any::<Index>(), change()), 1..30);
    fuzz::check(200, (0..samples.len(), changes), |(sample, changes)| {
        let mut folder = samples[sample].clone();
        for (log, line, change) in changes {
            apply(&mut folder, log, line, change);
        }
        let logs = read(&folder);
        let job = Job::new(&logs);
        let _ = sequence_questions(&job);
        let findings = judge(&job);
        // Only a profile's own advice gets into a fix as it is.
        for finding in findings.iter().filter(|_| logs.profile.is_none()) {
            assert!(!finding.fix.to_string().contains(ESCAPE), "{}", finding.fix);
        }
        let text = every_page(&job);
        assert!(!text.contains(ESCAPE), "{text}");
    });
}

#[test]
fn a_damaged_log_reads_the_same_in_pieces_of_any_size() {
    let log = fs::read(&paths_in(&in_checkout(STORED).join("format-1").join(NODES))[0]).unwrap();
    fuzz::bytes(&[&log[..2000]], |bytes| {
        let in_pieces = |size| {
            let (mut reader, mut lines) = (LineReader::default(), Vec::new());
            for piece in bytes.chunks(size) {
                reader.feed::<NodeEvent>(piece, |line| lines.push(line));
            }
            (lines, reader.skipped(), reader.is_mid_line())
        };
        assert_eq!(in_pieces(usize::MAX), in_pieces(1 + bytes.len() % 97));
    });
}
