//! `fabwrap probe` on Soft-RoCE.

use fabwrap_testing::report::{Report, list};
use serde_json::Value;

use crate::driver::{Scenario, scenario};

/// Emulated CPUs are uneven, so all links are limited to one rate.
const EVEN_LINKS: &str = "shape_all rate 24mbit";
const PROBE: &str = "fabwrap probe --duration 500ms";
const TURNS: usize = 7;

fn rail(report: &Report) -> &Value {
    &report.json["probes"][0]["rails"][0]
}

/// As in `n1-n2 n1-n3`.
fn pairs(report: &Report, is_such: impl Fn(&Value) -> bool) -> String {
    let such = list(&rail(report)["pairs"]).iter().filter(|it| is_such(it));
    let names = such.map(|it| format!("{}-{}", it["hosts"][0], it["hosts"][1]));
    Vec::from_iter(names).join(" ").replace('"', "")
}

fn cleared(report: &Report) -> String {
    pairs(report, |it| {
        it["reach"] == "works" && it["stands_out"] == false
    })
}

fn shows_its_table(outcome: &crate::driver::Outcome) {
    print!("\n{}\n", outcome.file("out"));
}

/// Takes turns with perftest between n1 and n2. Each line of `figures` has its MB/s and its microseconds.
fn beside_perftest(name: &str, links: &str, seconds: u32) -> Scenario {
    let script = format!(
        r#"{links}
        for ((turn = 0; turn < {TURNS}; turn++)); do
          fabwrap --dir job$turn srun -N2 fabwrap probe --duration {seconds} --no-congestion >out 2>err || true
          bandwidth='ib_write_bw -F -x 1 -t 8 -n 200 --report_gbits' latency='ib_write_lat -F -x 1 -s 8 -n 1000'
          srun -N2 bash -c 'serve_and_call "$@"' - "$bandwidth" "$bandwidth n1" "$latency" "$latency n1"
          echo "$(awk '$1 == 65536 {{ print $4 * 125 }}' 0.1) $(awk '$1 == 8 {{ print $5 }}' 1.1)" >>figures
          rm ./*.listening
        done"#
    );
    scenario(name, script, |outcome| {
        let own = (0..TURNS).map(|turn| {
            let report = Report::of(&[outcome.0.join(format!("job{turn}"))]);
            let pair = &rail(&report)["pairs"][0];
            let figures = [&pair["bytes_per_second"][1], &pair["latency_ns"]["median"]];
            let [rate, latency] = figures.map(|it| it.as_f64().unwrap());
            vec![rate / 1e6, latency / 1e3]
        });
        let figures = outcome.file("figures");
        let parse = |line: &str| Vec::from_iter(line.split(' ').map(|it| it.parse().unwrap()));
        let runs: [Vec<Vec<f64>>; 2] = [own.collect(), figures.lines().map(parse).collect()];
        let spreads = [0, 1].map(|column| {
            runs.each_ref().map(|runs| {
                let mut values = Vec::from_iter(runs.iter().map(|run| run[column]));
                values.sort_by(f64::total_cmp);
                [values[0], values[TURNS / 2], values[TURNS - 1]]
            })
        });
        print!("least, median and most of probe and perftest, MB/s and us: {spreads:.2?} ");
        // On a shaped link the spread is next to nothing.
        for [own, theirs] in spreads {
            assert!(own[0] <= theirs[2] * 1.03 && theirs[0] <= own[2] * 1.03);
        }
    })
}

pub fn all() -> Vec<Scenario> {
    let reimaged = "host_class 1 106; host_class 2 106; host_class 3; host_class 4 106";
    vec![
        scenario(
            "two_cut_pairs_are_found_in_one_run",
            format!(
                "{EVEN_LINKS}; cut_pair 1 2; cut_pair 3 4; run srun -N4 fabwrap probe --no-congestion"
            ),
            |outcome| {
                let report = outcome.report();
                assert_eq!(
                    report.verdict(),
                    "cause peer-unreachable n1,n2 0,1; cause peer-unreachable n3,n4 2,3"
                );
                assert_eq!(cleared(&report), "n1-n3 n1-n4 n2-n3 n2-n4");
                assert_eq!(outcome.file("status"), "1");
                report.saw_all(4);
            },
        ),
        scenario(
            "a_mismarked_node_fails_only_under_congestion",
            format!("{reimaged}; lossy_queue 24mbit; run srun -N4 {PROBE}"),
            |outcome| {
                shows_its_table(outcome);
                let report = outcome.report();
                assert_eq!(cleared(&report).split(' ').count(), 6);
                assert_eq!(report.verdict(), "cause traffic-class-drift n3 2");
                report.says(&["n3 passes the pair test and falls behind", "with n3, "]);
            },
        )
        .long(),
        scenario(
            "the_repaired_node_passes_both",
            format!("{reimaged}; lossy_queue 24mbit; host_class 3 106; run srun -N4 {PROBE}"),
            |outcome| {
                shows_its_table(outcome);
                let report = outcome.report();
                assert_eq!(cleared(&report).split(' ').count(), 6);
                assert_eq!(report.json["findings"], serde_json::json!([]));
                assert!(list(&rail(&report)["congested"]).len() >= 4);
                assert_eq!(outcome.file("status"), "0");
            },
        )
        .long(),
        scenario(
            "a_node_with_added_delay_stands_out",
            format!(
                "{EVEN_LINKS}; for peer in 1 2 4; do slow_pair 3 $peer rate 24mbit delay 40ms; done
                 run srun -N4 {PROBE} --no-congestion"
            ),
            |outcome| {
                shows_its_table(outcome);
                let report = outcome.report();
                assert_eq!(report.verdict(), "cause slow-host n3 2");
                report.says(&["has a high latency"]);
                assert_eq!(cleared(&report), "n1-n2 n1-n4 n2-n4");
            },
        )
        .long(),
        scenario(
            "hosts_that_cannot_take_part_are_named",
            "low_memlock 3 64; hide_verbs 4; AS=as_user run srun -N4 fabwrap probe --no-congestion",
            |outcome| {
                let report = outcome.report();
                let verdict = report.verdict();
                assert!(verdict.contains("cause memlock-low n3 2"), "{verdict}");
                assert!(verdict.contains("cause peer-unreachable n4 3"), "{verdict}");
                assert!(
                    outcome
                        .file("err")
                        .contains("only 64 KiB of memory may be locked")
                );
                assert_eq!(pairs(&report, |it| it["reach"] == "works"), "n1-n2");
            },
        )
        .long(),
        scenario(
            "it_runs_under_each_launcher_and_without_a_wrapper",
            "probe='fabwrap probe --no-congestion --duration 50ms'
             fabwrap --dir hydra mpiexec.mpich $MPICH_ARGS $probe >out 2>err || true
             fabwrap --dir open-mpi mpirun.openmpi $OPENMPI_ARGS $probe >>out 2>>err || true
             FABWRAP_DIR=job srun -N4 -n8 $probe >>out 2>>err || true",
            |outcome| {
                for name in ["hydra", "open-mpi", "job"] {
                    let report = Report::of(&[outcome.0.join(name)]);
                    let working = pairs(&report, |it| it["reach"] == "works");
                    assert_eq!(working.split(' ').count(), 6, "{name}");
                }
            },
        )
        .long(),
        beside_perftest("it_agrees_with_perftest", "", 1).long(),
        beside_perftest(
            "it_agrees_with_perftest_on_a_shaped_link",
            "shape_all rate 80mbit delay 2ms",
            1,
        )
        .long(),
    ]
}
