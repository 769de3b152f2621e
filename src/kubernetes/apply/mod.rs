//! Answers the queries of steps, and makes their changes.

pub mod kubeconfig;
mod recreate;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::backups::Backups;
use super::desired::{Addresses, DesiredState};
use super::facts::{Cordon, Item, Kind, ServiceCidr};
use super::read::{Access, Reader};
use super::steps::{Change, KubernetesObstacle, Query, Readings, addon};
use super::verify;
use crate::clients::kube::{self, Client, Write};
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
            Change::Annotate { node, key, address } => {
                edit(client, node, |node| annotate(node, key, address.to_string())).await?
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

async fn each(
    objects: &[Item],
    action: impl AsyncFn(&Item) -> Result<(), Failure>,
) -> Result<(), Failure> {
    // None is abandoned half-way because another has failed.
    let outcomes = futures::stream::iter(objects).map(|object| action(object)).buffered(AT_ONCE);
    futures::stream::iter(outcomes.collect::<Vec<_>>().await).try_collect().await
}

/// An object that is gone needs no edit, as the next look will show.
async fn edit(
    client: &Client,
    item: &Item,
    change: impl FnOnce(&mut Object),
) -> Result<(), kube::Error> {
    let resource = item.kind.resource();
    let Some(old) = client.find(&resource, &item.id()).await? else { return Ok(()) };
    let mut new = old.clone();
    change(&mut new);
    if new == old { Ok(()) } else { client.update(&resource, &old, &new, Write::Real).await }
}

async fn delete(client: &Client, item: &Item) -> Result<(), kube::Error> {
    match client.delete_instance(&item.kind.resource(), &item.id(), &item.uid).await {
        // It is gone, or another has its name already.
        Err(kube::Error::NotFound(_) | kube::Error::Conflict(_)) => Ok(()),
        other => other,
    }
}

fn annotate(object: &mut Object, key: &str, value: impl Into<Value>) {
    object.set(&format!("/metadata/annotations/{}", key.replace('/', "~1")), value);
}

fn cordon(node: &mut Object) {
    if node.get("/spec/unschedulable") != Some(true) {
        node.set("/spec/unschedulable", true);
        annotate(node, Cordon::MARK, "true");
    }
}

fn uncordon(node: &mut Object) {
    node.set("/spec/unschedulable", false);
    annotate(node, Cordon::MARK, Value::Null);
}

/// Named after its ranges, so that a rollback's can stand beside the move's.
fn temporary_range(desired: &DesiredState) -> Object {
    let ranges = &desired.services.wanted;
    let name = format!("{}{}", ServiceCidr::PREFIX, Digest::of(list(ranges)).short());
    Object(
        json!({"kind": Kind::ServiceCidr, "metadata": {"name": name}, "spec": {"cidrs": ranges}}),
    )
}
