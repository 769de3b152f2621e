//! How often reip asks an etcd that gives no answer.

use crate::NEW;
use crate::support::{Lab, eventually, in_lab};

fn questions(lab: &Lab) -> usize {
    lab.log().matches("is asked about an etcd that is not healthy").count()
}

#[test]
fn an_etcd_that_has_stalled_is_asked_again() {
    in_lab("single-node", |lab| {
        lab.world(&["stall", "cp1"]);
        eventually("Talos calls etcd unhealthy", || lab.log().contains("etcd health: Err"));
        let mut plan = lab.spawn_reip(&["plan", &lab.mapping]);
        eventually("reip has waited in vain", || questions(lab) > 1 || !plan.is_running());
        lab.world(&["unstall", "cp1"]);
        plan.wait().success();
    });
}

#[test]
fn an_etcd_that_started_without_quorum_is_asked_once() {
    in_lab("already-moved-rebooted", |lab| {
        // A node that is slow just then is rightly asked again.
        eventually("each is asked once", || {
            let before = questions(lab);
            let plan = lab.reip(&["rescue", "-n", &NEW.join(","), "--dry-run"]);
            plan.success().says("etcd has no quorum");
            questions(lab) == before + NEW.len()
        });
    });
}
