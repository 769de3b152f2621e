//! Changes that reip makes to a config for a short while, and takes back.
//!
//! A last line of comment says how to take the change back. If reip is killed, a later run can
//! therefore restore the original config without a state file.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{ConfigError, MachineConfig};
use crate::model::script::{Move, Proof};
use crate::model::yaml::Node;
use crate::model::{Host, Image, Temporary};

const POD: &str = "reip-set-aside";
const PROOF_POD: &str = "reip-proof";
const NOTE: &str = "\n# reip has changed this config for a moment: ";

/// The original is the first `head` and the last `tail` bytes, with `was` between them.
#[derive(Serialize, Deserialize)]
struct Undo {
    change: Temporary,
    head: usize,
    tail: usize,
    #[serde(with = "hex")]
    was: Vec<u8>,
    /// Of the changed text. If it differs, somebody else has edited the config too.
    #[serde(with = "hex")]
    sha256: Vec<u8>,
}

fn sha256(bytes: &[u8]) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().into()
}

/// Undoes the temporary change in a node's config, if it has one. Returns the config and the change.
pub fn without_temporary_change(config: Vec<u8>) -> (Vec<u8>, Option<Temporary>) {
    let undone = || {
        let (text, note) = str::from_utf8(&config).ok()?.rsplit_once(NOTE)?;
        let (text, undo) = (text.as_bytes(), serde_json::from_str::<Undo>(note).ok()?);
        let (head, tail) =
            (text.get(..undo.head)?, text.get(text.len().checked_sub(undo.tail)?..)?);
        (sha256(text) == undo.sha256).then(|| ([head, &undo.was, tail].concat(), Some(undo.change)))
    };
    undone().unwrap_or((config, None))
}

impl MachineConfig {
    fn temporarily(&self, changed: &Self, change: Temporary) -> Result<Self, ConfigError> {
        let (old, new) = (self.text().as_bytes(), changed.text().as_bytes());
        let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let ends = old[head..].iter().rev().zip(new[head..].iter().rev());
        let tail = ends.take_while(|(a, b)| a == b).count();
        let was = old[head..old.len() - tail].into();
        let undo = serde_json::json!(Undo { change, head, tail, was, sha256: sha256(new) });
        Self::parse(format!("{}{NOTE}{undo}\n", changed.text()))
    }

    pub fn forcing_new_cluster(&self) -> Result<Self, ConfigError> {
        let changed = self.edited(|yaml| {
            let flag = yaml.ensure_v1alpha1()?.at("cluster.etcd.extraArgs.force-new-cluster");
            yaml.set(&flag, &Node::string("true"))
        })?;
        self.temporarily(&changed, Temporary::ForceNewCluster)
    }

    pub fn setting_data_aside(&self, image: &Image, script: &Move) -> Result<Self, ConfigError> {
        self.running_pod(POD, image, &script.command())
    }

    pub fn proving_set_aside(&self, image: &Image, script: &Proof) -> Result<Self, ConfigError> {
        self.running_pod(PROOF_POD, image, &script.command())
    }

    /// With a privileged static pod that runs `command` once, and has `/var/lib` at `/host/var/lib`.
    /// The guard knows a pod by its name, so only this file pairs names with commands.
    fn running_pod(
        &self,
        name: &str,
        image: &Image,
        command: &[String],
    ) -> Result<Self, ConfigError> {
        let text = Node::string;
        let mount = Node::map([("name", text("lib")), ("mountPath", text("/host/var/lib"))]);
        let container = Node::map([
            ("name", text("set-aside")),
            ("image", text(image.as_str())),
            ("imagePullPolicy", text("IfNotPresent")),
            ("command", Node::strings(command)),
            ("securityContext", Node::map([("privileged", Node::boolean(true))])),
            ("volumeMounts", Node::list([mount])),
        ]);
        let folder = Node::map([("path", text("/var/lib"))]);
        let spec = Node::map([
            ("hostNetwork", Node::boolean(true)),
            ("restartPolicy", text("OnFailure")),
            ("priorityClassName", text("system-node-critical")),
            ("containers", Node::list([container])),
            ("volumes", Node::list([Node::map([("name", text("lib")), ("hostPath", folder)])])),
        ]);
        let name = Node::map([("name", text(name)), ("namespace", text("kube-system"))]);
        let pod = Node::map([
            ("apiVersion", text("v1")),
            ("kind", text("Pod")),
            ("metadata", name),
            ("spec", spec),
        ]);
        let changed = self.edited(|yaml| {
            let pods = yaml.ensure_v1alpha1()?.at("machine.pods");
            yaml.push(&pods, &pod)
        })?;
        self.temporarily(&changed, Temporary::Pod)
    }

    pub fn sets_data_aside(&self) -> bool {
        let pods = self.yaml.v1alpha1().at("machine.pods").items();
        pods.iter().any(|pod| pod.at("metadata.name").text() == Some(POD))
    }

    /// With those default gateways of `moved` that it can reach, and with its DNS servers or only
    /// this one.
    pub fn trying_network_of(
        &self,
        moved: &Self,
        resolver: Option<IpAddr>,
    ) -> Result<Self, ConfigError> {
        self.temporarily(
            &self.with_network_of(moved, resolver)?,
            Temporary::NetworkCheck { resolver },
        )
    }

    /// Likewise, with all its DNS servers, and with its time settings or else these plain NTP servers.
    pub fn trying_time_of(
        &self,
        moved: &Self,
        plain: Option<&[Host]>,
    ) -> Result<Self, ConfigError> {
        let changed = self.with_network_of(moved, None)?.with_time_of(moved, plain)?;
        self.temporarily(&changed, Temporary::NetworkCheck { resolver: None })
    }

    /// What [`Self::trying_network_of`] changes, but for good.
    pub fn with_network_of(
        &self,
        moved: &Self,
        resolver: Option<IpAddr>,
    ) -> Result<Self, ConfigError> {
        let mut changed = self.with_gateways_of(moved)?;
        let resolvers =
            if resolver.is_some() { resolver.as_slice() } else { &moved.settings.nameservers };
        if !resolvers.is_empty() {
            changed = changed.with_nameservers(resolvers)?;
        }
        Ok(changed)
    }

    pub fn trying_links_of(&self, moved: &Self) -> Result<Self, ConfigError> {
        self.temporarily(&self.with_links_of(moved)?, Temporary::Links)
    }

    pub fn default_gateways(&self) -> Vec<IpAddr> {
        let routes = self.settings.links.iter().flat_map(|link| &link.routes);
        routes
            .filter(|route| route.destination.is_none())
            .filter_map(|route| route.gateway)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &str =
        "machine: # é\r\n  type: controlplane\r\ncluster:\r\n  etcd:\r\n    extraArgs: {}";
    const FLOW: &str = r#"{"machine": {"pods": []}, "cluster": {}}"#;

    #[test]
    fn a_change_is_taken_back_byte_for_byte() {
        for text in [BLOCK, FLOW] {
            let config = MachineConfig::parse(text).unwrap();
            let forced = config.forcing_new_cluster().unwrap();
            assert!(forced.settings().etcd_flags.contains("force-new-cluster"));
            assert_eq!(
                without_temporary_change(forced.text().into()),
                (text.into(), Some(Temporary::ForceNewCluster))
            );
            let (image, boot) = ("busybox".parse().unwrap(), "1f".into());
            let proving = config.proving_set_aside(&image, &Proof::new(&boot, "now").unwrap());
            let with_pod =
                config.setting_data_aside(&image, &Move::new(&boot, "now").unwrap()).unwrap();
            assert!(with_pod.sets_data_aside() && !proving.unwrap().sets_data_aside());
            assert_eq!(
                without_temporary_change(with_pod.text().into()),
                (text.into(), Some(Temporary::Pod))
            );
        }
    }

    #[test]
    fn a_config_that_was_edited_since_is_left_as_it_is() {
        let forced = MachineConfig::parse(BLOCK).unwrap().forcing_new_cluster().unwrap();
        let edited = forced.text().replace("force-new", "farce-new").into_bytes();
        assert_eq!(without_temporary_change(edited.clone()), (edited, None));
    }
}
