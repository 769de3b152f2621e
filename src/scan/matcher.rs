//! Which values count as left over.

use std::fmt;
use std::net::IpAddr;
use std::ops::Range;

use serde::{Serialize, Serializer};

use super::dashed;
use crate::mapping::{Mapping, Value, text};

/// Services that resolve a name to the address that it spells.
const WILDCARD_DOMAINS: [&str; 2] = [".nip.io", ".sslip.io"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leftover {
    pub old: Value,
    /// `None` if the new subnet or range has no room for it.
    pub new: Option<Value>,
    /// Something else moves onto this value, as in a swap, so it may be up to date already.
    pub also_new: bool,
}

/// Never the text around it, which may hold a secret.
impl fmt::Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.new {
            Some(new) => write!(f, "{} -> {new}", self.old)?,
            None => write!(f, "{} has no room in the new range", self.old)?,
        }
        f.write_str(if self.also_new {
            " (unless it is the new value of something else)"
        } else {
            ""
        })
    }
}

impl Serialize for Leftover {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (old, new) = (self.old.to_string(), self.new.map(|new| new.to_string()));
        serde_json::json!({"old": old, "new": new, "also_new": self.also_new}).serialize(serializer)
    }
}

#[derive(Debug)]
pub struct Matcher<'a> {
    mapping: &'a Mapping,
    /// The first address of each new value, in order, with the highest last address so far.
    targets: Vec<(IpAddr, IpAddr)>,
}

impl<'a> Matcher<'a> {
    pub fn new(mapping: &'a Mapping) -> Self {
        let moving = mapping.pairs().iter().filter(|pair| pair.renumbers());
        let extents = moving.map(|pair| pair.target().extent());
        let mut targets: Vec<_> = extents.map(|extent| (extent.first, extent.last)).collect();
        targets.sort_unstable();
        let mut highest = IpAddr::from([0; 4]);
        for (_, last) in &mut targets {
            highest = highest.max(*last);
            *last = highest;
        }
        Self { mapping, targets }
    }

    /// The leftovers in free text, and their bytes. A name such as `talos-192-168-1-101` is none:
    /// the move pins it, so that the node keeps its name.
    pub fn in_text(&self, text: &str) -> Vec<(Range<usize>, Leftover)> {
        let resolves = |tail: &str| WILDCARD_DOMAINS.iter().any(|domain| tail.starts_with(domain));
        let spelled = WILDCARD_DOMAINS.iter().any(|domain| text.contains(domain));
        let names = dashed::addresses(if spelled { text } else { "" })
            .filter(|found| text.get(found.span.end..).is_some_and(resolves));
        self.among(text::addresses(text).chain(names))
    }

    pub fn in_name(&self, name: &str) -> Vec<Leftover> {
        let found = self.among(text::addresses(name).chain(dashed::addresses(name)));
        found.into_iter().map(|(_, leftover)| leftover).collect()
    }

    fn among(&self, values: impl Iterator<Item = text::Found>) -> Vec<(Range<usize>, Leftover)> {
        let mut found = Vec::new();
        for text::Found { span, value } in values {
            let leftovers = match (self.leftover(value), value) {
                // No pair moves it whole, yet it may start or end at an old address.
                (None, Value::Range(first, last)) if self.mapping.pair_for(value).is_none() => {
                    [first, last].map(|end| self.leftover(Value::Address(end)))
                }
                (whole, _) => [whole, None],
            };
            found.extend(leftovers.into_iter().flatten().map(|leftover| (span.clone(), leftover)));
        }
        found.sort_by_key(|(span, _)| span.start);
        found
    }

    fn leftover(&self, old: Value) -> Option<Leftover> {
        let new = self.mapping.value(old).map(|moved| moved.to);
        (new.is_some() || self.mapping.misfit(old).is_some()).then(|| Leftover {
            old,
            new,
            also_new: self.is_target(old),
        })
    }

    fn is_target(&self, value: Value) -> bool {
        let address = match value {
            Value::Address(address) | Value::Range(address, _) => address,
            Value::Subnet(net) => net.addr(),
        };
        let after = self.targets.partition_point(|(first, _)| *first <= address);
        let reach = after.checked_sub(1).and_then(|index| self.targets.get(index));
        reach.is_some_and(|(_, last)| address <= *last)
    }
}
