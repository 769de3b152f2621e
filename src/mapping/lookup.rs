//! Where a value goes. Every lookup answers `None` for a value that stays as it is.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::pair::{advance, distance};
use super::{Mapping, New, Pair, Value};

/// The longest range that is followed through the pairs of its single addresses.
const LONGEST_RUN: u128 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moved<T> {
    pub to: T,
    /// Whether the value has a pair of its own, rather than lying inside a wider one.
    pub named: bool,
}

impl<T> Moved<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Moved<U> {
        Moved { to: convert(self.to), named: self.named }
    }

    fn unless(self, old: T) -> Option<Self>
    where
        T: PartialEq,
    {
        (self.to != old).then_some(self)
    }
}

impl Mapping {
    pub fn address(&self, address: IpAddr) -> Option<Moved<IpAddr>> {
        self.destination(address)?.unless(address)
    }

    /// The address after the move, whether it changes or not.
    pub fn after(&self, address: IpAddr) -> IpAddr {
        self.destination(address).map_or(address, |moved| moved.to)
    }

    /// An address with the prefix length of its link. The length comes from the address's own
    /// pair, else from the subnet pair that it moves with, else stays. A /32 or /128 is no link,
    /// and only its own pair changes that.
    pub fn interface(&self, interface: IpNet) -> Option<Moved<IpNet>> {
        let Moved { to, named } = self.destination(interface.addr())?;
        let is_link = interface.prefix_len() < interface.max_prefix_len();
        let mut pairs = self.index.covering(Value::Address(interface.addr()).extent());
        let length = pairs.find_map(|pair| match (pair.old, pair.new) {
            (_, New::Interface(own)) => Some(own.prefix_len()),
            (_, New::Subnet(new)) if is_link && new.contains(&to) => Some(new.prefix_len()),
            (Value::Subnet(kept), New::Keep) if kept.contains(&to) => Some(interface.prefix_len()),
            _ => None,
        });
        let to = IpNet::new(to, length.unwrap_or(interface.prefix_len())).ok()?;
        Moved { to, named }.unless(interface)
    }

    /// A subnet moves with the pair that it equals or lies inside; a wider one stays. Host bits,
    /// as in `192.168.1.5/24`, move as that address does while it stays inside the subnet.
    pub fn subnet(&self, subnet: IpNet) -> Option<Moved<IpNet>> {
        let moved = self.subnet_destination(subnet.trunc())?;
        let host = self.destination(subnet.addr()).map(|host| host.to);
        let host = host.filter(|host| subnet != subnet.trunc() && moved.to.contains(host));
        let to = IpNet::new(host.unwrap_or(moved.to.addr()), moved.to.prefix_len()).ok()?;
        moved.map(|_| to).unless(subnet)
    }

    /// A range moves like a subnet. One whose addresses all have their own pairs, and are still in
    /// a row afterwards, follows those.
    pub fn range(&self, first: IpAddr, last: IpAddr) -> Option<Moved<(IpAddr, IpAddr)>> {
        self.range_destination(first, last)?.unless((first, last))
    }

    /// A value from free text, where a subnet with host bits is an interface address.
    pub fn value(&self, value: Value) -> Option<Moved<Value>> {
        Some(match value {
            Value::Address(address) => self.address(address)?.map(Value::Address),
            Value::Subnet(net) if net != net.trunc() => self.interface(net)?.map(Value::Subnet),
            Value::Subnet(net) => self.subnet(net)?.map(Value::Subnet),
            Value::Range(first, last) => self.range(first, last)?.map(|(a, b)| Value::Range(a, b)),
        })
    }

    /// Whether the mapping says that this address stays: by `keep`, by a pair onto itself, or by
    /// one that changes only a prefix length.
    pub fn keeps(&self, address: IpAddr) -> bool {
        self.destination(address).is_some_and(|moved| moved.to == address)
    }

    /// The pair that covers this address and whose new side is too small to hold it. The lookups
    /// leave such an address unchanged, so whoever uses them must ask this too.
    pub fn does_not_fit(&self, address: IpAddr) -> Option<&Pair> {
        self.misfit(Value::Address(address))
    }

    /// [`Self::does_not_fit`] for any value.
    pub fn misfit(&self, value: Value) -> Option<&Pair> {
        let fits = match value {
            Value::Address(address) => self.destination(address).is_some(),
            Value::Subnet(net) if net != net.trunc() => return self.does_not_fit(net.addr()),
            Value::Subnet(net) => self.subnet_destination(net).is_some(),
            Value::Range(first, last) => self.range_destination(first, last).is_some(),
        };
        if fits { None } else { self.pair_for(value) }
    }

    /// The most specific pair that covers all of a value.
    pub fn pair_for(&self, value: Value) -> Option<&Pair> {
        self.index.covering(value.extent()).next()
    }

    /// Every pair that covers an address, the most specific first.
    pub fn pairs_for(&self, address: IpAddr) -> impl Iterator<Item = &Pair> {
        self.index.covering(Value::Address(address).extent())
    }

    /// The address that moves to this one. A pair of its own wins over a subnet or range.
    pub fn origin(&self, address: IpAddr) -> Option<IpAddr> {
        let candidates = self.index.leading_to(address).filter_map(|pair| {
            let old =
                advance(pair.old.extent().first, distance(pair.target().extent().first, address)?)?;
            self.address(old).filter(|moved| moved.to == address).map(|moved| (moved.named, old))
        });
        candidates.max().map(|(_, old)| old)
    }

    /// How far the IPv4 addresses from `first` to `last` move, if all move equally far.
    pub fn common_shift(&self, first: Ipv4Addr, last: Ipv4Addr) -> Option<i64> {
        let shift = |old: Ipv4Addr| match self.destination(old.into()) {
            Some(Moved { to: IpAddr::V4(new), .. }) => {
                Some(i64::from(new.to_bits()) - i64::from(old.to_bits()))
            }
            _ => self.pair_for(Value::Address(old.into())).is_none().then_some(0),
        };
        // The distance can change only where a pair starts or ends.
        let start = self.pairs().partition_point(|pair| pair.old.extent().first < first);
        let extents = self.pairs().get(start..)?.iter().map(|pair| pair.old.extent());
        let edges = (extents.take_while(|extent| extent.first <= last))
            .flat_map(|extent| [Some(extent.first), Some(extent.last), advance(extent.last, 1)]);
        let inside = edges.filter_map(|edge| match edge {
            Some(IpAddr::V4(edge)) if edge <= last => Some(edge),
            _ => None,
        });
        shift(first).filter(|common| inside.chain([last]).all(|edge| shift(edge) == Some(*common)))
    }

    fn destination(&self, address: IpAddr) -> Option<Moved<IpAddr>> {
        let pair = self.pair_for(Value::Address(address))?;
        Some(Moved { to: pair.move_address(address)?, named: pair.old == Value::Address(address) })
    }

    fn subnet_destination(&self, subnet: IpNet) -> Option<Moved<IpNet>> {
        let Moved { to: (first, last), named } = self.block(Value::Subnet(subnet))?;
        // A range pair can shift a subnet to where no subnet begins.
        let host_bits = u8::try_from(distance(first, last)?.count_ones()).ok()?;
        let to = IpNet::new(first, subnet.max_prefix_len().checked_sub(host_bits)?).ok()?;
        (to.network() == first && to.broadcast() == last).then_some(Moved { to, named })
    }

    fn range_destination(&self, first: IpAddr, last: IpAddr) -> Option<Moved<(IpAddr, IpAddr)>> {
        let block = self.block(Value::Range(first, last));
        block.filter(|moved| moved.named).or_else(|| self.run(first, last)).or(block)
    }

    /// The ends of a value that one pair moves as a whole.
    fn block(&self, value: Value) -> Option<Moved<(IpAddr, IpAddr)>> {
        let (pair, old) = (self.pair_for(value)?, value.extent());
        if pair.old.extent() == old {
            let new = pair.target().extent();
            return Some(Moved { to: (new.first, new.last), named: true });
        }
        Some(Moved {
            to: (pair.move_address(old.first)?, pair.move_address(old.last)?),
            named: false,
        })
    }

    /// The ends of a range whose addresses each have a pair and stay in a row.
    fn run(&self, first: IpAddr, last: IpAddr) -> Option<Moved<(IpAddr, IpAddr)>> {
        let length = distance(first, last).filter(|length| *length < LONGEST_RUN)?;
        let own = |step| self.destination(advance(first, step)?).filter(|moved| moved.named);
        let start = own(0)?.to;
        let follows = |step| own(step).is_some_and(|moved| Some(moved.to) == advance(start, step));
        let to = (start, advance(start, length)?);
        (1..=length).all(follows).then_some(Moved { to, named: true })
    }
}
