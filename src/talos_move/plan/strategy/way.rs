//! Choosing the least destructive way to the destination that can work.

use std::collections::BTreeSet;

use super::{lend, recover, reunite, wake};
use crate::model::NodeName;
use crate::talos_move::inventory::Node;
use crate::talos_move::plan::diagnosis::{Diagnosis, Symptom, actual_peers};
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::survivor::{self, Endpoint};
use crate::talos_move::plan::{Finding, Options, Order, Plan, Request, Strategy, Target, Work};
use crate::talos_move::runbook::{Lineage, Purpose};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// etcd works, and a strategy takes it to its new addresses.
    Move,
    /// The control planes first need a network on which they get the time.
    Wake,
    /// etcd has quorum where it is, and each symptom is repaired by itself.
    Repair,
    /// The members get what they lack to find each other. Nothing is lost.
    Reunite,
    /// The member with the most data drops the others, which then join it anew.
    Force,
    /// Likewise, but it starts from a snapshot, or from a copy of its data.
    Rebuild,
}

type Chosen<T> = Result<T, Box<Finding>>;

impl Way {
    pub(in crate::talos_move::plan) fn choose(
        request: &Request<'_>,
        diagnosis: Option<&Diagnosis<'_>>,
        targets: &[Target<'_>],
        plan: &mut Plan<'_>,
    ) -> Chosen<Self> {
        match (request.purpose(), diagnosis) {
            (Purpose::Restore, _) => Ok(Self::Rebuild),
            (Purpose::Rescue, Some(diagnosis)) => {
                Self::of_a_rescue(request, diagnosis, targets, plan)
            }
            _ if request.must_wake() => Ok(Self::Wake),
            (_, Some(diagnosis)) if !diagnosis.has_quorum => {
                // One member alone may be down, as after a wrong gateway. Of several, none can be told to leave.
                let (best, last) =
                    (diagnosis.best, request.end().and_then(|end| end.history().next_back()));
                let holders = request.inventory.nodes.iter().filter(|node| node.live.etcd.has_data);
                let was_survivor = last.is_some_and(|book| book.survivor == best.name);
                if holders.count() > 1
                    || diagnosis.absent().count() > 1
                    || !(was_survivor || best.live.etcd.may_be_voter())
                {
                    return Err(Finding::NoQuorum.into());
                }
                plan.add((!was_survivor).then(|| Finding::GoesOnAlone { node: best.name.clone() }));
                Ok(Self::Move)
            }
            _ => Ok(Self::Move),
        }
    }

    fn of_a_rescue(
        request: &Request<'_>,
        diagnosis: &Diagnosis<'_>,
        targets: &[Target<'_>],
        plan: &mut Plan<'_>,
    ) -> Chosen<Self> {
        let (inventory, members) = (request.inventory, reunite::Members::of(diagnosis, targets));
        let is_beyond_waiting = request.recovery.is_some_and(|own| {
            matches!(own.order, Order::Rescue { rebuild: true, .. })
                || !diagnosis.foreign.is_empty()
                || !diagnosis.can_regain_quorum(&own.consent.fenced)
        });
        let has_the_time = inventory.control_planes().all(|node| node.live.time_synced);
        let is_held = members.targets().iter().any(|own| own.node.config.keeps_etcd_stopped());
        let is_moving = request.end().is_some_and(|end| end.is_of_a_move());
        let moves = members.targets().iter().any(|own| own.peers() != actual_peers(own.node));
        match members.obstacle(inventory) {
            None if diagnosis.has_quorum && moves && !has_the_time => return Ok(Self::Reunite),
            _ if diagnosis.has_quorum && (moves || is_moving) => return Ok(Self::Move),
            _ if diagnosis.has_quorum => return Ok(Self::Repair),
            // A lone member needs nobody's vote, so it has nobody to drop.
            None if diagnosis.members.len() == 1 => return Ok(Self::Reunite),
            _ if is_beyond_waiting => {}
            _ if !members.are_displaced() && has_the_time && !is_held => {
                return Err(Finding::NotAboutAddresses.into());
            }
            Some(why) if members.are_displaced() => plan.symptoms.push(Symptom::NoWayBack { why }),
            _ => return Ok(Self::Reunite),
        }
        plan.add([Finding::GoesOnAlone { node: diagnosis.best.name.clone() }]);
        Ok(if diagnosis.best.live.release.can_force_new_cluster() {
            Self::Force
        } else {
            Self::Rebuild
        })
    }

    /// Whether the node ends up as a new member.
    pub(super) fn renews(self, node: &Node, diagnosis: Option<&Diagnosis<'_>>) -> bool {
        match (self, diagnosis) {
            (Self::Rebuild, _) => node.is_control_plane(),
            (Self::Force, Some(diagnosis)) => {
                node.is_control_plane() && node.id != diagnosis.best.id
            }
            _ => diagnosis.is_some_and(|own| own.is_stray(node)),
        }
    }

    pub(in crate::talos_move::plan) fn work(
        self,
        request: &Request<'_>,
        diagnosis: Option<&Diagnosis<'_>>,
        targets: &mut [Target<'_>],
        plan: &mut Plan<'_>,
    ) -> Chosen<Work> {
        let (mut draft, survivor) = match self {
            Self::Move => by_a_strategy(request, diagnosis, targets, plan)?,
            Self::Wake => wake::draft(request, targets)?,
            Self::Repair | Self::Reunite | Self::Force | Self::Rebuild => {
                let first = self.lead_to_the_first(diagnosis, targets)?;
                (recover::draft(self, request, diagnosis, targets, &first)?, first)
            }
        };
        plan.loan(request).map_or(Ok(()), |loan| lend::draft(&mut draft, targets, loan))?;
        plan.add(std::mem::take(&mut draft.notes));
        let survivor = targets.iter().find(|own| *own.name() == survivor).ok_or(Finding::NoData)?;
        let mut work = draft.finish(request.purpose(), request.inventory, targets, survivor)?;
        let book = &mut work.runbook;
        // Whatever plans the rest is to take the strategy that was approved.
        book.strategy = match self {
            Self::Move => Some(plan.options.strategy),
            _ => request.end().and_then(|end| end.book.strategy),
        };
        book.unreached = plan.findings.iter().flat_map(Finding::unreached).cloned().collect();
        let member =
            |node| Some(diagnosis?.member_of(node).filter(|_| !self.renews(node, diagnosis))?.id);
        for target in targets.iter() {
            book.machines
                .entry(target.name().clone())
                .and_modify(|own| own.member = member(target.node));
        }
        if request.recovery.is_some() {
            // The inventory has the cluster ID from whichever node served, which may be of another cluster.
            let is_same =
                self != Self::Rebuild && diagnosis.is_some_and(|own| own.foreign.is_empty());
            let known = request
                .end()
                .filter(|end| end.history().count() == 1)
                .and_then(|end| end.book.lineage.cluster);
            let cluster =
                book.lineage.cluster.or(known.filter(|_| self != Self::Force)).filter(|_| is_same);
            book.lineage = Lineage { cluster, survivor: member(survivor.node) };
        }
        Ok(work)
    }

    /// With Kubernetes down, a VIP, a name or a load balancer may not lead to the member that goes first.
    fn lead_to_the_first(
        self,
        diagnosis: Option<&Diagnosis<'_>>,
        all: &mut [Target<'_>],
    ) -> Chosen<NodeName> {
        let control_planes = || all.iter().filter(|own| own.node.is_control_plane());
        let restored = || survivor::first_to_restore(control_planes(), all).map(|own| own.node);
        let first = diagnosis.map(|own| own.best).or_else(restored).ok_or(Finding::NoQuorum)?;
        let renews = |own: &Target<'_>| self.renews(own.node, diagnosis);
        let removes = diagnosis.is_some_and(|own| own.dead().next().is_some());
        let has_joiners = control_planes().any(renews);
        let seeks = |own: &&Target<'_>| {
            renews(own) || (own.node.id == first.id && (has_joiners || removes))
        };
        let lost =
            control_planes().filter(seeks).filter(|own| !Endpoint::of(own, all).is(&first.name));
        let later = BTreeSet::from_iter(lost.map(|own| own.name().clone()));
        let endpoint = first.config.settings().endpoint_address();
        let is_direct = endpoint.is_some_and(|at| survivor::answers_at(first).contains(&at));
        let now = (self == Self::Repair && removes && !is_direct).then(|| first.name.clone());
        all.iter_mut().for_each(|own| own.may_rejoin = renews(own));
        survivor::lead_to(all, &first.name, &now.into_iter().collect(), &later)?;
        Ok(first.name.clone())
    }
}

/// Takes the strategy that was named. Otherwise the best that works: the one of the run that this one
/// follows, or for machines that are carried, one that does not ship the data on one disk.
fn by_a_strategy(
    request: &Request<'_>,
    diagnosis: Option<&Diagnosis<'_>>,
    targets: &mut [Target<'_>],
    plan: &mut Plan<'_>,
) -> Chosen<(Draft, NodeName)> {
    let Options { strategy: named, may_choose_strategy, carry, .. } = request.options;
    if let Some(diagnosis) = diagnosis {
        let is_voter = |node| {
            diagnosis.member_of(node).is_some_and(|own| !own.is_learner)
                && !diagnosis.is_stray(node)
        };
        targets
            .iter_mut()
            .filter(|_| diagnosis.has_quorum)
            .for_each(|own| own.is_member = is_voter(own.node));
    }
    let is_in_place =
        targets.iter().all(|own| !own.node.is_control_plane() || own.is_member_in_place());
    targets
        .iter_mut()
        .filter(|_| diagnosis.is_some())
        .for_each(|own| own.may_rejoin = !is_in_place);
    let first = match request.end() {
        _ if !may_choose_strategy => named,
        _ if is_in_place => Strategy::ScaleDown,
        Some(end) => end.book.strategy.unwrap_or_default(),
        None if carry => Strategy::Together,
        None => Strategy::ScaleDown,
    };
    let attempt = |targets: &mut [Target<'_>], strategy| {
        if strategy == Strategy::ScaleDown || is_in_place {
            survivor::lead_joiners(targets, diagnosis.is_some())?;
        }
        let (draft, survivor) = super::draft(request, diagnosis, targets, strategy)?;
        Chosen::Ok((draft, survivor.name().clone()))
    };
    plan.options = Options { strategy: first, may_choose_strategy: false, ..plan.options };
    let mut objection = match attempt(targets, first) {
        Err(objection) => objection,
        drafted => return drafted,
    };
    let (other, why) = match *objection {
        Finding::CannotLeave { .. } => {
            (Strategy::Together, Finding::KeepsMembers { why: objection.to_string() })
        }
        _ if first == Strategy::ScaleDown || !may_choose_strategy => return Err(objection),
        _ => (Strategy::ScaleDown, Finding::ScalesDown { why: objection.to_string() }),
    };
    let Ok(drafted) = attempt(targets, other) else { return Err(objection) };
    if let (false, Finding::CannotLeave { instead, .. }) = (may_choose_strategy, &mut *objection) {
        *instead = Some(other);
        return Err(objection);
    }
    plan.add([why]);
    plan.options.strategy = other;
    Ok(drafted)
}
