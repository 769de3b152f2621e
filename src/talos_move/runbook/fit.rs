//! Whether the steps of a run that has stopped can still lead to its end.

use super::{Action, Decision, Obstacle, Runbook, Situation, Step, clusters};
use crate::engine::{Cause, Run, Verdict};
use crate::kubernetes::steps::Readings;
use crate::model::{Consent, Member, NodeName, View};

/// Whether the cluster has changed in a way that no open step undoes.
pub fn is_outrun(run: &Run<Runbook>, consent: &Consent, view: &View) -> bool {
    let (book, open) = (&run.plan, Vec::from_iter(run.open_steps()));
    let etcd = |node: &NodeName| Some(&view.get(node)?.live()?.etcd);
    let rebuilds =
        open.iter().any(|step| matches!(step, Step::Force { .. } | Step::Recover { .. }));
    let listed = etcd(&book.survivor).and_then(|own| own.members.as_ref()).filter(|_| !rebuilds);
    let is_out = |node: &NodeName| {
        let joins = |step: &&Step| {
            matches!(step, Step::Join { .. } | Step::Recover { .. }) && step.node() == Some(node)
        };
        let is_unlisted =
            listed.is_some_and(|all| all.iter().all(|own| book.owner(own) != Some(node)));
        etcd(node).is_some_and(|own| !own.has_data || is_unlisted) && !open.iter().any(joins)
    };
    let is_unknown = |member: &Member| {
        !member.is_learner
            && book.owner(member).is_none()
            && !open.contains(&&Step::Evict { member: member.id })
    };
    // A run that has stopped before a loss has its own question to ask.
    let is_split =
        clusters(view).len() > 1 && book.is_a_move() && !run.has_stopped_for(Cause::Loss);
    is_split
        || book.control_planes().any(|(node, _)| is_out(node))
        || listed.into_iter().flatten().any(is_unknown)
        || (view.keys().filter_map(etcd).any(|own| own.is_serving())
            && is_stuck(run, consent, view))
}

/// The step has given up on etcd's members once, and would only do so again.
fn is_stuck(run: &Run<Runbook>, consent: &Consent, view: &View) -> bool {
    let Some((number, step)) = run.next_step() else { return false };
    let (memory, readings) = (&run.memory(number), &Readings::default());
    let has_failed = |action: &Action| {
        memory.earlier.last().is_some_and(|own| own.action == *action && !own.acknowledged)
    };
    let decision = Situation { book: &run.plan, consent, memory, view, readings }.decide(step);
    memory.stopped.is_some()
        && match decision {
            Decision::Verdict(Verdict::Act(action)) => {
                matches!(
                    action,
                    Action::Leave { .. }
                        | Action::Remove { .. }
                        | Action::RebootToJoin { .. }
                        | Action::ApplyToJoin { .. }
                ) && has_failed(&action)
            }
            Decision::Verdict(Verdict::Wait(obstacle) | Verdict::Blocked(obstacle)) => {
                matches!(
                    obstacle,
                    Obstacle::Unhealthy { .. }
                        | Obstacle::PeerUrl { .. }
                        | Obstacle::OtherCluster { .. }
                )
            }
            _ => false,
        }
}
