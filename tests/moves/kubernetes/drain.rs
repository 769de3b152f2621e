//! Workers are drained before they reboot.

use super::*;
use crate::support::in_lab;
use crate::witness::{calls, unattended};

fn cordoned() -> Vec<String> {
    all("nodes")
        .into_iter()
        .filter(|(_, node)| node["spec"]["unschedulable"] == true)
        .map(|(name, _)| name)
        .collect()
}

#[test]
fn a_budget_holds_a_reboot_back_and_only_reips_own_cordons_are_lifted() {
    drains(unbroken);
}

#[test]
fn workers_are_drained_through_kills() {
    drains(killed_throughout);
}

fn drains(carry_out: fn(&[&str])) {
    in_lab("drain", |lab| {
        every_pod_runs();
        let web = all("pods -l app=web");
        answer("cordon cp1");
        answer(r#"patch pdb web --type merge -p {"spec":{"minAvailable":2}}"#);
        eventually("the budget is spent", || get("pdb web")["status"]["desiredHealthy"] == 2);

        let reip = lab.spawn_reip(&["apply", &lab.mapping, "--yes"]);
        eventually("it waits", || reip.stderr().contains("permission to evict Pod default/web-"));
        reip.interrupt();
        reip.wait().exits(1);
        lab.reip(&["resume", "--yes", "--timeout", "3s"])
            .exits(1)
            .says("relax its disruption budget");
        assert!(!calls(lab).iter().any(|call| call.contains("Reboot")));
        assert_eq!(
            (cordoned(), uids(&all("pods -l app=web"))),
            (vec!["cp1".into(), "w1".into()], uids(&web))
        );
        unattended(lab, &["rollback", "--no-drain"]).success();
        assert_eq!(cordoned(), ["cp1"]);

        answer(r#"patch pdb web --type merge -p {"spec":{"minAvailable":1}}"#);
        every_pod_runs();
        let web = running("-l app=web");
        carry_out(&["apply", &lab.mapping]);
        every_pod_runs();
        // A pod that a reboot had ended would still be listed.
        let now = all("pods -l app=web");
        assert!(
            running("-l app=web").len() == 2 && web.keys().all(|name| !now.contains_key(name)),
            "{:?}",
            now.keys()
        );
        assert_eq!(cordoned(), ["cp1"]);
        verifies_everything(lab);
    });
}
