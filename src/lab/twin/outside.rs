//! The machines that a cluster depends on and that are not its own. The routers play them all.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use futures::future::select_ok;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Outside {
    /// More routers, and DNS and NTP servers. One outside a site's networks lies behind its gateways.
    pub servers: Vec<IpAddr>,
    /// What DNS says at the start. Any other name is somewhere on the internet.
    pub names: BTreeMap<String, IpAddr>,
    pub balancers: Vec<Balancer>,
}

/// Forwards one TCP port, to whichever backend answers first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Balancer {
    pub at: SocketAddr,
    pub to: Vec<SocketAddr>,
}

impl Outside {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.servers.iter().copied().chain(self.balancers.iter().map(|balancer| balancer.at.ip()))
    }
}

impl Balancer {
    /// Call it from the namespace that has its address.
    pub(in crate::lab) async fn start(self) -> Result<()> {
        let listener = TcpListener::bind(self.at).await?;
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await
                && !self.to.is_empty()
            {
                let backends =
                    select_ok(self.to.iter().map(|to| Box::pin(TcpStream::connect(*to))));
                tokio::spawn(async move {
                    let (mut backend, _) = tokio::time::timeout(PATIENCE, backends).await??;
                    tokio::io::copy_bidirectional(&mut client, &mut backend).await
                });
            }
        });
        Ok(())
    }
}
