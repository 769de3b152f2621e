//! A control plane's static pods, and the real processes in them.

mod flags;
mod secrets;

use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Child;

pub use flags::{Component, merge};

use super::pods::{BackOff, Host, Report};
use crate::lab::host::tools::{self, Programs};
use crate::lab::node::{Node, ServiceId, State};

/// This is short, because the API server would wait for every watch to end.
const GRACE: Duration = Duration::from_millis(500);

/// A pod is replaced when this changes, and not when the node's address does.
#[derive(Clone, Debug, PartialEq)]
pub struct StaticPod {
    pub component: Component,
    pub flags: Vec<String>,
    /// Stands for the version of Talos's secrets, which every static pod carries.
    pub secrets: String,
}

pub fn start(host: &Arc<Host>, programs: &Programs) {
    tokio::spawn(secrets::keep_serving_certificate(host.node.clone()));
    for (component, program) in [
        (Component::ApiServer, Some(programs.api_server.clone())),
        (Component::ControllerManager, Some(programs.controller_manager.clone())),
        (Component::Scheduler, None),
    ] {
        tokio::spawn(keep(host.clone(), component, program));
    }
}

/// Talos renders a pod only while etcd is healthy, and takes it away when that service stops.
async fn keep(host: Arc<Host>, component: Component, program: Option<PathBuf>) {
    let node = &host.node;
    let render = |state: &State| {
        let config = &state.config.value;
        // A forbidden extra argument stops Talos's controller, which leaves the pod as it is.
        let flags = state.member.and_then(|_| component.flags(config, node.version()).ok())?;
        Some(StaticPod { component, flags, secrets: secrets::version(config) })
    };
    loop {
        let may_run = |state: &State| {
            state.runs(ServiceId::Kubelet)
                && !(component == Component::ApiServer && state.kubernetes.is_api_server_held)
        };
        let pod = node.until_some(|state| render(state).filter(|_| may_run(state))).await;
        let is_over = |state: &State| {
            !state.runs(ServiceId::Etcd)
                || !may_run(state)
                || render(state).is_some_and(|wanted| wanted != pod)
        };
        let mut process = None;
        tokio::select! {
            () = node.until(is_over) => {}
            () = supervise(&host, &pod, program.as_deref(), &mut process) => {}
        }
        if let Some(process) = process {
            node.report(tools::terminate(process, GRACE).await);
        }
        host.remove_static(component);
        if component == Component::ApiServer {
            node.update(|state| state.kubernetes.api_server_changes += 1);
        }
    }
}

async fn supervise(
    host: &Host,
    pod: &StaticPod,
    program: Option<&Path>,
    process: &mut Option<Child>,
) {
    let (node, mut report, mut back_off) = (&host.node, Report::default(), BackOff::default());
    loop {
        report.run(true);
        host.set_static(pod, &report);
        let Some(program) = program else { return pending().await };
        let ending = async { anyhow::Ok(process.insert(spawn(node, pod, program)?).wait().await?) };
        let ending =
            ending.await.map_or_else(|error| format!("{error:#}"), |exit| exit.to_string());
        node.log(format_args!("{} ended: {ending}", pod.component.name()));
        report.crash(ending);
        host.set_static(pod, &report);
        back_off.wait(node).await;
    }
}

fn spawn(node: &Node, pod: &StaticPod, program: &Path) -> Result<Child> {
    let name = pod.component.name();
    secrets::write(node, pod.component)?;
    let address = node.read(|state| state.node_ips.first().map(ToString::to_string));
    let address = address.unwrap_or_default();
    let secrets = node.path(secrets::FOLDER).display().to_string();
    let fill =
        |flag: &String| flag.replace("$(POD_IP)", &address).replace(secrets::FOLDER, &secrets);
    node.log(format_args!("{name} starts on {address}"));
    let mut command = tools::command(program);
    command.args(pod.flags.iter().map(fill)).args(pod.component.shortcuts()).envs(tools::LEAN_GO);
    tools::spawn(&mut command, &node.env.log.path(&node.hardware.spec.name, name))
}
