//! One view of a config, whichever form it is in.

use reip::config::{Link, MachineType, Protocol, Route};

use crate::support::*;

fn texts(values: &[impl ToString]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

#[test]
fn link_documents_read_like_v1alpha1() {
    let (old, new) = (shape(1).settings(), shape(4).settings());
    let link = Link {
        name: "eth0".to_owned(),
        addresses: vec!["192.168.1.101/24".parse().unwrap()],
        routes: vec![Route { destination: None, gateway: Some(ip("192.168.1.1")) }],
        ..Link::default()
    };
    assert_eq!(old.links, std::slice::from_ref(&link));
    assert_eq!(new.links, [Link { name: "net0".into(), vips: vec![ip("192.168.1.100")], ..link }]);
    assert_eq!(texts(&old.nameservers), ["192.168.1.1", "1.1.1.1"]);
    assert_eq!(texts(&old.ntp), ["192.168.1.1"]);
    assert_eq!(
        (&old.hostname, &old.nameservers, &old.ntp),
        (&new.hostname, &new.nameservers, &new.ntp)
    );
    assert_eq!(new.host_entries, [(ip("192.168.1.10"), vec!["nas.example.test".to_owned()])]);
}

#[test]
fn a_vlan_is_a_link_of_its_own() {
    let links = &shape(3).settings().links;
    let names: Vec<_> = links.iter().map(|link| link.name.as_str()).collect();
    assert_eq!(names, ["bond0", "bond0.10", "bond0.20"]);
    assert_eq!(links[1].vips, [ip("192.168.1.100")]);
    assert_eq!(links[1].routes[1].destination, "172.16.0.0/16".parse().ok());
}

#[test]
fn comments_go_with_an_address_and_its_route_to_a_vlan() {
    let old = "machine:\n  network:\n    interfaces:\n      - interface: eth0 # left port\n        addresses:\n          \
        # Reserved.\n          - 192.168.10.5/24 # rack #3\n        routes: # one\n          - network: 0.0.0.0/0\n            \
        gateway: \"192.168.10.1\" # the router\n";
    for old in [old.to_owned(), old.replace('\n', "\r\n")] {
        let net = "192.168.10.5/24".parse().unwrap();
        let new = config(&old).with_vlan(&[net], "20".parse().unwrap()).unwrap();
        let lines = Vec::from_iter(new.text().lines().map(str::trim));
        assert!(
            lines.windows(2).any(|it| it == ["# Reserved.", "- 192.168.10.5/24 # rack #3"]),
            "{lines:#?}"
        );
        assert!(
            lines.contains(&"routes: # one") && new.text().contains("# the router"),
            "{lines:#?}"
        );
        assert_eq!(new.text().matches('#').count(), old.matches('#').count());
        assert_eq!(new.text().matches('\r').count() > 0, old.contains('\r'));
    }
}

#[test]
fn flags_ranges_and_defaults() {
    assert!(shape(2).settings().etcd_flags.contains("listen-metrics-urls"));
    assert_eq!(shape(8).settings().machine_type, Some(MachineType::Worker));
    assert_eq!(shape(8).settings().kubelet_node_ips, [ip("192.168.1.111")]);
    assert_eq!(texts(&shape(6).settings().service_subnets), ["10.96.0.0/12", "fd00:10:96::/112"]);
    let bare = config("machine: {install: {extraKernelArgs: [siderolink.api=https://omni.test]}}");
    assert_eq!(texts(&bare.settings().pod_subnets), ["10.244.0.0/16"]);
    assert!(bare.settings().omni && !shape(1).settings().omni);
}

#[test]
fn the_documents_of_talos_1_14_are_read_and_edited() {
    let config = config(
        "{version: v1alpha1, machine: {type: controlplane}}
---
{kind: KubeClusterConfig, endpoint: 'https://10.0.0.1:6443'}
---
{kind: KubeNetworkConfig, podSubnets: [10.1.0.0/16], serviceSubnets: [10.2.0.0/16]}
---
{kind: KubeletConfig, extraArgs: {node-ip: ['10.0.0.2,fd00::2']}}
---
{kind: VolumeConfig, name: ETCD, provisioning: {minSize: 8GiB}}
",
    );
    let settings = config.settings();
    assert_eq!(settings.endpoint, "https://10.0.0.1:6443".parse().ok());
    assert_eq!(texts(&settings.pod_subnets), ["10.1.0.0/16"]);
    assert_eq!(texts(&settings.kubelet_node_ips), ["10.0.0.2", "fd00::2"]);
    assert!(settings.etcd_volume && !shape(4).settings().etcd_volume);
    let pinned = config.with_kubelet_addresses(&[ip("10.0.0.2")]).unwrap();
    assert_eq!(
        pinned.text().strip_prefix(config.text()).unwrap(),
        "---\napiVersion: v1alpha1\nkind: KubeNodeConfig\n\
         labels:\n  node-role.kubernetes.io/control-plane: \"\"\n\
         taints:\n  node-role.kubernetes.io/control-plane: NoSchedule\n\
         nodeIP:\n  validSubnets:\n    - 10.0.0.2/32\n"
    );
}

#[test]
fn a_rule_shuts_out_other_sources_even_where_the_default_is_to_accept() {
    let accepting = config(&shape(5).text().replace("ingress: block", "ingress: accept"));
    for (config, default) in [(shape(5), false), (&accepting, true)] {
        let allows =
            |source, protocol, port| config.settings().firewall.allows(ip(source), protocol, port);
        assert!(allows("192.168.1.103", Protocol::Tcp, 2380));
        assert!(allows("10.99.0.4", Protocol::Tcp, 50000));
        assert!(!allows("192.168.1.104", Protocol::Tcp, 2379));
        assert!(!allows("192.168.1.1", Protocol::Tcp, 50000));
        assert_eq!(allows("192.168.1.103", Protocol::Udp, 2380), default);
    }
    assert!(shape(1).settings().firewall.allows(ip("8.8.8.8"), Protocol::Tcp, 50000));
}
