//! What holds for any mapping and any text.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reip::config::{MachineConfig, diff, patch_between, rewrite};

use crate::support::*;

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Pieces of YAML that are likely to upset a parser or an editor.
const NOISE: [&str; 24] = [
    "\n",
    "\r\n",
    "\r",
    "  ",
    "\t",
    "- ",
    ": ",
    "? ",
    "#",
    " &a ",
    " *a",
    "<<: ",
    "[",
    "]",
    "{",
    "}",
    ",",
    "\"",
    "'",
    " |\n",
    "\n---\n",
    "é\u{feff}",
    "192.168.1.7",
    " {$patch: delete}",
];

fn damaged() -> impl Strategy<Value = String> {
    let damage = (any::<prop::sample::Index>(), 0..12usize, prop::sample::select(&NOISE));
    (0..8usize, prop::collection::vec(damage, 1..4)).prop_map(|(shape, damages)| {
        let mut text: Vec<char> = SHAPES[shape].fragment.text().chars().collect();
        for (at, cut, noise) in damages {
            let start = at.index(text.len());
            text.splice(start..text.len().min(start + cut), noise.chars());
        }
        text.into_iter().collect()
    })
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_mapping_and_its_inverse_restore_the_bytes(
        shape in 0..8usize,
        net in 0..=255u8,
        hosts in Just(vec![1, 10, 100, 101, 102, 103, 111, 254, 7, 99]).prop_shuffle(),
        crlf: bool,
    ) {
        // Pin the issuer and spell IPv6 canonically first: neither is undone.
        let text = SHAPES[shape].full().text().replace("FD00:1:0:0:0:0:0:0103", "fd00:1::103");
        let mut old = config(&if crlf { text.replace('\n', "\r\n") } else { text });
        let flags = "{service-account-issuer: 'https://192.168.1.100', api-audiences: a}";
        old = old.patched(&format!("cluster: {{apiServer: {{extraArgs: {flags}}}}}")).unwrap();

        let mut pairs = vec![
            ("192.168.1.0/24".to_owned(), format!("172.20.{net}.0/24")),
            ("fd00:1::/64".to_owned(), format!("fd00:2:{net}::/64")),
        ];
        let shuffled = hosts.iter().zip(hosts.iter().cycle().skip(1));
        pairs.extend(shuffled.map(|(a, b)| (format!("192.168.1.{a}"), format!("172.20.{net}.{b}"))));
        let there: String = pairs.iter().map(|(old, new)| format!("{old}: {new}\n")).collect();
        let back: String = pairs.iter().map(|(old, new)| format!("{new}: {old}\n")).collect();

        let moved = rewrite(&old, &mapping(&there)).unwrap().config;
        prop_assert!(moved != old);
        let restored = rewrite(&moved, &mapping(&back)).unwrap().config;
        prop_assert!(restored == old, "{}", diff(&old, &restored).plain());
    }

    #[test]
    fn an_unrelated_mapping_changes_nothing(shape in 0..8usize, host in 0..=255u8) {
        // Each of these is, as text, a part or an extension of an address that the shapes use.
        let pairs = format!(
            "92.168.1.{host}: 172.20.0.1\n192.168.11.0/24: 172.21.0.0/24\n\
             192.168.1.11: 172.20.0.2\n255.255.255.0: 172.20.0.3\nfd00:1::3: fd00:9::3"
        );
        let old = SHAPES[shape].full();
        let same = rewrite(old, &mapping(&pairs)).unwrap();
        prop_assert!(same.config == *old && same.changes.is_empty());
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    /// Nothing panics, and an edit that succeeds changes no other setting.
    #[test]
    fn a_damaged_config_is_refused_or_handled(text in damaged()) {
        let _ = SHAPES[1].fragment.patched(&text);
        let Ok(old) = MachineConfig::parse(text) else { return Ok(()) };
        if let Ok(moved) = rewrite(&old, &mapping(MOVE)) {
            prop_assert_eq!(moved.config.mentions().len(), old.mentions().len());
            prop_assert_eq!(diff(&old, &moved.config).is_empty(), moved.changes.is_empty());
            let _ = (patch_between(&old, &moved.config), old.with_firewall_of(&moved.config));
        }
        if let Ok(new) = old.with_nameservers(&[ip("9.9.9.9")]).and_then(|c| c.with_hostname("n")) {
            let mut expected = old.settings().clone();
            expected.nameservers = vec![ip("9.9.9.9")];
            expected.hostname = Some("n".to_owned());
            prop_assert_eq!(new.settings(), &expected);
        }
    }
}
