//! Which writes the operator gives up with a yes. That follows from the command line and from what
//! was shown, and never from what reip has stored as consent.

use reip::model::Loss;

use super::data::Replica;
use super::process::{Line, Shown};
use super::site::Site;
use crate::world::{index_of, name_of};

/// Gives the nodes that were shown to serve, and their clusters. What they take while this process runs is given up too.
pub fn at_the_yes(site: &mut Site, line: &Line, shown: &Shown) -> Vec<(usize, usize)> {
    let Site { ledger, data, .. } = site;
    let offers = || shown.lines.iter().filter(|own| own.starts_with("If you go on"));
    let was_offered = |words: &str| offers().any(|own| own.contains(words));
    let was_shown = |node, is_it: fn(&Loss) -> bool| {
        shown.losses.iter().any(|loss| is_it(loss) && *loss.node() == name_of(node))
    };
    let serves = |node: &usize| {
        was_shown(*node, Loss::serves) || was_offered(&format!("{} serves", name_of(*node)))
    };
    let is_given_up = |node: usize| {
        let is_unread = was_shown(node, |loss| matches!(loss, Loss::Unread { .. }));
        line.fenced.contains(&name_of(node))
            || (is_unread && line.data_from.is_some())
            || was_offered(&format!("on, {} has", name_of(node)))
    };
    let drops_logs = was_offered("its log")
        || shown.losses.iter().any(|loss| matches!(loss, Loss::Logged { .. }));

    let all =
        || data.replicas.iter().enumerate().filter_map(|(node, own)| Some((node, own.as_ref()?)));
    let has =
        |own: &Replica, write| if drops_logs { own.database.has(write) } else { own.has(write) };
    ledger.give_up_unless(|write| {
        let mut kept = all().filter(|(node, _)| !is_given_up(*node));
        kept.any(|(_, own)| has(own, write)) || all().all(|(_, own)| !own.has(write))
    });
    // The operator was told that these go, so a copy on a machine that was fenced earlier does not keep them owed.
    let is_dropped = |node, own: &Replica, write| {
        was_offered(&format!("etcd on {} has not applied", name_of(node)))
            && own.has(write)
            && !own.database.has(write)
    };
    ledger.give_up_unless(|write| !all().any(|(node, own)| is_dropped(node, own, write)));
    let origin = |node: usize| data.replicas[node].as_ref().map(|own| own.origin);
    if let Some(real) = line.data_from.as_ref().map(index_of).and_then(origin) {
        ledger.give_up_unless(|write| data.clusters[real].1.has(write));
    }
    ledger.give_up_unless(|_| line.verb != "restore");

    // Only a choice gives up a cluster that has writes, however well the loss was shown.
    let is_chosen = |(_, cluster): &(usize, usize)| {
        let is_offer = offers().next().is_some();
        line.verb == "restore"
            || line.data_from.is_some()
            || is_offer
            || data.clusters[*cluster].1.writes.is_empty()
    };
    let serving = (0..5).filter(serves).filter_map(|node| Some((node, origin(node)?)));
    let abandoned = Vec::from_iter(serving.filter(is_chosen));
    let taken_by = ledger.writes.clone();
    ledger
        .give_up_unless(|write| abandoned.iter().all(|(_, own)| *own != taken_by[write as usize]));
    abandoned
}
