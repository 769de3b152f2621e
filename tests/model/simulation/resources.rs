//! The resources of a node in the model.

use std::net::IpAddr;

use ipnet::IpNet;
use prost::Message;
use reip::proto::resources::{self as pb, Layer, machine_status::Stage};
use reip::proto::{common, cosi};
use tonic::Status;

use super::site::Site;
use super::talos::{Reply, many};
use crate::world::{Addresses, Power, name_of};

fn ip(address: IpAddr) -> common::Ip {
    let IpAddr::V4(address) = address else { unreachable!() };
    common::Ip { ip: address.octets().into() }
}

fn ips(addresses: Addresses) -> Vec<common::Ip> {
    addresses.list().into_iter().map(ip).collect()
}

fn prefix(net: &IpNet) -> common::Prefix {
    common::Prefix { ip: ip(net.addr()).ip, length: net.prefix_len().into() }
}

fn found(id: &str, version: u8, spec: impl Message) -> cosi::Found {
    let metadata =
        cosi::Metadata { id: id.into(), version: version.to_string(), ..Default::default() };
    let spec = cosi::Spec { proto: spec.encode_to_vec(), yaml: String::new() };
    cosi::Found { resource: Some(cosi::Resource { metadata: Some(metadata), spec: Some(spec) }) }
}

pub fn get(site: &Site, node: usize, kind: &str, id: &str) -> Reply {
    let machine = &site.world.machines[node];
    let resource = match kind.split('.').next().unwrap() {
        "Identities" => found(id, 1, pb::Identity { node_id: format!("id-of-{}", name_of(node)) }),
        "Infos" => found(id, 1, pb::ClusterInfo { id: "model".into(), name: "model".into() }),
        "TimeStatuses" => found(id, 1, pb::TimeStatus { synced: true, disabled: false }),
        "MachineStatuses" => {
            let stage = if machine.power == Power::Up { Stage::Running } else { Stage::Rebooting };
            found(id, 1, pb::MachineStatus { stage: stage.into(), readiness: None })
        }
        "NodeAddresses" => {
            let addresses = machine.running.source.settings().networks().map(prefix).collect();
            found(id, 1, pb::NodeAddresses { addresses })
        }
        "HostnameSpecs" => {
            let (hostname, layer) = (name_of(node).to_string(), Layer::Configuration.into());
            found(id, 1, pb::HostnameSpec { hostname, domain: String::new(), layer })
        }
        "EtcdSpecs" if !machine.spec.is_empty() => {
            found(id, 1, pb::EtcdSpec { advertised: ips(machine.spec), ..Default::default() })
        }
        "NodeIPs" => {
            let (all, settings) = (machine.addresses().list(), machine.running.source.settings());
            let chosen = settings.kubelet_subnets.select(&Vec::from_iter(all.clone()));
            let addresses = Vec::from_iter(chosen.first().or(all.first()).copied().map(ip));
            found(id, 1, pb::NodeIps { addresses })
        }
        _ => return Reply::Error(Status::not_found("no such resource")),
    };
    many([resource])
}

pub fn list(site: &Site, node: usize, namespace: &str, kind: &str) -> Reply {
    let (machine, own) = (&site.world.machines[node], &site.nodes[node]);
    let addresses = || machine.running.source.settings().networks().map(|net| Some(prefix(net)));
    let link = || "eth0".to_owned();
    match kind.split('.').next().unwrap() {
        "MachineConfigs" => {
            let text = |config: &crate::world::Config| pb::MachineConfig {
                text: config.source.text().into(),
            };
            let running =
                found("v1alpha1", 1 + u8::from(own.has_new_config), text(&machine.running));
            let saved = machine.shows_saved.then(|| found("persistent", 1, text(&machine.saved)));
            many([running].into_iter().chain(saved))
        }
        "MetaKeys" => many(own.meta.iter().map(|(key, value)| {
            found(&format!("{key:#04x}"), 1, pb::MetaKey { value: value.clone() })
        })),
        "AddressStatuses" => many(
            addresses()
                .map(|address| found("", 1, pb::AddressStatus { address, link: link(), scope: 0 })),
        ),
        "AddressSpecs" if namespace == "network-config" => many(addresses().map(|address| {
            found(
                "",
                1,
                pb::AddressSpec { address, link: link(), layer: Layer::Configuration.into() },
            )
        })),
        "Endpoints" => {
            let endpoints =
                pb::Endpoints { addresses: ips(machine.running.endpoint), hosts: Vec::new() };
            many([found("controlplane", 1, endpoints)])
        }
        _ => Reply::Messages(Vec::new()),
    }
}
