//! What runs on a node. No container does: each pod is a task that gets an address and, for the
//! few programs that the lab knows, depends on what they depend on.
//!
//! Pods outlive a restart of the kubelet, and nothing here outlives a boot.

mod balancer;
mod network;
mod programs;
mod report;
mod sandbox;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::Instant;

pub use network::pod_ranges;
pub use report::Report;

use super::control_plane::{Component, StaticPod};
use crate::lab::host::Json;
use crate::lab::host::kube::Api;
use crate::lab::node::Node;

pub struct Host {
    pub node: Node,
    /// The kubelet's connection, through which pods get their tokens and volumes.
    pub kubelet: watch::Sender<Option<Api>>,
    /// The kubelet's tokens, by pod.
    pub tokens: Mutex<BTreeMap<String, String>>,
    /// Wakes the kubelet.
    pub changed: Notify,
    network: Mutex<network::Network>,
    pub static_pods: Mutex<BTreeMap<Component, (StaticPod, Report)>>,
    /// The task and the status of each pod, by UID.
    running: Mutex<BTreeMap<String, (AbortHandle, Report)>>,
}

impl Host {
    pub fn new(node: Node) -> Arc<Self> {
        Arc::new(Self {
            node,
            kubelet: watch::Sender::new(None),
            tokens: Mutex::default(),
            changed: Notify::new(),
            network: Mutex::default(),
            static_pods: Mutex::default(),
            running: Mutex::default(),
        })
    }

    /// Starts the pod unless it runs, and says how it is.
    pub fn run(self: &Arc<Self>, pod: &Value) -> Report {
        let start = || {
            self.node.log(format_args!("pod {} is started", pod.name()));
            let task = tokio::spawn(sandbox::run(self.clone(), pod.clone()));
            (task.abort_handle(), Report::default())
        };
        self.running.lock().entry(pod.uid().into()).or_insert_with(start).1.clone()
    }

    pub fn stop_all_but(&self, stays: impl Fn(&str) -> bool) {
        for (_, (task, _)) in self.running.lock().extract_if(.., |uid, _| !stays(uid)) {
            task.abort();
        }
    }

    pub fn set_static(&self, pod: &StaticPod, report: &Report) {
        self.static_pods.lock().insert(pod.component, (pod.clone(), report.clone()));
        self.changed.notify_one();
    }

    pub fn remove_static(&self, component: Component) {
        self.static_pods.lock().remove(&component);
        self.changed.notify_one();
    }

    /// Changes the node's network, and lets Talos see what comes of it.
    fn change_network<T>(&self, change: impl FnOnce(&mut network::Network) -> T) -> T {
        let mut network = self.network.lock();
        let (outcome, links) = (change(&mut network), network.links());
        if self.node.read(|state| state.kubernetes.links != links) {
            self.node.update(|state| {
                state.kubernetes.links = links;
                state.choose_addresses();
            });
        }
        outcome
    }

    fn update_report(&self, pod: &Value, change: impl FnOnce(&mut Report)) {
        if let Some((_, report)) = self.running.lock().get_mut(pod.uid()) {
            let before = report.clone();
            change(report);
            if *report != before {
                self.changed.notify_one();
            }
        }
    }
}

/// The kubelet's wait before it starts a container again.
pub struct BackOff {
    next: Duration,
    started: Instant,
}

impl Default for BackOff {
    fn default() -> Self {
        Self { next: Duration::ZERO, started: Instant::now() }
    }
}

impl BackOff {
    const FIRST: Duration = Duration::from_secs(10);
    const LONGEST: Duration = Duration::from_secs(300);

    pub async fn wait(&mut self, node: &Node) {
        if self.started.elapsed() > node.env.scaled(2 * Self::LONGEST) {
            self.next = Duration::ZERO;
        }
        node.pause(self.next).await;
        let next = (2 * self.next).clamp(Self::FIRST, Self::LONGEST);
        *self = Self { next, started: Instant::now() };
    }
}
