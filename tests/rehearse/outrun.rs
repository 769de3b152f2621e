//! Runs that the cluster has outrun, or whose state file is lost. The operator follows `Next:`.

use std::fs;

use crate::guard::kill_at;
use crate::rescue::assert_whole;
use crate::support::{Lab, Output, eventually, in_lab, reip, run, variant};
use crate::{Evidence, NEW};

const OLD: [&str; 3] = ["192.168.1.101", "192.168.1.102", "192.168.1.103"];

fn in_three_nodes(body: impl FnOnce(&Lab)) {
    in_lab(variant("three-nodes", "keys: 100").path(), body);
}

/// Runs the command of the `Next:` line that has this word, exactly as it is printed.
#[track_caller]
fn follow(lab: &Lab, stop: &Output, word: &str) -> Output {
    let next = stop.stderr.rsplit_once("Next:").map_or(&*stop.stdout, |(_, next)| next);
    let next = Vec::from_iter(next.split_whitespace()).join(" ");
    let mut commands = next.split('`').filter_map(|part| part.strip_prefix("reip "));
    let command = commands.find(|own| own.contains(word)).unwrap_or_else(|| panic!("{stop}"));
    lab.reip(&Vec::from_iter(command.split(' ').chain(["--yes"])))
}

fn reset(lab: &Lab, address: &str) {
    let boot = || lab.talosctl_at(address, &["read", "/proc/sys/kernel/random/boot_id"]);
    let before = boot().success().stdout;
    crate::real_data::reset(lab, address);
    eventually("it is back", || Some(boot()).is_some_and(|own| own.ok() && own.stdout != before));
}

fn reboots(lab: &Lab) -> usize {
    lab.log().lines().filter(|line| line.contains(": call Reboot")).count()
}

#[test]
fn the_mapping_and_a_talosconfig_are_enough_to_finish_a_move() {
    in_three_nodes(|lab| {
        let rewritten = |address: &&str| {
            fs::write("config.yaml", lab.config(address)).unwrap();
            lab.reip(&["rewrite", &lab.mapping, "config.yaml"]).success().stdout
        };
        let wanted = Vec::from_iter(OLD.iter().chain(&["192.168.1.111"]).map(rewritten));
        kill_at(lab, &["after", "--call", "Reboot", "--node", "cp3"], &["apply", &lab.mapping]);
        lab.await_reboot("cp2", NEW[1]);
        lab.await_reboot("cp3", NEW[2]);

        let refusal = lab.reip(&["apply", &lab.mapping, "--state=other.json"]).exits(2);
        follow(lab, &refusal, "--take-over").success();
        assert!(fs::exists("other.json").unwrap());
        assert_whole(lab, &NEW, 100);
        assert_eq!(
            Vec::from_iter(NEW.iter().chain(&["192.168.10.11"]).map(|at| lab.config(at))),
            wanted
        );
        lab.talosctl(&["version"]).success();
        lab.reip(&["rollback", "--state=other.json"]).exits(2).says("lacks the original configs");
    });
}

#[test]
fn resume_plans_again_when_the_member_that_was_to_stay_is_reset() {
    in_three_nodes(|lab| {
        kill_at(lab, &["before", "--call", "EtcdLeaveCluster"], &["apply", &lab.mapping]);
        for address in OLD {
            lab.talosctl_at(address, &["meta", "delete", "0x0e"]).success();
        }
        reset(lab, OLD[0]);
        lab.reip(&["resume", "--yes"]).success().says("cp1 is a control plane but not a member");
        lab.assert_voters(&NEW);
        assert!(NEW.iter().all(|address| lab.keys(address).len() == 100));
    });
}

#[test]
fn the_last_event_names_the_next_command_although_no_step_has_stopped() {
    in_three_nodes(|lab| {
        kill_at(lab, &["before", "--call", "EtcdSnapshot"], &["apply", &lab.mapping]);
        let events = lab.reip(&["rescue", "--yes", "--json"]).exits(3).stdout;
        let last: serde_json::Value = events.lines().last().unwrap().parse().unwrap();
        assert_eq!((&last["event"], &last["exit"]), (&"error".into(), &3.into()), "{events}");
        assert_eq!(last["commands"][0]["command"], "resume");
    });
}

#[test]
fn a_rescue_in_a_move_leaves_the_move_to_resume() {
    in_three_nodes(|lab| {
        kill_at(lab, &["before", "--call", "EtcdLeaveCluster"], &["apply", &lab.mapping]);
        reset(lab, OLD[0]);
        let stop =
            lab.reip(&["rescue", "--rebuild", "--yes"]).exits(3).says("the move is not finished");
        lab.assert_voters(&OLD);
        follow(lab, &stop, "resume").success();
        lab.assert_voters(&NEW);
        assert!(NEW.iter().all(|address| lab.keys(address).len() == 100));
    });
}

#[test]
fn a_restore_reboots_as_planned_and_is_finished_without_its_state_file() {
    in_three_nodes(|lab| {
        let before = OLD.map(|address| lab.config(address));
        lab.talosctl_at(OLD[0], &["etcd", "snapshot", "etcd.snapshot"]).success();
        let restore = ["restore", "--snapshot=etcd.snapshot"];
        lab.reip(&[&restore[..], &["--out=plan.json", "--report=plan.md"]].concat()).success();
        assert!(fs::read_to_string("plan.md").unwrap().contains("start etcd from the snapshot"));
        let plan = lab.reip(&[&restore[..], &["--dry-run", "--json"]].concat()).success();
        let plan: serde_json::Value = serde_json::from_str(&plan.stdout).unwrap();
        assert_eq!((plan["outlook"]["reboots"].as_u64(), reboots(lab)), (Some(3), 0));

        kill_at(lab, &["before", "--call", "EtcdRecover"], &["apply", "plan.json"]);
        assert_eq!(reboots(lab), 3);
        fs::remove_file("reip-state.json").unwrap();
        lab.reip(&["rescue", "--yes"]).exits(2).says("reip restore --snapshot FILE");
        lab.reip(&[&restore[..], &["--yes"]].concat()).success();
        assert_whole(lab, &OLD, 100);
        assert_eq!(OLD.map(|address| lab.config(address)), before);
        assert!(reboots(lab) <= 4, "only the node that was to be bootstrapped boots again");
    });
}

#[test]
fn resume_runs_nothing_that_plan_would_refuse_or_that_nobody_has_approved() {
    in_lab("single-node", |lab| {
        let original = lab.config(OLD[0]);
        let mapping = fs::read_to_string(&lab.mapping).unwrap() + "patches: {cp1: rack.yaml}\n";
        fs::write("mapping.yaml", &mapping).unwrap();
        fs::write("rack.yaml", "machine: {nodeLabels: {rack: a}}").unwrap();
        lab.reip(&["plan", "mapping.yaml", "--out=plan.json"]).success();
        kill_at(lab, &["after", "--call", "ApplyConfiguration"], &["apply", "plan.json"]);

        fs::write("rack.yaml", "machine: {nodeLabels: {rack: unapproved}}").unwrap();
        let refusal = lab
            .reip(&["resume", "plan.json", "--yes"])
            .exits(2)
            .says("not the one that this run began with");
        fs::write("clash.yaml", "192.168.1.0/24: 192.168.10.0/24\n192.168.1.101: 192.168.10.1\n")
            .unwrap();
        lab.reip(&["resume", "clash.yaml", "--yes"]).exits(2).says("would both be 192.168.10.1");
        assert!(refusal.stderr.contains("`reip resume`"));
        lab.reip(&["resume", "--yes"]).success();
        assert!(lab.config(NEW[0]).contains("rack: a"));

        fs::create_dir("elsewhere").unwrap();
        let elsewhere = |words: &str| run(reip().current_dir("elsewhere").args(words.split(' ')));
        let saved = elsewhere("rollback --state ../reip-state.json --out back.json").success();
        saved.says("`reip apply back.json --state ../reip-state.json` runs exactly this");
        lab.assert_voters(&NEW[..1]);
        elsewhere("apply back.json --state ../reip-state.json --yes").success();
        lab.assert_voters(&OLD[..1]);
        assert_eq!(lab.config(OLD[0]), original);
    });
}

#[test]
fn a_member_that_was_removed_and_is_on_again_joins_anew() {
    in_three_nodes(|lab| {
        let id = format!("{:x}", lab.members(OLD[1])[0].id);
        lab.world(&["power", "off", "cp1"]);
        eventually("cp1 is removed", || {
            lab.etcdctl(OLD[1], &["member", "remove", &id]);
            lab.members(OLD[1]).len() == 2
        });
        eventually("a write follows", || lab.etcdctl(OLD[1], &["put", "/later", "kept"]).ok());
        lab.world(&["power", "off", "cp3"]);
        lab.world(&["power", "on", "cp1"]);
        eventually("cp1 answers", || lab.talosctl_at(OLD[0], &["version"]).ok());
        eventually("Talos has noticed", || {
            !lab.talosctl_at(OLD[1], &["service", "etcd"]).stdout.contains("OK")
        });

        lab.reip(&["rescue", "--fenced=cp3", "--yes"]).success();
        assert_whole(lab, &OLD[..2], 100);
        lab.etcdctl(OLD[0], &["get", "/later"]).says("kept");
    });
}

#[test]
fn a_cluster_that_this_computer_cannot_reach_is_not_offered_a_restore() {
    in_lab("single-node", |lab| {
        kill_at(
            lab,
            &["after", "--call", "ApplyConfiguration"],
            &["apply", &lab.mapping, "--state=my.json"],
        );
        lab.world(&["cut", "cp1"]);
        let stop = lab.reip(&["resume", "--state=my.json", "--timeout=3s", "--yes"]).exits(1);
        assert!(!stop.stderr.contains("reip restore"), "{stop}");
        lab.world(&["heal", "cp1"]);
        follow(lab, &stop, "resume").success();
        lab.assert_voters(&NEW[..1]);
    });
}

#[test]
fn etcd_on_a_network_of_its_own_moves_by_the_strategy_that_works() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("scenario.yaml"), include_str!("scenarios/private-etcd.yaml"))
        .unwrap();
    fs::write(folder.path().join("mapping.yaml"), "10.20.0.0/24: 10.30.0.0/24").unwrap();
    in_lab(folder.path(), |lab| {
        let refusal = lab.reip(&["plan", &lab.mapping, "--strategy=scale-down"]).exits(2);
        follow(lab, &refusal, "--strategy together").success();
        assert_whole(lab, &["10.30.0.1", "10.30.0.2", "10.30.0.3"], 50);
        lab.reip(&["rollback", "--dry-run"]).success().says("strategy together");
    });
}

#[test]
fn a_redirected_move_does_not_wait_for_the_election_of_a_vip() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("scenario.yaml"), include_str!("scenarios/another-site.yaml"))
        .unwrap();
    fs::write(folder.path().join("mapping.yaml"), "10.50.0.0/24: 172.16.5.0/24").unwrap();
    in_lab(folder.path(), |lab| {
        let nodes = "10.50.0.11,10.50.0.21";
        lab.reip(&["apply", &lab.mapping, "-n", nodes, "--carry", "--strategy=together", "--yes"])
            .exits(3);
        lab.world(&["carry"]);
        lab.world(&["fault", "no-gateway", "--address", "172.16.5.1"]);
        lab.world(&["power", "on", "edge-1", "edge-2", "edge-3", "gpu-1"]);
        for address in ["172.16.5.11", "172.16.5.12", "172.16.5.13"] {
            eventually("it answers", || lab.talosctl_at(address, &["version"]).ok());
        }
        fs::write("true.yaml", "10.50.0.0/24: 172.16.50.0/24\n10.50.0.1: 172.16.50.254").unwrap();
        lab.reip(&["resume", "true.yaml", "--yes", "--timeout=3m"]).exits(3);
        lab.reip(&["resume", "--strategy=scale-down", "--yes"]).success();
        lab.assert_voters(&["172.16.50.11", "172.16.50.12", "172.16.50.13"]);
    });
}
