use super::*;

#[test]
fn a_quota_that_keeps_throttling_is_named() {
    let mut cluster = with_half_a_cpu();
    cluster.runs_throttled(12, of_twenty_periods(19), working);
    assert_eq!(cluster.verdict(), "cause cpu-throttled n1 0-1");
    cluster.says("/pod allows 0.5 CPUs, and was throttled in 228 of 240 periods");
}

#[test]
fn start_up_rare_throttling_and_idle_ranks_are_no_fault() {
    let mut start_up = with_half_a_cpu();
    start_up.runs_throttled(8, of_twenty_periods(19), working);
    assert_eq!(start_up.verdict(), "");
    start_up.runs_throttled(12, of_twenty_periods(0), working);
    let mut rare = with_half_a_cpu();
    rare.runs_throttled(30, of_twenty_periods(2), working);
    let mut idle = with_half_a_cpu();
    idle.runs_throttled(30, of_twenty_periods(19), |_| vec![asleep("0", 1)]);
    for mut cluster in [start_up, rare, idle] {
        assert_eq!(cluster.job.exit(0).verdict(), "");
    }
}
