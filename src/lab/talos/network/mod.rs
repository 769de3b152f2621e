//! Makes the node's namespace agree with its config: addresses, routes and firewall.

pub mod layers;
pub mod time;
pub mod vip;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

use layers::{Layers, OnLink, Spec};

use super::config::Firewall;
use super::{Node, State};
use crate::lab::net::gateway::{self, INTERNET, Service};
use crate::lab::net::{Device, Stack};
use crate::lab::tools;

pub async fn control(node: Node, stack: Stack) {
    let inputs = |state: &State| (state.config.updates, state.vips.clone());
    let mut enforced = Firewall::default();
    loop {
        let (seen, config, old) =
            node.read(|state| (inputs(state), state.config(), state.network.clone()));
        if config.firewall != enforced {
            node.report(enforce(&config.firewall).await);
            enforced = config.firewall.clone();
        }
        let new = Layers::resolve(&config, &node.provided, &seen.1, old.default_address);
        reconcile(&node, &stack, &old, &new).await;
        if new.held() != old.held() {
            node.log(format_args!("addresses: {:?}", new.held()));
        }
        node.update(|state| state.adopt_network(new));
        node.until(|state| inputs(state) != seen).await;
    }
}

/// Adds everything again after removing: Linux drops secondary addresses and routes along with the
/// address that they depend on.
async fn reconcile(node: &Node, stack: &Stack, old: &Layers, new: &Layers) {
    let (addresses, routes) = (present(&new.addresses), present(&new.routes));
    for (device, route) in present(&old.routes).into_iter().filter(|route| !routes.contains(route))
    {
        node.report(stack.remove_route(device, route).await);
    }
    let before: BTreeSet<_> = present(&old.addresses).into_iter().collect();
    for &(device, net) in before.iter().filter(|address| !addresses.contains(address)) {
        node.report(stack.remove_address(device, net).await);
    }
    for (device, net) in addresses {
        node.report(stack.add_address(device, net).await);
        let is_new_vip =
            !before.contains(&(device, net)) && node.read(|state| state.vips.contains(&net.addr()));
        if let (true, IpAddr::V4(vip)) = (is_new_vip, net.addr()) {
            node.report(Stack::announce(vip));
        }
    }
    for (device, route) in routes {
        node.report(stack.add_route(device, route).await);
    }
}

fn present<T: Copy>(specs: &[Spec<OnLink<T>>]) -> Vec<(Device, T)> {
    specs.iter().filter_map(|spec| Some((spec.value.device?, spec.value.item))).collect()
}

async fn enforce(firewall: &Firewall) -> Result<()> {
    let mut nft = tools::command(&tools::nft()?);
    let mut nft = nft.args(["-f", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    nft.stdin.take().context("no pipe to nft")?.write_all(firewall.ruleset().as_bytes()).await?;
    let output = nft.wait_with_output().await?;
    ensure!(output.status.success(), "nft: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// An address, a hosts entry or the node's own name; any other name is somewhere on the internet,
/// provided that a resolver answers.
pub async fn resolve(node: &Node, host: &str) -> Result<IpAddr> {
    let (known, resolvers) = node.read(|state| {
        let is_own = state.network.hostname().is_some_and(|(name, _)| name == host);
        let own = state.network.default_address.filter(|_| is_own).map(|net| net.addr());
        (state.config.value.names.hosts.get(host).copied().or(own), state.network.name_servers())
    });
    if let Some(address) = host.parse().ok().or(known) {
        return Ok(address);
    }
    for resolver in resolvers {
        if gateway::ask(resolver, Service::Dns).await.is_ok() {
            return Ok(INTERNET);
        }
    }
    anyhow::bail!("lookup {host} on 127.0.0.53:53: server misbehaving")
}
