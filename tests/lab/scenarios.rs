//! Every built-in scenario starts healthy, from configs that Talos would accept.

use reip::lab::Scenario;

use crate::support::in_lab;

// In three parts, so that they can run side by side.
#[test]
fn first_third() {
    start_every_third(0);
}

#[test]
fn second_third() {
    start_every_third(1);
}

#[test]
fn last_third() {
    start_every_third(2);
}

fn start_every_third(from: usize) {
    let is_healthy = |name: &&str| Scenario::load(name).unwrap().mishap.is_none();
    for name in Scenario::built_in().filter(is_healthy).skip(from).step_by(3) {
        in_lab(name, |lab| {
            assert_eq!(lab.configs().len(), lab.scenario.nodes.len());
            lab.validate_configs();
            for address in lab.scenario.nodes.iter().flat_map(|node| &node.addresses) {
                lab.talosctl_at(
                    &address.addr().to_string(),
                    &["get", "machinestatus", "-o", "yaml"],
                )
                .says("stage: running")
                .says("ready: true");
            }
            let members = lab.members("192.168.1.101");
            assert_eq!(members.len(), lab.scenario.control_planes().count());
            assert!(members.iter().all(|member| !member.is_learner));
        });
    }
}
