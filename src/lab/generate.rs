//! Writes a scenario's machine configs and talosconfig, as `talosctl gen config` and an operator's
//! patches would have.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::pki::{Key, Pair, Purpose, base64, random};
use super::scenario::{Naming, Node, Role, Scenario, Site, Source};
use super::{twin, yaml};

const CLUSTER: &str = "lab";

const COMMENTS: &[(&str, &str)] = &[
    ("type", "The role of this machine."),
    ("token", "Lets a machine join."),
    ("certSANs", "Extra names for the certificate."),
    ("interfaces", "Cabled to the top-of-rack switch."),
    ("gateway", "The router, which also serves DNS and NTP."),
    ("endpoint", "Where every node finds Kubernetes."),
];

#[derive(Debug)]
pub struct Secrets {
    talos: Pair,
    pub etcd: Pair,
    pub kubernetes: Pair,
    aggregator: Pair,
    service_account: Key,
    machine_token: String,
    cluster_token: String,
    cluster_id: String,
    cluster_secret: String,
    secretbox: String,
}

impl Secrets {
    pub fn new() -> Result<Self> {
        let token = || {
            anyhow::Ok(format!(
                "x{}.{}",
                &hex::encode(random::<3>()?)[1..],
                hex::encode(random::<8>()?)
            ))
        };
        Ok(Self {
            talos: Pair::authority("talos", Key::ed25519()?)?,
            etcd: Pair::authority("etcd", Key::ecdsa()?)?,
            kubernetes: Pair::authority("kubernetes", Key::ecdsa()?)?,
            aggregator: Pair::authority("front-proxy", Key::ecdsa()?)?,
            service_account: Key::ecdsa()?,
            machine_token: token()?,
            cluster_token: token()?,
            cluster_id: base64(random::<32>()?).replace('+', "-").replace('/', "_"),
            cluster_secret: base64(random::<32>()?),
            secretbox: base64(random::<32>()?),
        })
    }

    /// By its place in a machine config, and as it is written there.
    pub fn named(&self, name: &str) -> Result<String> {
        let authority = |place| match place {
            "machine.ca" => Some(&self.talos),
            "cluster.ca" => Some(&self.kubernetes),
            "cluster.aggregatorCA" => Some(&self.aggregator),
            "cluster.etcd.ca" => Some(&self.etcd),
            _ => None,
        };
        let half = name.rsplit_once('.').and_then(|(place, half)| Some((authority(place)?, half)));
        Ok(match (name, half) {
            (_, Some((pair, "crt"))) => base64(&pair.crt),
            (_, Some((pair, "key"))) => base64(&pair.key.0),
            ("machine.token", _) => self.machine_token.clone(),
            ("cluster.token", _) => self.cluster_token.clone(),
            ("cluster.id", _) => self.cluster_id.clone(),
            ("cluster.secret", _) => self.cluster_secret.clone(),
            ("cluster.serviceAccount.key", _) => base64(&self.service_account.0),
            ("cluster.secretboxEncryptionSecret" | "cluster.aescbcEncryptionSecret", _) => {
                self.secretbox.clone()
            }
            ("random", _) => base64(random::<32>()?),
            _ => bail!("the lab has no secret for `LAB({name})`; `LAB(random)` fits anywhere"),
        })
    }
}

pub fn talosconfig(scenario: &Scenario, secrets: &Secrets) -> Result<String> {
    let admin = secrets.talos.issue(Purpose::Client("os:admin"), Key::ed25519()?)?;
    let nodes: Vec<_> = control_plane_addresses(scenario).collect();
    let context = json!({
        "endpoints": nodes,
        "nodes": nodes,
        "ca": base64(&secrets.talos.crt),
        "crt": base64(&admin.crt),
        "key": base64(&admin.key.0),
    });
    Ok(yaml::write(&json!({"context": CLUSTER, "contexts": {CLUSTER: context}}), &[]))
}

pub fn machine_config(scenario: &Scenario, node: &Node, secrets: &Secrets) -> Result<String> {
    if let Some(file) = &node.machine_config {
        return twin::machine_config(scenario, file, secrets);
    }
    let mut main = base(scenario, node, secrets)?;
    let mut documents = Vec::new();
    let additions = &scenario.config;
    let by_role = if node.role.runs_etcd() { &additions.controlplane } else { &additions.worker };
    let given = additions.all.iter().chain(by_role).chain(&node.config).cloned().map(Value::Object);
    for addition in naming(scenario, node).into_iter().chain(network(scenario, node)).chain(given) {
        if addition.get("kind").is_some() {
            let mut document = json!({"apiVersion": "v1alpha1"});
            merge(&mut document, addition);
            documents.push(document);
        } else {
            merge(&mut main, addition);
        }
    }
    let texts: Vec<_> =
        [main].iter().chain(&documents).map(|doc| yaml::write(doc, COMMENTS)).collect();
    Ok(format!("# {} of the cluster \"{CLUSTER}\".\n{}", node.name, texts.join("---\n")))
}

fn control_plane_addresses(scenario: &Scenario) -> impl Iterator<Item = IpAddr> {
    scenario.control_planes().filter_map(|node| node.addresses.first()).map(IpNet::addr)
}

fn base(scenario: &Scenario, node: &Node, secrets: &Secrets) -> Result<Value> {
    let talos = scenario.talos;
    let kubernetes = format!("v1.{}.2", talos.minor + if talos.minor < 12 { 23 } else { 22 });
    let image = |name| json!({"image": format!("registry.k8s.io/{name}:{kubernetes}")});
    let authority = |pair: &Pair| match node.role {
        Role::Worker => Pair { key: Key::default(), ..pair.clone() }.to_config(),
        _ => pair.to_config(),
    };
    let endpoint = scenario.vip.or(control_plane_addresses(scenario).next());
    let endpoint = endpoint.context("no control plane")?;
    let mut config = json!({
        "version": "v1alpha1",
        "debug": false,
        "persist": true,
        "machine": {
            "type": format!("{:?}", node.role).to_lowercase(),
            "token": secrets.machine_token,
            "ca": authority(&secrets.talos),
            "certSANs": [],
            "kubelet": {
                "image": format!("ghcr.io/siderolabs/kubelet:{kubernetes}"),
                "defaultRuntimeSeccompProfileEnabled": true,
                "disableManifestsDirectory": true,
            },
            "network": {},
            "install": {
                "disk": "/dev/sda",
                "image": format!("ghcr.io/siderolabs/installer:{talos}"),
                "wipe": false,
            },
            "features": {
                "diskQuotaSupport": true,
                "kubePrism": {"enabled": true, "port": 7445},
                "hostDNS": {"enabled": true, "forwardKubeDNSToHost": talos.minor >= 8},
            },
        },
        "cluster": {
            "id": secrets.cluster_id,
            "secret": secrets.cluster_secret,
            "controlPlane": {"endpoint": format!("https://{}", SocketAddr::new(endpoint, 6443))},
            "clusterName": CLUSTER,
            "network": {
                "dnsDomain": "cluster.local",
                "podSubnets": ["10.244.0.0/16"],
                "serviceSubnets": ["10.96.0.0/12"],
            },
            "token": secrets.cluster_token,
            "ca": authority(&secrets.kubernetes),
            "discovery": {
                "enabled": scenario.discovery,
                "registries": {"kubernetes": {"disabled": true}, "service": {}},
            },
        },
    });
    if node.role.runs_etcd() {
        let cluster = json!({
            "secretboxEncryptionSecret": secrets.secretbox,
            "aggregatorCA": secrets.aggregator.to_config(),
            "serviceAccount": {"key": base64(&secrets.service_account.0)},
            "apiServer": image("kube-apiserver"),
            "controllerManager": image("kube-controller-manager"),
            "proxy": image("kube-proxy"),
            "scheduler": image("kube-scheduler"),
            "etcd": {"ca": secrets.etcd.to_config()},
        });
        merge(&mut config, json!({"cluster": cluster}));
    }
    if talos.minor < 12 {
        merge(&mut config, json!({"machine": {"features": {"rbac": true}}}));
        if node.role.runs_etcd() {
            merge(&mut config, json!({"cluster": {"apiServer": {"certSANs": [endpoint]}}}));
        }
    }
    Ok(config)
}

fn naming(scenario: &Scenario, node: &Node) -> Option<Value> {
    match (node.hostname, node.source) {
        (Naming::Name, Source::V1alpha1) => {
            Some(json!({"machine": {"network": {"hostname": node.name}}}))
        }
        (Naming::Name, Source::Documents) => {
            Some(json!({"kind": "HostnameConfig", "auto": "off", "hostname": node.name}))
        }
        (Naming::Stable, _) if scenario.talos.minor < 12 => {
            Some(json!({"machine": {"features": {"stableHostname": true}}}))
        }
        (Naming::Stable, _) => Some(json!({"kind": "HostnameConfig", "auto": "stable"})),
        _ => None,
    }
}

fn network(scenario: &Scenario, node: &Node) -> Vec<Value> {
    let networks =
        node.addresses.iter().filter_map(|net| scenario.network_of(net.addr(), Site::Old));
    let mut gateways: Vec<_> = networks.map(|network| network.gateway).collect();
    gateways.dedup();
    let each = |make: fn(&IpAddr) -> Value| gateways.iter().map(make).collect::<Vec<_>>();
    let vip = scenario.vip.filter(|_| node.role.runs_etcd());
    let interface = |mut interface: Value| {
        merge(&mut interface, json!({"vip": vip.map(|ip| json!({"ip": ip}))}));
        json!({"machine": {"network": {"interfaces": [interface]}}})
    };
    match node.source {
        Source::V1alpha1 => {
            let routes = each(
                |ip| json!({"network": if ip.is_ipv4() { "0.0.0.0/0" } else { "::/0" }, "gateway": ip}),
            );
            vec![
                interface(
                    json!({"interface": "eth0", "addresses": node.addresses, "routes": routes}),
                ),
                json!({"machine": {"network": {"nameservers": gateways}, "time": {"servers": gateways}}}),
            ]
        }
        Source::Documents => {
            let addresses: Vec<_> =
                node.addresses.iter().map(|net| json!({"address": net})).collect();
            let routes = each(|ip| json!({"gateway": ip}));
            let mut documents = vec![
                json!({"kind": "LinkConfig", "name": "eth0", "addresses": addresses, "routes": routes}),
                json!({"kind": "ResolverConfig", "nameservers": each(|ip| json!({"address": ip}))}),
                json!({"kind": "TimeSyncConfig", "ntp": {"servers": gateways}}),
            ];
            documents.extend(
                vip.map(|ip| json!({"kind": "Layer2VIPConfig", "name": ip, "link": "eth0"})),
            );
            documents
        }
        _ if vip.is_none() => Vec::new(),
        source => vec![interface(json!({"interface": "eth0", "dhcp": source == Source::Dhcp}))],
    }
}

fn merge(base: &mut Value, addition: Value) {
    match (base, addition) {
        (Value::Object(base), Value::Object(addition)) => {
            for (key, value) in addition {
                if value.is_null() {
                    base.shift_remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, addition) => *base = addition,
    }
}
