//! Workers are drained before they reboot.

use super::*;
use crate::support::in_lab;
use crate::witness::{apply, calls, unattended};

fn cordoned() -> Vec<String> {
    all("nodes")
        .into_iter()
        .filter(|(_, node)| node["spec"]["unschedulable"] == true)
        .map(|(name, _)| name)
        .collect()
}

#[test]
fn a_budget_holds_a_reboot_back_and_only_reips_own_cordons_are_lifted() {
    in_lab("drain", |lab| {
        every_pod_runs();
        let web = all("pods -l app=web");
        answer("cordon cp1");
        answer(r#"patch pdb web --type merge -p {"spec":{"minAvailable":2}}"#);
        eventually("the budget is spent", || get("pdb web")["status"]["desiredHealthy"] == 2);

        let impatient = ["apply", &lab.mapping, "--yes", "--timeout", "15s"];
        lab.reip(&impatient)
            .exits(1)
            .says("leave to evict Pod default/web-")
            .says("disruption budget");
        assert!(!calls(lab).iter().any(|call| call.contains("Reboot")));
        assert_eq!(
            (cordoned(), uids(&all("pods -l app=web"))),
            (vec!["cp1".into(), "w1".into()], uids(&web))
        );
        unattended(lab, &["rollback"]).success();
        assert_eq!(cordoned(), ["cp1"]);

        answer(r#"patch pdb web --type merge -p {"spec":{"minAvailable":1}}"#);
        apply(lab).success();
        every_pod_runs();
        let now = all("pods -l app=web");
        assert!(
            now.len() == 2 && now.keys().all(|name| !web.contains_key(name)),
            "{:?}",
            now.keys()
        );
        assert_eq!(cordoned(), ["cp1"]);
        verifies_everything(lab);
    });
}
