//! The claims of a finished run, each judged from the evidence.

use std::collections::BTreeSet;

use super::evidence::Evidence;
use crate::model::check::{Outcome, unless};
use crate::model::{Check, Judgement, Live, NodeName, Observation, count, list};
use crate::talos_move::runbook::{ConfigStage, Machine, Purpose};

impl Evidence<'_> {
    pub(super) fn checks(&self) -> Vec<Check> {
        let (book, consent) = (self.book, &self.consent);
        // A change of DNS servers or of ranges has neither old addresses nor new ones.
        let moves =
            !book.moved.is_empty() || book.machines.values().any(|own| !own.retired().is_empty());
        let voters = match moves {
            true => "all members are voters with only their new URLs",
            false => "all members are voters",
        };
        let kept = match book.purpose {
            Purpose::Restore => "no key of the snapshot is lost",
            _ if consent.losses.is_empty() => "no key is lost",
            _ => "no key is lost but those that you agreed to lose",
        };
        let mut judged = vec![
            ("every node answers as itself", self.presence()),
            ("etcd is the same cluster", self.lineage()),
            (voters, self.membership()),
            ("every control plane lists the same members", self.agreement()),
            ("every member answers with current data", self.reads()),
            ("all members hold the same data", self.hashes()),
            (kept, self.keys()),
        ];
        if !consent.fenced.is_empty() {
            judged.push(("no node that was declared switched off answers", self.fences()));
        }
        judged.extend(moves.then(|| ("no old address is left on a node", self.addresses())));
        judged.push(("every node runs its final config and will boot with it", self.configs()));
        judged.into_iter().map(Check::from).collect()
    }

    fn nodes(&self) -> impl Iterator<Item = (&NodeName, &Machine, &Live)> {
        self.book
            .machines
            .iter()
            .filter_map(|(node, machine)| Some((node, machine, self.view.get(node)?.live()?)))
    }

    fn control_planes(&self) -> impl Iterator<Item = (&NodeName, &Machine, &Live)> {
        self.nodes().filter(|(_, machine, _)| machine.is_control_plane())
    }

    fn survivor(&self) -> Option<&Live> {
        self.view.get(&self.book.survivor)?.live()
    }

    fn presence(&self) -> Judgement {
        let absent = self.view.iter().filter_map(|(node, observation)| match observation {
            Observation::Up(_) => None,
            Observation::Silent(error) => Some(format!("{node}: {error}")),
            Observation::Stranger(address) => {
                Some(format!("{node}: another machine answers at {address}"))
            }
        });
        unless(absent, count(self.view.len(), "node"))
    }

    fn fences(&self) -> Judgement {
        let back = self.returned.iter().map(|node| format!("{node} answers"));
        unless(back, list(&self.consent.fenced))
    }

    /// A member keeps its ID only within one cluster, so that proves it too.
    fn lineage(&self) -> Judgement {
        let (was, node) = (self.book.lineage, &self.book.survivor);
        let member = self.survivor().and_then(|live| live.etcd.status).map(|status| status.member);
        let clusters: BTreeSet<_> =
            self.readings.values().flatten().map(|reading| reading.cluster).collect();
        if clusters.len() > 1
            || was.cluster.is_some_and(|was| clusters.iter().any(|now| *now != was))
        {
            return (
                Outcome::Failed,
                format!("its ID was {} and is {}", list(was.cluster), list(clusters)),
            );
        }
        match (was.survivor, member) {
            (Some(was), Some(now)) if now != was => {
                (Outcome::Failed, format!("{node} was member {was} and is {now}"))
            }
            _ if was.cluster.is_some() && !clusters.is_empty() => {
                (Outcome::Passed, format!("cluster ID {}", list(clusters)))
            }
            (Some(_), None) => (Outcome::Unproven, format!("etcd on {node} did not answer")),
            (Some(id), Some(_)) => (Outcome::Passed, format!("{node} is still member {id}")),
            (None, _) => (
                Outcome::Unproven,
                "it was rebuilt, or the member that could show it is lost".into(),
            ),
        }
    }

    fn membership(&self) -> Judgement {
        let Some(members) = self.survivor().and_then(|live| live.etcd.members.as_ref()) else {
            return (
                Outcome::Failed,
                format!("etcd on {} gives no member list", self.book.survivor),
            );
        };
        let planned: Vec<_> =
            self.book.control_planes().filter(|(node, _)| self.view.contains_key(node)).collect();
        let wrong = planned.iter().filter_map(|(node, machine)| {
            match members.iter().find(|member| member.name.as_ref() == Some(node)) {
                None => Some(format!("{node} is no member")),
                Some(member) if member.is_learner => Some(format!("{node} is a learner")),
                Some(member) if member.peers != machine.peers => {
                    Some(format!("{node} has peer URLs at {}", list(&member.peers)))
                }
                Some(member) if member.clients != machine.peers => {
                    Some(format!("{node} has client URLs at {}", list(&member.clients)))
                }
                Some(_) => None,
            }
        });
        let extra =
            (members.len() > planned.len()).then(|| format!("there are {} members", members.len()));
        let at = planned.iter().map(|(node, own)| format!("{node} at {}", list(&own.peers)));
        unless(wrong.chain(extra), list(at))
    }

    fn agreement(&self) -> Judgement {
        let agreed = self.survivor().and_then(|live| live.etcd.members.as_ref());
        let dissenting = self
            .control_planes()
            .filter(|(.., live)| agreed.is_none() || live.etcd.members.as_ref() != agreed);
        unless(
            dissenting.map(|(node, ..)| format!("{node} does not")),
            count(self.control_planes().count(), "list"),
        )
    }

    /// Talos's health check is such a read, made on the node.
    fn reads(&self) -> Judgement {
        let readings = &self.readings;
        let failing =
            self.control_planes().filter_map(|(node, _, live)| match readings.get(node) {
                Some(Ok(_)) => None,
                Some(Err(error)) => Some(format!("{node}: {error}")),
                None => (!live.etcd.is_serving()).then(|| format!("{node} is not healthy")),
            });
        let how = match readings.len() >= self.control_planes().count() {
            true => "asked on port 2379",
            false => "asked through Talos; port 2379 is closed",
        };
        unless(failing, how.into())
    }

    fn hashes(&self) -> Judgement {
        let hashes = &self.hashes;
        let Some(first) =
            hashes.values().next().filter(|_| hashes.len() >= self.control_planes().count())
        else {
            return (Outcome::Unproven, "needs port 2379 on every member".into());
        };
        if hashes.values().any(|hash| hash.compacted != first.compacted) {
            return (Outcome::Unproven, "a compaction was under way; run `reip verify`".into());
        }
        let differing = hashes.iter().filter(|(_, hash)| hash.value != first.value);
        unless(
            differing.map(|(node, hash)| format!("{node} has hash {:08x}", hash.value)),
            format!("hash {:08x}", first.value),
        )
    }

    fn keys(&self) -> Judgement {
        let comparisons = match &self.comparisons {
            Ok(comparisons) => comparisons,
            Err(error) => return (Outcome::Failed, format!("cannot compare: {error}")),
        };
        let Some(oldest) = comparisons.first() else {
            return (Outcome::Unproven, "there is no snapshot to compare with".into());
        };
        let losses = comparisons.iter().filter(|comparison| comparison.lost > 0);
        let losses = losses.map(|loss| {
            format!("{} lost, such as {}", count(loss.lost, "key"), list(&loss.lost_examples))
        });
        let mut proof = format!(
            "since the first snapshot, {} are unchanged, and the cluster has itself changed {} and deleted {}",
            oldest.unchanged, oldest.changed, oldest.deleted
        );
        if oldest.compacted_away > 0 {
            proof += &format!(", and {} more before its last compaction", oldest.compacted_away);
        }
        match unless(losses, proof) {
            (Outcome::Passed, _) if comparisons.iter().any(|own| !own.is_unbroken) => (
                Outcome::Unproven,
                "etcd has compacted its history, and nothing shows that this went on unbroken from the snapshots".into(),
            ),
            judgement => judgement,
        }
    }

    fn addresses(&self) -> Judgement {
        let moved = &self.book.moved;
        let reused: BTreeSet<_> = moved.values().collect();
        let left = self.nodes().flat_map(|(node, machine, live)| {
            // After leases were reshuffled, a node's own address may be a member's old one.
            let is_own = |address| machine.after.iter().any(|net| net.addr() == address);
            let is_old = |address| {
                machine.retired().contains(address)
                    || (moved.contains_key(address)
                        && !reused.contains(address)
                        && !is_own(*address))
            };
            let held: Vec<_> = live.addresses.iter().filter(|address| is_old(*address)).collect();
            (!held.is_empty()).then(|| format!("{node} has {}", list(held)))
        });
        // Nobody has looked at a fenced node, so it may well have its old addresses.
        let fenced = self.book.machines.iter().filter(|(node, _)| !self.view.contains_key(*node));
        let unseen: BTreeSet<_> =
            fenced.flat_map(|(_, machine)| &machine.before).map(|net| net.addr()).collect();
        let given_up = moved.keys().filter(|address| !unseen.contains(*address)).count();
        unless(left, format!("{} removed", count(given_up, "old address")))
    }

    fn configs(&self) -> Judgement {
        let pending = self.nodes().filter(|(.., live)| live.is_pending());
        let judgement = unless(
            pending.map(|(node, ..)| format!("{node} would boot with another")),
            "byte for byte".into(),
        );
        let unfinished = self
            .nodes()
            .filter(|(_, machine, live)| !machine.is(live.running, &[ConfigStage::Final]));
        let (ours, theirs): (Vec<_>, Vec<_>) =
            unfinished.partition(|(_, machine, live)| machine.knows(live.running));
        let names = |nodes: Vec<(&NodeName, _, _)>| list(nodes.iter().map(|(node, ..)| node));
        match judgement {
            (Outcome::Passed, _) if !ours.is_empty() => {
                (Outcome::Failed, format!("an earlier config runs on {}", names(ours)))
            }
            (Outcome::Passed, _) if !theirs.is_empty() => {
                (Outcome::Unproven, format!("changed since on {}", names(theirs)))
            }
            judgement => judgement,
        }
    }
}
