//! Finding a cluster's nodes, and saying where else to look.

use super::Context;
use crate::clients::talos::Target;
use crate::mapping::Mapping;
use crate::model::text::{count, list};
use crate::model::{Advice, Stop, advice};
use crate::talos_move::inspect::{InspectError, Inspection, Seeds, Subnet, inspect, recognised};

impl Context<'_> {
    /// Whatever answers in a subnet counts only if the cluster's CA has signed its certificate.
    pub async fn inspect(
        &self,
        seeds: &Seeds,
        mapping: Option<&Mapping>,
    ) -> Result<Inspection, Stop> {
        let mut seeds = seeds.clone();
        for subnet in &seeds.subnets {
            let what = format!("Searching {subnet}");
            let open = subnet
                .search(&self.computer, |done, of| self.console.searching(&what, done, of))
                .await;
            let ours = recognised(&self.computer, &open).await;
            self.console.say(&format!(
                "In {subnet}, Talos's port is open at {}. Nodes with this cluster's certificate: {}.",
                count(open.len(), "address"),
                if ours.is_empty() { "none".into() } else { list(ours) },
            ));
            seeds.endpoints.extend(open.into_iter().map(Target::from));
        }
        inspect(&self.computer, &seeds, mapping).await.map_err(|error| match error {
            InspectError::NobodyHome(_) => Stop::refused(error).advising(self.where_to_look()),
            InspectError::NoSeeds | InspectError::TwoClusters(..) => Stop::refused(error),
        })
    }

    pub(super) fn where_to_look(&self) -> Advice {
        match self.unsearched() {
            Some(subnets) => advice!(
                "If the nodes have new addresses, search the networks of this computer for them with \
                 `reip rescue -n {subnets}`. Any other subnet can be named in the same way."
            ),
            None => advice!(
                "Check that the nodes are on, and that this computer reaches their port 50000. If they have new \
                 addresses, look up the subnet on your router or on a node's console, and run `reip rescue -n SUBNET`."
            ),
        }
    }

    /// This computer's networks as a value for `-n`, unless all have been searched. It keeps the nodes that
    /// the operator has named.
    pub(super) fn unsearched(&self) -> Option<String> {
        let own = Subnet::of(&self.computer);
        let is_new = own.iter().any(|subnet| !self.seeds.subnets.contains(subnet));
        let given = self.seeds.subnets.iter().filter(|subnet| !own.contains(subnet));
        let places = own
            .iter()
            .chain(given)
            .map(Subnet::to_string)
            .chain(self.named().map(Target::to_string));
        is_new.then(|| Vec::from_iter(places).join(","))
    }

    /// The nodes given with -n, unlike those of the talosconfig.
    pub(super) fn named(&self) -> impl Iterator<Item = &Target> {
        self.seeds.nodes.iter().filter(|_| self.seeds.nodes != self.talosconfig.nodes)
    }
}
