//! Goals for a change of the pod range or the service range.

use super::{Goal, Situation, act, in_batches, wait};
use crate::kubernetes::facts::{Component, Kind, KubeService, ServiceCidr};
use crate::kubernetes::steps::{Change, KubernetesObstacle, Query};
use crate::model::NodeName;

impl<'a> Situation<'a> {
    /// With its old flags, a control plane would hand out old addresses again.
    pub(super) fn ranges_taken_up(&self, node: &NodeName) -> Goal {
        let desired = self.desired;
        let Some(registration) = desired.nodes.get(node) else { return Ok(()) };
        let all = self.read(Query::Components, self.readings.components.as_ref())?;
        let own = || all.iter().filter(|component| component.pod.node == registration.name);
        let is_serving = |component: &Component| component.is_api_server && component.pod.is_ready;
        // Mirror pods go with their Node, which a run that is being rolled back may have deleted.
        let is_back = own().any(is_serving) || (own().next().is_none() && self.is_overdue());
        if is_back && own().all(|component| desired.is_shared_by(component)) {
            return Ok(());
        }
        wait(KubernetesObstacle::OldFlags { node: node.clone() })
    }

    /// A copy takes each Node's place at once, so that its pods are not collected as orphans and
    /// nothing is scheduled while its taints are missing.
    pub(super) fn nodes_renumbered(&self) -> Goal {
        self.put_back()?;
        let (desired, nodes) = (self.desired, self.nodes()?);
        let stale = nodes.iter().filter(|node| desired.must_recreate_node(node));
        in_batches(stale.map(|node| &node.item), |objects| Change::Recreate { objects })?;
        let unallotted = nodes.iter().find(|node| node.pod_ranges.is_empty());
        unallotted
            .map_or(Ok(()), |node| wait(KubernetesObstacle::Unallotted { node: node.item.clone() }))
    }

    fn service_cidrs(&self) -> Goal<Option<&'a [ServiceCidr]>> {
        Ok(self.read(Query::ServiceCidrs, self.readings.service_cidrs.as_ref())?.as_deref())
    }

    /// The default ServiceCIDR cannot be edited. Deleted, it lingers until its addresses are free,
    /// and a temporary one stands in.
    pub(super) fn service_range_switched(&self) -> Goal {
        let Some(all) = self.service_cidrs()? else { return Ok(()) };
        let wanted = &self.desired.services.wanted;
        let (right, wrong): (Vec<_>, Vec<_>) = (all.iter())
            .filter(|cidr| cidr.is_default() || cidr.is_temporary())
            .partition(|cidr| cidr.ranges == *wanted);
        let usable = right.into_iter().find(|cidr| !cidr.is_deleting);
        usable.map_or(act(Change::AddServiceRange), ready)?;
        let standing = wrong.iter().filter(|cidr| !cidr.is_deleting).map(|cidr| &cidr.item);
        in_batches(standing, |objects| Change::Delete { objects })
    }

    pub(super) fn services_renumbered(&self) -> Goal {
        self.put_back()?;
        let (desired, services) =
            (self.desired, self.read(Query::Services, self.readings.services.as_ref())?);
        let stale = |is_meant: fn(&KubeService) -> bool| {
            let meant = services.iter().filter(move |service| is_meant(service));
            meant
                .filter(|service| desired.must_recreate_service(service))
                .map(|service| &service.item)
        };
        // Cluster DNS first, before any other could take its address.
        in_batches(stale(KubeService::is_dns), |objects| Change::Recreate { objects })?;
        in_batches(stale(|service| !service.is_api()), |objects| Change::Recreate { objects })?;
        // Last, since admission webhooks and finalizers of the others reach the API through it.
        in_batches(stale(KubeService::is_api), |objects| Change::Delete { objects })?;
        match services.iter().any(KubeService::is_api) {
            true => Ok(()),
            false => wait(KubernetesObstacle::Absent(Kind::Service)),
        }
    }

    pub(super) fn service_range_settled(&self) -> Goal {
        let Some(all) = self.service_cidrs()? else { return Ok(()) };
        // An API server that was late to restart may have made it with the old range once more.
        self.service_range_switched()?;
        let default = all.iter().find(|cidr| cidr.is_default());
        default.map_or(wait(KubernetesObstacle::Absent(Kind::ServiceCidr)), ready)?;
        let temporary = all.iter().filter(|cidr| cidr.is_temporary() && !cidr.is_deleting);
        in_batches(temporary.map(|cidr| &cidr.item), |objects| Change::Delete { objects })
    }
}

fn ready(cidr: &ServiceCidr) -> Goal {
    match (cidr.is_deleting, cidr.is_ready) {
        (true, _) => wait(KubernetesObstacle::Deleting { object: cidr.item.clone() }),
        (_, false) => wait(KubernetesObstacle::RangeNotReady { range: cidr.item.clone() }),
        _ => Ok(()),
    }
}
