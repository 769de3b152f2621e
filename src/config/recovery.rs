//! The edit that only a rescue or a restore makes.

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
}
