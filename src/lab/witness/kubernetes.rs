//! What Kubernetes holds, asked from inside a control plane so that no address or firewall hides it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::Result;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lab::config::Config;
use crate::lab::host::Json;
use crate::lab::host::kube::Api;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KubernetesAudit {
    /// The ranges come from the config of the control plane that was asked.
    pub pod_ranges: Vec<IpNet>,
    pub service_ranges: Vec<IpNet>,
    pub nodes: BTreeMap<String, KubeNode>,
    /// The pods that run or are meant to run, by namespace and name.
    pub pods: BTreeMap<String, Pod>,
    pub services: BTreeMap<String, Vec<IpAddr>>,
    /// What is behind the `kubernetes` Service.
    pub api_servers: BTreeSet<IpAddr>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KubeNode {
    pub is_ready: bool,
    pub is_cordoned: bool,
    pub addresses: Vec<IpAddr>,
    pub pod_ranges: Vec<IpNet>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pod {
    pub node: String,
    pub is_ready: bool,
    /// Empty on the host's network.
    pub addresses: Vec<IpAddr>,
    /// The DNS servers that the pod started with.
    pub resolvers: Vec<IpAddr>,
}

impl KubernetesAudit {
    pub(in crate::lab) async fn take(api: &Api, config: &Config) -> Result<Self> {
        let (nodes, pods, services, endpoints) = tokio::try_join!(
            api.list("/api/v1/nodes"),
            api.list("/api/v1/pods"),
            api.list("/api/v1/services"),
            api.get("/api/v1/namespaces/default/endpoints/kubernetes"),
        )?;
        let has_ended =
            |pod: &Value| ["Succeeded", "Failed"].contains(&pod["status"]["phase"].text());
        let pods = pods.iter().filter(|pod| !has_ended(pod));
        let cluster_ips = |it: &Value| (path(it), parsed(it["spec"]["clusterIPs"].list()));
        let behind = endpoints["subsets"][0]["addresses"].list();
        Ok(Self {
            pod_ranges: config.cluster.pod_subnets.clone(),
            service_ranges: config.cluster.service_subnets.clone(),
            nodes: nodes.iter().map(|it| (it.name().into(), KubeNode::read(it))).collect(),
            pods: pods.map(|pod| (path(pod), Pod::read(pod))).collect(),
            services: services.iter().map(cluster_ips).collect(),
            api_servers: parsed(behind.iter().map(|it| &it["ip"])),
        })
    }
}

impl KubeNode {
    fn read(node: &Value) -> Self {
        let internal =
            node["status"]["addresses"].list().iter().filter(|it| it["type"] == "InternalIP");
        Self {
            is_ready: is_ready(node),
            is_cordoned: node["spec"]["unschedulable"] == true,
            addresses: parsed(internal.map(|it| &it["address"])),
            pod_ranges: parsed(node["spec"]["podCIDRs"].list()),
        }
    }
}

impl Pod {
    fn read(pod: &Value) -> Self {
        let own =
            pod["status"]["podIPs"].list().iter().filter(|_| pod["spec"]["hostNetwork"] != true);
        let resolvers = pod["metadata"]["annotations"]["lab.reip/resolvers"].text().split(',');
        Self {
            node: pod["spec"]["nodeName"].text().into(),
            is_ready: is_ready(pod),
            addresses: parsed(own.map(|it| &it["ip"])),
            resolvers: resolvers.filter_map(|server| server.parse().ok()).collect(),
        }
    }
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].list().iter();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

fn path(object: &Value) -> String {
    format!("{}/{}", object.namespace(), object.name())
}

fn parsed<'a, T: FromStr, C: FromIterator<T>>(texts: impl IntoIterator<Item = &'a Value>) -> C {
    texts.into_iter().filter_map(|text| text.text().parse().ok()).collect()
}
