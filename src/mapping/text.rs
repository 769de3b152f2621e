//! Whole addresses, subnets and ranges in free text.

use std::iter;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use ipnet::IpNet;

use super::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// The value's bytes, without any brackets, port or zone.
    pub span: Range<usize>,
    pub value: Value,
}

/// Every value in `text`, in order, in time linear in its length.
pub fn addresses(text: &str) -> impl Iterator<Item = Found> + '_ {
    let mut bare = runs(text).flat_map(|run| in_run(text, run)).peekable();
    iter::from_fn(move || {
        let (Range { start, end }, first) = bare.next()?;
        if let Some((subnet, end)) = with_prefix(text, start..end, first) {
            return Some(Found { span: start..end, value: Value::Subnet(subnet) });
        }
        if let Some((last, end)) = last_octet(text, start..end, first) {
            return Some(Found { span: start..end, value: Value::Range(first, last) });
        }
        let range_end = bare.next_if(|(span, last)| {
            text.get(end..span.start) == Some("-")
                && first.is_ipv4() == last.is_ipv4()
                && first <= *last
                && with_prefix(text, span.clone(), *last).is_none()
        });
        Some(match range_end {
            Some((span, last)) => Found { span: start..span.end, value: Value::Range(first, last) },
            None => Found { span: start..end, value: Value::Address(first) },
        })
    })
}

/// Writes `new` as `old` was written: a range stays short, as in `10.0.0.5-9`, where it can.
pub fn spell_like(old: &str, new: Value) -> String {
    let is_short = old.split_once('-').is_some_and(|(_, last)| last.parse::<u8>().is_ok());
    match new {
        Value::Range(IpAddr::V4(first), IpAddr::V4(last))
            if is_short && first.to_bits() >> 8 == last.to_bits() >> 8 =>
        {
            format!("{first}-{}", last.to_bits() & 0xff)
        }
        Value::Address(_) | Value::Subnet(_) | Value::Range(..) => new.to_string(),
    }
}

/// Whether an IPv4 address can start after `head`.
pub(crate) fn can_start_after(head: &str) -> bool {
    !ends_in_word(head) && !ends_in_version(head)
}

fn before(text: &str, position: usize) -> &str {
    text.get(..position).unwrap_or_default()
}

pub(crate) fn after(text: &str, position: usize) -> &str {
    text.get(position..).unwrap_or_default()
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

pub(crate) fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

/// Whether what follows `head` would be the rest of a word. An escape, as in a string or a URL,
/// is no word.
fn ends_in_word(head: &str) -> bool {
    const ESCAPES: [&str; 14] = [
        r"\n", r"\r", r"\t", r"\b", "%0a", "%20", "%22", "%2c", "%2f", "%3a", "%3b", "%3d", "%40",
        "%5b",
    ];
    let ends_in = |escape: &&str| {
        after(head, head.len().saturating_sub(escape.len())).eq_ignore_ascii_case(escape)
    };
    head.ends_with(is_word) && !ESCAPES.iter().any(ends_in)
}

/// Whether `tail` goes on with a word or a dotted number.
pub(crate) fn goes_on(tail: &str) -> bool {
    tail.starts_with(is_word) || tail.strip_prefix('.').is_some_and(|t| t.starts_with(is_digit))
}

/// The longest stretches of the characters that addresses are made of.
fn runs(text: &str) -> impl Iterator<Item = Range<usize>> + '_ {
    let belongs = |byte: u8| byte.is_ascii_hexdigit() || byte == b'.' || byte == b':';
    let mut end = 0;
    iter::from_fn(move || {
        let start = end + after(text, end).bytes().position(belongs)?;
        end = start + after(text, start).bytes().take_while(|byte| belongs(*byte)).count();
        Some(start..end)
    })
    .filter(|run| run.len() >= "::1".len())
}

/// A run is one IPv6 address, or holds any number of IPv4 ones, as `ip=` on a command line does.
fn in_run(text: &str, run: Range<usize>) -> impl Iterator<Item = (Range<usize>, IpAddr)> + '_ {
    let v6 = ipv6(text, run.clone());
    let starts = if v6.is_some() { 0..0 } else { run };
    v6.into_iter().chain(starts.filter_map(|start| ipv4(text, start)))
}

fn ipv4(text: &str, start: usize) -> Option<(Range<usize>, IpAddr)> {
    let (head, rest) = text.split_at_checked(start)?;
    if !rest.starts_with(is_digit) || !can_start_after(head) {
        return None;
    }
    let mut dots = 0;
    let quad = rest.bytes().take("255.255.255.255".len()).take_while(|byte| {
        dots += usize::from(*byte == b'.');
        byte.is_ascii_digit() || (*byte == b'.' && dots < 4)
    });
    let (quad, tail) = rest.split_at_checked(quad.count())?;
    let address: Ipv4Addr = quad.parse().ok()?;
    // A reverse DNS name has its octets backwards.
    let whole = !goes_on(tail) && !tail.starts_with(".in-addr.arpa");
    whole.then_some((start..start + quad.len(), address.into()))
}

/// Whether `head` ends in `1.` or `v1.`, as opposed to a DNS label such as `app1.`.
fn ends_in_version(head: &str) -> bool {
    head.strip_suffix('.').filter(|label| label.ends_with(is_digit)).is_some_and(|label| {
        let stem = label.trim_end_matches(is_digit);
        !ends_in_word(stem.strip_suffix(['v', 'V']).unwrap_or(stem))
    })
}

fn ipv6(text: &str, Range { mut start, mut end }: Range<usize>) -> Option<(Range<usize>, IpAddr)> {
    // The run may have caught the ends of the words around it, as in `node:fd00::1:eth0`.
    if ends_in_word(before(text, start)) {
        start += text.get(start..end)?.find([':', '.'])? + 1;
    }
    if after(text, end).starts_with(is_word) {
        end = start + text.get(start..end)?.rfind([':', '.'])?;
    }
    let run = text.get(start..end)?;
    let mut candidate = run.trim_start_matches('.');
    if !candidate.starts_with("::") {
        candidate = candidate.strip_prefix(':').unwrap_or(candidate);
    }
    start += run.len() - candidate.len();
    candidate = candidate.trim_end_matches('.');
    if !candidate.ends_with("::") || candidate.ends_with(":::") {
        candidate = candidate.strip_suffix(':').unwrap_or(candidate);
    }
    // One dot starts a port or a file extension; three are an IPv4 tail.
    if let Some((address, _)) = candidate.split_once('.').filter(|(_, tail)| !tail.contains('.')) {
        candidate = address;
    }
    let address: Ipv6Addr = candidate.parse().ok()?;
    let wraps_ipv4 = candidate.contains('.') && address.to_ipv4().is_some();
    (candidate != "::" && !wraps_ipv4).then_some((start..start + candidate.len(), address.into()))
}

/// The end of a range such as `10.0.0.5-9`, and where its text ends.
fn last_octet(text: &str, span: Range<usize>, first: IpAddr) -> Option<(IpAddr, usize)> {
    let IpAddr::V4(first) = first else { return None };
    let rest = after(text, span.end).strip_prefix('-')?;
    let (digits, tail) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    let ([a, b, c, low], high) = (first.octets(), digits.parse::<u8>().ok()?);
    let is_date = tail.strip_prefix('-').is_some_and(|tail| tail.starts_with(is_digit));
    let is_range = low < high && !digits.starts_with('0') && !goes_on(tail) && !is_date;
    is_range.then_some(([a, b, c, high].into(), text.len() - tail.len()))
}

/// The address with the `/24` that follows it, and where that ends.
fn with_prefix(text: &str, span: Range<usize>, address: IpAddr) -> Option<(IpNet, usize)> {
    let rest = after(text, span.end).strip_prefix('/')?;
    let (digits, tail) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    let is_url_path = ["://", "@"].iter().any(|mark| before(text, span.start).ends_with(mark));
    if is_url_path || goes_on(tail) || (digits.len() > 1 && digits.starts_with('0')) {
        return None;
    }
    Some((IpNet::new(address, digits.parse().ok()?).ok()?, text.len() - tail.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn finds(text: &str, expected: &[&str]) {
        let found: Vec<_> = addresses(text).map(|found| &text[found.span]).collect();
        assert_eq!(found, expected, "in {text}");
    }

    #[test]
    fn finds_ipv4_wherever_it_stands_whole() {
        for text in [
            "10.0.0.1",
            "Ask 10.0.0.1.",
            "https://10.0.0.1:6443/x",
            "http://10.0.0.1/24",
            "10.0.0.1/240",
            "app1.10.0.0.1.nip.io",
            "node_10.0.0.1.yaml",
            r"one\n10.0.0.1\ntwo",
            "::ffff:10.0.0.1",
            "é10.0.0.1é",
            "10.0.0.1:/export",
            "http%3A%2F%2F10.0.0.1%3A80",
            "backup-10.0.0.1-12-25",
        ] {
            finds(text, &["10.0.0.1"]);
        }
        finds(
            "ip=10.0.0.5::10.0.0.1:255.255.255.0:cafe:eth0:off:1.1.1.1",
            &["10.0.0.5", "10.0.0.1", "255.255.255.0", "1.1.1.1"],
        );
        finds("ip=::10.0.0.1:255.0.0.0", &["10.0.0.1", "255.0.0.0"]);
        finds("10.0.0.1/10.0.0.2", &["10.0.0.1", "10.0.0.2"]);
    }

    #[test]
    fn finds_ipv6_in_any_spelling() {
        for address in ["fd00::1", "FD00:0:0:0:0:0:0:0001", "fd00::", "::1", "64:ff9b::10.0.0.1"] {
            for around in ["_", "[_]:80", "_%eth0", "at _.", "node:_", "_: x", "_.conf", "a=_,b"] {
                finds(&around.replace('_', address), &[address]);
            }
        }
        finds("ip=[fd00::5]::[fd00::1]:64::eth0", &["fd00::5", "fd00::1"]);
    }

    #[test]
    fn finds_subnets_and_ranges() {
        finds("10.0.0.0/8,!10.0.0.5/32 fd00::/64.", &["10.0.0.0/8", "10.0.0.5/32", "fd00::/64"]);
        finds("10.0.0.1-10.0.0.9 fd00::1-fd00::9", &["10.0.0.1-10.0.0.9", "fd00::1-fd00::9"]);
        finds("10.0.0.5-9 10.0.0.5-2 10.0.0.5-2026", &["10.0.0.5-9", "10.0.0.5", "10.0.0.5"]);
        finds("10.0.0.9-10.0.0.1", &["10.0.0.9", "10.0.0.1"]);
        finds("10.0.0.1-10.0.1.0/24", &["10.0.0.1", "10.0.1.0/24"]);
    }

    #[test]
    fn passes_over_lookalikes() {
        finds("v1.2.3.4 1.2.3.4.5 v1.2.3.4.5 1.2.3.4a 1.2.3.256 01.2.3.4 1.2.3.4444", &[]);
        finds("aa:bb:cc:dd:ee:ff 12:30:45 std::fmt Vec::add a :: b 1.0.0.10.in-addr.arpa", &[]);
        finds("SHA1:aa:bb:cc:dd:ee:ff:00:11:22:33:44:55 1:2:3:4:5:6:7:8:9", &[]);
    }
}
