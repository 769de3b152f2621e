//! A fence ends with its run, and a fenced machine may come back with its data.

use super::{OLD, assert_holds, kill_at, write, written};
use crate::real_data::reset;
use crate::support::{eventually, in_lab, run, tool};
use crate::{Evidence, NEW};

#[test]
fn the_fence_of_a_finished_rescue_does_not_let_the_next_force_a_minority() {
    in_lab("three-nodes", |lab| {
        write(lab, OLD[0], "before", 3);
        lab.world(&["power", "off", "cp2", "cp3"]);
        eventually("Talos finds etcd unhealthy", || {
            lab.talosctl_at(OLD[0], &["service", "etcd"]).stdout.contains("Fail")
        });
        lab.reip(&["rescue", "--fenced=cp2,cp3", "--yes"]).success();
        for (node, index) in [("cp2", 1), ("cp3", 2)] {
            lab.world(&["power", "on", node]);
            eventually("it answers", || lab.talosctl_at(OLD[index], &["version"]).ok());
            reset(lab, OLD[index]);
            eventually("it has joined", || {
                lab.members(OLD[0]).iter().filter(|member| !member.is_learner).count() > index
            });
        }
        assert_holds(lab, &OLD, &[("before", 3)]);

        // The network parts, and the operator is on the side of cp1.
        lab.world(&["fault", "partition", "--node", "cp1"]);
        write(lab, OLD[1], "majority", 3);
        eventually("Talos finds etcd unhealthy", || {
            lab.talosctl_at(OLD[0], &["service", "etcd"]).stdout.contains("Fail")
        });
        let nft = |rules: &str| run(tool("nft").arg(rules)).success();
        nft(&format!(
            "table ip parted {{ chain out {{ type filter hook output priority 0; \
             ip daddr {{ {}, {} }} reject with icmp type host-unreachable; }}; }}",
            OLD[1], OLD[2]
        ));
        let calls = lab.changing_calls();
        let rescue = lab.reip(&["rescue", "--yes"]);
        let rebuild = lab.reip(&["rescue", "--rebuild", "--yes"]);
        assert!(!lab.etcdctl(OLD[0], &["put", "minority", "x", "--command-timeout=2s"]).ok());
        assert_eq!(lab.changing_calls(), calls, "{rescue}\n{rebuild}");
        assert!(!rescue.ok(), "{rescue}");
        rebuild.exits(3).says("--fenced cp2");

        nft("delete table ip parted");
        lab.world(&["repair"]);
        assert_holds(lab, &OLD, &[("before", 3), ("majority", 3)]);
    });
}

#[test]
fn a_fenced_survivor_that_returns_is_named_and_never_called_safe() {
    in_lab("three-nodes", |lab| {
        write(lab, OLD[0], "before", 3);
        kill_at(lab, &["after", "--node", "cp2", "--call", "Reboot"], &["apply", &lab.mapping]);
        write(lab, NEW[0], "only-on-cp1", 2);
        lab.world(&["power", "off", "cp1"]);
        // It has the new address before its reboot too.
        eventually("cp2 is back", || {
            let addresses = lab.talosctl_at(NEW[1], &["get", "addresses"]);
            addresses.stdout.contains(NEW[1])
                && !addresses.stdout.contains(OLD[1])
                && lab.talosctl_at(NEW[1], &["service", "etcd"]).stdout.contains("STATE")
        });
        lab.reip(&["restore", "--fenced=cp1", "--yes"]).success();
        write(lab, NEW[1], "restored", 3);

        lab.world(&["power", "on", "cp1"]);
        assert_eq!(written(lab, NEW[0], "only-on-cp1"), 2);
        let status = lab.reip(&["status"]);
        assert!(!status.stdout.contains("Safe:"), "{status}");
        status.says("Not safe").says("[cp1]").says("[cp2, cp3]");
        lab.reip(&["verify"]).exits(1);
        let calls = lab.changing_calls();
        lab.reip(&["rescue", "--yes"]).exits(2).says("--data-from");
        assert_eq!(lab.changing_calls(), calls);

        let rescue = lab.reip(&["rescue", "--data-from=cp2", "--yes"]).success();
        assert_holds(lab, &NEW, &[("before", 3), ("restored", 3), ("only-on-cp1", 0)]);
        let rescue = rescue.says("cp1 keeps its old etcd data");
        assert!(!rescue.stdout.contains("To delete it"), "{rescue}");
    });
}
