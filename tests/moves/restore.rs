//! A restore where Talos itself would fail.

use crate::support::in_lab;
use crate::witness::unattended;

const SCENARIO: &str = "version: 1
about: Before 1.10.5, Talos cannot restore a member with two peer URLs.
talos: v1.9.6
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 'fd00:1::/64', gateway: 'fd00:1::1', operator: 'fd00:1::50'}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24, 'fd00:1::101/64']}
config:
  all:
    - cluster: {etcd: {advertisedSubnets: [192.168.1.0/24, 'fd00:1::/64']}}
";

#[test]
fn a_dual_stack_member_of_an_older_talos_is_restored_with_both_its_addresses() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("scenario.yaml"), SCENARIO).unwrap();
    std::fs::write(folder.path().join("mapping.yaml"), "192.168.1.101: keep").unwrap();
    in_lab(folder.path(), |lab| {
        let node = "192.168.1.101";
        let (urls, config) = (lab.members(node).remove(0).peer_urls, lab.config(node));
        assert_eq!(urls.len(), 2);
        lab.etcdctl(node, &["put", "kept", "yes"]).success();
        lab.talosctl_at(node, &["etcd", "snapshot", "etcd.snapshot"]).success();

        unattended(lab, &["restore", "--snapshot", "etcd.snapshot"]).success();
        assert!((lab.members(node).remove(0).peer_urls, lab.config(node)) == (urls, config));
        lab.etcdctl(node, &["get", "kept"]).success().says("yes");
        assert!(lab.has_its_volume(node, node));
    });
}
