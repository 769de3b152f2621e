//! What stands between a yes and the first change: this is the right cluster, it is still as it was
//! shown, and no other reip is at work on it.

use anyhow::anyhow;
use futures::StreamExt;

use super::Context;
use crate::clients::talos::{self, Target};
use crate::model::{Activity, Cluster, Live, Mark, Member, Stop, Verb, advice, refuse};
use crate::state::State;
use crate::talos_move::drive::Claim;
use crate::talos_move::inspect::{ControlPlanes, Inspection, Session};
use crate::talos_move::inventory::Node;
use crate::talos_move::runbook::Runbook;

impl Context<'_> {
    /// Makes sure that the talosconfig is for the cluster of the state. Silence passes:
    /// the machines may be off, and each is checked again when it answers.
    pub(super) async fn bind(&self, state: &State<Runbook>) -> Result<(), Stop> {
        let planned = state
            .run
            .plan
            .control_planes()
            .flat_map(|(_, machine)| machine.addresses())
            .map(Target::from);
        let targets = futures::stream::iter(planned.chain(self.seeds.endpoints.clone()));
        let mut answers = targets
            .map(async |target| (Session::open(&self.computer, &target).await, target))
            .buffer_unordered(32);
        let mut objection = Ok(());
        while let Some((answer, target)) = answers.next().await {
            match answer {
                Ok(session) if session.cluster.id == state.cluster.id => return Ok(()),
                Ok(session) => objection = self.same_cluster(&state.cluster, &session.cluster),
                Err(
                    error @ (talos::Error::Foreign
                    | talos::Error::Rejected
                    | talos::Error::Forbidden { .. }),
                ) if objection.is_ok() => {
                    objection =
                        Err(Stop::refused(anyhow!("{target}: {error}. Nothing was changed")));
                }
                Err(_) => {}
            }
        }
        objection
    }

    pub(super) fn same_cluster(&self, recorded: &Cluster, found: &Cluster) -> Result<(), Stop> {
        if recorded.id == found.id {
            return Ok(());
        }
        refuse!(
            "{} belongs to another cluster: it is for {} ({}), and the talosconfig leads to {} ({}). Choose the right \
         --state, --talosconfig or --context; nothing was changed",
            self.state_file.display(),
            recorded.name,
            recorded.id,
            found.name,
            found.id,
        )
    }

    /// Asks, and then looks again, since the answer may have taken hours.
    pub(super) async fn confirm(
        &self,
        question: &str,
        inspection: &Inspection,
    ) -> Result<(), Stop> {
        if !self.console.confirm(question)? {
            return Ok(());
        }
        let gist = |live: &Live| {
            (
                live.running,
                live.next_boot(),
                live.addresses.clone(),
                live.etcd.has_data,
                live.etcd.members.clone(),
            )
        };
        let is_as_shown = async |node: &Node| {
            let now = inspection.sessions.get(&node.id)?.live(node.is_control_plane()).await;
            now.ok().filter(|now| gist(now) == gist(&node.live))
        };
        let looks = futures::stream::iter(&inspection.inventory.nodes)
            .map(async |node| (node, is_as_shown(node).await));
        let mut looks = looks.buffer_unordered(32);
        while let Some((node, same)) = looks.next().await {
            if same.is_none() {
                refuse!(
                    "{} has changed or rebooted since the plan was shown, so nothing was changed. Run this command again \
                 for a plan of the cluster as it is now",
                    node.name
                );
            }
        }
        Ok(())
    }

    /// With `takes_over`, the operator has said that the copy which went further is lost.
    pub(super) fn up_to_date(
        &self,
        state: &State<Runbook>,
        mark: Option<&Mark>,
        (verb, takes_over): (Verb, bool),
    ) -> Result<(), Stop> {
        let Some(mark) = mark.filter(|mark| state.is_behind(mark)) else { return Ok(()) };
        let way_on = match mark.begun == state.begun() && mark.activity != Activity::Finished {
            true if takes_over => return Ok(()),
            true => advice!(
                "Go on with that copy. If it is lost, run `reip {verb} --take-over`, which plans from where the nodes \
                 are."
            ),
            false => advice!(
                "Move this file aside, or choose another with --state. Then run `reip rescue`, which first shows how \
                 the cluster is."
            ),
        };
        let file = self.state_file.display();
        let cause =
            anyhow!("{file} is out of date, so nothing was changed. The cluster says that {mark}");
        Err(Stop::refused(cause).advising(way_on))
    }

    /// Marks the cluster as this process's, for running `book` under `state`. `seen` is the mark that the
    /// cluster had when it was looked at, and `members` are etcd's then.
    pub(super) async fn claim(
        &self,
        state: &State<Runbook>,
        book: &Runbook,
        seen: Option<&Mark>,
        members: &[Member],
    ) -> Result<Claim, Stop> {
        let mut own = Mark {
            begun: state.begun(),
            turn: state.turn.unwrap_or_default(),
            holder: fastrand::u32(..),
            position: state.position(),
            activity: Activity::Running,
            purpose: book.purpose.to_string(),
            computer: self.computer.name(),
            state_file: std::path::absolute(self.state_file)
                .map_err(Stop::refused)?
                .display()
                .to_string(),
            updated: self.computer.now(),
            is_asked: false,
            control_planes: seen.map(|mark| mark.control_planes.clone()).unwrap_or_default(),
        };
        let listed = members.iter().filter_map(|own| Some((own.name.clone()?, own.peers.clone())));
        listed.for_each(|(node, peers)| own.control_planes.entry(node).or_default().extend(peers));
        own.control_planes
            .extend(book.control_planes().map(|(node, own)| (node.clone(), own.addresses())));
        // Only a state that is on disk is locked.
        let has_lock = state.turn.is_some();
        let claim = Claim::take(ControlPlanes::of(&self.computer, book), own, seen, has_lock);
        claim.await.map_err(Stop::refused)
    }
}
