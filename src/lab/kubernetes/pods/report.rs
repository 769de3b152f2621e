//! How a pod is, and the status that says so.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::lab::host::Json;
use crate::lab::kubernetes::now;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Empty on the host's network.
    pub addresses: Vec<IpAddr>,
    /// What it was started with, for annotations under `lab.reip/`.
    pub notes: BTreeMap<&'static str, String>,
    containers: Containers,
    starts: u32,
}

/// All containers of a pod are in the same state.
#[derive(Clone, Debug, PartialEq)]
enum Containers {
    Creating(Option<String>),
    Running { since: String, is_ready: bool },
    Crashed(String),
}

impl Default for Containers {
    fn default() -> Self {
        Self::Creating(None)
    }
}

impl Report {
    pub fn wait_for(&mut self, why: String) {
        self.containers = Containers::Creating(Some(why));
    }

    pub fn run(&mut self, is_ready: bool) {
        self.containers = Containers::Running { since: now(), is_ready };
        self.starts += 1;
    }

    pub fn set_ready(&mut self, ready: bool) {
        if let Containers::Running { is_ready, .. } = &mut self.containers {
            *is_ready = ready;
        }
    }

    pub fn crash(&mut self, why: String) {
        self.containers = Containers::Crashed(why);
    }

    /// Returns the patch that brings `pod` up to date, or `None` if it needs none.
    pub fn patch(&self, pod: &Value, node_ips: &[IpAddr]) -> Option<Value> {
        let waiting = |reason, why: Option<&String>| json!({"running": null, "waiting": {"reason": reason, "message": why}});
        let (phase, state, is_ready) = match &self.containers {
            Containers::Creating(why) => {
                ("Pending", waiting("ContainerCreating", why.as_ref()), false)
            }
            Containers::Crashed(why) => ("Running", waiting("CrashLoopBackOff", Some(why)), false),
            Containers::Running { since, is_ready } => {
                ("Running", json!({"running": {"startedAt": since}}), *is_ready)
            }
        };
        let own = if pod["spec"]["hostNetwork"] == true { node_ips } else { &self.addresses };
        let list = |ips: &[IpAddr]| Value::from_iter(ips.iter().map(|ip| json!({"ip": ip})));
        let notes = self.notes.iter().map(|(key, note)| (format!("lab.reip/{key}"), note.clone()));
        let mut patch = status(pod, phase, &state, is_ready, self.starts.saturating_sub(1));
        patch["metadata"]["annotations"] = notes.collect();
        for (key, ips) in [("hostIP", node_ips), ("podIP", own)] {
            patch["status"][key] = json!(ips.first());
            patch["status"][format!("{key}s")] = list(ips);
        }
        (!pod.covers(&patch)).then_some(patch)
    }

    /// What the kubelet leaves of a pod when the node shuts down. Its next start forgets the address.
    pub fn after_shutdown(pod: &Value) -> Value {
        let state =
            json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now()}});
        let mut patch = status(pod, "Succeeded", &state, false, 0);
        patch["status"]["reason"] = "Terminated".into();
        patch["status"]["podIP"] = Value::Null;
        patch["status"]["podIPs"] = Value::Null;
        patch["status"]["message"] =
            "Pod was terminated in response to imminent node shutdown.".into();
        patch
    }
}

fn status(pod: &Value, phase: &str, state: &Value, is_ready: bool, restarts: u32) -> Value {
    let containers = pod["spec"]["containers"].list().iter().map(|container| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "",
            "ready": is_ready, "restartCount": restarts, "state": state,
        })
    });
    let mut conditions = pod["status"]["conditions"].list().to_vec();
    for (kind, holds) in [("Initialized", true), ("ContainersReady", is_ready), ("Ready", is_ready)]
    {
        let wanted = json!({"type": kind, "status": if holds { "True" } else { "False" }});
        if !conditions.iter().any(|condition| condition.covers(&wanted)) {
            conditions.retain(|condition| condition["type"] != kind);
            conditions.push(
                json!({"type": kind, "status": wanted["status"], "lastTransitionTime": now()}),
            );
        }
    }
    json!({
        "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
        "status": {
            "phase": phase,
            "startTime": pod["status"]["startTime"].as_str().map_or_else(now, String::from),
            "conditions": conditions,
            "containerStatuses": Value::from_iter(containers),
        },
    })
}
