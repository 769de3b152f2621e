//! What moves, what only looks as if it should, and what cannot.

use reip::config::{ConfigError, Role, rewrite};

use crate::support::*;

const SUBNET: &str = "10.0.0.0/24: 10.9.0.0/24\nfd00:1::/64: fd00:2::/64";

/// In `text`, `OLD` must move and a spelled-out `10.0.0` must stay.
#[track_caller]
fn assert_moves(text: &str) {
    let moved = rewrite(&config(&text.replace("OLD", "10.0.0")), &mapping(SUBNET)).unwrap();
    assert_eq!(moved.config.text(), text.replace("OLD", "10.9.0"));
}

#[test]
fn names_versions_issuers_and_secrets_stay() {
    assert_moves(
        "\
machine:
  token: 10.0.0.1
  network: {hostname: 10.0.0.1} # once 10.0.0.2
  install:
    image: OLD.1:5000/installer:10.0.0.1
    extraKernelArgs: ['ip=OLD.1:OLD.2:OLD.3:10.0.0.0:n:eth0:off:OLD.4', talos.config=http://OLD.5/c]
  kubelet: {image: 'kubelet:10.0.0.1'}
  env: {https_proxy: 'http://me:10.0.0.1@OLD.1:3128', APP_VERSION: 10.0.0.1}
  logging: {destinations: [{endpoint: 'tcp://OLD.1/24'}]}
cluster:
  apiServer:
    extraArgs:
      service-account-issuer: ['https://10.0.0.1:6443']
      api-audiences: https://10.0.0.1:6443
      advertise-address: OLD.1
  inlineManifests:
    - contents: | # 10.0.0.1
        image: ghcr.io/a/b:10.0.0.1
        version: \"10.0.0.1\"
        args: [--service-account-issuer=https://10.0.0.1, v10.0.0.1, 10.0.0.1.5, 110.0.0.1]
        addresses: [OLD.200-OLD.250]
---
{kind: KubeServiceAccountConfig, issuer: {issuerURL: 'https://10.0.0.1'}}
---
{kind: FutureConfig, OLD.1: [{peer: OLD.2}]}
",
    );
}

#[test]
fn every_style_of_yaml_keeps_its_form() {
    assert_moves(
        "\u{feff}machine:\r\n  certSANs: [ 'OLD.1',\"OLD.2\" ] # é\r\n  x: >-\r\n    OLD.3\r\n    OLD.3",
    );
    assert_moves(r#"{"machine": {"files": [{"content": "110.0.0.1\nOLD.1\tOLD.1 \u00e9"}]}}"#);
    assert_moves(
        "machine:\n  certSANs: &sans [&own !!str OLD.1]\n  x: {<<: {a: *own}, b: *sans}\n",
    );
    assert_moves(
        "- op: add\n  path: /machine/network/interfaces/-\n  value: {addresses: [OLD.1/24]}\n",
    );
}

#[test]
fn a_value_gains_quotes_only_where_it_would_be_misread() {
    let moved = |text, pairs| rewrite(&config(text), &mapping(pairs)).unwrap().config;
    let escaped = moved(r#"{"machine": {"x": "10.0.0.0\/24"}}"#, SUBNET);
    assert_eq!(escaped.text(), r#"{"machine": {"x": "10.9.0.0/24"}}"#);
    let colon = moved("machine:\n  x: fd00::1\n", "fd00::1: 'fd01::'");
    assert_eq!(colon.text(), "machine:\n  x: \"fd01::\"\n");
}

#[test]
fn an_alias_that_must_not_move_with_its_anchor_is_written_out() {
    let text = "cluster:\n  controlPlane: {endpoint: &url 'https://10.0.0.1'}\n  \
                apiServer: {extraArgs: {api-audiences: *url}}\n";
    let expected = text.replace("10.0.0", "10.9.0").replace("*url", "\"https://10.0.0.1\"");
    assert_eq!(rewrite(&config(text), &mapping(SUBNET)).unwrap().config.text(), expected);
}

#[test]
fn flannel_patterns_move_with_their_escapes() {
    let text =
        r"{kind: KubeFlannelCNIConfig, extraArgs: ['--iface-regex=10\.0\.0\.\d+|10\.0\.0\.7']}";
    let moved = rewrite(&config(text), &mapping(SUBNET)).unwrap();
    assert_eq!(moved.config.text(), text.replace(r"10\.0", r"10\.9"));
}

#[test]
fn later_documents_know_what_their_addresses_are_for() {
    let cases = [
        ("VethConfig, peer: {addresses: [{address: 10.0.0.1/24}]}", Role::NodeAddress),
        ("VRFConfig, routes: [{gateway: 10.0.0.1}]", Role::Gateway),
        ("HCloudVIPConfig, name: 10.0.0.1", Role::Vip),
        ("BlackholeRouteConfig, name: 10.0.0.0/25", Role::Route),
        ("WireguardConfig, peers: [{endpoint: '[fd00:1::1]:51820'}]", Role::External),
        (
            "UserVolumeConfig, encryption: {keys: [{kms: {endpoint: 'https://10.0.0.1'}}]}",
            Role::DiskUnlock,
        ),
        ("RegistryAuthConfig, name: '10.0.0.1:5000', password: 10.0.0.2", Role::Registry),
        ("KubeSpanConfig, filters: {endpoints: ['!10.0.0.0/24', 0.0.0.0/0]}", Role::KubeSpan),
        ("KubeAPIServerConfig, certExtraSANs: [10.0.0.1]", Role::San),
        ("KubeNodeConfig, nodeIP: {validSubnets: [10.0.0.0/24]}", Role::KubeletFilter),
        ("KubeletConfig, clusterDNS: [10.0.0.10]", Role::ClusterDns),
        ("SideroLinkConfig, apiUrl: 'https://10.0.0.1/?jointoken=10.0.0.2'", Role::External),
        ("EnvironmentConfig, variables: {no_proxy: 10.0.0.1}", Role::FreeText),
    ];
    for (document, role) in cases {
        let config = config(&format!("{{kind: {document}}}"));
        let roles: Vec<_> = config.mentions().iter().map(|mention| mention.role).collect();
        assert_eq!(roles, [role], "{document}");
        assert_eq!(rewrite(&config, &mapping(SUBNET)).unwrap().changes.len(), 1, "{document}");
    }
}

#[test]
fn an_issuer_is_pinned_once_and_only_where_it_follows_the_endpoint() {
    let first = rewrite(shape(1), &mapping(MOVE)).unwrap();
    assert_eq!(first.pinned_issuer, shape(1).settings().endpoint);
    let onward = mapping("192.168.20.0/24: 192.168.30.0/24");
    assert_eq!(rewrite(&first.config, &onward).unwrap().pinned_issuer, None);
    assert_eq!(rewrite(shape(8), &mapping(MOVE)).unwrap().pinned_issuer, None);

    let base = "machine: {type: controlplane}\n---\n{kind: KubeClusterConfig, endpoint: 'https://10.0.0.1'}\n";
    let with =
        |kind| rewrite(&config(&format!("{base}---\nkind: {kind}\n")), &mapping(SUBNET)).unwrap();
    assert_eq!(with("KubeServiceAccountConfig").pinned_issuer, None);
    assert!(with("KubeAPIServerConfig").config.text().ends_with(
        "extraArgs:\n  service-account-issuer: https://10.0.0.1\n  api-audiences: https://10.0.0.1\n"
    ));
}

#[test]
fn whole_settings_are_replaced_and_not_mapped_again() {
    let pairs = mapping(
        "addresses: {192.168.1.0/24: 192.168.20.0/24}\nnameservers: [192.168.1.53]\n\
         ntp: [ntp.example.test]\nendpoint: https://k8s.example.test:6443",
    );
    for number in [1, 4, 7] {
        let moved = rewrite(shape(number), &pairs).unwrap().config;
        assert_valid(&moved, "replaced settings");
        assert_eq!(Some(&*moved.settings().nameservers), pairs.nameservers());
        assert_eq!(Some(&*moved.settings().ntp), pairs.ntp());
        assert_eq!(moved.settings().endpoint.as_ref(), pairs.endpoint());
    }
    let fragment = &SHAPES[6].fragment;
    assert_eq!(&rewrite(fragment, &pairs).unwrap().config, fragment);
}

#[test]
fn two_things_may_not_end_on_one_address_or_name() {
    let error = |config, pairs| rewrite(config, &mapping(pairs)).unwrap_err();
    assert_eq!(
        error(&SHAPES[2].fragment, "192.168.1.103: 192.168.10.103").to_string().lines().count(),
        1
    );
    let onto_gateway = "192.168.1.0/24: 192.168.20.0/24\n192.168.1.101: 192.168.20.1";
    assert!(error(&SHAPES[0].fragment, onto_gateway).to_string().starts_with(
        "192.168.1.101 (machine.network.interfaces[0].addresses[0], line 8, column 13) and \
         192.168.1.1 (machine.network.interfaces[0].routes[0].gateway, line 11, column 22) \
         would both be 192.168.20.1"
    ));
    let hosts = config(
        "{kind: StaticHostConfig, name: 10.0.0.1}\n---\n{kind: StaticHostConfig, name: 10.9.0.1}",
    );
    assert!(matches!(error(&hosts, SUBNET), ConfigError::Collisions(_)));
    let keys = config("machine: {registries: {mirrors: {10.0.0.1: {}, 10.9.0.1: {}}}}");
    assert!(matches!(error(&keys, SUBNET), ConfigError::Collisions(_)));

    let prepared = shape(1).patched("machine: {certSANs: [192.168.20.11]}").unwrap();
    assert!(rewrite(&prepared, &mapping(MOVE)).is_ok());
    assert!(
        rewrite(shape(1), &mapping("192.168.1.1: 192.168.1.101\n192.168.1.101: 192.168.1.1"))
            .is_ok()
    );
}

#[test]
fn each_doubt_has_its_cause() {
    let doubts = |number, pairs: &str| {
        let (old, mapping) = (shape(number), mapping(pairs));
        let doubts = rewrite(old, &mapping).unwrap().doubts(old, &mapping);
        doubts.iter().map(|doubt| format!("{doubt}\n")).collect::<String>()
    };
    let cases = [
        (1, "192.168.1.101: 192.168.20.11", "the gateway 192.168.1.1 is on none"),
        (1, "192.168.1.101: 192.168.20.11", "the NTP server 192.168.1.1 at"),
        (1, "192.168.1.101: 192.168.1.255", "network or broadcast"),
        (1, "192.168.1.0/24: 10.100.0.0/24", "pod or service range 10.96.0.0/12"),
        (2, "192.168.1.102: 192.168.20.12", "no etcd subnet"),
        (3, "192.168.1.0/24: 192.168.20.0/25", "192.168.1.254 at"),
        (5, "192.168.1.102: 192.168.20.12", "will not admit 192.168.20.12"),
    ];
    for (number, pairs, expected) in cases {
        assert!(doubts(number, pairs).contains(expected), "{expected}");
        assert!(!doubts(number, MOVE).contains(expected), "{expected}");
    }
    assert!(doubts(3, MOVE).contains("kernel arguments"));
    assert!(doubts(7, MOVE).contains("DHCP") && doubts(7, MOVE).contains("no hostname"));
    assert_eq!(doubts(8, MOVE), "");
}
