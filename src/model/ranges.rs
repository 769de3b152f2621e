//! Sets of addresses, as pools list them.

use std::net::{IpAddr, Ipv6Addr};

use derive_more::Display;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::text::list;

/// Two are equal if they hold the same addresses, however they are spelled.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize, Display)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
#[display("{}", list(entries))]
pub struct Ranges {
    /// Sorted, apart from each other, both ends included. IPv4 is mapped into IPv6.
    spans: Vec<(u128, u128)>,
    /// Kept so that a rollback writes back what was there.
    entries: Vec<String>,
}

impl Ranges {
    pub fn between(first: IpAddr, last: IpAddr) -> Self {
        Self::of(vec![(number(first), number(last))])
    }

    fn of(mut unsorted: Vec<(u128, u128)>) -> Self {
        unsorted.sort_unstable();
        let mut spans: Vec<(u128, u128)> = Vec::new();
        for (first, last) in unsorted.into_iter().filter(|(first, last)| first <= last) {
            match spans.last_mut() {
                Some((_, end)) if first <= end.saturating_add(1) => *end = last.max(*end),
                _ => spans.push((first, last)),
            }
        }
        let entry = |&(first, last): &(u128, u128)| match first == last {
            true => address(first).to_string(),
            false => format!("{}-{}", address(first), address(last)),
        };
        Self { entries: spans.iter().map(entry).collect(), spans }
    }

    pub fn spans(&self) -> impl Iterator<Item = (IpAddr, IpAddr)> {
        self.spans.iter().map(|&(first, last)| (address(first), address(last)))
    }

    pub fn first(&self) -> Option<IpAddr> {
        self.spans().next().map(|(first, _)| first)
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// Saturates, which only an IPv6 pool can make it do.
    pub fn count(&self) -> usize {
        let size =
            |(first, last): &(u128, u128)| usize::try_from(last - first).unwrap_or(usize::MAX);
        self.spans.iter().fold(0, |sum, span| size(span).saturating_add(1).saturating_add(sum))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.spans.iter().any(|&(first, last)| (first..=last).contains(&number(address)))
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.without(self).is_empty()
    }

    pub fn with(&self, other: &Self) -> Self {
        Self::of([self.spans.as_slice(), &other.spans].concat())
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut spans = self.spans.clone();
        for &(from, to) in &other.spans {
            let cut = |(first, last): (u128, u128)| {
                let below = from.checked_sub(1).map(|end| (first, last.min(end)));
                let above = to.checked_add(1).map(|start| (first.max(start), last));
                [below, above].into_iter().flatten().filter(|(first, last)| first <= last)
            };
            spans = spans.into_iter().flat_map(cut).collect();
        }
        Self::of(spans)
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn address(number: u128) -> IpAddr {
    Ipv6Addr::from_bits(number).to_canonical()
}

impl PartialEq for Ranges {
    fn eq(&self, other: &Self) -> bool {
        self.spans == other.spans
    }
}

impl FromIterator<IpAddr> for Ranges {
    fn from_iter<I: IntoIterator<Item = IpAddr>>(addresses: I) -> Self {
        Self::of(addresses.into_iter().map(|one| (number(one), number(one))).collect())
    }
}

impl From<IpNet> for Ranges {
    fn from(subnet: IpNet) -> Self {
        Self::between(subnet.network(), subnet.broadcast())
    }
}

impl TryFrom<Vec<String>> for Ranges {
    type Error = String;

    fn try_from(entries: Vec<String>) -> Result<Self, String> {
        let ends = |entry: &str| match (entry.parse::<IpNet>(), entry.split_once('-')) {
            (Ok(subnet), _) => Some((subnet.network(), subnet.broadcast())),
            (_, Some((first, last))) => first.trim().parse().ok().zip(last.trim().parse().ok()),
            _ => entry.parse().ok().map(|one| (one, one)),
        };
        let span = |entry: &String| {
            let span = ends(entry).map(|(first, last)| (number(first), number(last)));
            span.ok_or_else(|| format!("{entry:?} is no address, range or subnet"))
        };
        let spans = Self::of(entries.iter().map(span).collect::<Result<_, _>>()?).spans;
        Ok(Self { spans, entries })
    }
}

impl From<Ranges> for Vec<String> {
    fn from(ranges: Ranges) -> Self {
        ranges.entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(text: &str) -> Ranges {
        text.split(' ').map(String::from).collect::<Vec<_>>().try_into().unwrap()
    }

    #[test]
    fn spelling_is_kept_and_does_not_count() {
        let written = ranges("10.0.0.4 10.0.0.0/30");
        assert_eq!(written, ranges("10.0.0.0-10.0.0.4"));
        assert_eq!((written.to_string(), written.count()), ("10.0.0.4, 10.0.0.0/30".into(), 5));
        assert_eq!(ranges("fd00::/48").count(), usize::MAX);
    }

    #[test]
    fn set_operations_agree_with_counting_by_hand() {
        let mut random = fastrand::Rng::with_seed(7);
        let all = || (0..24).map(|host| IpAddr::from([10, 0, 0, host]));
        for _ in 0..200 {
            let [a, b]: [Ranges; 2] = [(); 2].map(|()| all().filter(|_| random.bool()).collect());
            let by_hand = |keep: fn(bool, bool) -> bool| -> Ranges {
                all().filter(|one| keep(a.contains(*one), b.contains(*one))).collect()
            };
            assert_eq!(a.with(&b), by_hand(|a, b| a || b));
            assert_eq!(a.without(&b), by_hand(|a, b| a && !b));
            assert_eq!(a.shared_with(&b), by_hand(|a, b| a && b));
        }
    }
}
