//! Edits that only a rescue or a restore makes.

use super::yaml::Node;
use super::{ConfigError, MachineConfig, MachineType};
use crate::net::Url;

impl MachineConfig {
    /// Changes the cluster endpoint, and keeps the tokens that were issued under the old one valid.
    pub fn moved_to_endpoint(&self, endpoint: &Url) -> Result<Self, ConfigError> {
        let is_control_plane =
            self.settings.machine_type.is_some_and(MachineType::is_control_plane);
        match &self.settings.endpoint {
            Some(old) if old == endpoint => Ok(self.clone()),
            Some(old) if is_control_plane => self.with_endpoint(endpoint)?.with_issuer(old),
            _ => self.with_endpoint(endpoint),
        }
    }

    pub fn with_etcd_flag(&self, name: &str, value: &str) -> Result<Self, ConfigError> {
        self.edited(|yaml| {
            let flag = yaml.ensure_v1alpha1()?.at("cluster.etcd.extraArgs").key(name);
            yaml.set(&flag, &Node::string(value))
        })
    }
}
