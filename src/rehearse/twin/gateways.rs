//! The new gateways. A twin puts its routers wherever the mapping says, so a wrong one would pass:
//! it takes the real network, or the operator's own word, to tell.

use std::collections::BTreeMap;
use std::io::ErrorKind::ConnectionRefused;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourState};
use tokio::net::TcpStream;

use super::machine::Moving;
use crate::model::{TALOS_PORT, list};

/// Linux takes up to eight seconds to find that a neighbour it once knew is gone.
const LOOKS: usize = 60;
const KNOCK: Duration = Duration::from_millis(750);
const PAUSE: Duration = Duration::from_millis(200);

/// Each with the subnet that it is to serve.
#[derive(Debug)]
pub struct Gateways(BTreeMap<IpAddr, IpNet>);

enum Sighting {
    Present,
    Absent,
    /// It is beyond a router, where silence may be a firewall's.
    OutOfSight,
}

impl Gateways {
    pub(super) fn of(machines: &[Moving<'_>]) -> Self {
        let mut new = BTreeMap::new();
        for Moving { after, .. } in machines {
            let subnet =
                |ip| Some((ip, after.addresses.iter().find(|net| net.contains(&ip))?.trunc()));
            new.extend(after.gateways().filter_map(subnet));
        }
        for old in machines.iter().flat_map(|machine| machine.before.gateways()) {
            new.remove(&old);
        }
        Self(new)
    }

    /// Fails for one that is known to be wrong, and says of the others what is taken on trust.
    /// `stated` are the routers that the operator vouches for.
    pub async fn judge(&self, stated: &[IpAddr], may_look: bool) -> Result<Vec<String>> {
        for router in stated {
            ensure!(
                self.0.values().any(|subnet| subnet.contains(router)),
                "--gateway {router}: the mapping gives no node a new gateway in that network"
            );
        }
        let mut trusted = Vec::new();
        for (gateway, subnet) in &self.0 {
            let rivals = Vec::from_iter(stated.iter().filter(|router| subnet.contains(*router)));
            if rivals.contains(&gateway) {
                trusted.push(format!("{gateway} is a router of {subnet}, as --gateway says."));
                continue;
            }
            ensure!(
                rivals.is_empty(),
                "the mapping makes {gateway} the gateway of {subnet}, but its router is {}. Correct \
                 the old gateway's line in the mapping, or add one. If both are routers, name both",
                list(rivals)
            );
            trusted.push(match if may_look { look(*gateway).await } else { Sighting::OutOfSight } {
                Sighting::Present => format!(
                    "{gateway} is a router of {subnet}: something has that address, but nothing shows that it forwards."
                ),
                Sighting::OutOfSight => format!(
                    "{gateway} is a router of {subnet}. Only the mapping says so, and a wrong gateway would \
                     pass too: name the true one with --gateway."
                ),
                Sighting::Absent => bail!(
                    "the mapping makes {gateway} the gateway of {subnet}, but nothing on that network has \
                     this address. Correct the old gateway's line in the mapping, or add one. If the \
                     router will be there in time, say so with --gateway {gateway}"
                ),
            });
        }
        Ok(trusted)
    }
}

/// On this computer's own link, even a host that drops every packet must answer ARP.
async fn look(address: IpAddr) -> Sighting {
    let knock = tokio::time::timeout(KNOCK, TcpStream::connect((address, TALOS_PORT))).await;
    if knock.is_ok_and(|reply| reply.err().is_none_or(|error| error.kind() == ConnectionRefused)) {
        return Sighting::Present;
    }
    for _ in 0..LOOKS {
        match neighbour(address).await {
            Some(NeighbourState::Reachable) => return Sighting::Present,
            Some(NeighbourState::Failed) => return Sighting::Absent,
            Some(NeighbourState::Incomplete | NeighbourState::Delay | NeighbourState::Probe) => {
                tokio::time::sleep(PAUSE).await
            }
            _ => break,
        }
    }
    Sighting::OutOfSight
}

async fn neighbour(address: IpAddr) -> Option<NeighbourState> {
    let (connection, netlink, _) = rtnetlink::new_connection().ok()?;
    tokio::spawn(connection);
    let wanted = NeighbourAttribute::Destination(match address {
        IpAddr::V4(address) => NeighbourAddress::Inet(address),
        IpAddr::V6(address) => NeighbourAddress::Inet6(address),
    });
    let table: Vec<_> = netlink.neighbours().get().execute().try_collect().await.ok()?;
    table.into_iter().find(|entry| entry.attributes.contains(&wanted)).map(|it| it.header.state)
}
