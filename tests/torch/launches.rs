//! Launches that never get as far as their ranks, across network namespaces.

use fabwrap_testing::needs::installed;
use fabwrap_testing::report::Report;
use fabwrap_testing::torch::Torch;

/// Runs a script with the functions of hosts.sh, and checks the verdict in each of these folders.
#[track_caller]
fn launch(script: &str, verdicts: &[(&str, &str, &str)]) {
    let Some(torch) = Torch::new().filter(|_| installed(&["nft", "mpirun.openmpi"])) else {
        return;
    };
    torch.put(
        "script",
        format!("source $TESTS/torch/programs/hosts.sh\n{script}\nwait"),
    );
    torch.output("unshare -rnmu bash script");
    for (folder, blamed, phrase) in verdicts {
        let (report, said) = (
            Report::of(&[torch.path(folder)]),
            torch.read(&format!("{folder}.err")),
        );
        assert_eq!(
            report.verdict(),
            format!("suspect launch-stuck {blamed} "),
            "{said}"
        );
        report.says(&[phrase]);
        assert!(
            said.contains(phrase) && said.contains("ended by --max-idle"),
            "{said}"
        );
    }
}

#[test]
fn a_missing_node_is_counted() {
    launch(
        "for n in n1 n2; do node $n $n --nnodes 3 --rdzv-backend c10d --rdzv-endpoint n1:29400; done",
        &[
            ("n1", "", "2 of 3 nodes have arrived"),
            ("n2", "", "waits for other nodes"),
        ],
    );
}

#[test]
fn a_wrong_address_and_a_dropped_port_are_named() {
    launch(
        "drop n1 ip saddr 10.77.0.3 tcp dport 29500
         node n1 first --nnodes 3 --node-rank 0 --master-addr 10.77.0.1
         node n2 wrong --nnodes 3 --node-rank 1 --master-addr 10.77.0.3
         node n3 dropped --nnodes 3 --node-rank 2 --master-addr 10.77.0.1",
        &[
            ("first", "", "1 of 3 nodes have arrived"),
            (
                "wrong",
                "n2",
                "cannot connect to the store at 10.77.0.3:29500",
            ),
            (
                "dropped",
                "n3",
                "no answer to its connect to 10.77.0.1:29500",
            ),
        ],
    );
}

#[test]
#[ignore = "long"]
fn a_name_look_up_that_waits_is_named() {
    launch(
        "printf 'nameserver 10.77.0.1\\noptions timeout:30 attempts:5\\n' >resolv.conf
         drop n1 udp dport 53
         node n2 job --nnodes 2 --node-rank 1 --master-addr first.example",
        &[("job", "n2", "waits for a name look-up")],
    );
}

#[test]
fn the_daemon_that_cannot_call_back_is_named() {
    launch(
        r#"drop n1 ip saddr 10.77.0.3
         printf '#!/bin/bash\n[[ $1 != -x ]] || shift\nip netns exec $1 unshare -u sh -c "hostname $1; ${*:2}"' >remote
         echo 'int main(int n, char **words) { if (!fork()) execv("./remote", words); wait(0); }' |
           cc -w -include unistd.h -include sys/wait.h -o ssh -xc -
         chmod +x remote
         on n1 fabwrap --dir job --stall 2s --idle 4s --max-idle 8s --timeout 120s mpirun.openmpi \
           --allow-run-as-root --mca plm_rsh_agent $PWD/ssh -H n1,n2,n3 true 2>job.err"#,
        &[("job", "n3", "waits for its daemon on n3 to connect back")],
    );
}
