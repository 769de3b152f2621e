//! The settings that only a recovery or a check of the new network reads or changes.

use std::net::{IpAddr, Ipv4Addr};

use super::settings::Setting;
use super::{ConfigError, MachineConfig};
use crate::model::{Image, Url};

/// Reserved for documentation, so no node has it and etcd finds nothing to advertise.
const NOWHERE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 255));

impl MachineConfig {
    pub fn with_etcd_stopped(&self) -> Result<Self, ConfigError> {
        self.as_control_plane()?.with_etcd_advertising(&[NOWHERE], &[])
    }

    pub fn keeps_etcd_stopped(&self) -> bool {
        self.settings.etcd_advertised.entry_for(NOWHERE) == Some(NOWHERE.into())
    }

    /// Whether etcd and the kubelet wait for ever for an NTP server.
    pub fn waits_for_time(&self) -> bool {
        let (old, new) =
            (self.yaml.v1alpha1().at("machine.time"), self.yaml.root("TimeSyncConfig"));
        let is_off = old.at("disabled").is_true() || new.at("enabled").text() == Some("false");
        !is_off && [old, new].iter().all(|time| !time.at("bootTimeout").is_set())
    }

    /// `None` where Talos takes its default.
    pub fn kubelet_image(&self) -> Option<Image> {
        Setting::KUBELET_IMAGE.read(&self.yaml).text()?.parse().ok()
    }

    /// The certificate of the Kubernetes CA, in base64.
    pub fn kubernetes_ca(&self) -> Option<&str> {
        self.yaml.v1alpha1().at("cluster.ca.crt").text()
    }

    /// The address in the issuer of tokens, which stays at the first endpoint when that changes.
    pub fn issuer_address(&self) -> Option<std::net::IpAddr> {
        let flag = self.settings.token_flags.get("service-account-issuer");
        flag?.parse::<Url>().ok()?.host().address()
    }

    /// Changes the cluster endpoint, and keeps the tokens that were issued under the old one valid.
    pub fn moved_to_endpoint(&self, endpoint: &Url) -> Result<Self, ConfigError> {
        match &self.settings.endpoint {
            Some(old) if old == endpoint => Ok(self.clone()),
            Some(old) if self.settings.is_control_plane() => {
                self.with_endpoint(endpoint)?.with_issuer(old)
            }
            _ => self.with_endpoint(endpoint),
        }
    }
}
