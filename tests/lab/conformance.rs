//! The lab does what Talos does, by the suite that is also run against real clusters.

use serde_json::Value;

use crate::support::{Lab, in_lab, variant};

/// The name and the result of each fact.
fn results(lab: &Lab, more: &[&str], status: i32) -> Vec<(String, String)> {
    let command = ["conformance", "--destroy", "lab", "--json", "--watch", "2s", "--timeout", "3m"];
    let report: Value =
        serde_json::from_str(&lab.reip(&[&command, more].concat()).exits(status).stdout).unwrap();
    let text = |row: &Value, key: &str| row[key].as_str().unwrap().to_owned();
    report["facts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (text(row, "fact"), text(row, "result")))
        .collect()
}

#[test]
fn every_fact_holds() {
    in_lab(variant("three-nodes", "keys: 100").path(), |lab| {
        lab.reip(&["conformance", "--yes"]).exits(2).says("type its name after --destroy");
        lab.reip(&["conformance", "--destroy", "prod"]).exits(2).says("leads to cluster lab");
        assert!(!lab.log().contains("config applied"));

        let results = results(lab, &[], 0);
        assert!(
            results.len() >= 25 && results.iter().all(|(_, result)| result == "holds"),
            "{results:#?}"
        );
    });
}

/// As `talosctl cluster create qemu` makes them.
#[test]
fn facts_can_be_tried_on_nodes_with_leases_and_the_documents_of_1_14() {
    let settings = "talos: v1.14.0
config: {all: [{apiVersion: v1alpha1, kind: KubeNodeConfig, labels: {zone: a}}]}";
    in_lab(variant("dhcp", settings).path(), |lab| {
        let facts =
            ["lowest-address-is-advertised", "no-match-keeps-url", "reboot-takes-staged-config"];
        assert_eq!(
            results(lab, &["--fact", &facts.join(",")], 0),
            facts.map(|fact| (fact.into(), "holds".into()))
        );
    });
}

#[test]
fn a_lab_that_is_unlike_talos_is_found_out() {
    let quirks =
        "quirks: {unlike_talos: [dry-run-keeps-try, reboot-clears-meta, leave-keeps-data]}";
    in_lab(variant("three-nodes", quirks).path(), |lab| {
        let expected = [
            ("try-runs-out", "holds"),
            ("dry-run-cancels-undo", "differs"),
            ("meta-outlasts-reboot", "differs"),
            ("leave-deletes-data", "differs"),
            ("apply-makes-it-join", "not-checked"),
        ];
        let facts = expected.map(|(fact, _)| fact).join(",");
        assert_eq!(
            results(lab, &["--fact", &facts], 1),
            expected.map(|(fact, result)| (fact.into(), result.into()))
        );
    });
}
