//! One value as a person wrote it, and what two of them mean as a pair.

use std::net::IpAddr;
use std::ops::Range;

use ipnet::IpNet;

use super::words;
use crate::mapping::{New, Value};

#[derive(Clone, Debug)]
pub struct Cell {
    pub text: String,
    /// Where the source has it.
    pub span: Range<usize>,
}

impl Cell {
    pub fn new(text: &str, span: Range<usize>) -> Self {
        Self { text: text.trim().to_owned(), span }
    }

    /// Without the quotes and marks that spreadsheets and wikis put around a value.
    pub fn loose(text: &str, span: Range<usize>) -> Self {
        let text = text.trim();
        let text = text.strip_prefix("=\"").unwrap_or(text);
        Self::new(text.trim_matches(['"', '\'', '`', '“', '”', '‘', '’']), span)
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Whether this is an address, subnet or range, or was meant to be one. Dates, times, versions
    /// and MAC addresses were not.
    pub fn is_address(&self) -> bool {
        let text = &self.text;
        let has_the_marks = || text.matches('.').count() >= 3 || text.contains("::");
        let is_typo = || has_the_marks() && !text.ends_with(':') && words::resembles_address(text);
        text.contains(['.', ':']) && (value(text).is_ok() || is_typo())
    }

    /// Whether this is `/23` or `255.255.254.0`, which can be nothing else.
    pub fn is_mask(&self) -> bool {
        (self.text.starts_with('/') || self.text.starts_with("255.")) && self.length().is_some()
    }

    /// Reads `23`, `/23` or `255.255.254.0`.
    pub fn length(&self) -> Option<u8> {
        prefix_length(self.text.trim_start_matches('/').trim_start())
    }

    pub fn is_keep(&self) -> bool {
        self.text.eq_ignore_ascii_case("keep")
    }
}

/// What is wrong, and how to fix it.
#[derive(Debug)]
pub struct Mistake(pub String, pub String);

fn mistake<T>(what: impl Into<String>, fix: impl Into<String>) -> Result<T, Mistake> {
    Err(Mistake(what.into(), fix.into()))
}

/// Reads `address`, `address/length`, `first-last` or `192.168.1.200-220`.
pub fn value(text: &str) -> Result<Value, Mistake> {
    if let Some((first, last)) = text.split_once('-') {
        return range(address(first.trim())?, last.trim());
    }
    let Some((host, length)) = text.split_once('/') else {
        return address(text).map(Value::Address);
    };
    let host = address(host.trim())?;
    match prefix_length(length.trim()).and_then(|length| IpNet::new(host, length).ok()) {
        Some(net) => Ok(Value::Subnet(net)),
        None => mistake(
            format!("{host} is not followed by a prefix length"),
            format!("write a number up to {} after the slash", IpNet::from(host).max_prefix_len()),
        ),
    }
}

/// Reads `24` or `255.255.255.0`.
fn prefix_length(text: &str) -> Option<u8> {
    text.parse().ok().or_else(|| ipnet::ipv4_mask_to_prefix(text.parse().ok()?).ok())
}

fn range(first: IpAddr, last: &str) -> Result<Value, Mistake> {
    let last = match first {
        IpAddr::V4(first) if last.parse::<u16>().is_ok() => {
            let [a, b, c, _] = first.octets();
            address(&format!("{a}.{b}.{c}.{last}"))?
        }
        _ => address(last)?,
    };
    if first.is_ipv4() != last.is_ipv4() || first > last {
        let fix = "write the lower address first, and both in one family";
        return mistake(format!("{first}-{last} is not a range"), fix);
    }
    Ok(Value::Range(first, last))
}

pub fn address(text: &str) -> Result<IpAddr, Mistake> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    if let Ok(address) = bare.parse() {
        return Ok(address);
    }
    let octets: Option<Vec<u16>> = text.splitn(5, '.').map(|octet| octet.parse().ok()).collect();
    match octets.as_deref() {
        Some(octets @ [_, _, _, _]) if octets.iter().any(|octet| *octet > 255) => {
            mistake("this is not an IP address", "each of its four numbers is at most 255")
        }
        Some([a, b, c, d]) if !text.contains('+') => mistake(
            "a leading zero is ambiguous: some programs read 010 as ten, others as eight",
            format!("write {a}.{b}.{c}.{d} if that is what you mean"),
        ),
        _ if text.is_empty() => mistake("an address is missing here", "fill it in"),
        _ if text.parse::<std::net::SocketAddr>().is_ok() || text.contains('%') => {
            mistake("an address here takes no port or zone", "write the address alone")
        }
        _ => mistake(
            "this is not an IP address",
            "write an address (192.168.1.101), a subnet (192.168.1.0/24) or a range \
             (192.168.1.200-192.168.1.220)",
        ),
    }
}

/// Whether `address/length` names one machine rather than a network.
fn is_host(net: IpNet) -> bool {
    net != net.trunc() || net.prefix_len() == net.max_prefix_len()
}

/// Makes a pair of two values, or of one value and `keep`.
pub fn pair(written: Value, new: Option<Value>) -> Result<(Value, New), Mistake> {
    let single = |value| match value {
        Value::Range(first, last) if first == last => Value::Address(first),
        Value::Subnet(net) if is_host(net) => Value::Address(net.addr()),
        Value::Address(_) | Value::Subnet(_) | Value::Range(..) => value,
    };
    let old = single(written);
    let Some(new) = new else { return Ok((old, New::Keep)) };
    let (from, to) = (old.extent().first, single(new).extent().first);
    if from.is_ipv4() != to.is_ipv4() {
        let fix = "pair IPv4 with IPv4 and IPv6 with IPv6";
        return mistake(format!("{written} and {new} are of different families"), fix);
    }
    let new = match (old, single(new), new) {
        (Value::Address(_), _, Value::Subnet(net)) if sets_length(written, net) => {
            New::Interface(net)
        }
        (_, target, _) if target == old => return Ok((old, New::Keep)),
        (Value::Address(_), Value::Address(address), _) => New::Address(address),
        (Value::Subnet(_), Value::Subnet(net), _) => New::Subnet(net),
        (Value::Range(..), Value::Range(first, last), _) => New::Range(first, last),
        (_, target, _) => {
            return mistake(
                format!("{written} is {}, but {new} is {}", kind(old), kind(target)),
                "pair an address with an address, a subnet with a subnet, a range with a range",
            );
        }
    };
    match [from, to].into_iter().find(|end| end.is_unspecified() || end.is_multicast()) {
        Some(end) => mistake(format!("no machine can have the address {end}"), "remove this pair"),
        None => Ok((old, new)),
    }
}

/// Whether the new side of an address pair gives the interface a prefix length. `a/32: b/32` is
/// only a way to write two addresses, and both ends of a /31 are machines.
fn sets_length(old: Value, new: IpNet) -> bool {
    match new.max_prefix_len() - new.prefix_len() {
        0 => !matches!(old, Value::Subnet(old) if old.prefix_len() == new.prefix_len()),
        1 => true,
        _ => is_host(new),
    }
}

fn kind(value: Value) -> &'static str {
    match value {
        Value::Address(_) => "one address",
        Value::Subnet(_) => "a subnet",
        Value::Range(..) => "a range",
    }
}
