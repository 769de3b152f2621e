//! How steps, actions and configs read in a plan and during a run.

use std::fmt;

use super::{Action, ConfigStage, Runbook, Step, Task};
use crate::model::text::list;

impl Step {
    pub fn title(&self, book: &Runbook) -> String {
        let machine = self.node().and_then(|node| book.machines.get(node));
        let [from, to, spare] =
            machine.map_or([None; 3], |own| [Some(own.from), Some(own.to), own.spare]).map(list);
        let etcd = if machine.is_some_and(|own| own.is_control_plane()) { "etcd and " } else { "" };
        let boot_with = |config: &ConfigStage| {
            if *config == ConfigStage::SpareAddress {
                format!("on {spare}, so that another node can take {from}")
            } else if *config == ConfigStage::NewPeerUrl {
                format!("with both {from} and {to}")
            } else if *config == ConfigStage::Moved && from != to {
                format!("on {to}")
            } else {
                format!("with {config}")
            }
        };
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
                format!("add {what} next to {from} (Talos undoes this unless it is confirmed)")
            }
            Self::Try { config, .. } => {
                format!("apply {config} (Talos undoes this unless it is confirmed)")
            }
            Self::CheckGateway { gateway, .. } => {
                format!("check that the gateway {gateway} is there")
            }
            Self::CheckTime { servers, .. } => {
                format!("check that NTP answers at {}", list(servers))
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
            Self::RebootAlone { .. } => format!("reboot on {to}, while it is etcd's only member"),
            Self::MoveAlone { .. } => format!("move etcd to {to}, while it is the only member"),
            Self::Restart { config, .. } => {
                format!("reboot {}, and catch up with etcd", boot_with(config))
            }
            Self::Boot { config, .. } => format!("boot {}", boot_with(config)),
            Self::ShutDown { .. } => format!("stage its config for {to}, and shut down"),
            Self::Join { .. } => format!("boot on {to}, and rejoin etcd"),
            Self::Reboot { .. } => "reboot".into(),
            Self::Await { .. } => format!("wait until it works at {from}"),
            Self::PlanTheRest => "you: run `reip resume`, which plans the rest of the move".into(),
            Self::Empty { .. } => "keep etcd stopped, and set aside any etcd data".into(),
            Self::Hold { .. } => "reboot with etcd stopped, keeping its data".into(),
            Self::Force { .. } => {
                "start etcd as the only member, with its data (two reboots)".into()
            }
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

impl ConfigStage {
    /// For a column of a table.
    pub fn label(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Original => ("original", "the config from before this run"),
            Self::FirewallOpen => {
                ("firewall open", "a config that admits the new addresses and keeps the hostname")
            }
            Self::NotInit => ("not init", "a config of type controlplane in place of init"),
            Self::EtcdStopped => ("etcd stopped", "a config that keeps etcd stopped"),
            Self::Pinned => ("address pinned", "a config that keeps its services on their address"),
            Self::BothAddresses => ("both addresses", "a config with both addresses"),
            Self::NewPeerUrl => ("etcd on new address", "a config with etcd on the new address"),
            Self::NewRanges => ("new ranges", "a config with the new ranges"),
            Self::SpareAddress => ("spare address", "a config with the spare address"),
            Self::Moved => ("new", "the new config"),
            Self::MovedEtcdStopped => {
                ("new, etcd stopped", "the new config with etcd kept stopped")
            }
            Self::Final => ("final", "the new config without reip's temporary settings"),
        }
    }
}

impl fmt::Display for ConfigStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot { node } => write!(f, "downloading a snapshot from {node}"),
            Self::Apply { node, config } => write!(f, "applying {config} to {node}"),
            Self::Stage { node, config } => {
                write!(f, "staging {config} for the next boot of {node}")
            }
            Self::Try { node, config } => write!(f, "trying {config} on {node}"),
            Self::Confirm { node, via, .. } => {
                write!(f, "confirming the config of {node} at {via}")
            }
            Self::CheckGateway { node, gateway } => write!(f, "having {node} call {gateway}"),
            Self::CheckTime { node, .. } => write!(f, "having {node} ask for the time"),
            Self::CheckResolver { node, server } => {
                write!(f, "having {node} ask {server} for a name")
            }
            Self::TryNetwork { node, .. } => {
                write!(f, "trying the new gateway and DNS servers on {node}")
            }
            Self::Reboot { node } | Self::RebootToJoin { node } => write!(f, "rebooting {node}"),
            Self::SetAside { node, .. } => write!(f, "setting aside the old etcd data of {node}"),
            Self::Force { node } => {
                write!(f, "making etcd on {node} start as the only member, with its data")
            }
            Self::Undo { node, change } => write!(f, "taking {change} out of the config of {node}"),
            Self::AwaitDisk { node, .. } => {
                write!(f, "letting {node} write its staged config to disk")
            }
            Self::Prove { node, servers } => write!(f, "having {node} use {servers}"),
            Self::Forfeit { node } => write!(f, "moving etcd's leadership away from {node}"),
            Self::Leave { node } => write!(f, "having {node} leave etcd"),
            Self::Remove { member, .. } => write!(f, "removing member {member}"),
            Self::Promote { member, .. } => write!(f, "promoting learner {member}"),
            Self::ShutDown { node } => write!(f, "shutting down {node}"),
            Self::Wipe { node } => write!(f, "wiping the etcd volume of {node}"),
            Self::SetPeers { member, .. } => write!(f, "setting the peer URLs of member {member}"),
            Self::Reach { from, at, .. } => write!(f, "having {from} call {at}"),
            Self::Upload { node } => write!(f, "uploading the snapshot to {node}"),
            Self::Bootstrap { node } => write!(f, "starting etcd from the snapshot on {node}"),
            Self::RestartKubelet { node } => write!(f, "restarting the kubelet on {node}"),
            Self::Verify => f.write_str("verifying"),
            Self::UpdateTalosconfig => f.write_str("updating the talosconfig"),
            Self::Kubernetes(change) => change.fmt(f),
        }
    }
}
