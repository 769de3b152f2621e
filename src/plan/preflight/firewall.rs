//! Would each ingress firewall still admit whom it admits today?

use std::net::IpAddr;

use crate::cluster::{ETCD_CLIENT_PORT, ETCD_PEER_PORT, TALOS_PORT, TRUSTD_PORT};
use crate::config::Protocol::{self, Tcp, Udp};
use crate::plan::{Finding, Request, Target};

/// Talos, trustd, etcd, the API server, the kubelet, flannel's and Cilium's VXLAN, KubeSpan.
const PORTS: [(Protocol, u16); 9] = [
    (Tcp, TALOS_PORT),
    (Tcp, TRUSTD_PORT),
    (Tcp, ETCD_CLIENT_PORT),
    (Tcp, ETCD_PEER_PORT),
    (Tcp, 6443),
    (Tcp, 10250),
    (Udp, 4789),
    (Udp, 8472),
    (Udp, 51820),
];

pub(super) fn check(request: &Request<'_>, targets: &[Target<'_>], findings: &mut Vec<Finding>) {
    for target in targets.iter().filter(|target| !target.after().firewall.is_open()) {
        // One example is enough: the same rule usually shuts out all of them.
        let mut others = targets.iter().filter(|other| other.name() != target.name());
        findings.extend(others.find_map(|other| shuts_out(target, other)));
        findings.extend(shuts_out_operator(request, target));
    }
}

fn shuts_out(target: &Target<'_>, other: &Target<'_>) -> Option<Finding> {
    let (before, after) = (&target.before().firewall, &target.after().firewall);
    let is_etcd = |port: u16| [ETCD_CLIENT_PORT, ETCD_PEER_PORT].contains(&port);
    let needs = |port: u16| {
        !is_etcd(port) || (target.node.is_control_plane() && other.node.is_control_plane())
    };
    let addresses = other.node.peers.iter().chain(&other.node.kubelet).chain([&other.node.address]);
    addresses.map(|old| (*old, other.successor(*old))).find_map(|(old, new)| {
        let lost = |(protocol, port): &(Protocol, u16)| {
            needs(*port)
                && before.allows(old, *protocol, *port)
                && !after.allows(new, *protocol, *port)
        };
        let ports: Vec<_> = PORTS.iter().filter(|port| lost(port)).map(|(_, port)| *port).collect();
        let who = other.name().to_string();
        (!ports.is_empty()).then(|| Finding::LockedOut {
            node: target.name().clone(),
            who,
            from: new,
            ports,
        })
    })
}

fn shuts_out_operator(request: &Request<'_>, target: &Target<'_>) -> Option<Finding> {
    let (node, own) = (target.name().clone(), &request.inventory.operator);
    let now = *own.get(&target.node.address)?;
    if !target.before().firewall.allows(now, Tcp, TALOS_PORT) {
        // It is being admitted, so there is NAT or a tunnel in between.
        return (target.before().firewall != target.after().firewall)
            .then_some(Finding::OperatorUnknown { node });
    }
    let from: IpAddr = match request.options.carry {
        true => request.mapping.address(now).map_or(now, |moved| moved.to),
        false => *own.get(&target.to())?,
    };
    let is_admitted = target.after().firewall.allows(from, Tcp, TALOS_PORT);
    (!is_admitted).then(|| Finding::LockedOut {
        node,
        who: "this computer".into(),
        from,
        ports: vec![TALOS_PORT],
    })
}
