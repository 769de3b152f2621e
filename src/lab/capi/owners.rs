//! Emulates the controllers of MachineDeployments and of both control planes.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Round;
use super::machines::FINALIZER;
use super::objects::{CLUSTER_LABEL, Snapshot, child, controller, created};
use crate::lab::host::Json;

const CLONED_FROM: &str = "cluster.x-k8s.io/cloned-from-name";
const GOES_FIRST: &str = "cluster.x-k8s.io/delete-machine";

pub fn all(snapshot: &Snapshot) -> impl Iterator<Item = &Value> {
    ["KubeadmControlPlane", "TalosControlPlane", "MachineDeployment"]
        .into_iter()
        .flat_map(|kind| snapshot.all(kind))
}

pub fn all_ready(snapshot: &Snapshot) -> bool {
    all(snapshot).all(|owner| owner["status"]["readyReplicas"] == owner["spec"]["replicas"])
}

/// An owner's spec, whatever its kind and version.
struct OwnerSpec<'a> {
    template: &'a Value,
    /// The time of a forced rollout, once it has passed.
    after: Option<Timestamp>,
    replicas: usize,
    surge: usize,
}

impl<'a> OwnerSpec<'a> {
    fn of(owner: &'a Value, is_v1beta2: bool) -> Self {
        let spec = &owner["spec"];
        let (rollout, kubeadm) = (&spec["rollout"], &spec["machineTemplate"]);
        let holder = match (owner["kind"] == "KubeadmControlPlane", is_v1beta2) {
            (true, true) => &kubeadm["spec"],
            (true, false) => kubeadm,
            (false, _) => &spec["template"]["spec"],
        };
        let reference = &holder["infrastructureRef"];
        let (template, after, strategy) = match owner["kind"].text() {
            "TalosControlPlane" => {
                (&spec["infrastructureTemplate"], &Value::Null, &spec["rolloutStrategy"])
            }
            _ if is_v1beta2 => (reference, &rollout["after"], &rollout["strategy"]),
            "KubeadmControlPlane" => (reference, &spec["rolloutAfter"], &spec["rolloutStrategy"]),
            _ => (reference, &spec["rolloutAfter"], &spec["strategy"]),
        };
        let number = |value: &Value| value.as_u64().unwrap_or(1) as usize;
        Self {
            template,
            after: after.text().parse().ok().filter(|after| *after < Timestamp::now()),
            replicas: number(&spec["replicas"]),
            surge: number(&strategy["rollingUpdate"]["maxSurge"]),
        }
    }

    fn is_met_by(&self, object: &Value, template: Option<&str>) -> bool {
        template.is_none_or(|name| name == self.template["name"])
            && self.after.is_none_or(|after| created(object) >= after)
    }
}

pub async fn reconcile(round: Round<'_>, owner: &Value) -> Result<()> {
    let Round { objects, snapshot, log } = round;
    if snapshot.is_paused(owner) || owner["spec"]["paused"] == true {
        return Ok(());
    }
    let wanted = OwnerSpec::of(owner, objects.is_v1beta2());
    let is_deployment = owner["kind"] == "MachineDeployment";
    let parents: Vec<_> =
        if is_deployment { snapshot.owned_by("MachineSet", owner).collect() } else { vec![owner] };
    let is_wanted = |set: &&&Value| {
        wanted.is_met_by(set, set["spec"]["template"]["spec"]["infrastructureRef"]["name"].as_str())
    };
    let Some(parent) = parents.iter().find(|parent| !is_deployment || is_wanted(parent)) else {
        let spec = &owner["spec"];
        let spec = json!({"clusterName": spec["clusterName"], "selector": spec["selector"], "template": spec["template"]});
        let metadata = child(owner, &random_name(owner));
        return objects.create("MachineSet", metadata, spec).await.map(drop);
    };
    let mut machines: Vec<_> =
        parents.iter().flat_map(|parent| snapshot.owned_by("Machine", parent)).collect();
    machines.sort_by_key(|machine| created(machine));
    let is_current =
        |machine: &Value| match snapshot.follow(machine, &machine["spec"]["infrastructureRef"]) {
            _ if is_deployment => controller(machine)["name"] == parent.name(),
            vm => wanted.is_met_by(machine, vm.and_then(|vm| vm.annotation(CLONED_FROM))),
        };
    let is_ready = |machine: &Value| machine["status"]["nodeRef"].is_object();
    let (current, outdated): (Vec<&Value>, Vec<_>) =
        machines.iter().partition(|machine| is_current(machine));
    let (total, ready) =
        (machines.len(), machines.iter().filter(|machine| is_ready(machine)).count());
    let status = status(owner, objects.is_v1beta2(), total, ready, current.len());
    objects.set_status(owner, status).await?;

    if machines.iter().any(|machine| machine.is_deleting()) {
        return Ok(());
    }
    let may_grow = current.len() < wanted.replicas
        && total < wanted.replicas + wanted.surge
        && (is_deployment || ready == total);
    // A deployment drops an old machine that is down at any time.
    let broken = outdated.iter().find(|machine| is_deployment && !is_ready(machine));
    let marked = outdated.iter().find(|machine| machine.annotation(GOES_FIRST).is_some());
    let next = marked.or(outdated.first());
    // A control plane waits for all machines, except that kubeadm's excuses the one that is to go.
    let excused = next.filter(|next| owner["kind"] == "KubeadmControlPlane" && !is_ready(next));
    let may_shrink = match is_deployment {
        true => ready > wanted.replicas || (wanted.surge == 0 && ready == wanted.replicas),
        false => total >= wanted.replicas + wanted.surge && ready + excused.iter().len() == total,
    };
    match (broken, next) {
        (Some(machine), _) => objects.delete(machine).await,
        _ if may_grow => {
            let made = make_machine(round, parent, &random_name(owner), wanted.template).await?;
            log.write(made.name(), format_args!("made for {}", owner.name()));
            Ok(())
        }
        (_, Some(machine)) if may_shrink => objects.delete(machine).await,
        _ => Ok(()),
    }
}

fn status(owner: &Value, is_v1beta2: bool, total: usize, ready: usize, current: usize) -> Value {
    let mut status = json!({"observedGeneration": owner["metadata"]["generation"], "replicas": total, "readyReplicas": ready});
    if owner["kind"] == "TalosControlPlane" {
        status["conditions"] = json!([{
            "type": "EtcdClusterHealthyCondition", "status": if ready == total { "True" } else { "False" },
            "lastTransitionTime": owner["metadata"]["creationTimestamp"],
        }]);
    } else if is_v1beta2 {
        (status["availableReplicas"], status["upToDateReplicas"]) = (ready.into(), current.into());
    } else {
        status["updatedReplicas"] = current.into();
    }
    status
}

fn random_name(owner: &Value) -> String {
    format!("{}-{}", owner.name(), (0..6).map(|_| fastrand::lowercase()).collect::<String>())
}

async fn make_machine(
    round: Round<'_>,
    parent: &Value,
    machine_name: &str,
    template: &Value,
) -> Result<Value> {
    let Round { objects, snapshot, .. } = round;
    let template =
        snapshot.follow(parent, template).with_context(|| format!("no template {template}"))?;
    let kind = template["kind"].text().trim_end_matches("Template");
    let mut metadata = child(parent, machine_name);
    metadata["finalizers"] = json!([FINALIZER]);
    let spec = json!({
        "clusterName": metadata["labels"][CLUSTER_LABEL], "bootstrap": {"dataSecretName": "bootstrap"},
        "infrastructureRef": objects.reference(kind, machine_name)?,
    });
    let machine = objects.create("Machine", metadata, spec).await?;
    let mut metadata = child(&machine, machine_name);
    metadata["annotations"] = json!({CLONED_FROM: template.name()});
    objects.create(kind, metadata, template["spec"]["template"]["spec"].clone()).await?;
    Ok(machine)
}
