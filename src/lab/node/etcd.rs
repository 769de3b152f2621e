//! What a node knows of its etcd member, and which addresses Talos chooses for it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::lab::config::Config;
use crate::lab::host::commas;

pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub id: u64,
    pub cluster: u64,
}

/// What Talos wants of etcd now. A running process keeps what it was started with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdSpec {
    pub name: String,
    pub advertised: Vec<IpAddr>,
    pub listen_peer: Vec<IpAddr>,
    pub listen_client: Vec<IpAddr>,
}

impl EtcdSpec {
    pub fn choose(config: &Config, name: String, candidates: &[IpAddr]) -> Option<Self> {
        let etcd = &config.etcd;
        let advertised = if etcd.advertised.is_empty() {
            candidates.iter().take(1).copied().collect()
        } else {
            etcd.advertised.select(candidates)
        };
        let (listen_peer, listen_client) = if etcd.listen.is_empty() {
            (vec![Ipv4Addr::UNSPECIFIED.into()], vec![Ipv4Addr::UNSPECIFIED.into()])
        } else {
            let chosen = etcd.listen.select(candidates);
            (chosen.clone(), [vec![Ipv4Addr::LOCALHOST.into()], chosen].concat())
        };
        let usable = config.role.runs_etcd() && !advertised.is_empty() && !listen_peer.is_empty();
        usable.then_some(Self { name, advertised, listen_peer, listen_client })
    }

    pub fn peer_urls(&self) -> Vec<String> {
        urls(&self.advertised, PEER_PORT)
    }

    /// This member's part of `initial-cluster`.
    pub fn as_cluster(&self) -> String {
        cluster_entries(&self.name, &self.peer_urls())
    }
}

pub fn urls(addresses: &[IpAddr], port: u16) -> Vec<String> {
    addresses.iter().map(|address| format!("https://{}", SocketAddr::new(*address, port))).collect()
}

pub fn cluster_entries(name: &str, peer_urls: &[String]) -> String {
    commas(peer_urls.iter().map(|url| format!("{name}={url}")))
}
