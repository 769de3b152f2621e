//! Goals for Kubernetes' objects.

mod addons;
mod drain;
mod pods;
mod ranges;

use super::{Decision, GRACE, Goal, Situation, act, blocked, wait};
use crate::cluster::kubernetes::{Addon, Cordon, Item, KubeNode};
use crate::runbook::kubernetes::{Aim, Change, Chore, Hitch, Query};
use crate::runbook::{Action, Obstacle};

/// How many objects one action takes on, or a tenth of them, since each costs a list of all.
const BATCH: usize = 50;

fn change<T>(change: Change) -> Goal<T> {
    act(Action::Kubernetes(change))
}

fn wait_for<T>(hitch: Hitch) -> Goal<T> {
    wait(Obstacle::Kubernetes(hitch.into()))
}

/// Holds once there are no such objects.
fn in_batches<'i>(
    objects: impl IntoIterator<Item = &'i Item>,
    action: impl FnOnce(Vec<Item>) -> Change,
) -> Goal {
    let all = Vec::from_iter(objects);
    let batch: Vec<_> = all.iter().take(BATCH.max(all.len() / 10)).copied().cloned().collect();
    if batch.is_empty() { Ok(()) } else { change(action(batch)) }
}

impl<'a> Situation<'a> {
    pub(super) fn chore(&self, chore: &Chore) -> Goal {
        match chore {
            Chore::IssueToken => self.once(Action::Kubernetes(Change::IssueToken), || Ok(())),
            Chore::FollowEndpoint if self.is_down() && !self.has_edited() => Ok(()),
            Chore::FollowEndpoint => self.addon_updated(Addon::KubeProxy),
            Chore::Update { addon } => self.addon_updated(*addon),
            Chore::Edit { addon } => self.addon_edited(*addon).map(drop),
            Chore::Announce => self.announced(),
            Chore::RenewResolvers { nodes } => self.resolvers_renewed(nodes),
            Chore::TakeUpRanges { node } => self.ranges_taken_up(node),
            Chore::RenumberNodes => self.nodes_renumbered(),
            Chore::RenumberPods => self.pods_renumbered(),
            Chore::SwitchServiceRange => self.service_range_switched(),
            Chore::RenumberServices => self.services_renumbered(),
            Chore::RestartPods => self.pods_restarted(),
            Chore::SettleServiceRange => self.service_range_settled(),
            Chore::Tidy => {
                self.put_back()?;
                let ours = self.nodes()?.iter().find(|node| node.cordon == Some(Cordon::Ours));
                ours.map_or(Ok(()), |node| change(Change::Uncordon { node: node.item.clone() }))
            }
            Chore::Verify => self.once(Action::Kubernetes(Change::Verify), || {
                let doubt = self.read(Query::Doubt, self.readings.doubt.as_ref())?;
                doubt.clone().map_or(Ok(()), wait_for)
            }),
            Chore::UpdateKubeconfig => {
                self.once(Action::Kubernetes(Change::UpdateKubeconfig), || Ok(()))
            }
        }
    }

    fn aim(&self) -> Goal<&'a Aim> {
        self.book.kubernetes.as_ref().map_or_else(|| blocked(Obstacle::Aimless), Ok)
    }

    fn read<T>(&self, query: Query, answer: Option<&'a T>) -> Goal<&'a T> {
        match (answer, &self.readings.silence) {
            (Some(answer), _) => Ok(answer),
            (None, Some(error)) => wait(Obstacle::KubernetesSilent { error: error.clone() }),
            (None, None) => Err(Decision::Read(query)),
        }
    }

    /// Silent for longer than an API server takes to start. The work on etcd does not wait for it.
    fn is_down(&self) -> bool {
        self.readings.silence.is_some() && self.memory.waited >= GRACE
    }

    fn nodes(&self) -> Goal<&'a [KubeNode]> {
        Ok(self.read(Query::Nodes, self.readings.nodes.as_ref())?)
    }

    /// What this step has asked for, in any invocation.
    fn changes(&self) -> impl Iterator<Item = &'a Change> + use<'a> {
        self.memory.sent().filter_map(|action| match action {
            Action::Kubernetes(change) => Some(change),
            _ => None,
        })
    }

    /// Every object that was deleted to be recreated exists again.
    fn put_back(&self) -> Goal {
        let saved = self.read(Query::SetAside, self.readings.set_aside.as_ref())?;
        let gone = saved.iter().filter(|saved| !saved.lingers).map(|saved| &saved.item);
        in_batches(gone, |objects| Change::PutBack { objects })?;
        saved
            .first()
            .map_or(Ok(()), |saved| wait_for(Hitch::Deleting { object: saved.item.clone() }))
    }
}
