//! The rows that run real programs under the real shim, agent and wrapper.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};

use crate::stage::*;

/// Names a folder with `mpich/libmpiP.so` and `openmpi/libmpiP.so`, for a comparison.
const MPIP: &str = "FABWRAP_BENCH_MPIP";
/// For `sh -c`: starts as many ranks as its first argument says, each running the rest.
const LAUNCHER: &str = r#"size=$1; shift
for rank in $(seq 0 $((size - 1))); do RANK=$rank WORLD_SIZE=$size "$@" & done; wait"#;

fn launch<'c>(
    env: &'c mut Command,
    stage: &Stage,
    ranks: usize,
    words: &str,
) -> Result<&'c mut Command> {
    let launcher = env.args(["sh", "-c", LAUNCHER, "sh", &ranks.to_string()]);
    Ok(launcher.arg(stage.program("load")?).args(words.split(' ')))
}

/// A name, with its numbers from each run.
type NamedRows = (String, Vec<Vec<f64>>);

/// Runs a program, each of whose lines has a name, a tab and numbers.
fn named_rows(stage: &mut Stage, program: &Path, runs: usize) -> Result<Vec<NamedRows>> {
    let runs = (0..runs).map(|_| output(stage.wrapper().0.arg(program)));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let names = runs[0].lines().filter_map(|line| line.split('\t').next());
    let rows = names.map(|name| {
        let lines = runs.iter().flat_map(|run| run.lines());
        let own = lines.filter_map(|line| line.strip_prefix(name)?.strip_prefix('\t'));
        Ok((name.into(), own.map(numbers).collect::<Result<_>>()?))
    });
    rows.collect()
}

pub fn data_path(stage: &mut Stage) -> Result<()> {
    let program = stage.program("data_path")?;
    for (name, mut rows) in named_rows(stage, &program, 3)? {
        rows.sort_by(|one, other| (one[3] / one[2]).total_cmp(&(other[3] / other[2])));
        let [aim, bare, forward, hooked] = rows[rows.len() / 2][..] else {
            bail!("data_path printed other columns");
        };
        let beside = format!("{hooked:.1} ns; forwarding {forward:.1}, bare {bare:.1}");
        stage.judge(&name, [hooked / forward, aim], "x", &beside);
    }
    Ok(())
}

pub fn messaging(stage: &mut Stage) -> Result<()> {
    let program = stage.build("benches/messaging.c", "-O2 -lucp -lfabric", "messaging")?;
    for (name, rows) in named_rows(stage, &program, 5)? {
        let bare = median(rows.iter().map(|it| it[0]).collect());
        let added = median(rows.iter().map(|it| it[1] - it[0]).collect());
        // A whole message is a send and a receive.
        let aim = if name.contains("receive") { 20.0 } else { 10.0 };
        stage.judge(&name, [added, aim], "ns", &format!("bare {bare:.1}"));
    }
    Ok(())
}

pub fn ping_pong(stage: &mut Stage) -> Result<()> {
    for (name, suffix) in [("MPICH", "mpich"), ("Open MPI", "openmpi")] {
        let program = stage.path(suffix);
        let mut compiler = Command::new(format!("mpicc.{suffix}"));
        output(
            compiler
                .current_dir(SOURCES)
                .args(["-O2", "ping_pong.c", "-o"])
                .arg(&program),
        )?;
        let profiler = std::env::var(MPIP).map(|it| format!("LD_PRELOAD={it}/{suffix}/libmpiP.so"));
        let run = |mut command: Command, settings: &[&str]| {
            command.current_dir(program.with_file_name("")).envs([
                ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
                ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
                ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
            ]);
            command.args([
                "timeout",
                "20",
                &format!("mpiexec.{suffix}"),
                "-n",
                "2",
                "env",
            ]);
            let printed = output(command.args(settings).arg(&program))?;
            let own = printed.lines().find(|it| it.starts_with(char::is_numeric));
            let times = numbers(own.unwrap_or_default())?;
            Ok::<_, anyhow::Error>([times[0], times[1] - times[0]])
        };
        let (mut runs, mut profiled) = (Vec::new(), Vec::new());
        for _ in 0..21 {
            runs.push(run(stage.wrapper().0, &[])?);
            if let Ok(preload) = &profiler {
                // Without call sites.
                profiled.push(run(Command::new("env"), &[preload, "MPIP=-k 0"])?[1]);
            }
        }
        let [bare, added] = [0, 1].map(|index| median(runs.iter().map(|it| it[index]).collect()));
        let share = median(
            runs.iter()
                .map(|[bare, added]| added / bare * 100.0)
                .collect(),
        );
        stage.judge(
            name,
            [share, 3.0],
            "%",
            &format!("{added:.1} ns more; bare {bare:.0}"),
        );
        if !profiled.is_empty() {
            let theirs = median(profiled);
            stage.judge(
                "  of what mpiP adds",
                [added / theirs * 100.0, 5.0],
                "%",
                &format!("mpiP {theirs:.0} ns"),
            );
        }
    }
    Ok(())
}

/// Two runs differ by more than the aim, so this judges the CPU time that agent and wrapper take from the ranks.
/// That ignores cache effects.
pub fn compute(stage: &mut Stage) -> Result<()> {
    const WATCHED: f64 = 15.0;
    let share = |text: &str| Ok::<_, anyhow::Error>(median(numbers(text)?) * 100.0);
    let bare = share(&output(launch(
        &mut Command::new("env"),
        stage,
        cpus(),
        "compute 5",
    )?)?)?;
    let (mut command, folder) = stage.wrapper();
    launch(&mut command, stage, cpus(), "compute 21")?;
    let job = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    sleep(5.0);
    let (_, agent) = agent_of(&folder)?;
    let used = || Ok::<_, anyhow::Error>(cpu_seconds(agent)? + cpu_seconds(job.id())?);
    let before = used()?;
    sleep(WATCHED);
    let taken = (used()? - before) / WATCHED / cpus() as f64 * 100.0;
    let wrapped = share(&String::from_utf8(job.wait_with_output()?.stdout)?)?;
    let beside = format!("a rank got {wrapped:.2}% of a core; bare {bare:.2}%");
    stage.judge(
        "CPU time taken by agent and wrapper",
        [taken, 0.2],
        "%",
        &beside,
    );
    Ok(())
}

pub fn process(stage: &mut Stage) -> Result<()> {
    let program = stage.program("load")?;
    let times = numbers(&output(stage.wrapper().0.arg(program).arg("spawn"))?)?;
    let beside = format!("bare {:.2} ms", times[0] / 1e3);
    stage.judge(
        "starting /bin/true, added",
        [(times[1] - times[0]) / 1e3, 0.3],
        "ms",
        &beside,
    );
    Ok(())
}

pub fn job(stage: &mut Stage) -> Result<()> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..15 {
        for (mut command, times) in [Command::new("env"), stage.wrapper().0]
            .into_iter()
            .zip(&mut times)
        {
            launch(&mut command, stage, 8, "rank 4 0")?;
            times.push(timed(|| output(&mut command))? * 1e3);
        }
    }
    let [bare, wrapped] = times.map(median);
    let beside = format!("bare {bare:.0} ms");
    stage.judge(
        "starting and ending 8 ranks, added",
        [wrapped - bare, 100.0],
        "ms",
        &beside,
    );
    Ok(())
}

pub fn shim(stage: &mut Stage) -> Result<()> {
    let resident = |mut command: Command, stage: &Stage| {
        let text = output(launch(&mut command, stage, 1, "rank 256 1")?)?;
        Ok::<_, anyhow::Error>(numbers(&text)?[0] * 1024.0 / MIB)
    };
    let bare = resident(Command::new("env"), stage)?;
    let wrapped = resident(stage.wrapper().0, stage)?;
    let beside = format!("bare {bare:.2} MiB");
    stage.judge(
        "resident with 256 QPs, added",
        [wrapped - bare, 1.0],
        "MiB",
        &beside,
    );

    let (mut command, folder) = stage.wrapper();
    output(launch(&mut command, stage, 1, "rank 65536 2")?)?;
    let log = fs::read_to_string(agent_of(&folder)?.0)?;
    ensure!(log.contains(r#""overflowed":"#), "the rank went unseen");
    let overflows = log.matches(r#""overflowed":true"#).count();
    stage.judge("overflows with 65,536 QPs", [overflows as f64, 0.0], "", "");
    Ok(())
}

pub fn agent(stage: &mut Stage) -> Result<()> {
    const WATCHED: f64 = 30.0;
    const RANK: &str = r#"echo "* $RANK user $$" >>state
LD_PRELOAD=$LD_PRELOAD:$PWD/libnvidia-ml.so.1 exec ./load rank 64 47"#;
    const NVML: &str = "libnvidia-ml.so.1";
    fs::copy(stand_in_gpu()?.join(NVML), stage.path(NVML))?;
    stage.program("load")?;
    let (mut command, folder) = stage.wrapper();
    command.args(["sh", "-c", LAUNCHER, "sh", "8", "sh", "-c", RANK]);
    command.current_dir(stage.path(""));
    let mut job = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    sleep(15.0);
    let (log, agent) = agent_of(&folder)?;
    let mut find = Command::new("pgrep");
    find.args(["--exact", "fabwrap-nvml", "--parent", &agent.to_string()]);
    let reader: u32 = output(&mut find)?.trim().parse()?;
    let both = |figure: fn(u32) -> Result<f64>| anyhow::Ok(figure(agent)? + figure(reader)?);
    let (used, early) = (both(cpu_seconds)?, both(peak_bytes)? / MIB);
    let used_by_reader = cpu_seconds(reader)?;
    sleep(WATCHED);
    let share = (both(cpu_seconds)? - used) / WATCHED * 100.0;
    let of_reader = (cpu_seconds(reader)? - used_by_reader) / WATCHED * 100.0;
    let (late, size) = (both(peak_bytes)? / MIB, fs::metadata(log)?.len());
    job.wait()?;
    let beside = format!(
        "seconds 15 to 45; {of_reader:.3} reads NVML; its log has {} kB by then",
        size / 1000
    );
    stage.judge(
        "of a core, 8 ranks, 512 QPs, 8 GPUs",
        [share, 0.5],
        "%",
        &beside,
    );
    let beside = format!("{early:.2} MiB 30 s earlier; a week is not run");
    stage.judge("peak resident", [late, 30.0], "MiB", &beside);
    Ok(())
}
