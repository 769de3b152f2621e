//! A rescue goes on with the newest data, or not at all.

use super::{OLD, write};
use crate::Evidence;
use crate::real_data::{reset, with_two_nodes_in_a_new_cluster};
use crate::rescue::APART;
use crate::support::{eventually, in_lab, run, tool};

#[test]
fn an_empty_cluster_with_quorum_gives_way_to_data_even_if_that_cannot_be_copied() {
    // cp2's database is larger than the limit below, and that of the empty cluster is smaller.
    with_two_nodes_in_a_new_cluster(3, |lab| {
        let calls = lab.changing_calls();
        let limited = "trap '' XFSZ; ulimit -f 2000; exec \"$0\" rescue --yes";
        let refused = run(tool("bash").args(["-c", limited, env!("CARGO_BIN_EXE_reip")]));
        assert_eq!(lab.changing_calls(), calls, "{refused}");
        refused.exits(2).says("the etcd data of cp2 could not be saved");

        let status = lab.etcdctl(OLD[1], &["endpoint", "status", "-w", "json"]).success().stdout;
        let status: serde_json::Value = serde_json::from_str(&status).unwrap();
        let real = status[0]["Status"]["header"]["cluster_id"].as_u64().unwrap();
        lab.reip(&["rescue", "--yes"])
            .success()
            .says("cp1 holds 0 keys")
            .says("cp2 holds 53 keys")
            .says(&format!("in cluster {real:016x}"));
        assert_eq!(lab.cluster_id(OLD[0]), real);
    });
}

#[test]
fn data_from_names_a_cluster_and_its_newest_member_leads() {
    in_lab("already-moved-apart", |lab| {
        let count = ["get", "/lab/", "--prefix", "--consistency=s", "--count-only", "-w", "fields"];
        lab.etcdctl(APART[0], &count).says("\"Count\" : 100\n");
        lab.etcdctl(APART[1], &count).says("\"Count\" : 120\n");
        reset(lab, APART[2]);
        eventually("cp3 boots", || lab.log().matches("cp3: booting").count() == 2);
        eventually("cp3 is bootstrapped", || lab.talosctl_at(APART[2], &["bootstrap"]).ok());
        write(lab, APART[2], "other", 3);

        let rescue = lab.reip(&["rescue", "-n", &APART.join(","), "--data-from=cp1", "--yes"]);
        for address in APART {
            assert_eq!(lab.keys(address).len(), 120, "{rescue}");
        }
        lab.assert_voters(&APART);
        // Without Kubernetes, nothing in the data tells its age.
        let rescue = rescue.success().says("of unknown age");
        let kept = |node: &str| {
            let start = format!("{node} keeps its old etcd data");
            rescue.stdout.lines().find(|line| line.starts_with(&start)).unwrap()
        };
        assert!(kept("cp1").contains("To delete it"), "{rescue}");
        assert!(!kept("cp3").contains("To delete it"), "{rescue}");
    });
}
