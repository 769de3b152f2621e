//! Answers the queries of chores, and makes their changes.

mod kubeconfig;
mod recreate;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::TalosDriver;
use crate::cluster::Digest;
use crate::cluster::kubernetes::{Cordon, Item, Kind, ServiceCidr};
use crate::kube::{self, Client, Object, Write};
use crate::run::{Failure, Progress};
use crate::runbook::Obstacle;
use crate::runbook::kubernetes::{Aim, Change, Hitch, Query, Readings, addon};
use crate::state::Keepsakes;
use crate::survey::kubernetes::Reader;
use crate::text::list;
use crate::verify::{self, Outcome};
use recreate::Recreator;

const AT_ONCE: usize = 8;

impl TalosDriver<'_> {
    pub(super) async fn read(&self, query: Query, readings: &mut Readings) -> anyhow::Result<()> {
        let access = self.fleet.kubernetes.access().await?;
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
                readings.set_aside =
                    Some(recreate::set_aside(&access.client, &self.keepsakes()).await?)
            }
            Query::Doubt => {
                let checks =
                    verify::kubernetes::through(&access, &self.book, &self.keepsakes()).await?;
                let failed = checks.into_iter().find(|check| check.outcome == Outcome::Failed);
                let hitch = |check: verify::Check| Hitch::Untrue {
                    claim: check.claim,
                    detail: check.detail,
                };
                readings.doubt = Some(failed.map(hitch));
            }
        }
        Ok(())
    }

    pub(super) async fn change(&self, change: &Change) -> Result<(), Failure> {
        let aim = self.book.kubernetes.as_ref().ok_or(Failure::fatal(Obstacle::Aimless))?;
        let client = async || Ok::<_, Failure>(self.fleet.kubernetes.access().await?.client);
        let note = |text| (self.report)(Progress::Note { text });
        let keepsakes = self.keepsakes();
        match change {
            // Without it one check is lost, which is no reason to stop.
            Change::IssueToken => match self.issue_token().await {
                Ok(()) => {}
                Err(error) => note(format!("there will be no token to try afterwards: {error:#}")),
            },
            Change::Census { .. } => {}
            Change::Edit { object } => {
                edit(&client().await?, object, |object| *object = addon::updated(object, aim))
                    .await?
            }
            Change::Annotate { node, key, address } => {
                edit(&client().await?, node, |node| annotate(node, key, address.to_string()))
                    .await?
            }
            Change::Cordon { node } => edit(&client().await?, node, cordon).await?,
            Change::Uncordon { node } => edit(&client().await?, node, uncordon).await?,
            Change::Evict { pods } => {
                let client = client().await?;
                let evict = async |pod: &Item| client.evict(&pod.id(), &pod.uid, Write::Real).await;
                each(pods, async |pod| Ok(evict(pod).await.map(drop)?)).await?
            }
            Change::Delete { objects } => {
                let client = client().await?;
                each(objects, async |object| Ok(delete(&client, object).await?)).await?
            }
            Change::Recreate { objects } => {
                let recreator = Recreator { client: &client().await?, keepsakes: &keepsakes, aim };
                each(objects, async |object| recreator.recreate(object).await).await?
            }
            Change::PutBack { objects } => {
                let recreator = Recreator { client: &client().await?, keepsakes: &keepsakes, aim };
                each(objects, async |object| recreator.put_back(object).await).await?
            }
            Change::AddServiceRange => {
                let resource = Kind::ServiceCidr.resource();
                client().await?.create(&resource, temporary_range(aim), Write::Real).await?
            }
            Change::Verify => {
                let checks = verify::kubernetes::run(self.store, &self.fleet).await;
                self.judge(&checks).map_err(Failure::transient)?
            }
            Change::UpdateKubeconfig => {
                let credentials = self.fleet.kubernetes.credentials().await?;
                let files = self.kubeconfigs.iter();
                files
                    .flat_map(|path| {
                        kubeconfig::update(
                            path,
                            &credentials,
                            &self.book,
                            &self.store.backup_path(path),
                        )
                    })
                    .for_each(note);
            }
        }
        Ok(())
    }

    fn keepsakes(&self) -> Keepsakes {
        Keepsakes::within(&self.store.folder())
    }

    /// Of an account that has no rights, and long-lived enough for a move that rests for weeks.
    async fn issue_token(&self) -> anyhow::Result<()> {
        let name = "default".to_owned();
        let account =
            kube::Id { kind: "ServiceAccount".into(), namespace: Some(name.clone()), name };
        let client = self.fleet.kubernetes.access().await?.client;
        let token = client.issue_token(&account, jiff::SignedDuration::from_hours(30 * 24)).await?;
        Ok(self.keepsakes().keep_token(&token)?)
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
fn temporary_range(aim: &Aim) -> Object {
    let ranges = &aim.services.wanted;
    let name = format!("{}{}", ServiceCidr::PREFIX, Digest::of(list(ranges)).short());
    Object(
        json!({"kind": Kind::ServiceCidr, "metadata": {"name": name}, "spec": {"cidrs": ranges}}),
    )
}
