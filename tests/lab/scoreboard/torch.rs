//! Each fault of real PyTorch in each shape of job, beside what Flight Recorder makes of the same run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;
use fabwrap_testing::process::state_of;
use fabwrap_testing::report::list;
use fabwrap_testing::torch::{Torch, line_of};
use fastrand::Rng;

use super::series::{AIM_PERCENT, times};
use super::{Timeline, keep, results};

const OPTIONS: &str = "--idle 6s --timeout 150s";
const SHAPES: [&str; 4] = ["ddp", "fsdp", "groups", "accelerate"];
/// Of tests/torch's `train.py`, each with its rule unless it is healthy.
const MODES: [(&str, Option<&str>); 7] = [
    ("barrier", Some("diverged-ranks")),
    ("uneven", Some("diverged-ranks")),
    ("lock", Some("rank-stuck")),
    ("worker", Some("rank-stuck")),
    ("stop", Some("rank-stuck")),
    ("raise", Some("rank-died")),
    ("eval", None),
];

type Ranks = BTreeSet<u32>;

#[derive(Args)]
pub struct Series {
    /// Draws the guilty rank and its step
    #[arg(long)]
    seed: u32,
    /// Only these shapes or modes
    words: Vec<String>,
}

struct Score {
    is_right: bool,
    has_line: bool,
    seconds: Option<f64>,
    named_by_recorder: Ranks,
    recorder_seconds: f64,
}

/// Flight Recorder is asked once fabwrap has spoken, or after as long as it may take.
fn script(shape: &str, mode: &str, is_healthy: bool, [ranks, culprit, step]: [u32; 3]) -> String {
    let launcher = match shape {
        "accelerate" => format!("accelerate launch --multi_gpu --num_processes {ranks}"),
        _ => format!("torchrun --standalone --nproc-per-node {ranks}"),
    };
    let end = match is_healthy {
        true => "wait",
        false => {
            "for _ in {1..100}; do grep -q '^  evidence' err && break; sleep 0.2; done
                  touch traces/ask; sleep 2; fabwrap report job --format json >report.json
                  pkill -CONT -g 0; kill $!; wait"
        }
    };
    format!(
        "mkdir traces
         TORCH_FR_BUFFER_SIZE=2000 fabwrap {OPTIONS} {launcher} $TRAIN --shape {shape} --culprit {culprit} \
           --at {step} --recorder traces {mode} &
         until grep -q 'the mode begins' out || ! kill -0 $!; do sleep 0.2; done
         {end}"
    )
}

/// Reads the output of `torchfrtrace` in its favour. Of each collective that it lists, the missing ranks or
/// culprits count, or the rest if those are fewer. It names the ranks that count most often.
fn named_by_recorder(output: &str) -> Ranks {
    let mut votes = BTreeMap::<u32, usize>::new();
    for block in output.split("group info").skip(1) {
        let after = |label: &str, end: char| {
            let lists = block
                .split(label)
                .skip(1)
                .filter_map(|it| it.split(end).next());
            Ranks::from_iter(
                lists
                    .flat_map(|it| it.split(", "))
                    .filter_map(|it| it.parse().ok()),
            )
        };
        let listed = &after("missing ranks: {", '}') | &after("Culprit rank ", ';');
        let rest = &after("expected ranks: {", '}') - &listed;
        let fewer = if (1..listed.len()).contains(&rest.len()) {
            rest
        } else {
            listed
        };
        fewer
            .into_iter()
            .for_each(|rank| *votes.entry(rank).or_default() += 1);
    }
    let most = votes.values().max();
    votes
        .iter()
        .filter(|it| Some(it.1) == most)
        .map(|it| *it.0)
        .collect()
}

fn score(name: &str, script: &str, mode: &str, truth: Option<(&str, u32)>) -> Result<Score> {
    let torch = Torch::new().context("run tests/torch/install first")?;
    let job = torch.start(&torch.alone(script));
    let timeline = Timeline::follow(torch.folder(), || state_of(job.pid()).is_none());
    let said = job.finish().err;
    let (report, began) = (torch.report(), Instant::now());
    let recorder =
        torch.run("torchfrtrace traces -p trace_ --allow-incomplete-ranks 2>&1 | tee recorder");

    let announced = timeline
        .announced
        .iter()
        .map(|(_, it)| (it.blame.rule.clone(), it.ranks.clone()));
    let faults = report
        .list("findings")
        .iter()
        .filter(|it| it["level"] != "note");
    let reported = faults.map(|it| {
        let ranks = list(&it["ranks"])
            .iter()
            .filter_map(|it| Some(it.as_u64()? as u32));
        (
            it["rule"].as_str().unwrap_or("").to_owned(),
            ranks.collect(),
        )
    });
    let wanted =
        BTreeSet::from_iter(truth.map(|(rule, rank)| (rule.to_owned(), Ranks::from([rank]))));
    let score = Score {
        is_right: BTreeSet::from_iter(announced) == wanted
            && BTreeSet::from_iter(reported) == wanted
            && (truth.is_some() || report.json["job"]["exit_code"] == 0),
        has_line: line_of("train.py", mode).is_some_and(|it| said.contains(&it)),
        seconds: timeline
            .announced
            .first()
            .and_then(|(at, _)| Some(at - timeline.injected?)),
        named_by_recorder: named_by_recorder(&recorder.out),
        recorder_seconds: began.elapsed().as_secs_f64(),
    };
    keep(torch.folder(), &results("torch")?.join(name))?;
    Ok(score)
}

pub fn run(Series { seed, words }: &Series) -> Result<bool> {
    let (mut dice, mut scores) = (Rng::with_seed((*seed).into()), Vec::new());
    for (shape, (mode, rule)) in SHAPES.iter().flat_map(|shape| MODES.map(|it| (*shape, it))) {
        let ranks = if shape == "groups" { 4 } else { 3 };
        let plan @ [_, culprit, _] = [ranks, dice.u32(..ranks), dice.u32(3..20)];
        if !words.iter().all(|it| it == shape || it == mode) {
            continue;
        }
        let script = script(shape, mode, rule.is_none(), plan);
        let it = score(
            &format!("{shape}-{mode}"),
            &script,
            mode,
            rule.map(|it| (it, culprit)),
        )?;
        let verdict = if it.is_right { "right" } else { "WRONG" };
        let seconds = it.seconds.map_or("-".into(), |it| format!("{it:.1}"));
        println!(
            "{shape:11}{mode:8}rank {culprit}  {verdict}  line {:5}  {seconds:>5} s  Flight Recorder names {:?}",
            it.has_line, it.named_by_recorder
        );
        scores.push((rule.map(|_| Ranks::from([culprit])), it));
    }

    let (faulty, healthy): (Vec<_>, Vec<_>) = scores.iter().partition(|it| it.0.is_some());
    let right = faulty
        .iter()
        .filter(|it| it.1.is_right && it.1.has_line)
        .count();
    let quiet = healthy.iter().filter(|it| it.1.is_right).count();
    let seconds = times(faulty.iter().filter_map(|it| it.1.seconds).collect());
    println!(
        "\nfabwrap: rank and line in {right} of {}; {seconds}",
        faulty.len()
    );
    println!("quiet in {quiet} of {}", healthy.len());
    let exact = faulty
        .iter()
        .filter(|it| it.0.as_ref() == Some(&it.1.named_by_recorder));
    let seconds = times(faulty.iter().map(|it| it.1.recorder_seconds).collect());
    println!(
        "Flight Recorder: exactly that rank in {}; its analysis took a {seconds}",
        exact.count()
    );
    Ok(right * 100 >= faulty.len() * AIM_PERCENT && quiet == healthy.len())
}
