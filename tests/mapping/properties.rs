//! What holds for every input, tried on seeded random ones.

use std::net::{IpAddr, Ipv4Addr};

use fastrand::Rng;
use ipnet::IpNet;
use reip::mapping::{Mapping, text};

use crate::parse;

#[rustfmt::skip]
const PIECES: [&str; 44] = [
    "10.0.0.1", "10.0.1.0", "255.255.255.255", "fd00::", "::1", "ffff:", "/24", "/0", "/128", "-",
    " -> ", "→", ": ", ":", ".", ",", ";", "\t", "|", " ", "\n", "\n", "\n  ", "\r", "\"", "'", "[",
    "]", "{", "}", "#", "&a ", "*a", "- ", "old", "new", "new mask", "keep", "addresses:", "ntp:",
    "é", "\u{feff}", "7", "---\n",
];

#[test]
fn no_input_panics_and_what_is_read_reads_back() {
    let mapping = parse("10.0.0.0/16: 10.1.0.0/24\nfd00::/8: fc00::/120");
    let mut random = Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..6000 {
        let start = ["", "old,new\n", "10.0.0.9 10.0.9.9\n", "10.0.0.9: 10.0.9.9\n"];
        let mut input = random.choice(start).unwrap().to_owned();
        input.extend((0..random.usize(..14)).map(|_| random.choice(PIECES).unwrap()));
        // This panics if a value's span is not a range of whole characters.
        crate::moved(&mapping, &input);
        let mut bytes = input.into_bytes();
        if random.u8(..8) == 0 {
            bytes.insert(random.usize(..=bytes.len()), random.u8(..));
        }
        if let Ok(read) = Mapping::parse("map", &bytes) {
            assert_eq!(parse(read.canonical()).canonical(), read.canonical());
            accepted += 1;
        }
    }
    assert!(accepted > 300, "{accepted}");
}

/// Shuffles eight subnets of each family, and in each makes two hosts trade places.
fn permutation(random: &mut Rng) -> Vec<(String, String)> {
    let mut targets: Vec<u8> = (1..=8).collect();
    random.shuffle(&mut targets);
    let mut pairs = Vec::new();
    for (old, new) in (1..=8).zip(targets) {
        let (a, b) = (random.u8(1..10), random.u8(10..20));
        pairs.extend([
            (format!("10.0.{old}.0/24"), format!("10.0.{new}.0/24")),
            (format!("fd00:{old}::/64"), format!("fd00:{new}::/64")),
            (format!("10.0.{old}.{a}"), format!("10.0.{new}.{b}")),
            (format!("10.0.{old}.{b}"), format!("10.0.{new}.{a}")),
        ]);
    }
    pairs
}

#[test]
fn the_inverse_restores_the_text_and_an_unrelated_mapping_changes_nothing() {
    let mut random = Rng::with_seed(2);
    let unrelated = parse("172.16.0.0/12: 100.64.0.0/12");
    let shapes = [
        "10.0.N.H",
        "https://10.0.N.H:6443/",
        "10.0.N.H/24",
        "10.0.N.H/32",
        "10.0.N.128/25",
        "10.0.N.1H-10.0.N.250",
        "10.0.0.0/8",
        "[fd00:N::H]:80",
        "fd00:N::/64",
        "v10.0.N.H",
        "é",
    ];
    for _ in 0..100 {
        let pairs = permutation(&mut random);
        let there = parse(pairs.iter().map(|(a, b)| format!("{a} {b}\n")).collect::<String>());
        let back = parse(pairs.iter().map(|(a, b)| format!("{b},{a}\n")).collect::<String>());
        let mut original = String::new();
        for _ in 0..50 {
            let shape = random.choice(shapes).unwrap().replace('N', &random.u8(1..=9).to_string());
            original += &shape.replace('H', &random.u8(1..25).to_string());
            original += random.choice([" ", ",", "\n", "\""]).unwrap();
        }
        let moved = crate::moved(&there, &original);
        assert_ne!(moved, original);
        assert_eq!(text::addresses(&moved).count(), text::addresses(&original).count());
        assert_eq!(crate::moved(&back, &moved), original);
        assert_eq!(crate::moved(&unrelated, &original), original);
    }
}

#[test]
fn the_index_agrees_with_trying_every_pair() {
    let mut random = Rng::with_seed(3);
    let address = |random: &mut Rng| IpAddr::from(Ipv4Addr::from(0x0a00_0000 | random.u32(..4096)));
    for _ in 0..50 {
        let subnet = |_| IpNet::new(address(&mut random), random.u8(21..=31)).unwrap().trunc();
        let subnets: Vec<_> = (0..40).map(subnet).collect();
        let mapping = parse(subnets.iter().map(|net| format!("{net} keep\n")).collect::<String>());
        for probe in (0..200).map(|_| address(&mut random)) {
            let best = subnets.iter().filter(|n| n.contains(&probe)).max_by_key(|n| n.prefix_len());
            let found = mapping.pair_for(reip::mapping::Value::Address(probe));
            assert_eq!(found.map(|pair| pair.old.to_string()), best.map(IpNet::to_string));
        }
    }
}
