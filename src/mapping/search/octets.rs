//! IPv4 addresses that templates, scripts, patterns and names spell in ways of their own.

use std::net::Ipv4Addr;
use std::ops::Range;

use crate::mapping::text::{self, after, is_digit};

/// Services that resolve a name to the address that it spells.
const WILDCARD_DOMAINS: [&str; 2] = [".nip.io", ".sslip.io"];
/// A dot, and a dot as regular expressions escape it.
const DOTS: [&str; 4] = [".", r"\.", r"\\.", "[.]"];
const DASHES: [&str; 2] = ["-", "_"];
/// How a shell, Ansible and a regular expression count from one number to another.
const COUNTERS: [[&str; 3]; 3] = [["{", "..", "}"], ["[", ":", "]"], ["[", "-", "]"]];

/// Text that stands for some or all of the addresses from `first` to `last`.
pub struct Spelled {
    pub span: Range<usize>,
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
    separator: &'static str,
    /// How many octets are written out.
    count: usize,
    /// Set if the last octet is `{101..103}` or the like.
    counter: Option<[&'static str; 3]>,
}

impl Spelled {
    /// Its ends and its text once every address has moved by `shift`, if this form can say that.
    pub fn shifted(&self, shift: i64) -> Option<(Ipv4Addr, Ipv4Addr, String)> {
        let moved = |end: Ipv4Addr| {
            u32::try_from(i64::from(end.to_bits()) + shift).ok().map(Ipv4Addr::from_bits)
        };
        let (first, last) = (moved(self.first)?, moved(self.last)?);
        let mut octets: Vec<_> =
            first.octets().iter().take(self.count).map(u8::to_string).collect();
        if let Some([open, between, close]) = self.counter {
            let [from, to] = [first, last].map(|end| end.to_bits() & 0xff);
            octets.push(format!("{open}{from}{between}{to}{close}"));
        }
        let shares_its_start = first.octets().get(..self.count) == last.octets().get(..self.count);
        shares_its_start.then(|| (first, last, octets.join(self.separator)))
    }

    /// Whether the text gives only the first octets, and leaves the rest open.
    pub fn is_open(&self) -> bool {
        self.count < 4 && self.counter.is_none()
    }
}

/// What a search for plain addresses misses or cuts short.
pub fn in_text(text: &str) -> impl Iterator<Item = Spelled> + '_ {
    let resolves = |name: &Spelled| {
        WILDCARD_DOMAINS.iter().any(|domain| after(text, name.span.end).starts_with(domain))
    };
    numbers(text).filter_map(move |start| {
        dotted(text, start).or_else(|| dashed(text, start).filter(resolves))
    })
}

/// Every four numbers in a row, since `cp-1-192-168-1-101` does not say where its address starts.
pub fn in_name(name: &str) -> impl Iterator<Item = Spelled> + '_ {
    numbers(name).filter_map(|start| dashed(name, start))
}

/// Where each number starts.
fn numbers(text: &str) -> impl Iterator<Item = usize> + '_ {
    let mut in_number = false;
    text.bytes().enumerate().filter_map(move |(index, byte)| {
        let was_in_number = std::mem::replace(&mut in_number, byte.is_ascii_digit());
        (in_number && !was_in_number).then_some(index)
    })
}

fn octet(text: &str) -> Option<(u8, &str)> {
    let (digits, tail) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, tail))
}

/// Two to four octets with one kind of separator between them, each with the offset of its end.
fn octets(
    text: &str,
    start: usize,
    separators: &[&'static str],
) -> Option<(&'static str, Vec<(u8, usize)>)> {
    let (first, mut tail) = octet(after(text, start))?;
    let separator = *separators.iter().find(|separator| tail.starts_with(**separator))?;
    let mut octets = vec![(first, text.len() - tail.len())];
    while octets.len() < 4
        && let Some((next, rest)) = tail.strip_prefix(separator).and_then(octet)
    {
        tail = rest;
        octets.push((next, text.len() - tail.len()));
    }
    (octets.len() > 1).then_some((separator, octets))
}

fn spelled(start: usize, separator: &'static str, octets: &[(u8, usize)]) -> Option<Spelled> {
    let filled = |rest| {
        Ipv4Addr::from(std::array::from_fn::<u8, 4, _>(|index| {
            octets.get(index).map_or(rest, |(number, _)| *number)
        }))
    };
    let (span, count) = (start..octets.last()?.1, octets.len());
    Some(Spelled { span, first: filled(0), last: filled(255), separator, count, counter: None })
}

fn dashed(text: &str, start: usize) -> Option<Spelled> {
    let (separator, octets) =
        octets(text, start, &DASHES).filter(|(_, octets)| octets.len() == 4)?;
    spelled(start, separator, &octets)
}

fn dotted(text: &str, start: usize) -> Option<Spelled> {
    let (dot, octets) = octets(text, start, &DOTS)?;
    let (head, tail) = (text.get(..start)?, after(text, octets.last()?.1));
    if !text::can_start_after(head) || (dot != "." && head.ends_with(dot)) {
        return None;
    }
    let written = |count| spelled(start, dot, octets.get(..count)?);
    let open = |marks: &str| {
        tail.strip_prefix(dot).is_some_and(|rest| rest.starts_with(|c| marks.contains(c)))
    };
    match octets[..] {
        // In `192.168.1.10${n}` the last octet is not complete.
        [_, _, _, (..=25, _)] if continues_a_number(tail) => written(3),
        [_, _, _, _] => written(4).filter(|_| dot != "." && !text::goes_on(tail)),
        [_, _, _] if open("${[(<%#*\\'\"xX") => written(3).map(|start| counted(text, start)),
        [(a, _), (b, _), _] if is_bare_prefix(head, [a, b], tail) => written(3),
        [_, _] if open("${*") || (open("[(") && dot != ".") => written(2),
        _ => None,
    }
}

fn continues_a_number(tail: &str) -> bool {
    let opens = |mark: &str, next: fn(char) -> bool| {
        tail.strip_prefix(mark).is_some_and(|rest| rest.starts_with(next))
    };
    ["{", "%d", "%s", "*"].iter().any(|mark| tail.starts_with(mark))
        || opens("[", is_digit)
        || opens("$", |c| c.is_ascii_alphanumeric() || "{(".contains(c))
}

/// `prefix = "10.0.1"`. Three numbers are more often a version, so something must say otherwise.
fn is_bare_prefix(head: &str, start: [u8; 2], tail: &str) -> bool {
    let name = head.trim_end_matches([' ', '\t', '"', '\'', ':', '=']);
    let is_named = ["prefix", "net", "network", "base"]
        .iter()
        .any(|word| after(name, name.len().saturating_sub(word.len())).eq_ignore_ascii_case(word));
    let is_private = matches!(start, [192, 168] | [172, 16..=31]);
    (is_named || is_private) && !text::goes_on(tail) && !tail.starts_with(".in-addr.arpa")
}

/// Takes in the `{101..103}` after three octets, if there is one.
fn counted(text: &str, start: Spelled) -> Spelled {
    let read = |counter @ [open, between, close]: [&'static str; 3]| {
        let rest = after(text, start.span.end).strip_prefix(start.separator)?.strip_prefix(open)?;
        let (from, rest) = octet(rest)?;
        let (to, rest) = octet(rest.strip_prefix(between)?)?;
        let rest = rest.strip_prefix(close)?;
        // In a regular expression, `[1-3]` is one digit, which more may follow.
        let goes_on = rest.starts_with(|c: char| is_digit(c) || "[{$+*?\\".contains(c));
        let is_sure = from <= to && !goes_on && (between != "-" || to > 9);
        let [a, b, c, _] = start.first.octets();
        is_sure.then_some(Spelled {
            span: start.span.start..text.len() - rest.len(),
            first: Ipv4Addr::new(a, b, c, from),
            last: Ipv4Addr::new(a, b, c, to),
            counter: Some(counter),
            ..start
        })
    };
    COUNTERS.into_iter().find_map(read).unwrap_or(start)
}
