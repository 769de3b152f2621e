//! Runs the real etcd the way Talos does.

mod client;
mod flags;
mod membership;
mod service;

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

pub use client::{anywhere, local, plain};
pub use membership::{NoMemberId, advertise, forfeit, leave, remove};
pub use service::{Start, start, stop};

use super::network::layers::Layers;
use super::{Config, Node, State};
use crate::lab::lock;
use crate::lab::world::{Machine, World};

const DATA: &str = "/var/lib/etcd";
pub const RECOVERY_SNAPSHOT: &str = "/var/lib/etcd.snapshot";
const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub id: u64,
    pub cluster: u64,
}

/// What Talos wants of etcd now. A running process keeps what it was started with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub name: String,
    pub advertised: Vec<IpAddr>,
    pub listen_peer: Vec<IpAddr>,
    pub listen_client: Vec<IpAddr>,
}

impl Spec {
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

    fn peer_urls(&self) -> Vec<String> {
        urls(&self.advertised, PEER_PORT)
    }

    /// This member's part of `initial-cluster`.
    fn as_cluster(&self) -> String {
        cluster_entries(&self.name, &self.peer_urls())
    }
}

/// The first members. A lab starts them together rather than wait for each to join.
#[derive(Clone, Debug)]
pub struct Founders(String);

impl Founders {
    pub fn among(world: &World, machines: &[Arc<Machine>]) -> Result<Self> {
        let mut members = Vec::new();
        for machine in machines {
            let Some(config) =
                lock(&machine.saved).clone().filter(|config| config.role.runs_etcd())
            else {
                continue;
            };
            let mut state = State::new(config.clone());
            state.adopt_network(Layers::resolve(
                &config,
                &machine.provided(world),
                &state.vips,
                None,
            ));
            let spec = state
                .etcd_spec
                .with_context(|| format!("{} has no address for etcd", machine.spec.name))?;
            members.push(spec.as_cluster());
        }
        Ok(Self(members.join(",")))
    }
}

/// All that Talos looks at to tell a member from a newcomer.
pub fn has_data(node: &Node) -> bool {
    fs::read_dir(node.path(DATA)).is_ok_and(|mut entries| entries.next().is_some())
}

pub fn remove_folder(path: &Path) -> io::Result<()> {
    fs::remove_dir_all(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn urls(addresses: &[IpAddr], port: u16) -> Vec<String> {
    addresses.iter().map(|address| format!("https://{}", SocketAddr::new(*address, port))).collect()
}

fn cluster_entries(name: &str, peer_urls: &[String]) -> String {
    peer_urls.iter().map(|url| format!("{name}={url}")).collect::<Vec<_>>().join(",")
}
