//! What a scenario needs to stand for a real cluster: that cluster's ports, the servers around it,
//! and blanks for its secrets.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::lab::host::tools::Programs;

/// The folder of a scenario in which its mapping's patches lie.
pub const PATCHES: &str = "patches";

/// A network port as a config sees it. All ports of a machine lead to its one cable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nic {
    pub name: String,
    /// If this is empty, the port has the cable's MAC address.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub mac: String,
}

/// The machines that a cluster depends on and that are not its own. The routers play them all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Outside {
    /// More routers, and DNS and NTP servers. One outside a site's networks lies behind its gateways.
    pub servers: Vec<IpAddr>,
    /// What DNS says at the start. Any other name is somewhere on the internet.
    pub names: BTreeMap<String, IpAddr>,
    pub balancers: Vec<Balancer>,
}

/// Forwards one TCP port, to whichever backend answers first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Balancer {
    pub at: SocketAddr,
    pub to: Vec<SocketAddr>,
}

impl Outside {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.servers.iter().copied().chain(self.balancers.iter().map(|balancer| balancer.at.ip()))
    }
}

/// Fails unless the programs are there that a lab with Kubernetes needs.
pub fn find_kubernetes() -> Result<()> {
    Programs::find().map(drop)
}

/// What stands for the secret at a place in a machine config, until a lab fills in its own.
pub fn blank(place: &str) -> String {
    const AUTHORITIES: [&str; 4] =
        ["machine.ca", "cluster.ca", "cluster.aggregatorCA", "cluster.etcd.ca"];
    const SHARED: [&str; 7] = [
        "machine.token",
        "cluster.token",
        "cluster.id",
        "cluster.secret",
        "cluster.serviceAccount.key",
        "cluster.secretboxEncryptionSecret",
        "cluster.aescbcEncryptionSecret",
    ];
    // The documents of Talos 1.14 hold PEM as it is.
    let pem = match place.split('[').next().unwrap_or(place) {
        "KubeAPIServerCAConfig.issuingCA.cert" | "KubeAPIServerCAConfig.acceptedCAs" => {
            "cluster.ca.crt"
        }
        "KubeAPIServerCAConfig.issuingCA.key" => "cluster.ca.key",
        "KubeServiceAccountConfig.issuer.privateKey" => "cluster.serviceAccount.key",
        _ => "",
    };
    if !pem.is_empty() {
        return format!("LAB({pem}.pem)");
    }
    let holder = place.strip_suffix(".crt").or(place.strip_suffix(".key"));
    let is_known = SHARED.contains(&place) || holder.is_some_and(|it| AUTHORITIES.contains(&it));
    format!("LAB({})", if is_known { place } else { "random" })
}
