//! What flannel, the bridge plugin and kube-proxy leave in a node's kernel and in `/run`.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde_json::Value;

use crate::lab::host::{Json, commas, nth};
use crate::lab::node::CniLink;

#[derive(Debug, Default)]
pub struct Network {
    /// The ranges that the CNI's agent last wrote down for this node.
    pub subnets: Vec<IpNet>,
    /// kube-proxy's rule for the `kubernetes` Service.
    pub api_rule: Option<(IpAddr, Vec<SocketAddr>)>,
    /// The first pod sets it, and only a reboot clears it.
    bridge: Vec<IpNet>,
    has_tunnel: bool,
    attached: u32,
}

impl Network {
    pub fn start_flannel(&mut self, subnets: Vec<IpNet>) {
        (self.subnets, self.has_tunnel) = (subnets, true);
    }

    pub fn links(&self) -> Vec<CniLink> {
        let tunnel =
            self.subnets.iter().filter(|_| self.has_tunnel).map(|net| net.network().into());
        let links = [
            CniLink { name: "flannel.1", kind: "vxlan", addresses: tunnel.collect() },
            CniLink { name: "cni0", kind: "bridge", addresses: gateways(&self.bridge) },
        ];
        links.into_iter().filter(|link| !link.addresses.is_empty()).collect()
    }

    pub fn attach(&mut self) -> Result<Vec<IpAddr>> {
        ensure!(
            !self.subnets.is_empty(),
            "failed to load flannel 'subnet.env' file: open /run/flannel/subnet.env: no such file or directory"
        );
        if self.bridge.is_empty() {
            self.bridge = self.subnets.clone();
        }
        ensure!(
            self.bridge == self.subnets,
            "failed to set bridge addr: \"cni0\" already has an IP address different from {}",
            commas(gateways(&self.subnets))
        );
        self.attached += 1;
        let next = |net: &IpNet| {
            let size = 1_u32 << (net.max_prefix_len() - net.prefix_len()).clamp(2, 16);
            nth(*net, 2 + (self.attached - 1) % (size - 3))
        };
        Ok(self.bridge.iter().map(next).collect())
    }
}

fn gateways(subnets: &[IpNet]) -> Vec<IpNet> {
    subnets.iter().filter_map(|net| IpNet::new(nth(*net, 1), net.prefix_len()).ok()).collect()
}

pub fn pod_ranges(node: &Value) -> Vec<IpNet> {
    node["spec"]["podCIDRs"].list().iter().filter_map(|range| range.text().parse().ok()).collect()
}
