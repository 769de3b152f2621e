//! The emulated Talos daemon. It keeps Talos's traps: where the two differ, this must be the less
//! forgiving one.
//!
//! As in Talos, independent controllers each watch a node's [`State`] and act on their part of it.

mod api;
mod apply;
mod certificates;
mod config;
mod console;
mod containers;
mod directory;
mod etcd;
mod network;
mod node;
mod resources;
mod sequence;
mod state;
mod version;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub use config::{Args, CONTROL_PLANE, Config, NodeMarks, Proxy};
pub use console::Console;
pub use directory::Directory;
pub use etcd::Founders;
pub use network::layers::Provided;
pub use network::resolve;
pub use node::Node;
pub use sequence::Ending;
pub use state::{ServiceId, State};
use state::{ServiceState, Stage};
pub use version::Version;

use super::net::Stack;
use super::world::{Machine, World};
use super::{kubernetes, lock};

const BOOT_TIMEOUT: Duration = Duration::from_secs(70 * 60);

/// Runs Talos on the calling thread's namespace, until it reboots or powers off.
pub async fn boot(
    world: Arc<World>,
    machine: Arc<Machine>,
    stack: Stack,
    founders: Option<Founders>,
) -> Result<Ending> {
    let saved = lock(&machine.saved).clone();
    let Some(config) = saved else {
        world
            .journal
            .log(&machine.spec.name, "has no config, and waits for someone with a console");
        return std::future::pending().await;
    };
    let node = Node::new(world, machine, config.clone());
    node.log("booting");
    node.machine.console.send_replace(Some(Console(node.clone())));
    stack.connect().await?;
    node.update(|state| {
        state.set_running(ServiceId::Machined);
        state.set_running(ServiceId::Cri);
        state.set_service(ServiceId::Apid, ServiceState::Waiting, "Waiting for api certificates");
        state.set_service(
            ServiceId::Kubelet,
            ServiceState::Waiting,
            "Waiting for time sync, network",
        );
    });

    tokio::spawn(network::control(node.clone(), stack));
    tokio::spawn(network::time::sync(node.clone()));
    tokio::spawn(certificates::for_api(node.clone()));
    tokio::spawn(directory::learn(node.clone()));
    tokio::spawn(kubelet(node.clone()));
    tokio::spawn(containers::static_pods(node.clone()));
    if config.role.runs_etcd() {
        node.update(|state| {
            state.set_service(ServiceId::Trustd, ServiceState::Waiting, "Waiting for time sync")
        });
        tokio::spawn(certificates::trustd(node.clone()));
        tokio::spawn(certificates::for_etcd(node.clone()));
        tokio::spawn(network::vip::control(node.clone()));
        tokio::spawn(etcd::advertise(node.clone()));
        etcd::start(&node, founders.map_or(etcd::Start::Ordinary, etcd::Start::Founding));
    }
    match node.kubernetes() {
        Some(programs) => kubernetes::start(&node, programs),
        None if config.role.runs_etcd() => drop(tokio::spawn(directory::api_server(node.clone()))),
        None => {}
    }
    tokio::spawn(finish_booting(node.clone()));

    let mut ending = node.ending.subscribe();
    tokio::select! {
        failure = api::serve(node.clone()) => failure.map(|()| Ending::PowerOff),
        ending = ending.wait_for(Option::is_some) => Ok(ending?.unwrap_or(Ending::PowerOff)),
    }
}

/// The service only waits for what the real one needs.
async fn kubelet(node: Node) {
    node.until(|state| state.time_synced && !state.node_ips.is_empty()).await;
    node.update(|state| state.set_running(ServiceId::Kubelet));
}

/// A node whose services never all come up reboots itself, whatever is on its disk.
async fn finish_booting(node: Node) {
    if node.within(BOOT_TIMEOUT, node.until(State::is_ready)).await.is_none() {
        node.log("the boot timed out");
        if !node.read(State::is_going_down) {
            sequence::reboot(&node, false);
        }
        return;
    }
    node.log("ready");
    node.update(|state| {
        if state.stage == Stage::Booting {
            state.stage = Stage::Running;
        }
    });
    let scenario = &node.world.scenario;
    node.until(|state| {
        let discovered =
            !state.config.value.cluster.discovery || state.discovered.len() == scenario.nodes.len();
        let owes_manifests = node.kubernetes().is_some()
            && state.config.value.role.runs_etcd()
            && !state.kubernetes.has_applied_manifests;
        discovered
            && !owes_manifests
            && state.api_servers.len() == scenario.control_planes().count()
    })
    .await;
    node.machine.settled.send_replace(true);
}
