//! etcd's command line. It is fixed when the service starts, and reused after every crash.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::DATA;
use crate::lab::node::Node;
use crate::lab::node::etcd::{CLIENT_PORT, EtcdSpec, PEER_PORT, urls};
use crate::lab::talos::certificates::ETCD_SECRETS;

/// What etcd is told about the others.
#[derive(Debug)]
pub enum Cluster {
    /// etcd is told nothing. If its folder holds no usable log, it starts a cluster of its own.
    Stored,
    New(String),
    Existing(String),
}

pub fn flags(node: &Node, spec: &EtcdSpec, cluster: Cluster) -> Result<Vec<String>> {
    let path = |path: &str| node.path(path).display().to_string();
    let secret = |name| path(&format!("{ETCD_SECRETS}/{name}"));
    let fixed = BTreeMap::from([
        ("name", spec.name.clone()),
        ("data-dir", path(DATA)),
        ("listen-peer-urls", urls(&spec.listen_peer, PEER_PORT).join(",")),
        ("listen-client-urls", urls(&spec.listen_client, CLIENT_PORT).join(",")),
        ("auto-tls", "false".into()),
        ("client-cert-auth", "true".into()),
        ("cert-file", secret("server.crt")),
        ("key-file", secret("key")),
        ("trusted-ca-file", secret("ca.crt")),
        ("peer-auto-tls", "false".into()),
        ("peer-client-cert-auth", "true".into()),
        ("peer-cert-file", secret("peer.crt")),
        ("peer-key-file", secret("key")),
        ("peer-trusted-ca-file", secret("ca.crt")),
        ("experimental-initial-corrupt-check", "true".into()),
        ("experimental-watch-progress-notify-interval", "5s".into()),
        ("experimental-compact-hash-check-enabled", "true".into()),
    ]);
    let mut flags = BTreeMap::from([
        ("advertise-client-urls", urls(&spec.advertised, CLIENT_PORT).join(",")),
        ("initial-advertise-peer-urls", spec.peer_urls().join(",")),
    ]);
    let state = if matches!(cluster, Cluster::New(_)) { "new" } else { "existing" };
    if let Cluster::New(members) | Cluster::Existing(members) = cluster {
        flags.extend([("initial-cluster", members), ("initial-cluster-state", state.into())]);
    }
    let config = node.config();
    for (flag, value) in &config.etcd.extra_args {
        ensure!(!fixed.contains_key(flag.as_str()), "extra arg {flag:?} is not allowed");
        flags.insert(flag, value.clone());
    }
    Ok(fixed.iter().chain(&flags).map(|(flag, value)| format!("--{flag}={value}")).collect())
}
