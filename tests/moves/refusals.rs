//! What must get a clear message and change nothing.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reip::state::{Store, peek};
use reip::talos_move::runbook::Runbook;

use crate::kills::kill_at;
use crate::support::{Lab, eventually, in_lab, run, tool};
use crate::witness::{apply, calls, unattended};

fn assert_untouched(lab: &Lab) {
    assert_eq!(calls(lab), [""; 0]);
    assert!(!Path::new("reip-state.json").exists() && !Path::new("reip-state.d").exists());
}

/// The lab's talosconfig with some of `ca`, `crt` and `key` replaced.
fn talosconfig_with(lab: &Lab, fields: &[(&str, String)]) -> &'static str {
    let line = |line: &str| {
        let field =
            fields.iter().find(|(name, _)| line.trim_start().starts_with(&format!("{name}:")));
        field.map_or(line.to_owned(), |(_, value)| {
            format!("{}: {value}", line.split(':').next().unwrap())
        }) + "\n"
    };
    fs::write(
        "altered",
        fs::read_to_string(&lab.talosconfig).unwrap().lines().map(line).collect::<String>(),
    )
    .unwrap();
    "altered"
}

#[test]
fn bad_credentials_and_bad_mappings_are_refused() {
    in_lab("three-nodes", |lab| {
        lab.reip(&["apply", &lab.mapping]).exits(2).says("Pass --yes");

        fs::write(
            "typo.yaml",
            fs::read_to_string(&lab.mapping).unwrap().replace("1.103:", "1.130:"),
        )
        .unwrap();
        unattended(lab, &["typo.yaml"]).exits(2).says("192.168.1.130, which no node has");
        fs::write("taken.yaml", "192.168.1.103: 192.168.1.50\n").unwrap();
        unattended(lab, &["taken.yaml"])
            .exits(2)
            .says("another machine already answers at 192.168.1.50");

        run(tool("talosctl").args([
            "gen",
            "config",
            "other",
            "https://192.168.1.101:6443",
            "-t",
            "talosconfig",
            "-o",
            "other",
        ]))
        .success();
        let other = fs::read_to_string("other").unwrap();
        let field = |name: &'static str| {
            let value =
                other.lines().find_map(|line| line.trim().strip_prefix(&format!("{name}: ")));
            (name, value.unwrap().to_owned())
        };
        let with = |fields: &[(&str, String)]| {
            unattended(lab, &[&lab.mapping, "--talosconfig", talosconfig_with(lab, fields)])
                .exits(2)
        };
        with(&[field("ca"), field("crt"), field("key")]).says("not from the talosconfig's CA");
        with(&[field("crt"), field("key")]).says("rejected the talosconfig's client certificate");
        with(&[field("key")]).says("`key` does not belong to `crt`");

        let (key, mut params) =
            (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
        params.not_after = rcgen::date_time_ymd(2020, 1, 1);
        let expired = params.self_signed(&key).unwrap().pem();
        with(&[
            ("crt", BASE64_STANDARD.encode(expired)),
            ("key", BASE64_STANDARD.encode(key.serialize_pem())),
        ])
        .says("expired at 2020-01-01");
        assert_untouched(lab);
    });
}

#[test]
fn a_cluster_that_is_not_whole_is_refused() {
    in_lab("three-nodes", |lab| {
        lab.world(&["cut", "w1"]);
        apply(lab).exits(2).says("192.168.1.111, which no node has");
        unattended(lab, &[&lab.mapping, "-n", "192.168.1.111"])
            .exits(2)
            .says("192.168.1.111 cannot be reached");
        lab.world(&["heal", "w1"]);
        lab.world(&["power", "off", "cp3"]);
        eventually("the others have quorum", || lab.etcdctl("192.168.1.101", &["get", "x"]).ok());
        apply(lab).exits(2).says("cp3 cannot be reached");
        assert_untouched(lab);

        // Up, with an etcd that has nothing to advertise and so never starts.
        lab.world(&["power", "on", "cp3"]);
        let patch = "cluster: {etcd: {advertisedSubnets: [203.0.113.0/24]}}";
        eventually("cp3 takes the patch", || {
            lab.talosctl_at("192.168.1.103", &["patch", "mc", "--mode", "staged", "-p", patch]).ok()
        });
        let before = calls(lab);
        apply(lab).exits(2).says("cp3 has a staged config");
        lab.world(&["power", "off", "cp3"]);
        lab.world(&["power", "on", "cp3"]);
        eventually("cp3 is up", || lab.talosctl_at("192.168.1.103", &["version"]).ok());
        apply(lab).exits(2).says("etcd on cp3 is not healthy");
        assert_eq!(calls(lab), before);
    });
}

#[test]
fn a_damaged_or_foreign_state_file_is_refused() {
    in_lab("single-node", |lab| {
        unattended(lab, &["resume"]).exits(2).says("there is no state file");
        kill_at(lab, &["before", "--call", "Reboot"]).unwrap();
        let (good, before) = (fs::read_to_string("reip-state.json").unwrap(), calls(lab));
        let refused = |content: &str, why: &str| {
            fs::write("reip-state.json", content).unwrap();
            for command in [&["resume"][..], &["rollback"], &["apply", &lab.mapping]] {
                unattended(lab, command).exits(2).says(why);
            }
            assert_eq!(fs::read_to_string("reip-state.json").unwrap(), content);
        };
        refused(&good[..good.len() / 2], "is damaged");
        refused("", "is damaged");
        refused(&good.replacen("192.168.10.1\"", "192.168.10.7\"", 1), "checksum does not match");
        refused(&good.replacen("\"version\": 3", "\"version\": 4", 1), "needs a newer reip");

        // As a Windows editor leaves it, it is still the same state.
        fs::write("reip-state.json", format!("\u{feff}{}", good.replace('\n', "\r\n"))).unwrap();
        lab.reip(&["resume"]).exits(2).says("Pass --yes");

        let (mut foreign, _) = peek::<Runbook>(Path::new("reip-state.json")).unwrap();
        foreign.cluster.id = "another".into();
        drop(Store::create(Path::new("foreign.json"), foreign, []).unwrap());
        for command in ["resume", "status", "verify"] {
            lab.reip(&[command, "--yes", "--state", "foreign.json"])
                .exits(2)
                .says("belongs to another cluster");
        }
        assert_eq!(calls(lab), before);

        // Somebody else applies a config while the run rests.
        lab.talosctl_at("192.168.1.101", &["patch", "mc", "-p", "machine: {nodeLabels: {a: b}}"])
            .success();
        unattended(lab, &["resume"]).exits(1).says("a config that reip did not make");
    });
}
