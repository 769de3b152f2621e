//! Looks names up as a node does, and fails in the words of Go's resolver.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};

use super::Node;
use crate::lab::net::gateway::{self, INTERNET, Service};

/// Talos's own caching resolver.
const HOST_DNS: &str = "127.0.0.53:53";
/// Go waits 5 s for it, and it waits 2 s for each server.
const SILENCES_IN_TIME: usize = 2;
/// What `resolv.conf` has room for.
const MOST_SERVERS: usize = 3;

/// An address, a hosts entry or the node's own name. For any other name the first resolver that
/// answers decides: nothing exists under `.invalid`, and the rest is where the scenario says or
/// somewhere on the internet.
pub async fn resolve(node: &Node, host: &str) -> Result<IpAddr> {
    let (known, resolvers) = node.read(|state| {
        let is_own = state.network.hostname().is_some_and(|(name, _)| name == host);
        let own = state.network.default_address.filter(|_| is_own).map(|net| net.addr());
        (state.config.value.names.hosts.get(host).copied().or(own), state.network.name_servers())
    });
    if let Some(address) = host.parse().ok().or(known) {
        return Ok(address);
    }
    let is_cached = node.config().names.host_dns;
    let mut failure = format!("{HOST_DNS}: server misbehaving");
    let mut silences = 0;
    for resolver in resolvers.into_iter().take(if is_cached { usize::MAX } else { MOST_SERVERS }) {
        let at = SocketAddr::new(resolver, Service::Dns as u16);
        match gateway::ask(resolver, Service::Dns).await {
            Ok(()) if !host.trim_end_matches('.').ends_with(".invalid") => {
                return Ok(node.env.names.lock().get(host).copied().unwrap_or(INTERNET));
            }
            Ok(()) if is_cached => bail!("lookup {host} on {HOST_DNS}: no such host"),
            Ok(()) => bail!("lookup {host} on {at}: no such host"),
            Err(error) if is_cached => {
                silences += usize::from(error.kind() != ErrorKind::ConnectionRefused)
            }
            Err(error) => failure = format!("{at}: {}", go_error(at, &error)),
        }
        if silences > SILENCES_IN_TIME {
            bail!("lookup {host} on {HOST_DNS}: read udp {HOST_DNS}: i/o timeout");
        }
    }
    bail!("lookup {host} on {failure}")
}

/// Says why a datagram got no answer, in the words of Go's network library.
pub fn go_error(at: SocketAddr, error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::ConnectionRefused => format!("read udp {at}: read: connection refused"),
        ErrorKind::NetworkUnreachable => format!("dial udp {at}: connect: network is unreachable"),
        _ => format!("read udp {at}: i/o timeout"),
    }
}
