//! The rows that need more nodes or more time than there is, and so use generated logs.

use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use fabwrap_record::log::thin::{Cap, DEFAULT_LIMIT};
use fabwrap_record::log::{NODES, Time, allowance};
use fabwrap_testing::jobs::generator::{Generator, RANKS};

use crate::stage::*;

const HOUR: Duration = Duration::from_secs(3600);
pub const MANY_NODES: u32 = 256;

/// Appends what is due until `end`. Returns how many bytes that was.
fn append(folder: &Path, generator: &mut Generator, end: Time) -> Result<usize> {
    generator.run_until(end);
    let bytes = std::mem::take(&mut generator.bytes);
    let path = folder.join(NODES).join(generator.name());
    File::options()
        .create(true)
        .append(true)
        .open(path)?
        .write_all(&bytes)?;
    Ok(bytes.len())
}

/// The past hour of a job on that many nodes.
pub fn generate(folder: &Path, nodes: u32) -> Result<Vec<Generator>> {
    fs::create_dir_all(folder.join(NODES))?;
    let now = Time::now();
    let each = (0..nodes).map(|node| {
        let mut generator = Generator::new(node, nodes, now - HOUR);
        append(folder, &mut generator, now).map(|_| generator)
    });
    each.collect()
}

/// Drives one node's log through so many hours. Returns the bytes that each hour added, and the
/// log as it was before each thinning.
fn drive(hours: u32, mut when_full: impl FnMut(&[u8]) -> Result<()>) -> Result<Vec<f64>> {
    let began = Time::now() - HOUR * hours;
    let (mut generator, mut cap) = (
        Generator::new(0, MANY_NODES, began),
        Cap::new(DEFAULT_LIMIT),
    );
    let (mut log, mut added) = (Vec::new(), vec![0.0; hours as usize]);
    for minute in 0..hours * 60 {
        generator.run_until(began + HOUR / 60 * (minute + 1));
        added[minute as usize / 60] += generator.bytes.len() as f64;
        log.append(&mut generator.bytes);
        if cap.is_due(log.len() as u64) {
            when_full(&log)?;
            let size = cap.thin(&mut Cursor::new(std::mem::take(&mut log)), &mut log)?;
            cap.note_attempt(size);
        }
    }
    Ok(added)
}

pub fn log(stage: &mut Stage) -> Result<()> {
    let mut sizes = Vec::new();
    let added = drive(7 * 24, |log| {
        sizes.push(log.len() as f64 / MIB);
        Ok(())
    })?;
    let most = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    let beside = "generated; with 512 QPs' descriptions and the opening allowances";
    stage.judge("the first hour", [added[0] / 1e6, 1.0], "MB", beside);
    let all = f64::from(allowance::BYTES_AN_HOUR) / 1e6;
    let beside = format!("generated; all allowances together come to {all:.2} MB");
    stage.judge(
        "any later hour",
        [most(&added[1..]) / 1e6, 1.0],
        "MB",
        &beside,
    );
    let written = added.iter().sum::<f64>() / MIB;
    let beside = format!(
        "driven clock; {written:.0} MiB written, thinned {} times",
        sizes.len()
    );
    stage.judge(
        "largest size in a week",
        [most(&sizes), 8.0],
        "MiB",
        &beside,
    );
    Ok(())
}

/// The least wall time of three reports, and the peak of their memory in bytes.
fn time_report(folder: &Path, ranks: u32) -> Result<[f64; 2]> {
    let (mut least, peak) = (f64::MAX, folder.with_extension("peak"));
    for _ in 0..3 {
        let mut command = Command::new("time");
        command
            .args(["-f", "%M", "-o"])
            .arg(&peak)
            .args([FABWRAP, "report"])
            .arg(folder);
        least = least.min(timed(|| {
            let text = output(&mut command)?.replace(',', "");
            ensure!(
                text.contains(&format!("{ranks} ranks")),
                "not all ranks were seen: {text}"
            );
            Ok(())
        })?);
    }
    Ok([least, numbers(&fs::read_to_string(peak)?)?[0] * 1024.0])
}

pub fn report(stage: &mut Stage) -> Result<()> {
    let measure = |nodes: u32| {
        let folder = stage.path(&format!("report-{nodes}"));
        generate(&folder, nodes)?;
        let logs = fs::read_dir(folder.join(NODES))?;
        let reading = timed(|| {
            logs.into_iter().try_for_each(|log| {
                fs::read(log?.path())?;
                Ok(())
            })
        })?;
        let [time, peak] = time_report(&folder, nodes * RANKS)?;
        fs::remove_dir_all(folder)?;
        Ok::<_, anyhow::Error>([time, peak, reading])
    };
    let [time, peak, reading] = measure(MANY_NODES)?;
    let [more_time, more_peak, _] = measure(10 * MANY_NODES)?;
    let beside = format!("generated, 512 QPs a node; only reading the files takes {reading:.2} s");
    stage.judge(
        "an hour of 2,048 ranks on 256 nodes",
        [time, 1.0],
        "s",
        &beside,
    );
    stage.judge("peak resident", [peak / 1e6, 150.0], "MB", "");
    let beside = format!("{more_time:.1} s and {:.0} MB", more_peak / 1e6);
    let growth = (more_time / time).max(more_peak / peak);
    stage.judge("20,480 ranks beside those", [growth, 12.0], "x", &beside);
    Ok(())
}

pub fn follow(stage: &mut Stage) -> Result<()> {
    const SETTLING: u32 = 10;
    const WATCHED: u32 = 30;
    let source = stage.path("follow");
    let mut generators = generate(&source, MANY_NODES)?;
    let (mut command, folder) = stage.wrapper();
    // The job lasts until its input is closed.
    let mut job = command
        .arg("cat")
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    sleep(0.5);
    fs::rename(source.join(NODES), folder.join(NODES))?;
    let mut feed = |seconds: u32| {
        let mut bytes = 0;
        for _ in 0..seconds {
            for generator in &mut generators {
                bytes += append(&folder, generator, Time::now())?;
            }
            sleep(1.0);
        }
        Ok::<_, anyhow::Error>(bytes as f64)
    };
    feed(SETTLING)?;
    let pid = job.id();
    let (used, read, began) = (cpu_seconds(pid)?, field(pid, "io", "rchar:")?, Time::now());
    let written = feed(WATCHED)?;
    let share = (cpu_seconds(pid)? - used) / Time::now().since(began).as_secs_f64() * 100.0;
    let (read, peak) = (field(pid, "io", "rchar:")? - read, peak_bytes(pid)?);
    job.wait()?;
    fs::remove_dir_all(folder)?;
    let beside = format!(
        "generated; read {:.0} kB while {:.0} kB were added",
        read / 1e3,
        written / 1e3
    );
    stage.judge(
        "of a core, after an hour on 256 nodes",
        [share, 3.0],
        "%",
        &beside,
    );
    stage.judge("peak resident", [peak / 1e6, 150.0], "MB", "");
    follow_a_week(stage)
}

/// The wrapper keeps as much of a log in memory as a report does, and starts afresh when the log is thinned.
/// So a report on a full log gives its peak.
fn follow_a_week(stage: &mut Stage) -> Result<()> {
    const COPIES: u32 = 8;
    let (mut first, mut last) = (None, Vec::new());
    drive(7 * 24, |log| {
        last = log.to_vec();
        first.get_or_insert_with(|| last.clone());
        Ok(())
    })?;
    let held = |log: &[u8], copies: u32| {
        let folder = tempfile::tempdir_in(stage.path(""))?;
        fs::create_dir(folder.path().join(NODES))?;
        for copy in 0..copies {
            fs::write(
                folder.path().join(format!("{NODES}/n0-{copy}-1.jsonl")),
                log,
            )?;
        }
        let peak = folder.path().join("peak");
        let mut command = Command::new("time");
        command.args(["-q", "-f", "%M", "-o"]).arg(&peak);
        command
            .args([FABWRAP, "report"])
            .arg(folder.path())
            .output()?;
        Ok::<_, anyhow::Error>(numbers(&fs::read_to_string(peak)?)?[0] * 1024.0)
    };
    let of_all = |log: &[u8]| {
        let each = (held(log, 1 + COPIES)? - held(log, 1)?) / f64::from(COPIES);
        Ok::<_, anyhow::Error>(each * f64::from(MANY_NODES) / 1e6)
    };
    let (early, late) = (of_all(&first.unwrap_or_default())?, of_all(&last)?);
    let beside = format!("extrapolated from full logs; {early:.0} MB on the first day");
    stage.judge("resident on the seventh day", [late, 150.0], "MB", &beside);
    Ok(())
}
