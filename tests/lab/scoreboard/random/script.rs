//! Turns a plan into a script for the lab, and into what fabwrap must say of it.

use std::fmt;

use fabwrap_diagnose::text;

use super::plan::{Fault, Host, LookAlike, Plan, Workload};
use crate::scoreboard::Expectation;
use crate::scoreboard::score::Blame;

/// The default of two minutes would make runs long. A shorter one makes look-alikes harder.
const IDLE_SECONDS: u32 = 6;
/// Steady work in a healthy run: enough for three windows of send timings, and the samples that `straggler` needs.
const HEALTHY_SECONDS: u32 = 15;
const FOR_EVER: u32 = 1000;
/// How long after a fault its finding may come.
const SECONDS_FOR_SLOWNESS: u32 = 40;
const SECONDS_FOR_THE_REST: u32 = 20;
const KILOBITS: f64 = 8000.0;

fn rate(times_as_slow: f64) -> String {
    format!("rate {:.0}kbit", KILOBITS / times_as_slow)
}

#[derive(Default)]
struct Script {
    before: Vec<String>,
    /// In each rank's shell.
    in_rank: Vec<String>,
    /// In place of the usual one.
    program: Option<(&'static str, String)>,
    during: Vec<String>,
    /// The paths to cut in one instant.
    cuts: Vec<[Host; 2]>,
}

impl Script {
    fn on_host(&mut self, host: Host, command: &str) {
        self.in_rank
            .push(format!("[[ $HOSTNAME != n{host} ]] || {command}"));
    }

    fn mode(&mut self, after: f64, mode: String) {
        self.program = Some(("mpi_faults", format!("--after {after} {mode}")));
    }

    fn class(&mut self, plan: &Plan, host: Host, class: u8) {
        self.on_host(host, &format!("export {}={class}", plan.class_variable()));
    }

    fn add_fault(&mut self, plan: &Plan, fault: Fault) {
        let rank = fault.hosts()[0] - 1;
        match fault {
            Fault::Cut(one, other) if plan.workload == Workload::OpenMpiOnTcp => {
                self.during.push(format!("fault cut_tcp {one} {other}"));
            }
            Fault::Cut(one, other) => self.cuts.extend([[one, other], [other, one]]),
            Fault::CutOneWay(from, to) => self.cuts.push([from, to]),
            Fault::CutOff(host) => {
                let peers = (1..=4).filter(|&peer| peer != host);
                self.cuts
                    .extend(peers.flat_map(|peer| [[host, peer], [peer, host]]));
            }
            Fault::SlowPath(from, to, times) => {
                self.during
                    .push(format!("fault slow_pair {from} {to} {}", rate(times)));
            }
            Fault::SlowHost(host, times) => {
                self.during
                    .push(format!("fault slow_host {host} {}", rate(times)));
            }
            Fault::Killed(_, signal) => self
                .during
                .push(format!("fault signal_rank {signal} {rank}")),
            Fault::Stopped(_) => self.during.push(format!("fault signal_rank STOP {rank}")),
            Fault::Diverged(_, mode) => self.mode(plan.delay, format!("{mode} {rank}")),
            Fault::Straggler(_, times) => {
                self.mode(plan.delay, format!("straggler {rank} {FOR_EVER} {times}"));
            }
            Fault::HostClass(host, class) => self.before.push(format!("host_class {host} {class}")),
            Fault::RankClass(host, class) => self.class(plan, host, class),
            Fault::LowMemlock(host, kibibytes) => {
                self.before.push("AS=as_user".into());
                self.on_host(host, &format!("ulimit -l {kibibytes}"));
            }
            Fault::Drifted(host, setting) => self.on_host(host, &format!("export {setting}")),
            Fault::NoVerbs(host) => self.before.push(format!(
                "export UCX_TLS=rc_v,ud_v,tcp,self UCX_NET_DEVICES=rxe0:1,eth0; hide_verbs {host}"
            )),
        }
    }

    fn add_look_alike(&mut self, plan: &Plan, look_alike: LookAlike) {
        let pause = IDLE_SECONDS + 3;
        match look_alike {
            LookAlike::Traffic(mode) => {
                self.program = Some(("traffic", format!("{mode} {HEALTHY_SECONDS}")));
            }
            LookAlike::Pause(mode) => {
                self.mode((HEALTHY_SECONDS - pause).into(), format!("{mode} {pause}"));
            }
            LookAlike::BusyRoot => self.mode(0.0, format!("straggler 0 {HEALTHY_SECONDS} 8")),
            LookAlike::AllSlowDown(times) => self.during.push(format!("shape_all {}", rate(times))),
            LookAlike::SameDscp(host) => self.class(plan, host, 104),
            LookAlike::OwnLogging(host) => {
                self.on_host(host, "export NCCL_DEBUG=WARN UCX_LOG_LEVEL=error");
            }
            LookAlike::SkewedClock(host, seconds) => {
                self.before.push(format!("skew_clock {host} {seconds}"));
            }
            LookAlike::Suspended => self.during.push(format!(
                "job=$(squeue -ho %A); scontrol suspend $job; pause {pause}; scontrol resume $job"
            )),
            LookAlike::Cancelled => {
                let rest = f64::from(HEALTHY_SECONDS) - plan.delay;
                self.during
                    .push(format!("pause {rest:.1}; kill -TERM $WRAPPER"));
            }
        }
    }
}

impl Plan {
    pub fn expectation(&self) -> Expectation {
        let blame = |fault: &Fault| {
            let hosts: Vec<_> = fault
                .hosts()
                .iter()
                .map(|host| format!("n{host}"))
                .collect();
            Blame::new(
                fault.rule(),
                &text::host_list(hosts.iter().map(String::as_str)),
            )
        };
        Expectation {
            faults: self.faults.iter().map(blame).collect(),
            standing: self
                .faults
                .iter()
                .filter(|it| it.is_standing())
                .map(blame)
                .collect(),
            resembles: &[],
        }
    }

    /// The summary's row for it.
    pub fn kind(&self) -> String {
        match &self.faults[..] {
            [] => "healthy".into(),
            [only] => format!("{only:?}")
                .chars()
                .take_while(char::is_ascii_alphabetic)
                .collect(),
            _ => "two faults".into(),
        }
    }

    /// Whether the workload gets to its first round.
    pub fn gets_going(&self) -> bool {
        !self
            .faults
            .iter()
            .any(|fault| matches!(fault, Fault::LowMemlock(..)))
    }

    fn class_variable(&self) -> &'static str {
        if self.workload.is_mpi() {
            "UCX_IB_TRAFFIC_CLASS"
        } else {
            "NCCL_IB_TC"
        }
    }

    /// Its settings, its launcher, and the ending of its programs' names.
    fn stack(&self) -> [&'static str; 3] {
        let (pmi2, pmix) = ("srun -N4 --mpi=pmi2", "srun -N4 --mpi=pmix");
        match self.workload {
            Workload::Nccl => ["", "srun -N4", ""],
            Workload::Mpich => ["", pmi2, ".mpich"],
            Workload::MpichOverSsh => ["", "mpiexec.mpich $MPICH_ARGS", ".mpich"],
            // Without this it hangs in MPI_Finalize here, also without fabwrap.
            Workload::OpenMpi => ["UCX_RC_TX_CQ_MODERATION=0", pmix, ".openmpi"],
            Workload::OpenMpiOnTcp => ["OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self", pmix, ".openmpi"],
        }
    }

    fn usual_program(&self) -> (&'static str, String) {
        let ends_by_itself =
            self.faults.is_empty() && self.look_alike != Some(LookAlike::Cancelled);
        let seconds = if ends_by_itself {
            HEALTHY_SECONDS
        } else {
            FOR_EVER
        };
        if self.workload.is_mpi() {
            ("alltoall", format!("{seconds} {}", self.kibibytes << 10))
        } else {
            ("nccl_ring", format!("{seconds}s"))
        }
    }

    /// A faulty job is ended a second after its last finding is due or made.
    fn ending(&self) -> String {
        if self.faults.is_empty() {
            return "finish".into();
        }
        let is_slow = self.faults.iter().any(|fault| fault.is_slowness());
        let seconds = if is_slow {
            SECONDS_FOR_SLOWNESS
        } else {
            SECONDS_FOR_THE_REST
        };
        let faults = self.expectation().faults;
        let rules: String = faults
            .iter()
            .map(|it| format!(" '[{}]'", it.rule))
            .collect();
        format!("await_all {seconds}{rules}; pause 1; abandon")
    }

    pub fn script(&self) -> String {
        let mut script = Script::default();
        self.faults
            .iter()
            .for_each(|&fault| script.add_fault(self, fault));
        self.look_alike
            .inspect(|&it| script.add_look_alike(self, it));
        if !script.cuts.is_empty() {
            let hosts: String = script
                .cuts
                .iter()
                .flatten()
                .map(|it| format!(" {it}"))
                .collect();
            script.during.push(format!("fault cut_paths{hosts}"));
        }
        let [settings, launcher, suffix] = self.stack();
        let (program, arguments) = script
            .program
            .clone()
            .unwrap_or_else(|| self.usual_program());
        script
            .in_rank
            .push(format!("exec {program}{suffix} {arguments}"));

        let mut lines = vec![format!("export {}=106 {settings}", self.class_variable())];
        lines.extend(self.is_shaped.then(|| format!("shape_all {}", rate(1.0))));
        lines.extend(script.before);
        lines.push(format!(
            "{} --idle {IDLE_SECONDS}s --timeout 90s {launcher} bash -c '{}'",
            if self.gets_going() { "start" } else { "launch" },
            script.in_rank.join("; ")
        ));
        if !self.faults.iter().all(|fault| fault.is_standing()) || !script.during.is_empty() {
            lines.push(format!("pause {}", self.delay));
        }
        lines.extend(script.during);
        lines.push(self.ending());
        lines.join("\n")
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}", self.workload)?;
        if self.is_shaped {
            write!(out, ", shaped")?;
        }
        for fault in &self.faults {
            write!(out, ", {fault:?}")?;
            if !fault.is_standing() {
                write!(out, " at {} s", self.delay)?;
            }
        }
        match self.look_alike {
            Some(look_alike) => write!(out, ", healthy: {look_alike:?}"),
            None if self.faults.is_empty() => write!(out, ", healthy"),
            None => Ok(()),
        }
    }
}
