//! Answers the queries of steps, and makes their changes.

pub mod dry_run;
pub mod kubeconfig;
mod recreate;

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::backups::Backups;
use super::desired::{Addresses, DesiredState};
use super::edits::Edit;
use super::facts::{Cordon, Item, Kind, KubeService, ServiceCidr};
use super::read::{Access, Reader};
use super::steps::{Change, KubernetesObstacle, Query, Readings, addon, copy};
use super::{verify, webhooks};
use crate::clients::kube::{self, Client, Resource, Write};
use crate::engine::Failure;
use crate::model::check::Outcome;
use crate::model::{Check, Digest, Id, Object, list};
use recreate::Recreator;

const AT_ONCE: usize = 8;

/// An API server that has just answered, and the run on whose behalf it is called.
pub struct Connection<'a> {
    pub access: Access,
    pub desired: &'a DesiredState,
    pub addresses: Addresses,
    pub backups: Backups,
}

impl Connection<'_> {
    pub async fn read(&self, query: Query, readings: &mut Readings) -> anyhow::Result<()> {
        let Self { access, desired, addresses, backups } = self;
        let reader = Reader(&access.client);
        match query {
            Query::Nodes => readings.nodes = Some(reader.nodes().await?),
            Query::Node(name) => readings.node = Some(reader.node(name).await?),
            Query::Announcements => readings.announcements = Some(reader.announcements().await?),
            Query::Pods(scope) => {
                drop(readings.pods.insert(scope.clone(), reader.pods(&scope).await?))
            }
            Query::Components => readings.components = Some(reader.components().await?),
            Query::Services => readings.services = Some(reader.services().await?),
            Query::ServiceCidrs => readings.service_cidrs = Some(reader.service_cidrs().await?),
            Query::Addon(addon) => drop(readings.addons.insert(addon, reader.addon(addon).await?)),
            Query::Rollouts => readings.rollouts = Some(reader.rollouts().await?),
            Query::Webhooks => readings.webhooks = Some(reader.webhooks().await?),
            Query::Edited(objects) => {
                readings.edited = Some(reader.edited(desired.edits_of(&objects)).await?)
            }
            Query::Refusal(pod) => {
                drop(readings.refusals.insert(pod.clone(), reader.refusal(&pod).await?))
            }
            Query::SetAside => {
                readings.set_aside = Some(recreate::set_aside(&access.client, backups).await?)
            }
            Query::Doubt => {
                let checks = verify::run(access, addresses, desired, backups).await?;
                let failed = checks.into_iter().find(|check| check.outcome == Outcome::Failed);
                let untrue =
                    |Check { claim, detail, .. }| KubernetesObstacle::Untrue { claim, detail };
                readings.doubt = Some(failed.map(untrue));
            }
        }
        Ok(())
    }

    pub async fn change(&self, change: &Change) -> Result<(), Failure> {
        let (client, desired) = (&self.access.client, self.desired);
        let recreator = Recreator { client, backups: &self.backups, desired };
        match change {
            Change::IssueToken => self.issue_token().await.map_err(Failure::fatal)?,
            Change::Edit { object } => {
                edit(client, object, |object| *object = addon::updated(object, desired)).await?
            }
            Change::Update { objects } => {
                let update = async |own: &&Edit| {
                    let change = |object: &mut Object| *object = own.applied_to(object);
                    Ok(patch(client, &own.resource, &own.object, Write::Real, change).await?)
                };
                each(&Vec::from_iter(desired.edits_of(objects)), update).await?
            }
            Change::WriteReplacements { objects } => {
                let found = Reader(client).edited(desired.edits_of(objects)).await?;
                for (own, object) in
                    desired.edits.iter().filter_map(|own| Some((own, found.get(&own.object)?)))
                {
                    let replacement = copy::replacement(own.applied_to(object));
                    self.backups
                        .keep_replacement(&own.file(), &replacement)
                        .map_err(Failure::fatal)?;
                }
            }
            Change::Save { pods } => each(pods, async |pod| recreator.save(pod).await).await?,
            Change::Admit { pods } => edit_each(client, pods, tolerate_cordons).await?,
            Change::AdjustWebhooks { objects } => {
                let system = &desired.workloads.system;
                edit_each(client, objects, |own| *own = webhooks::for_the_move(own, system)).await?
            }
            Change::RestoreWebhooks { objects } => {
                edit_each(client, objects, |own| *own = webhooks::restored(own)).await?
            }
            Change::Unpin { services } => edit_each(client, services, unpin).await?,
            Change::Annotate { node, key, address } => {
                edit(client, node, |node| _ = node.annotate(key, address.to_string())).await?
            }
            Change::Cordon { node } => edit(client, node, cordon).await?,
            Change::Uncordon { node } => edit(client, node, uncordon).await?,
            Change::Evict { pods } => {
                let evict = async |pod: &Item| client.evict(&pod.id(), &pod.uid, Write::Real).await;
                each(pods, async |pod| Ok(evict(pod).await.map(drop)?)).await?
            }
            Change::Delete { objects } => {
                each(objects, async |object| Ok(delete(client, object).await?)).await?
            }
            Change::Recreate { objects } => {
                each(objects, async |object| recreator.recreate(object).await).await?
            }
            Change::PutBack { objects } => {
                each(objects, async |object| recreator.put_back(object).await).await?
            }
            Change::AddServiceRange => {
                let resource = Kind::ServiceCidr.resource();
                client.create(&resource, temporary_range(desired), Write::Real).await?
            }
            // These change nothing in the cluster.
            Change::NotePods { .. } | Change::Verify | Change::UpdateKubeconfig => {}
        }
        Ok(())
    }

    /// Of an account that has no rights, and long-lived enough for a move that rests for weeks.
    async fn issue_token(&self) -> anyhow::Result<()> {
        let name = "default".to_owned();
        let account = Id { kind: "ServiceAccount".into(), namespace: Some(name.clone()), name };
        let token = self
            .access
            .client
            .issue_token(&account, jiff::SignedDuration::from_hours(30 * 24))
            .await?;
        Ok(self.backups.keep_token(&token)?)
    }
}

async fn each<T>(
    objects: &[T],
    action: impl AsyncFn(&T) -> Result<(), Failure>,
) -> Result<(), Failure> {
    // None is abandoned half-way because another has failed.
    let outcomes = futures::stream::iter(objects).map(|object| action(object)).buffered(AT_ONCE);
    futures::stream::iter(outcomes.collect::<Vec<_>>().await).try_collect().await
}

async fn edit_each(
    client: &Client,
    items: &[Item],
    change: impl Fn(&mut Object),
) -> Result<(), Failure> {
    each(items, async |item| Ok(edit(client, item, &change).await?)).await
}

async fn edit(
    client: &Client,
    item: &Item,
    change: impl Fn(&mut Object),
) -> Result<(), kube::Error> {
    patch(client, &item.kind.resource(), &item.id(), Write::Real, change).await
}

/// An object that is gone needs no edit, as the next look will show.
async fn patch(
    client: &Client,
    resource: &Resource,
    id: &Id,
    write: Write,
    change: impl Fn(&mut Object),
) -> Result<(), kube::Error> {
    let attempt = async || {
        let Some(old) = client.find(resource, id).await? else { return Ok(()) };
        let mut new = old.clone();
        change(&mut new);
        if new == old { Ok(()) } else { client.update(resource, &old, &new, write).await }
    };
    // Controllers keep writing the status, so a lost race is normal.
    let again = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(5);
    (|| attempt()).retry(again).when(|error| matches!(error, kube::Error::Conflict(_))).await
}

async fn delete(client: &Client, item: &Item) -> Result<(), kube::Error> {
    match client.delete_instance(&item.kind.resource(), &item.id(), &item.uid).await {
        // It is gone, or another has its name already.
        Err(kube::Error::NotFound(_) | kube::Error::Conflict(_)) => Ok(()),
        other => other,
    }
}

fn tolerate_cordons(pod: &mut Object) {
    let toleration =
        json!({"key": copy::CORDON_TAINT, "operator": "Exists", "effect": "NoSchedule"});
    pod.set("/spec/tolerations", [pod.items("/spec/tolerations"), &[toleration]].concat());
}

fn unpin(service: &mut Object) {
    service.set("/spec/loadBalancerIP", Value::Null);
    service.annotate(KubeService::PINNED, Value::Null);
}

fn cordon(node: &mut Object) {
    if node.get("/spec/unschedulable") != Some(true) {
        node.set("/spec/unschedulable", true);
        node.annotate(Cordon::MARK, "true");
    }
}

fn uncordon(node: &mut Object) {
    node.set("/spec/unschedulable", false);
    node.annotate(Cordon::MARK, Value::Null);
}

/// Named after its ranges, so that a rollback's can stand beside the move's.
fn temporary_range(desired: &DesiredState) -> Object {
    let ranges = &desired.services.wanted;
    let name = format!("{}{}", ServiceCidr::PREFIX, Digest::of(list(ranges)).short());
    Object(
        json!({"kind": Kind::ServiceCidr, "metadata": {"name": name}, "spec": {"cidrs": ranges}}),
    )
}
