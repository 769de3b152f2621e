//! Histories in which a recovery could lose acknowledged writes, or start a second cluster.

mod claim;
mod consent;
mod copies;
mod fences;
mod restore;

use crate::Evidence;
use crate::support::{Lab, Output, eventually, eventually_some};

const OLD: [&str; 3] = ["192.168.1.101", "192.168.1.102", "192.168.1.103"];

/// Writes so many keys, each of which etcd acknowledges.
fn write(lab: &Lab, address: &str, name: &str, keys: usize) {
    for key in (0..keys).map(|number| format!("/{name}/{number}")) {
        eventually("etcd takes a write", || lab.etcdctl(address, &["put", &key, "kept"]).ok());
    }
}

/// How many of them a member with quorum has.
fn written(lab: &Lab, address: &str, name: &str) -> usize {
    let get = ["get", &format!("/{name}/"), "--prefix", "--keys-only"];
    let read = || Some(lab.etcdctl(address, &get)).filter(Output::ok);
    eventually_some("etcd serves a read", read).stdout.split_whitespace().count()
}

/// These are the voters, and each has so many keys of each name.
#[track_caller]
fn assert_holds(lab: &Lab, voters: &[&str], keys: &[(&str, usize)]) {
    for (address, (name, count)) in voters.iter().flat_map(|at| keys.iter().map(move |it| (at, it)))
    {
        assert_eq!(written(lab, address, name), *count, "the keys /{name}/ at {address}");
    }
    lab.assert_voters(voters);
}

/// Runs reip until the lab holds a call, and kills it there.
#[track_caller]
pub fn kill_at(lab: &Lab, hold: &[&str], command: &[&str]) {
    let hold = lab.hold(hold);
    let mut reip = lab.spawn_reip(&[command, &["--yes"]].concat());
    let call = hold.wait_on(&mut reip);
    let output = reip.kill();
    assert!(call.is_some(), "{output}");
}

fn was_forced(lab: &Lab) -> bool {
    let mut sent = lab.configs().into_iter().map(|path| std::fs::read_to_string(path).unwrap());
    sent.any(|config| config.contains("force-new-cluster"))
}
