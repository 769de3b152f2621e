//! Containers that work on a node's files: static pods from its config, and debug containers.
//!
//! A real shell runs the command. Every image has at most `sh`, `grep`, `mv` and `sync`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::lab::host::Json;
use crate::lab::host::jail::Jail;
use crate::lab::net::gateway::{self, Service};
use crate::lab::node::{Node, ServiceId, State, dns};
use crate::proto::machine::ImageNamespace;

const ETCD_IMAGE: &str = "registry.k8s.io/etcd:v3.5.26";
const DEFAULT_KUBELET_IMAGE: &str = "ghcr.io/siderolabs/kubelet:v1.34.3";
const PAUSE_IMAGE: &str = "registry.k8s.io/pause:3.10";
/// Old releases of busybox know few options, and `-T` is not among them.
const OLD_MV: &str = r#"#!/bin/sh
case $1 in -[fin] | [!-]*) exec /libexec/mv "$@" ;; esac
echo "mv: invalid option $1" >&2
exit 1
"#;
/// The kubelet asks for the static pods this often.
const POLL: Duration = Duration::from_secs(20);

pub fn images(node: &Node, namespace: ImageNamespace) -> Vec<String> {
    match namespace {
        ImageNamespace::Unknown => Vec::new(),
        ImageNamespace::System => {
            let kubelet = node.config().kubelet_image.clone().filter(|image| !image.is_empty());
            vec![ETCD_IMAGE.into(), kubelet.unwrap_or(DEFAULT_KUBELET_IMAGE.into())]
        }
        ImageNamespace::Cri => {
            [&[PAUSE_IMAGE.into()], &node.env.scenario.quirks.images[..]].concat()
        }
    }
}

pub struct Container {
    pub image: String,
    pub args: Vec<String>,
    /// Paths in the container, and what they are on the node.
    pub mounts: Vec<(String, String)>,
}

impl Container {
    pub async fn run(&self, node: &Node) -> Result<()> {
        let outcome = self.jail(node).run(self.args.clone()).await;
        let shown = outcome.as_ref().map_err(|error| format!("{error:#}"));
        node.log(format_args!("container of {} ends: {shown:?}", self.image));
        outcome
    }

    fn jail(&self, node: &Node) -> Jail {
        let mut jail = Jail {
            mount_point: node.hardware.disk.with_file_name(".container"),
            files: vec![("/proc/sys/kernel/random/boot_id", format!("{}\n", node.boot_id))],
            ..Jail::default()
        };
        if !self.image.starts_with("registry.k8s.io/") {
            jail.programs = vec![("sh", "/bin/sh"), ("grep", "/bin/grep"), ("sync", "/bin/sync")];
            if self.image.contains("busybox") {
                jail.programs.push(("mv", "/libexec/mv"));
                jail.files.push(("/bin/mv", OLD_MV.into()));
            } else if !self.image.contains("calico/node") {
                jail.programs.push(("mv", "/bin/mv"));
            }
        }
        for (inside, outside) in &self.mounts {
            if outside.contains("..") || !node.path(outside).is_dir() {
                continue;
            }
            jail.mounts.push((inside.clone(), node.path(outside)));
            let to_etcd = "/var/lib/etcd".strip_prefix(outside.trim_end_matches('/'));
            let forbidden = to_etcd.filter(|_| node.env.scenario.quirks.selinux);
            jail.hidden.extend(forbidden.map(|rest| format!("{inside}{rest}")));
        }
        jail
    }
}

/// The kubelet runs these without an API server and, on the node's own network, without a CNI.
pub async fn static_pods(node: Node) {
    let pods = |state: &State| {
        Some(state.config.value.pods.clone()).filter(|_| state.runs(ServiceId::Kubelet))
    };
    let run = async |pods: Option<Vec<Value>>| {
        node.pause(POLL).await;
        for spec in pods.iter().flatten().map(|pod| &pod["spec"]) {
            for container in
                spec["containers"].list().iter().filter(|_| spec["hostNetwork"] == true)
            {
                node.report(start(&node, spec, container).await);
            }
        }
    };
    node.follow(pods, run).await;
}

async fn start(node: &Node, pod: &Value, container: &Value) -> Result<()> {
    let text = |value: &Value| value.as_str().map(String::from);
    let image = text(&container["image"]).context("a container has no image")?;
    if !images(node, ImageNamespace::Cri).contains(&image) {
        ensure!(!node.env.scenario.quirks.air_gapped, "cannot pull {image}");
        let registry = dns::resolve(node, image.split('/').next().unwrap_or_default()).await?;
        gateway::ask(registry, Service::Discovery).await.context("cannot pull an image")?;
    }
    let mount = |mount: &Value| {
        let volume = pod["volumes"].list().iter().find(|volume| volume["name"] == mount["name"])?;
        text(&mount["mountPath"]).zip(text(&volume["hostPath"]["path"]))
    };
    let is_privileged = container["securityContext"]["privileged"] == true;
    let mounts =
        container["volumeMounts"].list().iter().filter(|_| is_privileged).filter_map(mount);
    let args =
        container["command"].list().iter().chain(container["args"].list().iter()).filter_map(text);
    Container { image, args: args.collect(), mounts: mounts.collect() }.run(node).await
}
