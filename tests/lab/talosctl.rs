//! The real talosctl, which knows nothing of the lab.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::{eventually, in_lab, run, tool};
use crate::{ByHand, CP1, CP2, CP3, W1, scenario_folder};

const ADD_SAN: &str = r#"{"machine": {"certSANs": ["added.example.test"]}}"#;

#[test]
fn everyday_commands_work() {
    in_lab("three-nodes", |lab| {
        let versions = lab.talosctl(&["version"]).success().stdout;
        assert_eq!(versions.matches("NODE:").count(), 3, "{versions}");
        lab.talosctl(&["etcd", "members"]).success().says("https://192.168.1.103:2380");
        lab.talosctl(&["etcd", "status"]).success().says("3.5.");
        lab.talosctl(&["-n", CP1, "etcd", "alarm", "list"]).success();
        lab.talosctl(&["-n", CP2, "etcd", "snapshot", "etcd.db"]).success().says("snapshot saved");
        lab.talosctl(&["-n", CP1, "logs", "etcd"]).success().says("ready to serve client requests");
        lab.talosctl(&["-n", W1, "service"]).success().says("kubelet");
        lab.talosctl(&["-n", CP1, "service", "etcd", "restart"]).exits(1).says("doesn't support");

        let original = lab.config(W1);
        assert_eq!(original, std::fs::read_to_string(&lab.configs()[3]).unwrap());
        lab.talosctl(&["-n", W1, "get", "machineconfig", "persistent"]).exits(1).says("NotFound");
        lab.talosctl(&["-n", W1, "patch", "mc", "-p", ADD_SAN]).success().says("without a reboot");
        assert!(lab.config(W1).contains("added.example.test"));
        lab.apply(W1, &original, &[]).success();
        assert_eq!(lab.config(W1), original);

        lab.talosctl_at(W1, &["etcd", "status"]).exits(1).says("only available on control plane");
        lab.talosctl(&["-e", W1, "-n", CP1, "version"]).exits(1).says("no request forwarding");

        lab.talosctl(&["-n", CP3, "etcd", "forfeit-leadership"]).success();
        lab.talosctl(&["-n", CP3, "etcd", "leave"]).success();
        lab.wait_for_voters(CP1, 2);
        lab.talosctl_at(CP3, &["read", "/var/lib/etcd/member/snap/db"])
            .exits(1)
            .says("no such file");
        // Any reboot makes a node that left join again.
        lab.talosctl_at(CP3, &["reboot"]).success();
        lab.wait_for_voters(CP1, 3);
    });
}

#[test]
fn configs_are_tried_staged_and_refused_as_in_talos() {
    in_lab("single-node", |lab| {
        let original = lab.config(CP1);
        let edited = original.replace("certSANs: []", "certSANs: [tried.example.test]");
        lab.apply(CP1, &edited, &["--mode=try", "--timeout=1s"]).success();
        lab.wait_until_logged("rolling back");
        assert_eq!(lab.config(CP1), original);

        // A dry run cancels the rollback, and leaves the config running but unsaved.
        lab.apply(CP1, &edited, &["--mode=try", "--timeout=6s"]).success();
        lab.apply(CP1, &original, &["--dry-run"]).success().says("Dry run summary");
        std::thread::sleep(Duration::from_secs(7));
        assert_eq!(lab.config(CP1), edited);
        lab.reboot(CP1, CP1);
        assert_eq!(lab.config(CP1), original);

        let init = original.replace("type: controlplane", "type: init");
        lab.apply(CP1, &init, &["--mode=no-reboot"])
            .exits(1)
            .says("can't be applied in immediate mode");
        lab.apply(CP1, &init, &["--mode=staged"]).success();
        assert_eq!(lab.config(CP1), original);
        lab.reboot(CP1, CP1);
        assert_eq!(lab.config(CP1), init);

        let document = |text| format!("{original}---\napiVersion: v1alpha1\n{text}\n");
        for (config, complaint) in [
            (original.replace("nameservers:", "nameserver:"), "unknown keys"),
            (
                original.replace("type: controlplane", "type: worker"),
                "only allowed on control plane",
            ),
            (document("kind: FutureConfig"), "not registered"),
            (document("kind: HostnameConfig\nhostname: other"), "already set in v1alpha1"),
            (
                document("kind: ResolverConfig\nnameservers: [{address: 192.168.1.1}]"),
                "already set in v1alpha1",
            ),
        ] {
            lab.apply(CP1, &config, &["--mode=staged"])
                .exits(1)
                .says("InvalidArgument")
                .says(complaint);
            // The real validator agrees.
            lab.talosctl(&["validate", "--mode=metal", "--config=config.yaml"]).exits(1);
        }
    });
}

#[test]
fn talos_1_7_shows_a_staged_config_only_as_a_file() {
    in_lab("talos-1.7", |lab| {
        lab.talosctl_at(CP1, &["patch", "mc", "--mode=staged", "-p", ADD_SAN]).success();
        lab.talosctl_at(CP1, &["get", "mc", "persistent"]).exits(1).says("NotFound");
        lab.talosctl_at(CP1, &["read", "/system/state/config.yaml"]).says("added.example.test");
        lab.talosctl_at(CP1, &["read", "/var/missing"]).exits(1).says("Unknown");
    });
}

#[test]
fn a_reset_that_names_nothing_erases_the_machine() {
    in_lab("single-node", |lab| {
        lab.talosctl(&["reset", "--graceful=false", "--wait=false"]).success();
        eventually("it is off", || !lab.answers(CP1));
        lab.world(&["power", "on", "cp1"]);
        lab.wait_until_logged("cp1: has no config");
    });
}

#[test]
fn talos_1_14_never_reboots_for_a_config() {
    let scenario = include_str!("../../scenarios/single-node/scenario.yaml");
    let folder = scenario_folder(&format!("{scenario}talos: v1.14.0\n"));
    in_lab(folder.path(), |lab| {
        let edited = lab.config(CP1).replace("    certSANs:", "    env: {A: b}\n    certSANs:");
        lab.apply(CP1, &edited, &["--mode=reboot"]).exits(1).says("Unimplemented");
        lab.apply(CP1, &edited, &["--mode=auto"]).success().says("without a reboot");
    });
}

#[test]
fn a_reader_may_only_read() {
    in_lab("single-node", |lab| {
        let config = lab.config(CP1);
        for part in ["crt", "key"] {
            let encoded =
                config.lines().find_map(|line| line.trim().strip_prefix(&format!("{part}: ")));
            std::fs::write(format!("ca.{part}"), BASE64_STANDARD.decode(encoded.unwrap()).unwrap())
                .unwrap();
        }
        for step in [
            "gen key --name reader",
            "gen csr --key reader.key --ip 127.0.0.1 --roles os:reader",
            "gen crt --ca ca --csr reader.csr --name reader",
            "config add reader --ca ca.crt --crt reader.crt --key reader.key",
            "config context reader",
        ] {
            run(tool("talosctl").args(step.split(' '))).success();
        }
        lab.talosctl_at(CP1, &["etcd", "members"]).success();
        lab.talosctl_at(CP1, &["get", "addresses"]).success();
        lab.talosctl_at(CP1, &["get", "machineconfig"]).says("not authorized");
        lab.talosctl_at(CP1, &["reboot", "--wait=false"]).exits(1).says("not authorized");
    });
}
