//! Everything that a node knows during one boot. Controllers change it; the API reports it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;
use prost::Message;
use prost_types::Any;

use super::Affiliate;
use super::etcd::{EtcdSpec, Membership};
use super::kubernetes::KubernetesStatus;
use super::layers::Layers;
use crate::lab::config::Config;
use crate::lab::host::lowercase;
use crate::lab::host::pki::Pair;
use crate::proto::machine::service::Transition;
pub use crate::proto::machine::service_state_event::Action as ServiceState;
use crate::proto::machine::{Event, Health, ServiceStateEvent};
use crate::proto::resources::MachineStatus;
pub use crate::proto::resources::machine_status::Stage;
use crate::proto::resources::machine_status::{Readiness, Unmet};

pub struct State {
    pub config: Counted<Arc<Config>>,
    /// What the next boot will use, if anything was saved during this one.
    pub persistent: Counted<Option<Arc<Config>>>,
    pub stage: Stage,
    pub services: BTreeMap<ServiceId, Service>,
    pub events: Vec<Event>,

    pub network: Layers,
    /// How often DHCP has changed the lease since boot.
    pub renewals: u64,
    /// Every address held since boot.
    pub accumulated: BTreeSet<IpNet>,
    pub vips: BTreeSet<IpAddr>,
    pub time_synced: bool,
    pub node_ips: Vec<IpAddr>,

    pub api_tls: Option<Arc<rustls::ServerConfig>>,
    pub etcd_spec: Option<EtcdSpec>,
    /// The command line of the etcd service, whatever the spec has become since.
    pub etcd_flags: Vec<String>,
    pub etcd_process: Option<u32>,
    /// Talos's own daemon has stopped, and only the API's proxy is left.
    pub is_halted: bool,
    pub etcd_admin: Counted<Option<Pair>>,
    /// The member is known only while the local etcd is healthy.
    pub member: Option<Membership>,

    pub endpoint: Option<IpAddr>,
    pub api_servers: Vec<IpAddr>,
    pub discovered: Vec<Affiliate>,
    pub kubernetes: KubernetesStatus,
}

/// A value that counts how often it was set, even to the same thing.
#[derive(Default)]
pub struct Counted<T> {
    pub value: T,
    pub updates: u64,
}

impl<T> Counted<T> {
    pub fn set(&mut self, value: T) {
        *self = Self { value, updates: self.updates + 1 };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ServiceId {
    Apid,
    Cri,
    Etcd,
    Kubelet,
    Machined,
    Trustd,
}

impl ServiceId {
    pub fn name(self) -> String {
        lowercase(self)
    }
}

pub struct Service {
    pub state: ServiceState,
    pub health: Health,
    pub history: Vec<Transition>,
}

impl State {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config: Counted { value: config, updates: 0 },
            persistent: Counted::default(),
            stage: Stage::Booting,
            services: BTreeMap::new(),
            events: Vec::new(),
            network: Layers::default(),
            renewals: 0,
            accumulated: BTreeSet::new(),
            vips: BTreeSet::new(),
            time_synced: false,
            node_ips: Vec::new(),
            api_tls: None,
            etcd_spec: None,
            etcd_flags: Vec::new(),
            etcd_process: None,
            is_halted: false,
            etcd_admin: Counted::default(),
            member: None,
            endpoint: None,
            api_servers: Vec::new(),
            discovered: Vec::new(),
            kubernetes: KubernetesStatus::default(),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.value.clone()
    }

    pub fn hostname(&self) -> String {
        self.network.hostname().map_or("(none)", |(name, _)| name).into()
    }

    /// The node's addresses and the CNI's, in order.
    pub fn held(&self) -> Vec<IpNet> {
        let mut held = self.network.held();
        held.extend(self.kubernetes.links.iter().flat_map(|link| &link.addresses));
        held.sort_by_key(|net| (net.addr(), net.prefix_len()));
        held
    }

    /// Talos hides such an address from etcd, the kubelet, discovery and certificates.
    pub fn hides(&self, address: IpAddr) -> bool {
        let cluster = &self.config.value.cluster;
        let ranges = [&cluster.pod_subnets, &cluster.service_subnets, &self.kubernetes.pod_ranges];
        ranges.into_iter().flatten().any(|range| range.contains(&address))
    }

    /// Addresses that Kubernetes's ranges do not hide, in order.
    pub fn candidates(&self) -> Vec<IpAddr> {
        let mut held: Vec<_> = self.held().iter().map(IpNet::addr).collect();
        held.retain(|address| !self.hides(*address));
        held.dedup();
        held
    }

    /// What the node's certificates name: itself, and every address since boot.
    pub fn own_names(&self) -> Vec<String> {
        let full = self.network.hostnames.last().map(|spec| spec.value.clone());
        let mut names: Vec<_> = full.into_iter().chain([self.hostname()]).collect();
        let addresses = self.accumulated.iter().map(IpNet::addr).filter(|ip| !self.hides(*ip));
        names.extend(addresses.map(|address| address.to_string()));
        names.dedup();
        names
    }

    /// Where the node looks for etcd and for trustd.
    pub fn endpoints(&self) -> BTreeSet<IpAddr> {
        let known = self.endpoint.iter().chain(&self.api_servers).copied();
        known.chain(self.discovered_control_planes()).collect()
    }

    pub fn discovered_control_planes(&self) -> Vec<IpAddr> {
        let control_planes = self.discovered.iter().filter(|member| member.role.runs_etcd());
        control_planes.flat_map(|member| member.addresses.clone()).collect()
    }

    /// Takes note of what is now in the kernel.
    pub fn adopt_network(&mut self, network: Layers) {
        self.network = network;
        self.choose_addresses();
    }

    /// Chooses the addresses of etcd and of the kubelet. Where a filter matches nothing, the last
    /// choice stays.
    pub fn choose_addresses(&mut self) {
        self.accumulated.extend(self.held());
        let config = self.config();
        let mut candidates = self.candidates();
        candidates.retain(|address| config.links.vips.iter().all(|(_, vip)| vip != address));
        if let Some(spec) = EtcdSpec::choose(&config, self.hostname(), &candidates) {
            self.etcd_spec = Some(spec);
        }
        let valid = if config.node_subnets.is_empty() {
            let ranges = &config.cluster.service_subnets;
            let serves =
                |ip: &IpAddr| ranges.iter().any(|net| net.addr().is_ipv4() == ip.is_ipv4());
            candidates.into_iter().filter(serves).collect()
        } else {
            config.node_subnets.select(&candidates)
        };
        if !valid.is_empty() {
            let first = |v4| valid.iter().copied().find(|ip| ip.is_ipv4() == v4);
            self.node_ips = first(true).into_iter().chain(first(false)).collect();
        }
    }

    pub fn runs(&self, id: ServiceId) -> bool {
        self.services.get(&id).is_some_and(|service| service.state == ServiceState::Running)
    }

    pub fn is_going_down(&self) -> bool {
        !matches!(self.stage, Stage::Booting | Stage::Running)
    }

    pub fn set_service(&mut self, id: ServiceId, state: ServiceState, message: &str) {
        let health = Health { unknown: true, ..Health::default() };
        let service =
            self.services.entry(id).or_insert(Service { state, health, history: Vec::new() });
        service.state = state;
        let (at, message) = (Some(SystemTime::now().into()), message.to_owned());
        let health = Some(service.health.clone());
        service.history.push(Transition {
            message: message.clone(),
            state: format!("{state:?}"),
            at,
        });
        let event = ServiceStateEvent { service: id.name(), action: state.into(), message, health };
        self.emit("ServiceStateEvent", &event, "");
    }

    pub fn set_health(&mut self, id: ServiceId, health: Result<(), String>) {
        let Some(service) = self.services.get_mut(&id) else { return };
        let healthy = health.is_ok();
        let has_changed = service.health.unknown || service.health.healthy != healthy;
        let changed =
            if has_changed { Some(SystemTime::now().into()) } else { service.health.changed };
        service.health =
            Health { unknown: false, healthy, message: health.err().unwrap_or_default(), changed };
        if has_changed && service.state == ServiceState::Running {
            let message = if healthy { "Health check successful" } else { "Health check failed" };
            self.set_service(id, ServiceState::Running, message);
        }
    }

    /// For services that have nothing to check.
    pub fn set_running(&mut self, id: ServiceId) {
        self.set_service(id, ServiceState::Running, "Service started");
        self.set_health(id, Ok(()));
    }

    pub fn status(&self) -> MachineStatus {
        let is_healthy = |id, service: &Service| self.runs(id) && service.health.healthy;
        let unhealthy = self.services.iter().filter(|(id, service)| !is_healthy(**id, service));
        let unhealthy = Vec::from_iter(unhealthy.map(|(id, _)| id.name())).join(", ");
        let mut unmet = Vec::new();
        if !self.time_synced {
            unmet.push(Unmet { name: "time".into(), reason: "time is not in sync".into() });
        }
        if !unhealthy.is_empty() {
            let reason = format!("service(s) not healthy: {unhealthy}");
            unmet.push(Unmet { name: "services".into(), reason });
        }
        MachineStatus {
            stage: self.stage.into(),
            readiness: Some(Readiness { ready: unmet.is_empty(), unmet }),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.status().readiness.is_some_and(|readiness| readiness.ready)
    }

    pub fn emit(&mut self, name: &str, payload: &impl Message, actor: &str) {
        let data = Any {
            type_url: format!("talos/runtime/machine.{name}"),
            value: payload.encode_to_vec(),
        };
        let id = format!("{:020}", self.events.len());
        self.events.push(Event { metadata: None, data: Some(data), id, actor_id: actor.into() });
    }
}
