//! Reboot, shutdown and reset. Each call replies first and acts afterwards, so a failure shows only
//! in the events.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tonic::Status;

use super::{apply, directory, etcd};
use crate::lab::kubernetes;
use crate::lab::node::{Ending, Node, Stage, State, uuid};
use crate::proto::machine::reset_request::Mode;
use crate::proto::machine::sequence_event::{Action, Failure};
use crate::proto::machine::{ResetRequest, SequenceEvent, TaskEvent};

/// The API still answers, under the old boot ID, while pods stop.
const STOPPING_PODS: Duration = Duration::from_secs(3);
const GRACEFUL_SHUTDOWN: Duration = Duration::from_secs(30);
const EVENT_DELAY: Duration = Duration::from_millis(50);
const DRAIN: Duration = Duration::from_secs(60);

const FATAL: i32 = 0;
const LOCKED: i32 = 1;

/// Returns the actor ID, as the others do.
pub fn reboot(node: &Node, force: bool) -> String {
    begin(node, Stage::Rebooting, Ending::Reboot, move |node, actor| async move {
        if !force {
            stop_everything(&node, &actor).await;
        }
        Ok(())
    })
}

pub fn shutdown(node: &Node, force: bool) -> String {
    begin(node, Stage::ShuttingDown, Ending::PowerOff, move |node, actor| async move {
        if !force {
            drain(&node).await?;
        }
        stop_everything(&node, &actor).await;
        Ok(())
    })
}

pub fn reset(node: &Node, request: ResetRequest) -> Result<String, Status> {
    let wipe = Wipe::asked(node, &request).map_err(|why| Status::unknown(why.to_string()))?;
    if node.read(State::is_going_down) {
        let actor = uuid();
        let locked = Failure { code: LOCKED, message: "locked".into() };
        announce(node, "reset", Action::Noop, Some(locked), &actor);
        return Ok(actor);
    }
    let ending = if request.reboot { Ending::Reboot } else { Ending::PowerOff };
    Ok(begin(node, Stage::Resetting, ending, move |node, actor| async move {
        if request.graceful {
            drain(&node).await?;
            if node.config().role.runs_etcd() {
                etcd::leave(&node, async { Ok(()) }).await?;
            }
        }
        stop_everything(&node, &actor).await;
        node.log(format_args!("wiping {wipe:?}"));
        if wipe.state {
            *node.hardware.saved.lock() = None;
        }
        if wipe.meta {
            node.hardware.meta.lock().clear();
        }
        if wipe.ephemeral {
            etcd::remove_folder(&node.path("/var"))?;
        }
        Ok(())
    }))
}

#[derive(Clone, Copy, Debug)]
struct Wipe {
    ephemeral: bool,
    state: bool,
    meta: bool,
}

impl Wipe {
    fn asked(node: &Node, request: &ResetRequest) -> Result<Self> {
        if let Some(disk) = request.user_disks.first() {
            bail!("reset user disk failed: device {disk} wasn't found");
        }
        let partitions = &request.partitions;
        for label in partitions.iter().map(|part| part.label.as_str()) {
            let is_known = ["EPHEMERAL", "STATE", "META"].contains(&label);
            ensure!(is_known, "failed to get volume status with label {label:?}");
        }
        let user_disks_only = request.mode() == Mode::UserDisks;
        ensure!(
            !user_disks_only || partitions.is_empty(),
            "reset failed: invalid input, wipe mode USER_DISKS doesn't support SystemPartitionsToWipe parameter"
        );
        // Naming nothing means the whole disk. On 1.7, so does naming only what is to be kept.
        let names_nothing = partitions.iter().all(|part| node.version().minor == 7 && !part.wipe);
        let wiped = |label| {
            (names_nothing && !user_disks_only)
                || partitions.iter().any(|part| part.wipe && part.label == label)
        };
        Ok(Self { ephemeral: wiped("EPHEMERAL"), state: wiped("STATE"), meta: wiped("META") })
    }
}

/// Interrupts any sequence in progress, a reset included. One that fails ends in a reboot.
fn begin<F>(
    node: &Node,
    stage: Stage,
    ending: Ending,
    steps: impl FnOnce(Node, String) -> F,
) -> String
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let name = match stage {
        Stage::Resetting => "reset",
        Stage::ShuttingDown => "shutdown",
        _ => "reboot",
    };
    let actor = uuid();
    node.log(format_args!("{name} begins"));
    node.hardware.halting.store(ending == Ending::PowerOff, Ordering::SeqCst);
    node.update(|state| state.stage = stage);
    announce(node, name, Action::Start, None, &actor);
    let steps = steps(node.clone(), actor.clone());
    let task = tokio::spawn({
        let (node, actor) = (node.clone(), actor.clone());
        async move {
            let fatal = |error| Failure { code: FATAL, message: format!("{error:#}") };
            let failure = steps.await.err().map(fatal);
            let ending = if failure.is_some() { Ending::Reboot } else { ending };
            announce(&node, name, Action::Stop, failure, &actor);
            tokio::time::sleep(EVENT_DELAY).await;
            node.update(|state| state.is_halted = true);
            tokio::time::sleep(EVENT_DELAY).await;
            node.ending.send_replace(Some(ending));
        }
    });
    if let Some(interrupted) = node.sequence.lock().replace(task.abort_handle()) {
        interrupted.abort();
    }
    actor
}

fn announce(node: &Node, sequence: &str, action: Action, error: Option<Failure>, actor: &str) {
    if let Some(Failure { message, .. }) = &error {
        node.log(format_args!("{sequence} failed: {message}"));
    }
    let event = SequenceEvent { sequence: sequence.into(), action: action.into(), error };
    node.update(|state| state.emit("SequenceEvent", &event, actor));
}

/// No pod is evicted, but an API server must answer.
async fn drain(node: &Node) -> Result<()> {
    let port = node.config().cluster.endpoint_port;
    let reach = async {
        loop {
            if node.kubernetes().is_some() {
                if kubernetes::api_servers(node).await.is_ok() {
                    return;
                }
            } else {
                for host in node.read(State::endpoints) {
                    if directory::ask_api_server(host, port).await.is_ok() {
                        return;
                    }
                }
            }
            node.pause(Duration::from_secs(5)).await;
        }
    };
    node.within(DRAIN, reach).await.context("failed to cordon the node: Kubernetes does not answer")
}

async fn stop_everything(node: &Node, actor: &str) {
    node.pause(STOPPING_PODS).await;
    if node.kubernetes().is_some() {
        node.within(GRACEFUL_SHUTDOWN, node.until(|state| state.kubernetes.has_ended_pods)).await;
    }
    let task = TaskEvent { name: "stopAllServices".into(), stopped: false };
    node.update(|state| state.emit("TaskEvent", &task, actor));
    etcd::stop(node).await;
    apply::flush(node);
}
