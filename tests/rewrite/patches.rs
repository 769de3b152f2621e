//! Patches that reip applies and patches that it writes, against what talosctl does with them.

use reip::config::{MachineConfig, diff, patch_between, rewrite, rewrite_patched};

use crate::support::*;

const LINK: &str = "apiVersion: v1alpha1\nkind: LinkConfig\nname: net0\n";

#[track_caller]
fn assert_same(ours: &[String], theirs: &[String], what: &str) {
    let [ours, theirs] = [ours, theirs].map(|documents| config(&documents.join("\n---\n")));
    assert_eq!(diff(&ours, &theirs).plain(), "", "{what}");
}

#[test]
fn a_patch_gives_what_talosctl_gives() {
    let cases = [
        (1, "machine: {network: {hostname: new, nameservers: [1.1.1.1], searchDomains: []}}".into()),
        (1, "machine: {network: {hostname: '', nameservers: ~}, features: {rbac: false}}".into()),
        (1, "machine: {network: {interfaces: [{interface: eth0, mtu: 9000, addresses: [10.0.0.1/8]}, {interface: eth1, dhcp: true}]}}".into()),
        (1, "machine: {network: {interfaces: [{interface: eth0, $patch: delete}, {interface: eth0, dhcp: true}]}}".into()),
        (1, "machine: {network: {nameservers: {$patch: delete}}}\n---\nmachine: {network: {nameservers: [9.9.9.9]}}".into()),
        (1, "cluster: {network: {podSubnets: [10.1.0.0/16]}, apiServer: {auditPolicy: {kind: Policy}}}".into()),
        (1, "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [x]}}}, {name: B, configuration: {a: 1}}]}}".into()),
        (2, "machine: {network: {interfaces: [{deviceSelector: {hardwareAddr: '02:00:00:00:01:02'}, mtu: 1400}, {deviceSelector: {physical: true}}, {deviceSelector: {physical: true}}]}}".into()),
        (3, "machine: {network: {interfaces: [{interface: bond0, bond: {miimon: 0}, vlans: [{vlanId: 20, mtu: 9000}, {vlanId: 30}]}]}}".into()),
        (4, format!("{LINK}addresses: [{{address: 192.168.1.101/24, $patch: delete}}, {{address: 10.0.0.1/8}}]")),
        (4, format!("{LINK}$patch: delete\n---\n{LINK}mtu: 9000")),
        (4, "apiVersion: v1alpha1\nkind: VLANConfig\nname: net0.20\nvlanID: 20\nparent: net0".into()),
        (5, "apiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: etcd\ningress: [{subnet: 10.0.0.0/8}]".into()),
        (8, "machine: {env: {https_proxy: {$patch: delete}, no_proxy: 0, a: 'off'}, nodeLabels: {a/b.c: ''}}".into()),
        (8, "machine:\n  files:\n    - {path: /var/a, op: create, permissions: 0o600, content: \"a: #1\\n\\n  b\\n\"}\n    - {content: \"a\\n\\n\"}".into()),
    ];
    for (number, patch) in cases {
        let patch: String = patch;
        let ours = shape(number).patched(&patch).unwrap();
        assert_ne!(&ours, shape(number), "{patch}");
        assert_same(&normalized(&ours), &talosctl_patch(shape(number), &patch).unwrap(), &patch);
    }
}

#[test]
fn a_patch_that_talosctl_refuses_is_refused_with_its_place() {
    let cases = [
        ("- op: remove\n  path: /machine/time", "line 1, column 1: this is a JSON patch"),
        ("machine:\n  time:\n    $patch: replace", "line 3, column 13: Talos knows only"),
        ("machine: {certSANs: {a: b}}", "line 1, column 21: the config has another kind of value"),
        (
            "machine: {nodeLabels: {x: {$patch: delete}}}",
            "line 1, column 27: the config has no such",
        ),
        (
            &format!("{LINK}routes: [{{gateway: 10.0.0.1, $patch: delete}}]"),
            "line 4, column 10: the config has no such",
        ),
        (
            &format!("{LINK}routes: [{{gateway: {{$patch: delete}}}}]"),
            "line 4, column 20: Talos cannot delete inside",
        ),
        (
            &format!("{LINK}mtu: 1\n---\n{LINK}mtu: 2"),
            "line 6, column 1: the patch has this document twice",
        ),
        ("kind: LinkConfig\nname: a", "line 1, column 1: a document needs both"),
    ];
    for (patch, expected) in cases {
        assert!(talosctl_patch(shape(4), patch).is_err(), "{patch}");
        let error = shape(4).patched(patch).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_patch_leaves_the_other_bytes() {
    let before =
        config("machine:\n  # mine\n  certSANs: [ a ] # too\n  network:\n    hostname: 'x'\n");
    let after = before.patched("machine: {certSANs: [b], network: {nameservers: [1.1.1.1]}}");
    assert_eq!(
        after.unwrap().text(),
        "machine:\n  # mine\n  certSANs: [ a, \"b\" ] # too\n  network:\n    hostname: 'x'\n    \
         nameservers:\n      - 1.1.1.1\n"
    );
}

#[test]
fn the_issuer_is_pinned_when_it_is_the_patch_that_changes_the_endpoint() {
    let patch = "cluster: {controlPlane: {endpoint: 'https://k8s.example.test:6443'}}";
    let moved = rewrite_patched(shape(1), &mapping("10.0.0.1: 10.0.0.2"), Some(patch)).unwrap();
    assert_eq!(moved.pinned_issuer, shape(1).settings().endpoint);
}

#[track_caller]
fn assert_patch_reaches(old: &MachineConfig, new: &MachineConfig, what: &str) {
    let patch = patch_between(old, new).unwrap();
    let [mut patched, mut wanted] = [talosctl_patch(old, patch.text()).unwrap(), normalized(new)];
    patched.sort();
    wanted.sort();
    assert_same(&patched, &wanted, what);
}

#[test]
fn the_patch_for_each_shape_gives_the_rewritten_config() {
    for (name, full) in SHAPES.iter().map(|shape| (shape.name, shape.full())) {
        assert_patch_reaches(full, &rewrite(full, &mapping(MOVE)).unwrap().config, name);
    }
    assert_patch_reaches(shape(1), shape(1), "no change");
}

#[test]
fn a_patch_can_swap_names_and_reach_awkward_places() {
    let extra = "\
machine:
  kubelet: {extraConfig: {clusterDNS: [192.168.1.10]}}
  registries: {config: {'[fd00:1::10]:5000': {tls: {insecureSkipVerify: true}}}}
cluster: {network: {podSubnets: [10.244.0.0/16]}}
---
{apiVersion: v1alpha1, kind: StaticHostConfig, name: 192.168.1.11, hostnames: [other.test]}
";
    let old = shape(4).patched(extra).unwrap();
    let swap = "192.168.1.10: 192.168.1.11\n192.168.1.11: 192.168.1.10\n\
                fd00:1::10: fd00:2::10\n10.244.0.0/16: 10.200.0.0/16";
    let new = rewrite(&old, &mapping(swap)).unwrap();
    assert_eq!(new.changes.len(), 5);
    assert_patch_reaches(&old, &new.config, "swap");
}
