//! Which changes take effect only at boot.

use super::fields::VIP_KINDS;
use super::{MachineConfig, identity};
use crate::model::yaml::Node;

/// The parts of `machine` that Talos changes on a running node.
const LIVE: [&str; 19] = [
    "acceptedCAs",
    "ca",
    "certSANs",
    "controlPlane",
    "features",
    "install",
    "kernel",
    "kubelet",
    "logging",
    "network",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
    "pods",
    "registries",
    "seccompProfiles",
    "sysctls",
    "sysfs",
    "time",
];
const LIVE_FEATURES: [&str; 5] =
    ["hostDNS", "imageCache", "kubePrism", "kubernetesTalosAPIAccess", "nodeAddressSortAlgorithm"];

/// Whether Talos up to 1.13 refuses to go from `old` to `new` without a reboot, or accepts it
/// but goes on running etcd and its services with the old settings.
pub fn needs_reboot(old: &MachineConfig, new: &MachineConfig) -> bool {
    let (old, new) = (&old.yaml, &new.yaml);
    let differs = |keys, live: &[&str]| {
        differs_outside(old.v1alpha1().at(keys), new.v1alpha1().at(keys), live)
    };
    differs("machine", &LIVE)
        || differs("machine.features", &LIVE_FEATURES)
        || differs("cluster.etcd", &[])
        || old.root("EnvironmentConfig") != new.root("EnvironmentConfig")
}

/// Talos starts or ends the election of a VIP at once, and takes the certificates' new names with it.
pub fn differs_only_in_vips(old: &MachineConfig, new: &MachineConfig) -> bool {
    fn documents(config: &MachineConfig) -> Vec<&Node> {
        let roots = config.yaml.documents().map(|(_, root)| root);
        roots.filter(|root| !VIP_KINDS.contains(&identity(root).0)).collect()
    }
    fn is_same(old: &Node, new: &Node) -> bool {
        let mut keys = old.fields().chain(new.fields()).map(|(key, _)| key);
        let is_free = |key| ["vip", "certSANs"].contains(&key);
        match old.is_list() && new.is_list() {
            true => are_same(&Vec::from_iter(old.items()), &Vec::from_iter(new.items())),
            false if old.is_map() || new.is_map() => keys.all(|key| {
                is_free(key)
                    || is_same(
                        old.field(key).unwrap_or(Node::null()),
                        new.field(key).unwrap_or(Node::null()),
                    )
            }),
            false => old == new,
        }
    }
    fn are_same(old: &[&Node], new: &[&Node]) -> bool {
        old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same(old, new))
    }
    are_same(&documents(old), &documents(new))
}

fn differs_outside(old: &Node, new: &Node, live: &[&str]) -> bool {
    let mut keys = old.fields().chain(new.fields()).map(|(key, _)| key);
    keys.any(|key| !live.contains(&key) && old.field(key) != new.field(key))
}
