//! A plan as a file that somebody approves. It holds no secret: configs and patches appear as digests.
//!
//! The steps are not read from it. The plan is made again, from its mapping and options, and must come
//! out the same.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Finding, Options, Order, Plan, Request};
use crate::engine::Job;
use crate::kubernetes::edits::Edit;
use crate::model::{Cluster, Consent, Digest, Loss, MemberId, NodeId, NodeName, list};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::runbook::ConfigStage;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    reip_plan: u32,
    pub digest: String,
    /// The file that the mapping came from, seen from this one. Its patches lie beside it.
    pub source: Option<PathBuf>,
    content: Content,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Content {
    cluster: Cluster,
    mapping: String,
    patches: BTreeMap<String, Digest>,
    options: Options,
    /// It decides the order of the members, and may change at any moment without harm.
    leader: Option<MemberId>,
    members: BTreeMap<MemberId, BTreeSet<IpAddr>>,
    nodes: BTreeMap<NodeName, Node>,
    objects: Vec<Edit>,
    steps: Vec<String>,
    #[serde(default)]
    order: Order,
    /// What the approver was shown to be lost.
    #[serde(default)]
    losses: Vec<Loss>,
    /// The revision of the snapshot that is restored, its number of keys, and its age.
    #[serde(default)]
    snapshot: Option<(i64, u64, Option<Timestamp>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Node {
    id: NodeId,
    config: Digest,
    /// All that it may be sent.
    new_configs: BTreeMap<ConfigStage, Digest>,
}

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error("it is a plan of a newer reip. Use that one")]
    Newer,
    #[error("it is a damaged plan ({0}). Save it again")]
    Damaged(#[from] serde_json::Error),
    #[error(
        "it has been edited since it was saved as {0}. Change the mapping instead, and save a new plan"
    )]
    Edited(String),
}

impl Saved {
    /// `request` has the mapping as the operator wrote it.
    pub fn of(request: Request<'_>, plan: &Plan<'_>) -> Self {
        let (Request { inventory, mapping, patches, options, recovery }, book) =
            (request, plan.work.as_ref().map(|work| &work.runbook));
        let nodes = inventory.nodes.iter().map(|node| {
            let machine = book.and_then(|book| book.machines.get(&node.name));
            let new_configs = machine.map(|own| own.configs.clone()).unwrap_or_default();
            (
                node.name.clone(),
                Node { id: node.id.clone(), config: node.live.running, new_configs },
            )
        });
        let leader = inventory.control_planes().find(|node| node.live.etcd.is_leader());
        let content = Content {
            cluster: inventory.cluster.clone(),
            mapping: mapping.canonical(),
            patches: patches.iter().map(|(node, text)| (node.clone(), Digest::of(text))).collect(),
            options,
            leader: leader.and_then(|node| Some(node.live.etcd.status?.member)),
            members: inventory
                .members()
                .into_iter()
                .flatten()
                .map(|own| (own.id, own.peers.clone()))
                .collect(),
            nodes: nodes.collect(),
            objects: book
                .iter()
                .flat_map(|book| &book.kubernetes)
                .flat_map(|own| own.edits.clone())
                .collect(),
            steps: book.iter().flat_map(|book| book.steps().map(book.titles())).collect(),
            order: recovery.map(|own| own.order.clone()).unwrap_or_default(),
            losses: plan.losses(),
            snapshot: plan.findings.iter().find_map(|own| match own {
                Finding::Loses { revision, keys, taken, .. } => Some((*revision, *keys, *taken)),
                _ => None,
            }),
        };
        Self { reip_plan: FORMAT, digest: digest(json!(content)), source: None, content }
    }

    /// `None` if the text is no plan at all.
    pub fn parse(text: &str) -> Option<Result<Self, SavedError>> {
        let read = || {
            let whole: Value = serde_json::from_str(text)?;
            if whole["reip_plan"] != FORMAT {
                return Err(SavedError::Newer);
            }
            let (actual, saved) = (digest(whole["content"].clone()), Self::deserialize(whole)?);
            if saved.digest == actual { Ok(saved) } else { Err(SavedError::Edited(saved.digest)) }
        };
        (text.trim_start().starts_with('{') && text.contains("\"reip_plan\"")).then(read)
    }

    pub fn mapping(&self) -> &str {
        &self.content.mapping
    }

    pub fn options(&self) -> Options {
        self.content.options
    }

    pub fn order(&self) -> &Order {
        &self.content.order
    }

    /// Has the members planned in the order in which they were, whichever leads now.
    pub fn keep_order(&self, inventory: &mut Inventory) {
        let statuses = inventory.nodes.iter_mut().filter_map(|node| node.live.etcd.status.as_mut());
        for status in statuses.filter(|status| status.has_leader()) {
            status.leader = self.content.leader.unwrap_or(status.leader);
        }
    }

    /// Causes only: a changed config changes the new configs and the steps too.
    pub fn differences(&self, now: &Self) -> Vec<Finding> {
        let (was, now) = (&self.content, &now.content);
        let mut causes = Vec::new();
        if was.cluster.id != now.cluster.id {
            let what = format!(
                "it is for cluster {} ({}), and this is {} ({})",
                was.cluster.name, was.cluster.id, now.cluster.name, now.cluster.id
            );
            return vec![Finding::NotAsSaved { what }];
        }
        for name in BTreeSet::from_iter(was.nodes.keys().chain(now.nodes.keys())) {
            causes.extend(match (was.nodes.get(name), now.nodes.get(name)) {
                (None, _) => Some(format!("the node {name} is new")),
                (_, None) => Some(format!(
                    "the node {name} was not found; if it is a worker, name it with -n"
                )),
                (Some(was), Some(now)) if was.id != now.id => {
                    Some(format!("{name} is another machine now"))
                }
                (Some(was), Some(now)) => {
                    (was.config != now.config).then(|| format!("the config of {name} has changed"))
                }
            });
        }
        if was.members != now.members {
            let show = |own: &Content| {
                list(own.members.iter().map(|(id, peers)| format!("{id} at {}", list(peers))))
            };
            causes.push(format!("etcd's members were {}, and are {}", show(was), show(now)));
        }
        let patches = was.patches.iter().filter(|(node, own)| now.patches.get(*node) != Some(own));
        causes.extend(patches.map(|(node, _)| format!("the patch for {node} has changed")));
        causes.extend((was.order != now.order).then(|| "it was saved by another command".into()));
        causes.extend((was.snapshot != now.snapshot).then(|| "the snapshot is another".into()));
        // The approver was told that a serving etcd goes on taking writes.
        let fenced = was.losses.iter().map(|loss| loss.node().clone()).collect();
        let approved =
            Consent { losses: was.losses.clone(), fenced, is_fresh: true, ..Consent::default() };
        let more = now.losses.iter().filter(|loss| !approved.covers(loss));
        causes.extend(more.map(|loss| format!("it would lose more: {loss}")));
        let only_in = |one: &Content, other: &Content| {
            BTreeSet::from_iter(
                one.objects
                    .iter()
                    .filter(|own| !other.objects.contains(own))
                    .map(|own| own.object.clone()),
            )
        };
        let objects = &only_in(was, now) | &only_in(now, was);
        causes
            .extend(objects.iter().map(|object| format!("the addresses in {object} have changed")));
        if causes.is_empty() {
            let others = was.nodes.iter().filter(|(name, own)| now.nodes.get(*name) != Some(own));
            causes.extend(others.map(|(name, _)| format!("{name} would be sent other configs")));
            let step = |own: &Content, at: usize| {
                own.steps.get(at).map_or("nothing".into(), |own| format!("{own:?}"))
            };
            let differs = (0..was.steps.len().max(now.steps.len()))
                .find(|at| was.steps.get(*at) != now.steps.get(*at));
            causes.extend(differs.map(|at| {
                format!("step {} was {}, and would be {}", at + 1, step(was, at), step(now, at))
            }));
        }
        causes.into_iter().map(|what| Finding::NotAsSaved { what }).collect()
    }
}

/// Of the content as the file has it, so that neither a formatter nor a later reip changes it.
fn digest(mut content: Value) -> String {
    content.sort_all_objects();
    Digest::of(content.to_string()).short()
}
