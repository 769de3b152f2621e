//! The emulated kubelet. It reports on the node and its pods, with a real kubelet's rights.

mod mirror;
mod node;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::access::{Server, User, retry};
use super::pods::{Host, Report};
use crate::lab::host::Json;
use crate::lab::host::kube::{Api, status, unless_refused};
use crate::lab::node::{ServiceId, State};

/// How long a deleted pod takes to stop.
const STOPPING: Duration = Duration::from_secs(3);

/// Objects by UID, once a watch has listed them.
type Seen = Mutex<Option<BTreeMap<String, Value>>>;

/// Talos restarts the kubelet when any of this changes.
#[derive(Clone, Debug, PartialEq)]
struct Settings {
    name: String,
    server: Server,
    addresses: Vec<IpAddr>,
    cluster_dns: (Vec<IpAddr>, Vec<ipnet::IpNet>),
    restarts: u64,
}

/// One run of the kubelet, on one connection.
struct Kubelet<'a> {
    host: &'a Arc<Host>,
    settings: &'a Settings,
    api: Api,
}

pub async fn run(host: Arc<Host>) {
    let settings = |state: &State| {
        let config = &state.config.value;
        state.runs(ServiceId::Kubelet).then(|| Settings {
            name: state.hostname(),
            server: Server::nearest(config),
            addresses: state.node_ips.clone(),
            cluster_dns: (
                config.kubernetes.cluster_dns.clone(),
                config.cluster.service_subnets.clone(),
            ),
            restarts: state.kubernetes.kubelet_restarts,
        })
    };
    let host = &host;
    let start = |settings: Settings| async move {
        let settings = &settings;
        host.node.log(format_args!("kubelet starts on {:?}", settings.addresses));
        host.tokens.lock().clear();
        let has_registered = AtomicBool::new(false);
        let way = (settings.server.clone(), User::Kubelet(settings.name.clone()));
        let serve = |api| Kubelet { host, settings, api }.serve(&has_registered);
        retry(&host.node, "kubelet", way, serve).await;
    };
    host.node.follow_some(settings, start).await;
}

impl Kubelet<'_> {
    /// It registers once per start, so a deleted Node stays away until the next.
    async fn serve(self, has_registered: &AtomicBool) -> Result<()> {
        if !has_registered.load(Ordering::SeqCst) {
            self.register().await?;
            has_registered.store(true, Ordering::SeqCst);
        }
        let (api, host, name) = (&self.api, self.host, &self.settings.name);
        host.kubelet.send_replace(Some(api.clone()));
        let (nodes, pods) = (Seen::default(), Seen::default());
        let note = |seen: &Seen, objects: &BTreeMap<String, Value>| {
            *seen.lock() = Some(objects.clone());
            host.changed.notify_one();
        };
        let sync = async {
            loop {
                let is_going_down = host.node.read(State::is_going_down);
                tokio::select! {
                    () = host.changed.notified() => {}
                    () = host.node.until(|state| state.is_going_down() != is_going_down) => {}
                }
                let (nodes, pods) = (nodes.lock().clone(), pods.lock().clone());
                if let (Some(nodes), Some(pods)) = (nodes, pods) {
                    self.sync(nodes.values().next(), &pods).await?;
                }
            }
        };
        let own_node = format!("/api/v1/nodes?fieldSelector=metadata.name%3D{name}");
        let own_pods = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}");
        tokio::select! {
            failure = api.watch(&own_node, |objects| note(&nodes, objects)) => failure,
            failure = api.watch(&own_pods, |objects| note(&pods, objects)) => failure,
            failure = self.renew_lease() => failure,
            failure = sync => failure,
        }
    }

    async fn sync(&self, node: Option<&Value>, pods: &BTreeMap<String, Value>) -> Result<()> {
        let is_going_down = self.host.node.read(State::is_going_down);
        let is_live = |pod: &Value| {
            !pod.is_deleting() && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
        };
        self.host.stop_all_but(|uid| pods.get(uid).is_some_and(is_live) && !is_going_down);
        if let Some(node) = node {
            self.report_node(node, is_going_down).await?;
        }
        let (mirrors, others): (Vec<_>, Vec<_>) =
            pods.values().partition(|pod| mirror::is_one(pod));
        let ends = |pod: &&&Value| pod.is_deleting() || (is_live(pod) && is_going_down);
        let log = |what| {
            others
                .iter()
                .filter(ends)
                .for_each(|pod| self.host.node.log(format_args!("pod {} {what}", pod.name())))
        };
        log("is told to stop");
        if others.iter().any(|pod| pod.is_deleting()) {
            self.host.node.pause(STOPPING).await;
        }
        log("has stopped");
        for &pod in &others {
            if pod.is_deleting() {
                self.remove(pod).await?;
            } else if is_live(pod) && is_going_down {
                self.patch_status(pod, &Report::after_shutdown(pod)).await?;
            } else if is_live(pod) {
                self.report_pod(pod, &self.host.run(pod)).await?;
            }
        }
        if is_going_down && !others.into_iter().any(is_live) {
            self.host.node.update(|state| state.kubernetes.has_ended_pods = true);
        }
        self.sync_mirrors(node, &mirrors).await
    }

    async fn report_pod(&self, pod: &Value, report: &Report) -> Result<()> {
        match report.patch(pod, &self.settings.addresses) {
            Some(patch) => self.patch_status(pod, &patch).await,
            None => Ok(()),
        }
    }

    async fn patch_status(&self, pod: &Value, patch: &Value) -> Result<()> {
        self.ignore_refusal(self.api.patch(&format!("{}/status", path(pod)), patch).await)
    }

    async fn remove(&self, pod: &Value) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
        self.ignore_refusal(self.api.delete_with(&path(pod), &options).await)
    }

    /// A refusal is logged, unless it comes from a lost race. Neither needs a new connection.
    fn ignore_refusal(&self, outcome: Result<Value>) -> Result<()> {
        if let Err(error) = &outcome
            && matches!(status(error), Some(400 | 403 | 422))
        {
            self.host.node.log(format_args!("kubelet: {}", error.root_cause()));
        }
        unless_refused(outcome)
    }
}

fn path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name())
}
