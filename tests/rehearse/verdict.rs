//! A verdict can fail, and the witness sees what it is there to see.

use std::fs;

use crate::support::{eventually, in_lab, reip, run};
use crate::{Evidence, rehearse};

#[test]
fn a_move_that_ends_elsewhere_than_expected_fails() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = include_str!("../../scenarios/single-node/scenario.yaml");
    fs::write(
        folder.path().join("scenario.yaml"),
        scenario.replace("192.168.10.1/", "192.168.10.9/"),
    )
    .unwrap();
    fs::write(
        folder.path().join("mapping.yaml"),
        include_str!("../../scenarios/single-node/mapping.yaml"),
    )
    .unwrap();

    let rehearsal = rehearse(folder.path().to_str().unwrap(), &[], &[]);
    rehearsal.output.exits(1);
    let verdict = rehearsal.verdict;
    assert_eq!(verdict.failures, ["cp1 has the addresses 192.168.10.1/24, not 192.168.10.9/24"]);
    assert_eq!(verdict.voters[0].id_kept, Some(true));
    // The lab's firmware alone takes this long.
    assert!(verdict.writes.longest_gap > 0.6);
    assert!(verdict.phases.iter().any(|phase| phase.title == "Move etcd"));
}

#[test]
fn the_witness_sees_a_loss_a_clash_and_a_split() {
    in_lab("three-nodes", |lab| {
        lab.world(&["seed", "10"]);
        lab.etcdctl("192.168.1.101", &["del", "/lab/00000003"]).success();
        lab.etcdctl("192.168.1.101", &["put", "/lab/00000004", "again"]).success();
        let loss = lab.audit().loss.unwrap();
        assert_eq!((loss.checked, loss.lost), (10, 2));

        lab.leave_etcd("192.168.1.103");
        assert!(!lab.audit().split);
        lab.talosctl_at("192.168.1.103", &["bootstrap"]).success();
        eventually("a second cluster takes a write", || {
            lab.world(&["write", "--", "sleep", "0.5"]);
            lab.audit().split
        });

        let config = lab.config("192.168.1.111").replace("1.111/", "1.102/");
        fs::write("w1.yaml", config).unwrap();
        lab.talosctl_at("192.168.1.111", &["apply-config", "-f", "w1.yaml", "--mode=reboot"])
            .success();
        eventually("two machines hold one address", || !lab.audit().clashes.is_empty());
        assert_eq!(lab.audit().clashes[0].to_string(), "w1 took 192.168.1.102 while cp2 held it");
    });
}

#[test]
fn the_writer_reaches_members_that_the_operator_cannot() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = include_str!("../../scenarios/single-node/scenario.yaml").replace(
        "nodes:\n",
        "access: control-plane-api\nnodes:\n  - {name: w, count: 2, role: worker, addresses: [192.168.1.111/24]}\n",
    );
    fs::write(folder.path().join("scenario.yaml"), scenario).unwrap();
    fs::write(folder.path().join("mapping.yaml"), "").unwrap();
    in_lab(folder.path(), |lab| {
        let is_open = |at: &str| {
            std::net::TcpStream::connect_timeout(
                &at.parse().unwrap(),
                std::time::Duration::from_secs(1),
            )
            .is_ok()
        };
        assert!(!is_open("192.168.1.101:2379") && !is_open("192.168.1.112:50000"));
        lab.talosctl(&["-n", "192.168.1.112", "get", "hostname", "-o", "yaml"])
            .success()
            .says("w2");
        eventually("a write is acknowledged", || {
            lab.reip(&["lab", "write", "-o", "audit.json", "--", "sh", "-c", "sleep 1; exit 7"])
                .exits(7);
            let audit: reip::lab::Audit =
                serde_json::from_slice(&fs::read("audit.json").unwrap()).unwrap();
            audit.writes.acknowledged > 0
        });
    });
}

#[test]
fn a_bad_fault_is_refused_before_any_lab_starts() {
    run(reip().args(["rehearse", "--fault", "fault: death, node: cp9"]))
        .exits(2)
        .says("no node is called cp9");
}
