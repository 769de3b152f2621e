//! What a config says about the machine that it is for.

use std::collections::BTreeSet;

use super::fields::LINK_KINDS;
use super::{MachineConfig, identity, walk};
use crate::model::Version;
use crate::model::yaml::Node;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    /// The links that the config names and does not create.
    pub ports: BTreeSet<String>,
    /// The MAC addresses that its selectors ask for, less any wildcard.
    pub macs: BTreeSet<String>,
    /// The virtual links, which have no physical port.
    pub unwired: BTreeSet<String>,
}

impl MachineConfig {
    pub fn hardware(&self) -> Hardware {
        let mut hardware = Hardware { unwired: ["lo".to_owned()].into(), ..Hardware::default() };
        let mut made = BTreeSet::new();
        let names =
            |node: &Node| Vec::from_iter(node.parsed::<String>().into_iter().chain(node.each()));
        for interface in self.yaml.v1alpha1().at("machine.network.interfaces").items() {
            let name = names(interface.at("interface"));
            if interface.at("dummy").is_true() || interface.at("wireguard").is_map() {
                hardware.unwired.extend(name.clone());
            }
            for joined in ["bond", "bridge"].into_iter().filter_map(|kind| interface.field(kind)) {
                hardware.ports.extend(names(joined.at("interfaces")));
                made.extend(name.clone());
            }
            hardware.ports.extend(name);
        }
        for (_, root) in self.yaml.documents() {
            let name = identity(root).1.to_owned();
            match identity(root).0 {
                "LinkConfig" | "DHCPv4Config" | "DHCPv6Config" => hardware.ports.insert(name),
                "DummyLinkConfig" | "WireguardConfig" | "VethConfig" => {
                    hardware.unwired.insert(name)
                }
                kind if kind == "LinkAliasConfig" || LINK_KINDS.contains(&kind) => {
                    made.insert(name)
                }
                _ => continue,
            };
            hardware
                .ports
                .extend(["links", "parent"].into_iter().flat_map(|key| names(root.at(key))));
        }
        hardware.ports = &(&hardware.ports - &made) - &hardware.unwired;

        walk::scalars(&self.yaml, |scalar, place| match place.last_key() {
            "hardwareAddr" | "permanentAddr" => {
                hardware.macs.insert(scalar.text.replace('*', ""));
            }
            "match" => {
                let quoted = scalar.text.split(['"', '\'']);
                let macs = quoted.filter(|word| word.matches(':').count() == 5);
                hardware.macs.extend(macs.map(str::to_owned));
            }
            _ => {}
        });
        hardware
    }

    /// The Talos that it would install. A machine that was upgraded since runs a later one.
    pub fn installs(&self) -> Option<Version> {
        let image = self.yaml.v1alpha1().at("machine.install.image").text()?;
        image.split('@').next()?.rsplit_once(":v")?.1.parse().ok()
    }

    pub fn has_authority(&self) -> bool {
        self.yaml.v1alpha1().at("machine.ca.crt").is_set()
    }

    pub fn shares_authority_with(&self, other: &Self) -> bool {
        self.yaml.v1alpha1().at("machine.ca.crt") == other.yaml.v1alpha1().at("machine.ca.crt")
    }
}
