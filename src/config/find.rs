//! Finds the addresses in one scalar, by the shape of its field.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use ipnet::{IpNet, Ipv4Net};

use super::fields::{Field, Shape};
use super::walk::{self, Scalar};
use super::{MachineConfig, Mention, Role, Value};
use crate::mapping::lookalike::{is_lookalike, is_server};
use crate::mapping::{self, text};

/// Something that a mapping can move.
pub struct Hit {
    /// In the scalar's value.
    pub span: Range<usize>,
    pub value: mapping::Value,
    pub role: Role,
    pub spelling: Spelling,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Usual,
    /// Any prefix length is that of a link, even on what looks like a network address.
    Interface,
    /// In a regular expression: `10\.0\.0\.1`, or `10\.0\.0\.` for a /24.
    Pattern,
}

impl MachineConfig {
    /// Every address that the config holds, in order. Comments do not count.
    pub fn mentions(&self) -> Vec<Mention> {
        let mut mentions = Vec::new();
        walk::scalars(&self.yaml, |scalar, place| {
            for hit in hits(&scalar) {
                let mention = |value| Mention { value, role: hit.role, place: place.to_string() };
                mentions.extend(hit.values(hit.value).map(mention));
            }
        });
        mentions
    }
}

impl Hit {
    /// What `value` means in this place. A range is mentioned by its two ends.
    pub fn values(&self, value: mapping::Value) -> impl Iterator<Item = Value> + use<> {
        let (first, second) = match value {
            mapping::Value::Address(address) => (Value::Address(address), None),
            mapping::Value::Subnet(net)
                if self.spelling == Spelling::Interface || net != net.trunc() =>
            {
                (Value::Interface(net), None)
            }
            mapping::Value::Subnet(net) => (Value::Subnet(net), None),
            mapping::Value::Range(a, b) => (Value::Address(a), Some(Value::Address(b))),
        };
        std::iter::once(first).chain(second)
    }

    /// Writes `value` as this is written in `scalar`.
    pub fn spell(&self, scalar: &str, value: mapping::Value) -> String {
        match (self.spelling, value) {
            (Spelling::Pattern, mapping::Value::Subnet(net)) => {
                let network = net.network().to_string();
                network.trim_end_matches(|c| c != '.').replace('.', "\\.")
            }
            (Spelling::Pattern, _) => value.to_string().replace('.', "\\."),
            _ => text::spell_like(scalar.get(self.span.clone()).unwrap_or_default(), value),
        }
    }
}

pub fn hits(scalar: &Scalar<'_>) -> Vec<Hit> {
    let (role, shape) = match scalar.field {
        Field::Holds(role, shape) => (role, shape),
        Field::Unlisted | Field::Secret => (Role::FreeText, Shape::Text),
        Field::Name | Field::Issuer => return Vec::new(),
    };
    let text = scalar.text;
    // Most scalars are plain words.
    if !text.contains('.') && !text.contains(':') {
        return Vec::new();
    }
    let host = |(span, address)| text::Found { span, value: mapping::Value::Address(address) };
    let (spelling, found): (_, Vec<_>) = match shape {
        Shape::Interface => (Spelling::Interface, text::addresses(text).collect()),
        Shape::Value => (Spelling::Usual, text::addresses(text).collect()),
        Shape::Url => (Spelling::Usual, host_of_url(text).map(host).into_iter().collect()),
        // Without a slash there is no registry, and `name:1.2.3.4` is a tag.
        Shape::Image if !text.contains('/') => return Vec::new(),
        Shape::Image => (Spelling::Usual, host_of_url(text).map(host).into_iter().collect()),
        Shape::FlannelArgument if text.contains("\\.") => (Spelling::Pattern, in_pattern(text)),
        Shape::FlannelArgument | Shape::KernelArgument | Shape::Text => {
            (Spelling::Usual, in_free_text(text).collect())
        }
    };
    (found.into_iter().filter(|found| !is_wildcard(found.value)))
        .filter(|found| scalar.field != Field::Secret || is_server(text, &found.span))
        .map(|text::Found { span, value }| Hit { span, value, role, spelling })
        .collect()
}

fn is_wildcard(value: mapping::Value) -> bool {
    match value {
        mapping::Value::Address(address) => address.is_unspecified(),
        mapping::Value::Subnet(net) => net.prefix_len() == 0,
        mapping::Value::Range(..) => false,
    }
}

/// Where a URL has its host and port. Scheme, user and path are all optional.
pub fn authority(url: &str) -> Range<usize> {
    let start = url.find("://").map_or(0, |scheme| scheme + "://".len());
    let rest = url.get(start..).unwrap_or_default();
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    start + authority.rfind('@').map_or(0, |user| user + 1)..start + authority.len()
}

/// The host of a URL, if it is an address.
pub fn host_of_url(url: &str) -> Option<(Range<usize>, IpAddr)> {
    let Range { start, end } = authority(url);
    let authority = url.get(start..end)?;
    let (start, host) = match authority.strip_prefix('[') {
        Some(rest) => (start + 1, rest.split([']', '%']).next()?),
        None if authority.parse::<IpAddr>().is_ok() => (start, authority),
        None => (start, authority.split(':').next()?),
    };
    Some((start..start + host.len(), host.parse().ok()?))
}

/// The addresses in free text, without what only looks like one.
pub fn in_free_text(text: &str) -> impl Iterator<Item = text::Found> + '_ {
    text::addresses(text).filter(|found| !is_lookalike(text, &found.span))
}

/// Addresses with escaped dots, and the first three octets of one, which match a /24.
fn in_pattern(text: &str) -> Vec<text::Found> {
    let mut found = Vec::new();
    let mut start = 0;
    while let Some(offset) =
        text.get(start..).and_then(|rest| rest.find(|c: char| c.is_ascii_digit()))
    {
        start += offset;
        let mut rest = text.get(start..).unwrap_or_default();
        let mut octets = Vec::new();
        let mut open = true;
        while open && rest.starts_with(|c: char| c.is_ascii_digit()) {
            let (digits, tail) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
            octets.push(digits.parse::<u8>().ok());
            open = octets.len() < 4 && tail.starts_with("\\.");
            rest = if open { tail.trim_start_matches("\\.") } else { tail };
        }
        let span = start..text.len() - rest.len();
        start = span.end;
        let value = match octets[..] {
            [Some(a), Some(b), Some(c), Some(d)] => mapping::Value::Address([a, b, c, d].into()),
            [Some(a), Some(b), Some(c)] if open => mapping::Value::Subnet(IpNet::V4(
                Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), 24),
            )),
            _ => continue,
        };
        found.push(text::Found { span, value });
    }
    found
}
