//! A saved plan runs exactly as it was approved, or not at all.

use std::fs;

use crate::support::{in_lab, reip, run};
use crate::witness::{Witness, calls, unattended};

const CP3: &str = "192.168.1.103";

#[test]
fn a_saved_plan_runs_from_another_folder_and_is_refused_after_any_change() {
    in_lab("routed", |lab| {
        let (witness, mapping) = (Witness::new(lab), fs::read_to_string(&lab.mapping).unwrap());
        fs::write("mapping.yaml", &mapping).unwrap();
        let plan = |out| {
            lab.reip(&[
                "plan",
                "mapping.yaml",
                "--strategy=rolling",
                "--report=plan.md",
                "--out",
                out,
            ])
        };
        plan("mapping.yaml").exits(2).says("it exists, and is not a plan");
        plan("plan.json").success();
        let saved = fs::read_to_string("plan.json").unwrap();
        let digest =
            saved.parse::<serde_json::Value>().unwrap()["digest"].as_str().unwrap().to_owned();
        assert!(fs::read_to_string("plan.md").unwrap().contains(&digest));
        let original = lab.config(CP3);
        // The cluster's ID is no secret. It has 44 characters, and at times quotes around them.
        let words = original.split_whitespace().map(|word| word.trim_matches('"'));
        let mut secrets = words.filter(|word| word.len() > 44);
        assert!(secrets.clone().count() > 4 && !secrets.any(|secret| saved.contains(secret)));
        let refused = |why| drop(unattended(lab, &["apply", "plan.json"]).exits(2).says(why));

        lab.patch(CP3, "machine: {network: {nameservers: [9.9.9.9]}}");
        refused("the config of cp3 has changed");
        fs::write("cp3.yaml", original).unwrap();
        lab.talosctl_at(CP3, &["apply-config", "--mode=no-reboot", "--file=cp3.yaml"]).success();

        let added = lab.etcdctl(
            CP3,
            &["member", "add", "cp4", "--learner", "--peer-urls=https://192.168.1.104:2380"],
        );
        let id = added.success().stdout.split_whitespace().nth(1).unwrap().to_owned();
        refused("etcd's members were");
        lab.etcdctl(CP3, &["member", "remove", &id]).success();

        fs::write("mapping.yaml", mapping.replace("10.11", "10.12")).unwrap();
        refused("the mapping mapping.yaml has changed");
        fs::write("mapping.yaml", &mapping).unwrap();
        fs::write("plan.json", saved.replace("192.168.10.11", "192.168.10.12")).unwrap();
        refused("it has been edited");
        fs::write("plan.json", &saved).unwrap();
        unattended(lab, &["apply", "plan.json", "--strategy=together"])
            .exits(2)
            .says("the flags that it was made with");
        assert!(calls(lab).iter().all(|call| !call.contains("Reboot")));

        // Another leader is no change. Calls that overlap can wait for ever for an heir that has
        // handed over again.
        for member in ["192.168.1.101", "192.168.1.102", CP3] {
            lab.talosctl_at(member, &["etcd", "forfeit-leadership"]);
        }
        fs::create_dir("elsewhere").unwrap();
        fs::rename("plan.json", "elsewhere/plan.json").unwrap();
        let elsewhere = |words: &str| run(reip().current_dir("elsewhere").args(words.split(' ')));
        elsewhere("apply plan.json --yes")
            .success()
            .says(&format!("digest {digest}, strategy rolling"));
        witness.confirms_the_move();

        elsewhere("rollback --yes").success().says("strategy rolling");
        witness.confirms_the_rollback();
        assert!(calls(lab).iter().all(|call| !call.contains("Leave")));
    });
}

#[test]
fn a_saved_plan_is_rehearsed_with_its_own_flags() {
    in_lab("single-node", |lab| {
        lab.reip(&["plan", &lab.mapping, "--strategy=together", "--out=plan.json"]).success();
        lab.reip(&["rehearse", "plan.json"])
            .success()
            .says("the same steps as for the real cluster")
            .says("Regain quorum");
    });
}
