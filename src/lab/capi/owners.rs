//! Stands in for the controllers of MachineDeployments and of both control planes.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::machines::FINALIZER;
use super::objects::{
    CLUSTER_LABEL, Objects, Snapshot, annotation, child, controller, created, is_deleting, name,
    text,
};
use crate::lab::world::journal::Journal;

const CLONED_FROM: &str = "cluster.x-k8s.io/cloned-from-name";
const GOES_FIRST: &str = "cluster.x-k8s.io/delete-machine";

pub fn all(world: &Snapshot) -> impl Iterator<Item = &Value> {
    ["KubeadmControlPlane", "TalosControlPlane", "MachineDeployment"]
        .into_iter()
        .flat_map(|kind| world.all(kind))
}

pub fn all_ready(world: &Snapshot) -> bool {
    all(world).all(|owner| owner["status"]["readyReplicas"] == owner["spec"]["replicas"])
}

/// An owner's spec, whatever its kind and version.
struct Wish<'a> {
    template: &'a Value,
    /// The time of a forced rollout, once it has passed.
    after: Option<Timestamp>,
    replicas: usize,
    surge: usize,
}

impl<'a> Wish<'a> {
    fn of(owner: &'a Value, is_v1beta2: bool) -> Self {
        let spec = &owner["spec"];
        let (rollout, none) = (&spec["rollout"], &Value::Null);
        let (template, after, strategy) = match (text(&owner["kind"]), is_v1beta2) {
            ("TalosControlPlane", _) => {
                (&spec["infrastructureTemplate"], none, &spec["rolloutStrategy"])
            }
            ("KubeadmControlPlane", true) => (
                &spec["machineTemplate"]["spec"]["infrastructureRef"],
                &rollout["after"],
                &rollout["strategy"],
            ),
            ("KubeadmControlPlane", false) => (
                &spec["machineTemplate"]["infrastructureRef"],
                &spec["rolloutAfter"],
                &spec["rolloutStrategy"],
            ),
            (_, true) => (
                &spec["template"]["spec"]["infrastructureRef"],
                &rollout["after"],
                &rollout["strategy"],
            ),
            (_, false) => (
                &spec["template"]["spec"]["infrastructureRef"],
                &spec["rolloutAfter"],
                &spec["strategy"],
            ),
        };
        let number = |value: &Value| value.as_u64().unwrap_or(1) as usize;
        Self {
            template,
            after: text(after).parse().ok().filter(|after| *after < Timestamp::now()),
            replicas: number(&spec["replicas"]),
            surge: number(&strategy["rollingUpdate"]["maxSurge"]),
        }
    }

    fn is_met_by(&self, object: &Value, template: Option<&str>) -> bool {
        template.is_none_or(|name| name == self.template["name"])
            && self.after.is_none_or(|after| created(object) >= after)
    }
}

pub async fn reconcile(
    objects: &Objects,
    world: &Snapshot,
    owner: &Value,
    journal: &Journal,
) -> Result<()> {
    if world.is_paused(owner) || owner["spec"]["paused"] == true {
        return Ok(());
    }
    let wish = Wish::of(owner, objects.is_v1beta2());
    let is_deployment = owner["kind"] == "MachineDeployment";
    let parents: Vec<_> =
        if is_deployment { world.owned_by("MachineSet", owner).collect() } else { vec![owner] };
    let is_wanted = |set: &&&Value| {
        wish.is_met_by(set, set["spec"]["template"]["spec"]["infrastructureRef"]["name"].as_str())
    };
    let Some(parent) = parents.iter().find(|parent| !is_deployment || is_wanted(parent)) else {
        let spec = &owner["spec"];
        let spec = json!({"clusterName": spec["clusterName"], "selector": spec["selector"], "template": spec["template"]});
        return objects
            .create("MachineSet", child(owner, &random_name(owner)), spec)
            .await
            .map(drop);
    };
    let mut machines: Vec<_> =
        parents.iter().flat_map(|parent| world.owned_by("Machine", parent)).collect();
    machines.sort_by_key(|machine| created(machine));
    let is_current =
        |machine: &Value| match world.follow(machine, &machine["spec"]["infrastructureRef"]) {
            _ if is_deployment => controller(machine)["name"] == name(parent),
            vm => wish.is_met_by(machine, vm.and_then(|vm| annotation(vm, CLONED_FROM))),
        };
    let is_ready = |machine: &Value| machine["status"]["nodeRef"].is_object();
    let (current, outdated): (Vec<&Value>, Vec<_>) =
        machines.iter().partition(|machine| is_current(machine));
    let (total, ready) =
        (machines.len(), machines.iter().filter(|machine| is_ready(machine)).count());
    objects
        .set_status(owner, status(owner, objects.is_v1beta2(), total, ready, current.len()))
        .await?;

    if machines.iter().any(|machine| is_deleting(machine)) {
        return Ok(());
    }
    let may_grow = current.len() < wish.replicas
        && total < wish.replicas + wish.surge
        && (is_deployment || ready == total);
    // A deployment drops an old machine that is down at any time.
    let broken = outdated.iter().find(|machine| is_deployment && !is_ready(machine));
    let marked = outdated.iter().find(|machine| annotation(machine, GOES_FIRST).is_some());
    let next = marked.or(outdated.first());
    // A control plane waits for all machines, except that kubeadm's excuses the one that is to go.
    let excused = next.filter(|next| owner["kind"] == "KubeadmControlPlane" && !is_ready(next));
    let may_shrink = match is_deployment {
        true => ready > wish.replicas || (wish.surge == 0 && ready == wish.replicas),
        false => total >= wish.replicas + wish.surge && ready + excused.iter().len() == total,
    };
    match (broken, next) {
        (Some(machine), _) => objects.delete(machine).await,
        _ if may_grow => {
            let made =
                make_machine(objects, world, parent, &random_name(owner), wish.template).await?;
            journal.log(name(&made), format_args!("made for {}", name(owner)));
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
    format!("{}-{}", name(owner), (0..6).map(|_| fastrand::lowercase()).collect::<String>())
}

async fn make_machine(
    objects: &Objects,
    world: &Snapshot,
    parent: &Value,
    machine_name: &str,
    template: &Value,
) -> Result<Value> {
    let template =
        world.follow(parent, template).with_context(|| format!("no template {template}"))?;
    let kind = text(&template["kind"]).trim_end_matches("Template");
    let mut metadata = child(parent, machine_name);
    metadata["finalizers"] = json!([FINALIZER]);
    let spec = json!({
        "clusterName": metadata["labels"][CLUSTER_LABEL], "bootstrap": {"dataSecretName": "bootstrap"},
        "infrastructureRef": objects.reference(kind, machine_name)?,
    });
    let machine = objects.create("Machine", metadata, spec).await?;
    let mut metadata = child(&machine, machine_name);
    metadata["annotations"] = json!({CLONED_FROM: name(template)});
    objects.create(kind, metadata, template["spec"]["template"]["spec"].clone()).await?;
    Ok(machine)
}
