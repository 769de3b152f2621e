//! IPv4 addresses as names spell them: `talos-192-168-1-101`, `node_192_168_1_101`.

use std::net::Ipv4Addr;

use crate::mapping::Value;
use crate::mapping::text::Found;

/// Every four numbers in a row, since `cp-1-192-168-1-101` does not say where its address starts.
pub fn addresses(text: &str) -> impl Iterator<Item = Found> + '_ {
    let is_digit = |c: char| c.is_ascii_digit();
    text.match_indices(is_digit).filter_map(move |(start, _)| {
        let (head, rest) = text.split_at(start);
        if head.ends_with(is_digit) {
            return None;
        }
        let (mut octets, mut tail) = ([0; 4], rest);
        for (index, octet) in octets.iter_mut().enumerate() {
            if index > 0 {
                tail = tail.strip_prefix(['-', '_'])?;
            }
            let digits;
            (digits, tail) = tail.split_at(tail.bytes().take_while(u8::is_ascii_digit).count());
            *octet = digits.parse().ok()?;
        }
        let value = Value::Address(Ipv4Addr::from(octets).into());
        Some(Found { span: start..text.len() - tail.len(), value })
    })
}
