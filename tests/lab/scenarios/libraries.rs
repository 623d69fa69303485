//! Traffic that only the calls of UCX and libfabric show, since verbs is hidden as DC hides it.

use fabwrap_testing::report::Report;

use crate::driver::{Outcome, Scenario, scenario};

/// Every send is signalled so that MPI_Finalize has nothing to flush.
const HIDDEN: &str =
    "env LD_PRELOAD=$LD_PRELOAD:/usr/local/bin/libhide_verbs.so UCX_RC_TX_CQ_MODERATION=0";
const CONDA: &str = "LD_LIBRARY_PATH=/opt/stacks/conda/lib";
const CONDA_UCX: &str = "LD_LIBRARY_PATH=/opt/stacks/ucx/lib";
/// Emulated links have no speed of their own, so all are given one.
const EVEN: &str = "shape_all rate 8mbit";

#[derive(Clone, Copy)]
struct Stack {
    name: &'static str,
    pmi: &'static str,
    settings: &'static [&'static str],
    suffix: &'static str,
    transport: &'static str,
    /// Debian's UCX names none.
    lane: Option<&'static str>,
}

const MPICH: Stack = Stack {
    name: "mpich",
    pmi: "pmi2",
    settings: &[],
    suffix: "mpich",
    transport: "ucx",
    lane: None,
};
const OPEN_MPI: Stack = Stack {
    name: "open_mpi",
    pmi: "pmix",
    suffix: "openmpi",
    ..MPICH
};
const NEW_UCX: Stack = Stack {
    name: "mpich_over_the_newest_ucx",
    settings: &[CONDA_UCX],
    lane: Some("rc_verbs/rxe0:1"),
    ..MPICH
};
const OPEN_MPI_ON_NEW_UCX: Stack = Stack {
    name: "open_mpi_over_the_newest_ucx",
    settings: &[CONDA_UCX],
    lane: NEW_UCX.lane,
    ..OPEN_MPI
};
const LIBFABRIC: Stack = Stack {
    name: "mvapich_over_libfabric",
    settings: &[
        CONDA,
        "MPIR_CVAR_CH4_NETMOD=ofi",
        "FI_PROVIDER=verbs\\;ofi_rxm",
    ],
    transport: "libfabric",
    lane: Some("verbs;ofi_rxm/rxe0"),
    ..MPICH
};

impl Stack {
    fn command(&self, program: &str, arguments: &str) -> String {
        let (pmi, settings, suffix) = (self.pmi, self.settings.join(" "), self.suffix);
        format!(
            "srun --mpi={pmi} -N4 -K sh -c 'exec {HIDDEN} {settings} {program}.{suffix} {arguments}'"
        )
    }

    fn scenario(
        &self,
        name: &str,
        script: String,
        check: impl Fn(&Outcome) + Send + 'static,
    ) -> Scenario {
        let scenario = scenario(format!("{}_{name}", self.name), script, check);
        match self.lane {
            Some(_) => scenario.with_stacks(),
            None => scenario.long(),
        }
    }

    fn counted(self) -> Scenario {
        let script = format!("run {}", self.command("sends", "counted"));
        self.scenario("shows_all_pairs", script, move |outcome| {
            let report = quiet(outcome);
            for (from, step) in (0..4).flat_map(|from| (1..4).map(move |step| (from, step))) {
                let to = (from + step) % 4;
                let (pair, sent) = (pair(&report, from, to), (1 + from + 4 * to) * 70_000);
                assert_eq!(
                    (&pair["transport"], pair["lanes"][0].as_str()),
                    (&self.transport.into(), self.lane)
                );
                // MPI's own start and barriers add a little.
                assert!(
                    (sent..sent + 1000).contains(&pair["bytes"].as_u64().unwrap()),
                    "{pair}"
                );
            }
        })
    }

    fn cut(self) -> Scenario {
        let start = self.command("sends", "late 1000000 0 1048576");
        let script =
            format!("start {start}; fault cut_pair 2 3; await stalled-pair; pause 3; cancel");
        self.scenario("with_a_cut_pair", script, |outcome| {
            let report = outcome.report();
            assert_eq!(report.verdict(), "cause stalled-pair n2,n3 1,2");
            report.says(&["the matching receive is posted"]);
        })
    }

    /// The cut comes before the port has been seen without retransmits, so MPI's counts have to tell it from a deadlock.
    fn cut_of_a_small_message(self) -> Scenario {
        let start = self.command("sends", "late 1000000 0 8");
        let script = format!("start --idle 10s {start}; fault cut_pair 2 3; pause 16; cancel");
        self.scenario(
            "with_a_cut_in_a_ring_of_small_messages",
            script,
            |outcome| {
                assert_eq!(outcome.report().verdict(), "cause stalled-pair n2,n3 1,2");
            },
        )
    }

    /// Small messages complete as they leave, so only the port's retransmits show their loss.
    /// The port must have had none for a while before the cut.
    fn cut_in_all_to_all(self, bytes: u32) -> Scenario {
        let start = self.command("alltoall", &format!("1000 {bytes}"));
        let script = format!(
            "start {start}; pause 8; fault cut_pair 1 3; await stalled-pair; pause 3; cancel"
        );
        self.scenario(
            &format!("with_a_cut_in_an_all_to_all_of_{bytes}_bytes"),
            script,
            |outcome| {
                let verdict = outcome.report().verdict();
                assert_eq!(verdict.split_once(' ').unwrap().1, "stalled-pair n1,n3 0,2");
            },
        )
    }

    fn slow(self) -> Scenario {
        let start = self.command("traffic", "ring 1000");
        let script = format!("{EVEN}; slow_pair 2 3 rate 2mbit; start {start}; await slow-pair");
        self.scenario("with_a_slow_pair", script, |outcome| {
            let report = outcome.report();
            assert_eq!(report.verdict(), "cause slow-pair n2,n3 1,2");
            report.says(&["n2 to n3 over", "neither rank is late"]);
        })
    }

    fn late(self, name: &str, program: &str, arguments: &str) -> Scenario {
        let script = format!(
            "{EVEN}; run --stall 3s {}",
            self.command(program, arguments)
        );
        self.scenario(name, script, |outcome| {
            let report = outcome.report();
            assert_eq!(outcome.file("status"), "0");
            assert!(
                report
                    .list("findings")
                    .iter()
                    .all(|it| it["rule"] == "straggler" || it["level"] == "note")
            );
            let pairs = report.list("pairs");
            assert!(!pairs.is_empty() && pairs.iter().all(|it| it["state"] == "ok"));
            assert!(
                !report.json.to_string().contains("-pair\"")
                    && !outcome.file("err").contains("-pair]")
            );
        })
    }
}

fn quiet(outcome: &Outcome) -> Report {
    let report = outcome.report();
    assert_eq!(
        (report.verdict(), outcome.file("status")),
        (String::new(), "0".into())
    );
    assert!(
        report
            .list("pairs")
            .iter()
            .all(|it| it["transport"] != "rdma")
    );
    report
}

fn pair(report: &Report, from: u64, to: u64) -> &serde_json::Value {
    let is_it = |it: &&serde_json::Value| {
        it["from"]["rank"] == from && it["to"]["rank"] == to && it["transport"] != "tcp"
    };
    report.list("pairs").iter().find(is_it).unwrap()
}

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    for stack in [MPICH, OPEN_MPI, NEW_UCX, OPEN_MPI_ON_NEW_UCX, LIBFABRIC] {
        all.extend([
            stack.counted(),
            stack.cut().fault("stalled-pair", "n[2-3]"),
            stack.cut_in_all_to_all(524_288),
            stack.slow(),
            stack.late("with_a_receiver_that_is_long_late", "sends", "late 2 8000"),
            stack.late(
                "with_a_receiver_that_is_always_late",
                "sends",
                "late 28 800",
            ),
        ]);
    }
    all.extend([OPEN_MPI, NEW_UCX, LIBFABRIC].map(|it| it.cut_in_all_to_all(8)));
    all.extend(
        [MPICH, LIBFABRIC].map(|it| it.late("with_a_rank_that_polls_late", "traffic", "late 20")),
    );
    all.extend([MPICH, LIBFABRIC].map(Stack::cut_of_a_small_message));
    // One stands for the rest in the usual run.
    let usual = all
        .iter_mut()
        .filter(|it| it.name == "mpich_with_a_cut_pair");
    usual.for_each(|it| it.is_long = false);
    all
}
