//! Clusters whose addresses were changed all at once.

use crate::support::{Lab, in_lab};
use crate::{Evidence, NEW};

pub const APART: [&str; 3] = ["192.168.10.1", "192.168.20.2", "192.168.30.3"];

#[test]
fn while_etcd_still_runs() {
    in_lab("already-moved", |lab| {
        lab.talosctl_at(NEW[0], &["etcd", "status"]).success().says("no leader");
        rescue_without_a_wipe(lab);
    });
}

#[test]
fn after_a_reboot() {
    in_lab("already-moved-rebooted", |lab| {
        assert!(!lab.etcdctl(NEW[0], &["endpoint", "status", "--command-timeout=1s"]).ok());
        rescue_without_a_wipe(lab);
    });
}

fn rescue_without_a_wipe(lab: &Lab) {
    lab.reip(&["rescue", "-n", &NEW.join(","), "--yes"]).success();
    assert_whole(lab, &NEW, 100);
    assert!(!lab.log().contains("call Reset"));
    let held = lab.audit().addresses.into_values().flatten().map(|net| net.addr().to_string());
    assert_eq!(Vec::from_iter(held), NEW);
}

#[test]
fn with_no_shared_link_the_most_advanced_member_leads() {
    in_lab("already-moved-apart", |lab| {
        let count = ["get", "/lab/", "--prefix", "--consistency=s", "--count-only", "-w", "fields"];
        lab.etcdctl(APART[0], &count).says("\"Count\" : 100\n");
        lab.etcdctl(APART[1], &count).says("\"Count\" : 120\n");

        let rescue = ["rescue", "-n", &APART.join(","), "--yes"];
        let id = lab.etcdctl(APART[1], &["endpoint", "status", "-w", "fields"]).success().stdout;
        lab.reip(&rescue).success().says("cp1 keeps its old etcd data");
        assert_whole(lab, &APART, 120);
        assert!(id.contains(&lab.cluster_id(APART[0]).to_string()), "it is the same cluster");
    });
}

#[track_caller]
pub fn assert_whole(lab: &Lab, addresses: &[&str], keys: usize) {
    lab.assert_voters(addresses);
    for address in addresses {
        assert_eq!(lab.keys(address).len(), keys);
    }
    assert_eq!(lab.audit().wiped, [""; 0]);
    let loss = lab.audit().loss.unwrap();
    assert_eq!((loss.checked, loss.lost), (keys, 0));
}
