//! How steps and configs read in a plan and during a run.

use std::collections::BTreeSet;
use std::fmt;

use super::{ConfigStage, Loan, Runbook, Step, Task};
use crate::engine::Job;
use crate::model::{NodeName, Vlan, list};

impl Runbook {
    /// Gives the title of any step. One call serves for all, since it goes through every step.
    pub fn titles(&self) -> impl Fn(&Step) -> String {
        let nodes =
            |is_it: fn(&&Step) -> bool| self.steps().filter(is_it).filter_map(Step::node).collect();
        let begun = nodes(|step| matches!(step, Step::StartReboot { .. }));
        let waiting =
            nodes(|step| matches!(step, Step::Boot { config: ConfigStage::MovedEtcdStopped, .. }));
        move |step| step.title(self, [&begun, &waiting])
    }
}

impl Step {
    /// Another step has `begun` the reboot of some nodes, and left some `waiting` with etcd stopped.
    fn title(&self, book: &Runbook, [begun, waiting]: [&BTreeSet<&NodeName>; 2]) -> String {
        let machine = self.node().and_then(|node| book.machines.get(node));
        let [from, to, spare] =
            machine.map_or([None; 3], |own| [Some(own.from), Some(own.to), own.spare]).map(list);
        let etcd = if machine.is_some_and(|own| own.is_control_plane()) { "etcd and " } else { "" };
        let boot_with = |config: &ConfigStage| {
            if *config == ConfigStage::SpareAddress {
                format!("on {spare}, so that another node can take {from}")
            } else if *config == ConfigStage::NewPeerUrl {
                format!("with both {from} and {to}")
            } else if *config == ConfigStage::MovedEtcdStopped {
                format!("on {to}, with etcd stopped")
            } else if *config == ConfigStage::Moved && from != to {
                format!("on {to}")
            } else {
                format!("with {config}")
            }
        };
        let [has_begun, is_waiting] =
            [begun, waiting].map(|nodes| self.node().is_some_and(|node| nodes.contains(node)));
        let work = match self {
            Self::Snapshot { .. } => {
                "save a snapshot of etcd on this computer, and check it".into()
            }
            Self::Configure { config: ConfigStage::Pinned, .. } => {
                format!("keep {etcd}the kubelet on {from} for now")
            }
            Self::Configure { config, .. } => format!("apply {config}, without a reboot"),
            Self::Stage { config, .. } => format!("stage {config} for its next boot"),
            Self::Try { config: ConfigStage::BothAddresses, .. } => {
                let what = if from == to { "its old address".into() } else { to };
                let vlan = machine
                    .and_then(|own| own.vlan)
                    .map_or(String::new(), |own| format!(", {},", on(own)));
                format!("add {what}{vlan} next to {from} (Talos undoes this if reip loses contact)")
            }
            Self::Try { config, .. } => {
                format!("apply {config} (Talos undoes this if reip loses contact)")
            }
            Self::CheckGateway { gateway, .. } => {
                format!("check that the gateway {gateway} is there")
            }
            Self::CheckFree { address, .. } => format!("check that no machine has {address}"),
            Self::Lend(Loan { address, workers, route, .. }) => {
                let route = route.map(|via| format!(" (route {address} via {via} on your router)"));
                let (workers, route) = (list(workers), route.unwrap_or_default());
                format!(
                    "hold {address} for up to 5 minutes, for the certificate of {workers}{route}"
                )
            }
            Self::CheckTime { servers, .. } => {
                format!("check that NTP answers at {}", list(servers))
            }
            Self::CheckNts { .. } => "check that it gets the time with NTS".into(),
            Self::CheckEndpoint { endpoint, .. } => {
                format!("check the endpoint {endpoint}, from this computer and from the nodes")
            }
            Self::TryLinks { .. } => {
                "try the links of its patch for a moment (Talos undoes this if reip loses contact)"
                    .into()
            }
            Self::CheckResolvers { servers, .. } => {
                format!("check that DNS answers at {}", list(servers))
            }
            Self::TryServers { servers, .. } => {
                format!("try its new servers ({}), and keep them if they work", list(servers))
            }
            Self::Advertise { .. } => format!("tell etcd that this member is at {to}"),
            Self::Leave { .. } => {
                "leave etcd, and keep its own etcd stopped until it rejoins".into()
            }
            Self::RebootAlone { .. } | Self::Boot { .. } if has_begun => {
                format!("come back on {to}")
            }
            Self::RebootAlone { .. } => format!("reboot on {to}, while it is etcd's only member"),
            Self::MoveAlone { .. } => format!("move etcd to {to}, while it is the only member"),
            Self::Restart { config, .. } => {
                format!("reboot {}, and catch up with etcd", boot_with(config))
            }
            Self::Boot { config, .. } => format!("boot {}", boot_with(config)),
            Self::StartReboot { config, .. } => format!("begin to reboot {}", boot_with(config)),
            Self::ShutDown { .. } => format!("stage its config for {to}, and shut down"),
            Self::Join { .. } if is_waiting => "rejoin etcd".into(),
            Self::Join { .. } if has_begun => format!("come back on {to}, and rejoin etcd"),
            Self::Join { .. } => format!("boot on {to}, and rejoin etcd"),
            Self::Reboot { .. } => "reboot".into(),
            Self::Await { .. } => format!("wait until it works at {from}"),
            Self::PlanTheRest => "you: run `reip resume`, which plans the rest of the move".into(),
            Self::ProveSetAside { .. } => {
                "check, with an empty file, that it can set data aside".into()
            }
            Self::Empty { .. } => "keep etcd stopped, and set aside any etcd data".into(),
            Self::Hold { .. } => "reboot with etcd stopped, keeping its data".into(),
            Self::Force { .. } => {
                "start etcd as the only member, with its data (two reboots)".into()
            }
            Self::Recover { .. } if is_waiting => "start etcd from the snapshot".into(),
            Self::Recover { .. } => "boot, and start etcd from the snapshot".into(),
            Self::RestartKubelet { .. } => "restart the kubelet".into(),
            Self::Promote { .. } => "become a voting member of etcd".into(),
            Self::Register { .. } => format!("correct its address in etcd's member list to {to}"),
            Self::Reach { from, node, at } => return format!("{from}: reach {node} at {at}"),
            Self::Operator { tasks } => return format!("you: {}", Task::sentence(tasks)),
            Self::Kubernetes(step) => return step.to_string(),
            Self::Evict { member } => format!("remove member {member} from etcd"),
            Self::Gate => {
                "wait until etcd is healthy and lists its members at their new addresses".into()
            }
            Self::Verify => {
                "verify etcd's members and data, and every node's addresses and config".into()
            }
            Self::UpdateTalosconfig => "update your talosconfig, keeping a backup".into(),
        };
        self.node().map_or(work.clone(), |node| format!("{node}: {work}"))
    }
}

pub(super) fn on(vlan: Vlan) -> String {
    match vlan {
        Vlan::Untagged => "without a VLAN tag".into(),
        Vlan::Tagged(id) => format!("on VLAN {id}"),
    }
}

impl ConfigStage {
    /// For a column of a table.
    pub fn label(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Original => ("original", "the config from before this run"),
            Self::FirewallOpen => (
                "firewall open",
                "the old config (hostname fixed, any firewall open to the new addresses)",
            ),
            Self::NotInit => ("not init", "a config that cannot start a second cluster"),
            Self::EtcdStopped => ("etcd stopped", "a config that keeps etcd stopped"),
            Self::Pinned => {
                ("address pinned", "a config that pins etcd and the kubelet to their address")
            }
            Self::BothAddresses => ("both addresses", "a config with both addresses"),
            Self::NewPeerUrl => ("etcd on new address", "a config with etcd on the new address"),
            Self::NewRanges => ("new ranges", "a config with the new ranges"),
            Self::SpareAddress => ("spare address", "a config with the spare address"),
            Self::Moved => ("new", "the new config"),
            Self::MovedEtcdStopped => {
                ("new, etcd stopped", "the new config with etcd kept stopped")
            }
            Self::FinalPinned => ("new, pinned", "the new config with its address pinned"),
            Self::OldEndpoint => ("old endpoint", "a config with the old endpoint's address"),
            Self::Final => ("final", "the new config without reip's temporary settings"),
        }
    }
}

impl fmt::Display for ConfigStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}
