//! The etcd service: decide how to start, keep the process running, and check its health.

use std::future::pending;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etcd_client::Client;
use tokio_util::sync::CancellationToken;

use super::flags::{Cluster, flags};
use super::{DATA, InitialCluster, RECOVERY_SNAPSHOT, has_data, local, membership, plain};
use crate::lab::host::tools;
use crate::lab::node::etcd::{EtcdSpec, Membership};
use crate::lab::node::{Node, ServiceId, ServiceState, State};
use crate::lab::scenario::Role;

const RESTART: Duration = Duration::from_secs(5);
const FIRST_CHECK: Duration = Duration::from_secs(5);
const CHECK_PERIOD: Duration = Duration::from_secs(20);
/// These two wait for etcd, whose clock is not scaled.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
const GRACE: Duration = Duration::from_secs(3);

pub enum Start {
    /// Uses the data on the disk, or joins the cluster if there is none.
    Ordinary,
    Initial(InitialCluster),
    Bootstrap,
    Recover {
        skip_hash_check: bool,
    },
}

pub fn start(node: &Node, how: Start) {
    let stop = CancellationToken::new();
    *node.etcd.lock() = stop.clone();
    enter(node, ServiceState::Waiting, "Waiting for time sync, network, etcd spec");
    let node = node.clone();
    tokio::spawn(async move {
        match run(&node, how, &stop).await {
            Ok(()) => enter(&node, ServiceState::Finished, "Service finished successfully"),
            Err(error) => {
                enter(&node, ServiceState::Failed, &format!("Failed to run pre stage: {error:#}"))
            }
        }
    });
}

/// Stops etcd. Only Bootstrap or a reboot starts it again.
pub async fn stop(node: &Node) {
    node.etcd.lock().cancel();
    let stopped = |state: &State| {
        let service = state.services.get(&ServiceId::Etcd);
        service.is_none_or(|service| {
            matches!(service.state, ServiceState::Finished | ServiceState::Failed)
        })
    };
    node.until(stopped).await;
}

fn enter(node: &Node, next: ServiceState, message: &str) {
    node.log(format_args!("etcd {next:?}: {message}"));
    node.update(|state| {
        let ran = state.runs(ServiceId::Etcd);
        (state.member, state.etcd_process) = (None, None);
        state.set_service(ServiceId::Etcd, next, message);
        if ran {
            state.set_health(ServiceId::Etcd, Err("service not running".into()));
        }
    });
}

async fn run(node: &Node, how: Start, stop: &CancellationToken) -> Result<()> {
    let Some(prepared) = stop.run_until_cancelled(prepare(node, how)).await else { return Ok(()) };
    let (flags, learner) = prepared?;
    node.update(|state| state.etcd_flags = flags.clone());
    let promotion = async {
        if let Some(id) = learner {
            membership::promote(node, id).await;
        }
        pending().await
    };
    tokio::select! {
        stopped = supervise(node, &flags, stop) => stopped,
        never = promotion => never,
    }
}

/// Returns the flags and, if it had to join, the learner's ID.
async fn prepare(node: &Node, how: Start) -> Result<(Vec<String>, Option<u64>)> {
    let certified = |state: &State| state.etcd_admin.value.is_some();
    node.until(certified).await;
    if node.read(|state| state.etcd_spec.is_none()) {
        enter(node, ServiceState::Waiting, "Waiting for etcd spec");
    }
    let spec = node.until_some(|state| state.etcd_spec.clone().filter(|_| certified(state))).await;
    enter(node, ServiceState::Preparing, "Running pre state");
    let config = node.config();
    if let (Start::Recover { skip_hash_check }, Role::ControlPlane) = (&how, config.role) {
        restore(node, &spec, *skip_hash_check).await?;
    }
    if let (Start::Initial(InitialCluster(members)), Some(file)) =
        (&how, &node.env.scenario.snapshot)
    {
        let snapshot = Path::new(&node.env.scenario.source).join(file);
        unpack(node, &spec, &snapshot, members, false).await?;
    }
    let mut learner = None;
    let cluster = match how {
        _ if has_data(node) => Cluster::Stored,
        Start::Initial(InitialCluster(members)) => Cluster::New(members),
        Start::Ordinary if config.role == Role::ControlPlane => {
            match config.etcd.extra_args.get("initial-cluster") {
                Some(pinned) => Cluster::Existing(pinned.clone()),
                None => {
                    let (id, members) = membership::join(node, &spec).await?;
                    learner = Some(id);
                    Cluster::Existing(members)
                }
            }
        }
        // An `init` node with an empty folder ends up here without being asked.
        Start::Ordinary | Start::Bootstrap | Start::Recover { .. } => {
            Cluster::New(spec.as_cluster())
        }
    };
    node.log(format_args!("etcd starts as {} with {cluster:?}", spec.name));
    Ok((flags(node, &spec, cluster)?, learner))
}

async fn restore(node: &Node, spec: &EtcdSpec, skip_hash_check: bool) -> Result<()> {
    let snapshot = node.path(RECOVERY_SNAPSHOT);
    ensure!(
        snapshot.exists(),
        "error verifying snapshot: stat {RECOVERY_SNAPSHOT}: no such file or directory"
    );
    let version = node.version();
    let members = match (version.minor, version.patch) < (10, 5) {
        // Only the first URL gets the member's name, which etcd refuses if there is a second.
        true => format!("{}={}", spec.name, spec.peer_urls().join(",")),
        false => spec.as_cluster(),
    };
    unpack(node, spec, &snapshot, &members, skip_hash_check).await?;
    node.report(tell_witness(node, &snapshot).await);
    Ok(std::fs::remove_file(snapshot)?)
}

/// Makes a snapshot the data of one of `members`.
async fn unpack(
    node: &Node,
    spec: &EtcdSpec,
    snapshot: &Path,
    members: &str,
    skip_hash_check: bool,
) -> Result<()> {
    let mut etcdctl = tools::command(&node.env.tools.etcdctl);
    etcdctl.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(node.path(DATA));
    etcdctl.args([
        format!("--name={}", spec.name),
        format!("--initial-cluster={members}"),
        format!("--initial-advertise-peer-urls={}", spec.peer_urls().join(",")),
        format!("--skip-hash-check={skip_hash_check}"),
        "--initial-cluster-token=".into(),
    ]);
    let output = etcdctl.output().await?;
    let message = String::from_utf8_lossy(&output.stderr);
    let message = message.lines().last().unwrap_or_default();
    ensure!(output.status.success(), "error recovering from the snapshot: {message}");
    Ok(())
}

async fn tell_witness(node: &Node, snapshot: &Path) -> Result<()> {
    let mut etcdctl = tools::command(&node.env.tools.etcdctl);
    let status = etcdctl.args(["snapshot", "status", "-w", "json"]).arg(snapshot).output().await?;
    let status: serde_json::Value = serde_json::from_slice(&status.stdout)?;
    let revision = status.get("revision").and_then(serde_json::Value::as_i64);
    node.env.witness.restored(revision.context("etcdctl names no revision")?);
    Ok(())
}

async fn supervise(node: &Node, flags: &[String], stop: &CancellationToken) -> Result<()> {
    while !stop.is_cancelled() {
        let log = node.env.log.path(&node.hardware.spec.name, "etcd");
        let mut etcd = tools::spawn(tools::command(&node.env.tools.etcd).args(flags), &log)?;
        enter(node, ServiceState::Running, "Started task etcd");
        node.update(|state| state.etcd_process = etcd.id());
        let exit = tokio::select! {
            exit = etcd.wait() => exit?,
            () = stop.cancelled() => {
                enter(node, ServiceState::Stopping, "Sending SIGTERM to task etcd");
                return tools::terminate(etcd, GRACE).await;
            }
            never = check_health(node) => never,
        };
        let message = format!("Error running etcd, going to restart forever: {exit}");
        enter(node, ServiceState::Waiting, &message);
        stop.run_until_cancelled(node.pause(RESTART)).await;
    }
    Ok(())
}

async fn check_health<Never>(node: &Node) -> Never {
    // The wait starts once etcd serves, so that the time with a stale peer URL is scaled too.
    let mut client = tokio::time::timeout(CHECK_TIMEOUT, local(node)).await.ok();
    node.pause(FIRST_CHECK).await;
    loop {
        let read = tokio::time::timeout(CHECK_TIMEOUT, read_with_quorum(node, &mut client)).await;
        // On a busy node the check fails now and then, although etcd works.
        let read =
            read.ok().filter(|_| node.hardware.delay.lock().is_zero() || fastrand::u8(..4) > 0);
        let member =
            read.context("context deadline exceeded").flatten().map_err(|error| error.to_string());
        let has_changed = node.read(|state| {
            let known =
                state.services.get(&ServiceId::Etcd).is_some_and(|service| !service.health.unknown);
            !known || state.member.as_ref() != member.as_ref().ok()
        });
        if has_changed {
            node.log(format_args!("etcd health: {member:x?}"));
            node.update(|state| {
                state.member = member.as_ref().ok().copied();
                state.set_health(ServiceId::Etcd, member.map(drop));
            });
        }
        node.pause(CHECK_PERIOD).await;
    }
}

async fn read_with_quorum(node: &Node, client: &mut Option<Client>) -> Result<Membership> {
    let client = match client {
        Some(client) => client,
        None => client.insert(local(node).await),
    };
    let reply = client.get("health", None).await.map_err(plain)?;
    let header = reply.header().context("no header")?;
    Ok(Membership { id: header.member_id(), cluster: header.cluster_id() })
}
