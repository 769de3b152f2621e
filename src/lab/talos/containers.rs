//! Containers that work on a node's files: static pods from its config, and debug containers.
//!
//! No program is ever started for one, since a twin has the pods of a real config. The lab reads the
//! command, and knows a few words of the shell.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::lab::host::Json;
use crate::lab::net::gateway::{self, Service};
use crate::lab::node::{Node, ServiceId, State, dns};
use crate::proto::machine::ImageNamespace;

const ETCD_IMAGE: &str = "registry.k8s.io/etcd:v3.5.26";
const KUBELET_IMAGE: &str = "ghcr.io/siderolabs/kubelet:v1.34.3";
const PAUSE_IMAGE: &str = "registry.k8s.io/pause:3.10";
/// The kubelet asks for the static pods this often.
const POLL: Duration = Duration::from_secs(20);

pub fn images(node: &Node, namespace: ImageNamespace) -> Vec<String> {
    match namespace {
        ImageNamespace::Unknown => Vec::new(),
        ImageNamespace::System => vec![ETCD_IMAGE.into(), KUBELET_IMAGE.into()],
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
    pub fn run(&self, node: &Node) -> Result<()> {
        let outcome = self.interpret(node);
        node.log(format_args!("container of {} ends: {outcome:?}", self.image));
        outcome
    }

    fn interpret(&self, node: &Node) -> Result<()> {
        ensure!(!self.image.starts_with("registry.k8s.io/"), "executable file not found");
        let script = match &self.args[..] {
            [shell, flag, script] if shell.ends_with("sh") && flag == "-c" => script.clone(),
            words => words.join(" "),
        };
        for command in script.split("&&") {
            match Vec::from_iter(command.split_whitespace())[..] {
                ["sync"] => {}
                ["grep", "-q", word, "/proc/sys/kernel/random/boot_id"] => {
                    ensure!(node.boot_id.contains(word), "grep finds nothing");
                }
                ["mv", "-T", from, to] => {
                    ensure!(!node.env.scenario.quirks.selinux, "mv: Permission denied");
                    fs::rename(self.on_disk(node, from)?, self.on_disk(node, to)?)?;
                    node.log(format_args!("moved {from} to {to}"));
                }
                _ => bail!("the lab does not know this command"),
            }
        }
        Ok(())
    }

    fn on_disk(&self, node: &Node, path: &str) -> Result<PathBuf> {
        let mut mounted = self.mounts.iter().filter_map(|(inside, outside)| {
            Some(format!("{}{}", outside.trim_end_matches('/'), path.strip_prefix(inside)?))
        });
        let path = mounted.find(|path| path.starts_with("/var/") && !path.contains(".."));
        Ok(node.path(&path.context("no such file or directory")?))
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
    Container { image, args: args.collect(), mounts: mounts.collect() }.run(node)
}
