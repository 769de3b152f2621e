//! Looking for Talos in a subnet that the operator has named.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use futures::StreamExt;
use ipnet::IpNet;

use super::dial::knock;
use crate::clients::Computer;

/// 4,096 addresses, which is a /20.
const MOST_HOST_BITS: u8 = 12;
/// 200 addresses a second. With the time for which each is tried, that keeps this computer's table of
/// neighbours far from full.
const PAUSE: Duration = Duration::from_millis(5);
/// Long enough for a second ARP request, or a second SYN.
const DEADLINE: Duration = Duration::from_millis(1500);

/// A subnet that is small enough to search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub struct Subnet(IpNet);

#[derive(Debug, thiserror::Error)]
pub enum SubnetError {
    #[error("expected a subnet such as 192.168.10.0/24")]
    Syntax,
    #[error("that is an address with a prefix length. Name the node as {}, or its subnet as {}", .0.addr(), .0.trunc())]
    Address(IpNet),
    #[error(
        "reip searches no more than 4,096 addresses at a time. Name a /{0} or a smaller subnet"
    )]
    TooLarge(u8),
}

impl FromStr for Subnet {
    type Err = SubnetError;

    fn from_str(text: &str) -> Result<Self, SubnetError> {
        text.trim().parse::<IpNet>().map_err(|_| SubnetError::Syntax)?.try_into()
    }
}

impl TryFrom<IpNet> for Subnet {
    type Error = SubnetError;

    fn try_from(net: IpNet) -> Result<Self, SubnetError> {
        match net.max_prefix_len() - MOST_HOST_BITS {
            _ if net != net.trunc() => Err(SubnetError::Address(net)),
            shortest if net.prefix_len() < shortest => Err(SubnetError::TooLarge(shortest)),
            _ => Ok(Self(net)),
        }
    }
}

impl Subnet {
    /// The addresses at which Talos's port is open. Nothing is sent to them.
    pub async fn search(
        self,
        computer: &Computer,
        progress: impl Fn(usize, usize),
    ) -> BTreeSet<IpAddr> {
        let (start, all) = (tokio::time::Instant::now(), self.0.hosts().count());
        let try_one = async |(address, index): (IpAddr, u32)| {
            tokio::time::sleep_until(start + PAUSE * index).await;
            knock(computer, address, DEADLINE).await.is_ok().then_some(address)
        };
        progress(0, all);
        let at_once = DEADLINE.div_duration_f32(PAUSE) as usize;
        let tries =
            futures::stream::iter(self.0.hosts().zip(0..)).map(try_one).buffer_unordered(at_once);
        let counted = tries.enumerate().inspect(|(index, _)| progress(index + 1, all));
        counted.filter_map(|(_, open)| std::future::ready(open)).collect().await
    }

    /// The networks that the computer is on, as far as they are small enough.
    pub fn of(computer: &Computer) -> BTreeSet<Self> {
        computer.networks().iter().filter_map(|net| net.trunc().try_into().ok()).collect()
    }
}
