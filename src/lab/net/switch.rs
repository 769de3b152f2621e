//! The wires: a bridge for each site, in a namespace that has no address of its own.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use derive_more::Display;
use rtnetlink::packet_route::link::{InfoData, InfoKind, InfoVeth};
use rtnetlink::{LinkBridge, LinkMessageBuilder, LinkUnspec, LinkVeth};

use super::stack::sysctl;
use super::{Barrier, Device, Namespace, Stack, filter};
use crate::lab::host::tools;
use crate::lab::scenario::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{}", _0.map(|byte| format!("{byte:02x}")).join(":"))]
pub struct Mac(pub [u8; 6]);

/// A socket on the switch, named after what is plugged into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Operator,
    Machine(u8),
    Router(u8),
}

impl Port {
    pub fn mac(self) -> Mac {
        let (kind, number) = match self {
            Self::Operator => (0, 1),
            Self::Machine(number) => (1, number),
            Self::Router(number) => (2, number),
        };
        Mac([2, 0, 0, 0, kind, number])
    }

    pub(super) fn name(self) -> String {
        format!("p{}", hex::encode(self.mac().0))
    }
}

pub struct Switch(Namespace);

impl Switch {
    pub async fn new() -> Result<Self> {
        let namespace = Namespace::new("switch").await?;
        namespace.spawn(async { sysctl("ipv6/conf/default/disable_ipv6", "1") }).await?;
        for site in [Site::Old, Site::New] {
            let bridge = LinkBridge::new(bridge(site)).mcast_snooping(false).up().build();
            let added = namespace.stack.netlink.link().add(bridge).execute().await;
            added.context("the lab needs the kernel's bridge module: `sudo modprobe bridge`")?;
        }
        Ok(Self(namespace))
    }

    /// Runs a cable from `port` to `stack`. It leads nowhere until it is patched.
    pub async fn plug(&self, port: Port, stack: &Stack) -> Result<()> {
        let far_end = LinkUnspec::new_with_name(Device::Wire.name())
            .address(port.mac().0.to_vec())
            .setns_by_fd(stack.namespace.as_raw_fd());
        let cable = LinkMessageBuilder::<LinkVeth>::new_with_info_kind(InfoKind::Veth)
            .name(port.name())
            .set_info_data(InfoData::Veth(InfoVeth::Peer(far_end.build())))
            .up();
        let added = self.0.stack.netlink.link().add(cable.build()).execute().await;
        added.context("the lab needs the kernel's veth module: `sudo modprobe veth`")
    }

    /// Connects a port to a site's wire, or to nothing. The far end keeps its carrier either way.
    pub async fn patch(&self, port: Port, site: Option<Site>) -> Result<()> {
        let link = LinkUnspec::new_with_name(&port.name());
        let link = match site {
            Some(site) => link.controller(self.0.stack.index(bridge(site)).await?),
            None => link.nocontroller(),
        };
        Ok(self.0.stack.netlink.link().set(link.build()).execute().await?)
    }

    /// Replaces all barriers. They outlast the cables that they are about.
    pub async fn filter(&self, barriers: &[Barrier]) -> Result<()> {
        self.0.spawn(tools::load_rules(filter::ruleset(barriers))).await?
    }

    pub async fn unplug(&self, port: Port) -> Result<()> {
        let index = self.0.stack.index(&port.name()).await?;
        Ok(self.0.stack.netlink.link().del(index).execute().await?)
    }
}

fn bridge(site: Site) -> &'static str {
    match site {
        Site::Old => "old",
        Site::New => "new",
    }
}
