//! A state file that a release wrote opens whole in every later one, and its move goes on.

use std::path::{Path, PathBuf};

use reip::engine::Cause;
use reip::model::Digest;
use reip::state::{State, Store, peek};
use reip::talos_move::runbook::{Runbook, Step};
use serde_json::Value;

use crate::kills::kill_at;
use crate::support::{Lab, in_lab, kill_when};
use crate::witness::{Witness, unattended};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/moves/states")
}

/// Later formats have other names for these.
const RENAMED: [(&str, &str); 7] = [
    ("second-cluster", "loss"),
    ("opened", "firewall-open"),
    ("demoted", "not-init"),
    ("parked", "etcd-stopped"),
    ("bridged", "both-addresses"),
    ("advertising", "new-peer-url"),
    ("moved-parked", "moved-etcd-stopped"),
];

fn stored(name: &str) -> State<Runbook> {
    peek(&folder().join(name)).unwrap().0
}

#[test]
fn every_stored_state_opens_whole() {
    let files = Vec::from_iter(folder().read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert!(files.len() >= 6);
    for path in files {
        let mut text = std::fs::read_to_string(&path).unwrap();
        for (old, new) in RENAMED {
            text = text.replace(&format!("\"{old}\""), &format!("\"{new}\""));
        }
        let mut written: Value = serde_json::from_str(&text).unwrap();
        // No earlier format proved that the cluster holds data which was set aside.
        for old in written.get_mut("set_aside").and_then(Value::as_array_mut).into_iter().flatten()
        {
            old["is_held"] = false.into();
        }
        let state = peek::<Runbook>(&path).unwrap().0;
        for (field, read) in serde_json::to_value(&state).unwrap().as_object().unwrap() {
            assert_eq!(*read, written[field], "{field} of {}", path.display());
        }
    }
}

#[test]
fn version_1_remembers_that_the_operator_was_given_a_task() {
    let state = stored("version-1.json");
    let (number, step) = state.run.next_step().unwrap();
    assert!(matches!(step, Step::Operator { .. }), "{step:?}");
    assert_eq!(state.run.memory(number).stopped, Some(Cause::Task));
}

#[test]
fn version_2_remembers_that_it_stopped_for_a_second_cluster() {
    assert!(stored("version-2-second-cluster.json").run.has_stopped_for(Cause::Loss));
}

/// A stored state names the nodes and keys of a lab that is gone. This gives a state of this lab the
/// stored steps, takes the cluster as far as they had come, and puts the stored file in place,
/// with what names this lab.
fn as_left_by(lab: &Lab, name: &str) {
    let old = stored(name).run;
    let open = || Store::<Runbook>::open(Path::new("reip-state.json")).unwrap();
    kill_at(lab, &["before"]).unwrap();
    let boot_now =
        lab.talosctl_at("192.168.1.101", &["read", "/proc/sys/kernel/random/boot_id"]).stdout;
    let mut phases = old.plan.phases.clone();
    for step in phases.iter_mut().flat_map(|phase| &mut phase.steps) {
        if let Step::MoveAlone { boot, .. } = step {
            *boot = boot_now.as_str().into();
        }
    }
    open().update(|state| state.run.plan.phases = phases).unwrap();
    let next = old.next_step().unwrap().0;
    assert!(kill_when::<Runbook>(&["resume"], |event| event["event"] == "acted"
        && event["step"] == next));

    let json = |path: &Path| std::fs::read_to_string(path).unwrap().parse::<Value>().unwrap();
    let (mut file, mut own) = (json(&folder().join(name)), json(Path::new("reip-state.json")));
    let names = ["/cluster", "/backups", "/turn", "/run/started"];
    let in_plan = ["/run/plan/lineage", "/run/plan/machines", "/run/plan/phases"];
    for place in names.into_iter().chain(in_plan) {
        if let Some(stored) = file.pointer_mut(place) {
            *stored = own.pointer_mut(place).unwrap().take();
        }
    }
    file.as_object_mut().unwrap().shift_remove("checksum");
    file["checksum"] = serde_json::to_value(Digest::of(file.to_string())).unwrap();
    std::fs::write("reip-state.json", file.to_string()).unwrap();
    // Version 1 left no mark.
    for node in ["192.168.1.101", "192.168.1.102", "192.168.1.103"] {
        if file["version"] == 1 {
            lab.talosctl_at(node, &["meta", "delete", "0x0e"]);
        }
    }
}

#[test]
fn version_1_resumes_from_a_try() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        as_left_by(lab, "version-1-step-3.json");
        unattended(lab, &["resume"]).success();
        witness.confirms_the_move();
    });
}

#[test]
fn version_1_rolls_back_from_a_leave() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        as_left_by(lab, "version-1-step-7.json");
        unattended(lab, &["rollback"]).success();
        witness.confirms_the_rollback();
    });
}

#[test]
fn version_1_resumes_from_a_join() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        as_left_by(lab, "version-1-step-12.json");
        unattended(lab, &["resume"]).success();
        witness.confirms_the_move();
    });
}

#[test]
fn version_2_rolls_back_from_a_join() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        as_left_by(lab, "version-2-step-29.json");
        unattended(lab, &["rollback"]).success();
        witness.confirms_the_rollback();
    });
}

/// Its nodes are those of another lab, and so it is refused. It must first be read as a plan.
#[test]
fn a_plan_of_the_first_format_is_read_and_refused_with_the_advice_to_save_it_again() {
    in_lab("single-node", |lab| {
        let plan = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/moves/plans/version-1.json");
        let refusal = unattended(lab, &["apply", plan.to_str().unwrap()]).exits(2);
        refusal.says("not the plan that was saved").says("save the plan again");
    });
}

#[test]
fn version_2_resumes_from_a_join() {
    in_lab("three-nodes", |lab| {
        let witness = Witness::new(lab);
        as_left_by(lab, "version-2-step-29.json");
        let end = unattended(lab, &["resume"]).success().says("cp2 keeps its old etcd data");
        assert!(!end.stdout.contains("To delete it"), "{end}");
        witness.confirms_the_move();
    });
}
