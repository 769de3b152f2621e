//! One pod's life: what it is given when it starts, and keeps.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::network::{Network, pod_ranges};
use super::{BackOff, Host, programs};
use crate::lab::host::kube::{Api, Credential};
use crate::lab::host::{Json, commas, nth};
use crate::lab::kubernetes::access::Server;
use crate::lab::node::State;
use crate::lab::scenario::Version;

const RETRY: Duration = Duration::from_secs(5);
const HOST_DNS: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 116, 108));

pub async fn run(host: Arc<Host>, pod: Value) {
    let (host, pod, node) = (&host, &pod, &host.node);
    let addresses = until_created(host, pod, || attach(host, pod)).await;
    let resolvers = node.read(|state| resolvers(state, node.version(), &pod["spec"]));
    host.update_report(pod, |report| {
        report.addresses = addresses;
        report.notes.insert("resolvers", commas(resolvers));
    });
    let mut back_off = BackOff::default();
    loop {
        let container = until_created(host, pod, || Container::create(host, pod)).await;
        host.update_report(pod, |report| {
            report.notes.insert("service-host", container.service.0.clone());
            report.run(false);
        });
        let Err(error) = programs::run(&container).await else { return };
        node.log(format_args!("pod {} crashed: {}", pod.name(), error.root_cause()));
        host.update_report(pod, |report| report.crash(error.root_cause().to_string()));
        back_off.wait(node).await;
    }
}

async fn until_created<T, F: Future<Output = Result<T>>>(
    host: &Host,
    pod: &Value,
    attempt: impl Fn() -> F,
) -> T {
    loop {
        match attempt().await {
            Ok(given) => return given,
            Err(error) => {
                host.update_report(pod, |report| report.wait_for(error.root_cause().to_string()))
            }
        }
        host.node.pause(RETRY).await;
    }
}

async fn attach(host: &Host, pod: &Value) -> Result<Vec<IpAddr>> {
    if pod["spec"]["hostNetwork"] == true {
        return Ok(Vec::new());
    }
    // Any other CNI is taken to use the Node's range.
    if host.node.config().kubernetes.flannel.is_none() {
        let node = kubelet(host)?.get(&node_path(pod)).await?;
        host.network.lock().subnets = pod_ranges(&node);
    }
    host.change_network(Network::attach)
}

/// The pod's `resolv.conf`.
fn resolvers(state: &State, talos: Version, spec: &Value) -> Vec<IpAddr> {
    let config = &state.config.value;
    let in_services =
        |n| Vec::from_iter(config.cluster.service_subnets.iter().map(|range| nth(*range, n)));
    let is_of_cluster = match spec["dnsPolicy"].text() {
        "None" => {
            return serde_json::from_value(spec["dnsConfig"]["nameservers"].clone())
                .unwrap_or_default();
        }
        "ClusterFirst" => spec["hostNetwork"] != true,
        policy => policy == "ClusterFirstWithHostNet",
    };
    match (is_of_cluster, config.names.forwards_pods) {
        (true, _) if config.kubernetes.cluster_dns.is_empty() => in_services(10),
        (true, _) => config.kubernetes.cluster_dns.clone(),
        (false, true) if talos.minor < 8 => in_services(9),
        (false, true) => vec![HOST_DNS],
        (false, false) => state.network.name_servers().into_iter().take(3).collect(),
    }
}

fn kubelet(host: &Host) -> Result<Api> {
    host.kubelet.borrow().clone().context("the kubelet is cut off")
}

fn node_path(pod: &Value) -> String {
    format!("/api/v1/nodes/{}", pod["spec"]["nodeName"].text())
}

/// A pod's first container, from one start to its end.
pub struct Container<'a> {
    pub host: &'a Host,
    pub pod: &'a Value,
    /// `KUBERNETES_SERVICE_HOST` and `_PORT`.
    service: (String, u16),
    /// The data of its ConfigMaps, as it read them.
    files: serde_json::Map<String, Value>,
}

impl<'a> Container<'a> {
    async fn create(host: &'a Host, pod: &'a Value) -> Result<Self> {
        let (api, spec) = (kubelet(host)?, &pod["spec"]);
        let namespace = pod.namespace();
        let mut files = serde_json::Map::new();
        for map in spec["volumes"].list().iter().map(|volume| &volume["configMap"]) {
            if map.is_object() && map["optional"] != true {
                let path =
                    format!("/api/v1/namespaces/{namespace}/configmaps/{}", map["name"].text());
                files
                    .extend(api.get(&path).await?["data"].as_object().cloned().unwrap_or_default());
            }
        }
        let service = api.get("/api/v1/namespaces/default/services/kubernetes").await?;
        let variable = |name: &str| {
            let mut env = spec["containers"][0]["env"].list().iter();
            env.find(|variable| variable["name"] == name).map(|variable| variable["value"].text())
        };
        let address =
            variable("KUBERNETES_SERVICE_HOST").unwrap_or(service["spec"]["clusterIP"].text());
        let port = variable("KUBERNETES_SERVICE_PORT").map_or(Ok(443), str::parse)?;
        let container = Self { host, pod, service: (address.into(), port), files };
        container.token().await?;
        Ok(container)
    }

    pub fn file(&self, name: &str) -> Option<&str> {
        self.files.get(name)?.as_str()
    }

    pub fn node_path(&self) -> String {
        node_path(self.pod)
    }

    pub fn note(&self, key: &'static str, note: impl ToString) {
        self.host
            .update_report(self.pod, |report| drop(report.notes.insert(key, note.to_string())));
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.host.update_report(self.pod, |report| report.set_ready(is_ready));
    }

    /// The kubelet fetches one per pod and start of its own, and never because one was refused.
    pub async fn token(&self) -> Result<Credential> {
        let (pod, known) = (self.pod, self.host.tokens.lock().get(self.pod.uid()).cloned());
        let (namespace, account) = (pod.namespace(), &pod["spec"]["serviceAccountName"]);
        if known.is_some() || pod["spec"]["automountServiceAccountToken"] == false {
            return Ok(Credential::Token(known.unwrap_or_default()));
        }
        let path =
            format!("/api/v1/namespaces/{namespace}/serviceaccounts/{}/token", account.text());
        let bound =
            json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid()});
        let request = json!({"spec": {"boundObjectRef": bound, "expirationSeconds": 3607}});
        let token =
            kubelet(self.host)?.create(&path, &request).await?["status"]["token"].text().to_owned();
        self.host.tokens.lock().insert(pod.uid().into(), token.clone());
        Ok(Credential::Token(token))
    }

    /// Dials the address in its environment.
    /// A Service's address works only through kube-proxy's rule.
    pub async fn dial_in_cluster(&self) -> Result<Api> {
        let (node, (name, port), token) = (&self.host.node, &self.service, self.token().await?);
        let config = node.config();
        let address = name.parse::<IpAddr>().ok();
        let rule = self.host.network.lock().api_rule.clone();
        let at = match rule.filter(|(service, _)| Some(*service) == address) {
            Some((_, behind)) => fastrand::choice(behind),
            None if *port == 443 && address.is_some() => None,
            None => match address {
                Some(address) => Some(SocketAddr::new(address, *port)),
                None => Some(Server(format!("https://{name}:{port}")).locate(node).await?),
            },
        };
        let at = at.with_context(|| format!("dial tcp {name}:{port}: i/o timeout"))?;
        Api::at(at, name, &config.kubernetes.authority, &token)
    }
}
