//! What a rescue works out for itself, and its second look at what it has brought back.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;

use super::{Context, Ending, Input, Wanted};
use crate::engine::Job;
use crate::mapping::Mapping;
use crate::model::{Status, Stop};
use crate::state::State;
use crate::talos_move::inspect::{Inspection, answering};
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::{Options, Order, Proposal, Recovery, proposals};
use crate::talos_move::runbook::{Runbook, Step};

impl Context<'_> {
    /// Adds the pairs whose address neither this computer nor a control plane finds taken.
    pub(super) async fn propose(
        &self,
        recovery: &mut Recovery,
        Inspection { inventory, sessions }: &Inspection,
        mapping: &mut Mapping,
    ) {
        let named = self.talosconfig.endpoints.iter().chain(&self.talosconfig.nodes);
        let named = named.filter_map(|own| own.host.address()).collect();
        let holds = async |Proposal { pair, vacant }| {
            let client = &sessions.get(&inventory.control_planes().next()?.id)?.client;
            let (here, there) = tokio::join!(
                answering(&self.computer, [vacant].into()),
                client.finds(vacant, Duration::ZERO)
            );
            (here.is_empty() && !there.ok()?).then_some(pair)
        };
        let all = proposals(inventory, &recovery.copies, mapping, &named);
        recovery.proposed =
            join_all(all.into_iter().map(holds)).await.into_iter().flatten().collect();
        *mapping = mapping.with_addresses(recovery.proposed.clone());
    }

    /// Plans for the workers that have come back, and for Kubernetes.
    pub(super) async fn look_again(&self, wanted: Wanted, boot: Duration) -> Result<Ending, Stop> {
        self.console.say("\netcd is repaired. Looking at the rest of the cluster.");
        let again = async {
            let state = self.store.get().map(|store| store.state().clone());
            let mut inspection = self.observe(state.as_ref(), &wanted.mapping).await?;
            self.wait_for_kubernetes(&mut inspection, &wanted.mapping).await?;
            let order = Order::Rescue { data_from: None, rebuild: false };
            let mut input = self.gather(order, wanted, Options::choosing(None)).await?;
            let first = state.map(|state| state.run.plan).filter(|book| book.kubernetes.is_none());
            let missed = first.map(|book| book.moved).unwrap_or_default();
            if let Some(own) = &mut input.recovery {
                (own.has_waited, own.missed) = (true, missed);
            }
            self.run(input, boot).await
        };
        // A refusal would no longer mean that nothing has changed.
        Box::pin(again).await.map_err(|stop| match stop.status {
            Status::Refused => Stop { status: Status::Waiting, ..stop },
            Status::Failed | Status::Waiting => stop,
        })
    }
}

/// The mapping for a second look, if the run will bring something to light. A saved plan has none.
pub(super) fn rest(input: &Input, book: &Runbook) -> Option<Wanted> {
    let (recovery, inventory) = (input.recovery.as_ref()?, &input.inspection.inventory);
    let is_unsearched = match inventory.kubernetes {
        Ok(_) => input.wanted.is_empty() && !book.moved.is_empty(),
        Err(_) => input
            .copies
            .downloads()
            .any(|(_, copy)| copy.snapshot.kubernetes_nodes().is_ok_and(|nodes| !nodes.is_empty())),
    };
    let is_first = matches!(recovery.order, Order::Rescue { .. }) && !recovery.has_waited;
    let is_due = (is_unsearched || lent(book).is_some()) && input.given.saved.is_none();
    let vacated =
        book.moved.clone().into_iter().filter(|(old, _)| inventory.holder(*old).is_none());
    // A patch might append again.
    let mapping = input.wanted.mapping.with_addresses(vacated).with_patches([].into());
    (is_first && is_due).then(|| Wanted { mapping, patches: [].into(), ..input.wanted.clone() })
}

fn lent(book: &Runbook) -> Option<IpAddr> {
    book.steps()
        .find_map(|step| if let Step::Lend(loan) = step { Some(loan.address) } else { None })
}

/// Once the configs are repaired, it shows only in the state file and in the issuer of tokens.
pub(super) fn dead_endpoint(
    inventory: &Inventory,
    state: Option<&State<Runbook>>,
) -> Option<IpAddr> {
    let configs = || inventory.control_planes().map(|node| &node.config);
    let is_in_use = |address: &IpAddr| {
        inventory.nodes.iter().any(|node| {
            let is_vip = node.config.settings().links.iter().any(|own| own.vips.contains(address));
            node.holds(*address)
                || (is_vip && node.addresses.iter().any(|own| own.net.contains(address)))
        })
    };
    let earlier = state.into_iter().flat_map(State::runs).filter_map(|run| lent(&run.plan)).last();
    let issuers = configs().filter_map(|own| own.issuer_address()).filter(|_| !inventory.discovery);
    let current = configs().filter_map(|own| own.settings().endpoint_address());
    current.chain(earlier).chain(issuers).find(|address| !is_in_use(address))
}
