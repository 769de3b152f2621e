//! Would each ingress firewall admit whom it admits today, during the move and after it?

use std::collections::HashMap;
use std::net::IpAddr;

use rayon::prelude::*;

use crate::config::Firewall;
use crate::config::Protocol::{self, Tcp, Udp};
use crate::model::{ETCD_CLIENT_PORT, ETCD_PEER_PORT, TALOS_PORT, TRUSTD_PORT};
use crate::talos_move::plan::finding::MissingPair;
use crate::talos_move::plan::{Finding, Request, Target};
use crate::talos_move::runbook::ConfigStage;

type Port = (Protocol, u16);

/// Talos and the kubelet.
const OF_EVERY_NODE: [Port; 2] = [(Tcp, TALOS_PORT), (Tcp, 10250)];
/// Flannel's and Cilium's VXLAN, and KubeSpan. Only a rule shows which of them is in use.
const TUNNELS: [Port; 3] = [(Udp, 4789), (Udp, 8472), (Udp, 51820)];
const AMONG_CONTROL_PLANES: [Port; 2] = [(Tcp, ETCD_CLIENT_PORT), (Tcp, ETCD_PEER_PORT)];

/// One node's firewall through the move. Most nodes have the same.
#[derive(PartialEq, Eq, Hash)]
struct Stages {
    before: Firewall,
    during: Vec<Firewall>,
    after: Firewall,
    /// `None` for a worker.
    api_port: Option<u16>,
}

/// A source that is shut out.
#[derive(Clone)]
struct Loss {
    from: IpAddr,
    ports: Vec<u16>,
    pair: Option<MissingPair>,
}

pub(super) fn check(request: &Request<'_>, targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    let mut examples = HashMap::new();
    let is_guarded = |target: &&Target<'_>| {
        !target.before().firewall.is_open() || !target.after().firewall.is_open()
    };
    let guarded = targets.par_iter().filter(is_guarded).map(|target| (target, Stages::of(target)));
    for (target, stages) in guarded.collect::<Vec<_>>() {
        let operator = shuts_out_operator(request, target, &stages);
        // One example is enough, and a second in case the first is the node itself.
        let examples: &Vec<_> = examples.entry(stages).or_insert_with_key(|stages| {
            let lost =
                targets.iter().filter_map(|other| Some((other.name(), stages.shuts_out(other)?)));
            lost.take(2).collect()
        });
        let example = examples.iter().find(|(other, _)| *other != target.name());
        let peer = example.map(|(other, loss)| loss.clone().of(other.as_str(), target));
        findings.extend(peer.into_iter().chain(operator));
    }
}

impl Stages {
    fn of(target: &Target<'_>) -> Self {
        let during =
            [ConfigStage::FirewallOpen, ConfigStage::Moved].map(|stage| target.stage(stage));
        Self {
            before: target.before().firewall.clone(),
            during: during
                .iter()
                .flatten()
                .map(|config| config.settings().firewall.clone())
                .collect(),
            after: target.after().firewall.clone(),
            api_port: target.node.is_control_plane().then_some(target.after().api_port),
        }
    }

    fn shuts_out(&self, other: &Target<'_>) -> Option<Loss> {
        let mut ports = Vec::from(OF_EVERY_NODE);
        ports.extend(TUNNELS.iter().filter(|(protocol, port)| {
            self.before.has_rule_on(*protocol, *port) || self.after.has_rule_on(*protocol, *port)
        }));
        if let Some(api_port) = self.api_port {
            ports.extend([(Tcp, TRUSTD_PORT), (Tcp, api_port)]);
            ports.extend(AMONG_CONTROL_PLANES.iter().filter(|_| other.node.is_control_plane()));
        }
        let node = other.node;
        let mut addresses = node.peers.iter().chain(&node.kubelet).chain([&node.address]);
        addresses.find_map(|old| self.loss(*old, other.successor(*old), &ports))
    }

    fn loss(&self, old: IpAddr, new: IpAddr, ports: &[Port]) -> Option<Loss> {
        let lost = |firewall: &Firewall, from: IpAddr| {
            let is_lost = |&(protocol, port): &Port| {
                self.before.allows(old, protocol, port) && !firewall.allows(from, protocol, port)
            };
            let lost: Vec<_> = ports.iter().copied().filter(is_lost).collect();
            let &(protocol, port) = lost.first()?;
            let subnet = self.before.subnet_for(old, protocol, port);
            // A pair fixes only a subnet that the move has left where it was.
            let stayed = subnet.filter(|_| firewall.subnet_for(old, protocol, port) == subnet);
            let mut ports: Vec<_> = lost.iter().map(|(_, port)| *port).collect();
            ports.sort_unstable();
            Some(Loss {
                from,
                ports,
                pair: stayed.and_then(|subnet| MissingPair::along(subnet, from)),
            })
        };
        let meanwhile = |firewall| lost(firewall, old).or_else(|| lost(firewall, new));
        lost(&self.after, new).or_else(|| self.during.iter().find_map(meanwhile))
    }
}

impl Loss {
    fn of(self, who: &str, target: &Target<'_>) -> Finding {
        let Self { from, ports, pair } = self;
        Finding::LockedOut { node: target.name().clone(), who: who.into(), from, ports, pair }
    }
}

fn shuts_out_operator(
    request: &Request<'_>,
    target: &Target<'_>,
    stages: &Stages,
) -> Option<Finding> {
    let own = &request.inventory.operator;
    let now = *own.get(&target.node.address).filter(|_| !target.node.is_forwarded)?;
    if !stages.before.allows(now, Tcp, TALOS_PORT) {
        // It is being admitted, so there is NAT or a tunnel in between.
        let node = target.name().clone();
        return (stages.before != stages.after).then_some(Finding::OperatorUnknown { node });
    }
    let then = match request.options.carry {
        true => request.mapping.address(now).map_or(now, |moved| moved.to),
        false => *own.get(&target.to())?,
    };
    Some(stages.loss(now, then, &[(Tcp, TALOS_PORT)])?.of("this computer", target))
}
