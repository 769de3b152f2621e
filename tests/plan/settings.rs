//! `vlan`, `vip`, patches, and what a node has from DHCP or its platform.

use reip::config::MachineConfig;
use reip::kubernetes::edits::Edit;
use reip::kubernetes::products::Turn;
use reip::model::{Host, Version};
use reip::talos_move::inventory::{Origin, Route};
use reip::talos_move::plan::{Finding, Strategy, boots};
use reip::talos_move::runbook::{ConfigStage, Servers, Step};
use serde_json::json;

use crate::site::*;

/// Each link with its addresses, gateways and VIPs.
fn links(config: &MachineConfig) -> String {
    let lines = config.settings().links.iter().map(|link| {
        let addresses = link.addresses.iter().map(ToString::to_string);
        let gateways =
            link.routes.iter().filter_map(|route| Some(format!("via {}", route.gateway?)));
        let vips = link.vips.iter().map(|vip| format!("vip {vip}"));
        let words = [link.name.clone()].into_iter().chain(addresses).chain(gateways).chain(vips);
        words.chain(link.dhcp.then(|| "dhcp".into())).collect::<Vec<_>>().join(" ")
    });
    lines.collect::<Vec<_>>().join("; ")
}

fn in_documents(site: Site) -> Site {
    [("cp1", 101), ("cp2", 102), ("cp3", 103), ("w1", 111)].iter().fold(site, |site, (node, host)| {
        let vip = "---\napiVersion: v1alpha1\nkind: Layer2VIPConfig\nname: 192.168.1.100\nlink: eth0";
        let vip = if node.starts_with("cp") { vip } else { "" };
        site.configured(node, &format!(
            "machine: {{network: {{interfaces: {{$patch: delete}}}}}}\n---\napiVersion: v1alpha1\nkind: LinkConfig\n\
             name: eth0\naddresses: [{{address: 192.168.1.{host}/24}}]\nroutes: [{{gateway: 192.168.1.1}}]\n{vip}"
        ))
    })
}

fn position(ready: &Ready, is_it: impl Fn(&Step) -> bool) -> usize {
    ready.steps().into_iter().position(is_it).expect("there is no such step")
}

#[test]
fn a_vlan_takes_addresses_routes_and_the_vip_there_to_another_tag_and_back() {
    for mut site in [site().with_vip(), in_documents(site().with_vip())] {
        site = site.with_kubernetes();
        for (line, link, [from, to]) in [
            ("20", "eth0; eth0.20", [1, 10]),
            ("30", "eth0; eth0.30", [10, 30]),
            ("untagged", "eth0", [30, 1]),
        ] {
            let mapping = format!("192.168.{from}.0/24: 192.168.{to}.0/24\nvlan: {line}");
            let ready = site.ready(&mapping);
            assert_eq!(
                links(ready.config("cp1", ConfigStage::Final)),
                format!("{link} 192.168.{to}.101/24 via 192.168.{to}.1 vip 192.168.{to}.100")
            );
            let (both, last) = [ConfigStage::BothAddresses, ConfigStage::Final]
                .map(|own| ready.config("w1", own))
                .into();
            let link = |config: &MachineConfig, subnet| {
                config
                    .settings()
                    .link_with([192, 168, subnet, 111].into())
                    .map(|own| own.name.clone())
            };
            assert!(link(both, to) == link(last, to) && link(both, from) != link(both, to));
            let tried = both.with_network_of(last, None).unwrap();
            assert!(
                links(&tried).contains(&format!(".{to}.111/24 via 192.168.{to}.1")),
                "{}",
                links(&tried)
            );
            site = site.after(&mapping).with_kubernetes();
            assert!(site.plan(&mapping).work.is_none());
        }
    }
}

#[test]
fn every_strategy_tries_the_vlan_on_every_node_before_a_leave_or_a_reboot() {
    for strategy in [Strategy::ScaleDown, Strategy::Rolling, Strategy::Together] {
        let site = site().on_dhcp("w1").with(|site| site.options.strategy = strategy);
        let ready = site.ready(&format!("{MOVE}\nvlan: 20"));
        let first = position(&ready, |step| step.reboots() || matches!(step, Step::Leave { .. }));
        let tries = ready.steps().into_iter().take(first);
        let tries = tries
            .filter(|step| matches!(step, Step::Try { config: ConfigStage::BothAddresses, .. }));
        assert_eq!(tries.count(), 4, "{strategy}");
    }
}

#[test]
fn a_vip_needs_no_reboot_keeps_dhcp_and_is_proved_after_the_first_control_plane() {
    let ready = site().on_dhcp("cp2").ready("vip: 192.168.1.100");
    let last = |node| ready.config(node, ConfigStage::Final);
    assert_eq!(links(last("cp2")), "eth0 vip 192.168.1.100 dhcp");
    assert_eq!(links(last("w1")), "eth0 192.168.1.111/24 via 192.168.1.1");
    assert_eq!(last("w1").settings().endpoint_address(), Some(old(100)));
    assert_eq!(last("cp1").issuer_address(), Some(old(101)));
    assert_eq!(boots(ready.steps().into_iter()), 0);

    let check = position(&ready, |step| matches!(step, Step::CheckEndpoint { .. }));
    let changed = ready.steps().into_iter().take(check).filter(|step| step.moves_its_node());
    assert_eq!(changed.count(), 1);
    assert!(position(&ready, |step| matches!(step, Step::CheckFree { .. })) < check);

    let replaced = in_documents(site().with_vip()).ready("vip: 192.168.1.99");
    assert!(links(replaced.config("cp1", ConfigStage::Final)).ends_with("1.1 vip 192.168.1.99"));
}

#[test]
fn a_service_at_the_endpoint_moves_before_any_node_gets_its_address() {
    let edit: Edit = serde_json::from_value(json!({
        "resource": {"api_version": "v1", "kind": "Service", "plural": "services", "namespaced": true},
        "object": {"kind": "Service", "namespace": "kube-system", "name": "api"},
        "turn": Turn::Services, "readers": [], "manager": null,
        "fields": {"spec.loadBalancerIP": ["192.168.1.120", "192.168.10.120"]},
    }))
    .unwrap();
    let site = site().edited("", "1.101:6443", "1.120:6443").with_kubernetes();
    let site = site.running(|kubernetes| kubernetes.leftovers.edits = vec![edit]);
    for mapping in ["192.168.1.120: 192.168.10.120", MOVE] {
        let ready = site.ready(mapping);
        let moved = position(&ready, |step| {
            ready.0.runbook.titles()(step) == "update Service kube-system/api"
        });
        let checked = position(&ready, |step| matches!(step, Step::CheckEndpoint { .. }));
        let is_a_worker = |step: &Step| {
            matches!(step, Step::Boot { .. } | Step::Try { config: ConfigStage::Moved, .. })
        };
        assert!(moved < checked && checked < position(&ready, is_a_worker), "{mapping}");
        assert!(ready.steps().iter().all(|step| step.tasks().is_empty()));
    }
}

#[test]
fn patches_apply_to_all_then_by_role_then_by_name() {
    let label = |value| format!("machine: {{nodeLabels: {{from: {value}, {value}: seen}}}}");
    let site = ["cp1", "controlplane", "all"]
        .iter()
        .fold(site(), |all, key| all.patching(key, &label(key)));
    let ready = site.ready("192.168.1.77: keep");
    for (node, last, count) in [("cp1", "cp1", 3), ("cp2", "controlplane", 2), ("w1", "all", 1)] {
        let text = ready.config(node, ConfigStage::Final).text();
        assert!(
            text.contains(&format!("from: {last}\n")) && text.matches("seen").count() == count,
            "{text}"
        );
    }
}

#[test]
fn a_patch_is_tried_before_any_leave_unless_that_takes_an_address_from_etcd() {
    let is_a_trial: fn(&Step) -> bool = |step| matches!(step, Step::TryLinks { .. });
    let mtu = "machine: {network: {interfaces: [{interface: eth0, mtu: 9000}]}}";
    let ready = site().with_vip().with_kubernetes().patching("all", mtu).ready(MOVE);
    assert_eq!(ready.nodes(is_a_trial), ["w1", "cp1", "cp2", "cp3"]);
    let last = ready.steps().into_iter().rposition(is_a_trial).unwrap();
    assert!(last < position(&ready, |step| matches!(step, Step::Leave { .. })));
    let [both, moved] =
        [ConfigStage::BothAddresses, ConfigStage::Moved].map(|own| ready.config("cp1", own));
    let tried = both.with_links_of(moved).unwrap();
    assert_eq!(
        links(&tried),
        "eth0 192.168.10.101/24 192.168.1.101/24 via 192.168.10.1 vip 192.168.1.100"
    );
    assert!(tried.text().contains("mtu: 9000"));

    let nodes = [("cp1", 101), ("cp2", 102), ("cp3", 103), ("w1", 111)];
    let relinked = nodes.iter().fold(site(), |site, (node, host)| {
        site.patching(node, &relink("bond0", &format!("192.168.10.{host}/24")))
    });
    let ready = relinked.ready(MOVE);
    let order = ready.nodes(|step| matches!(step, Step::TryLinks { .. } | Step::Leave { .. }));
    assert_eq!(order, ["w1", "cp2", "cp3", "cp2", "cp3"]);
    assert_eq!(relinked.findings(MOVE), [Finding::Untried { node: "cp1".into() }]);
}

#[test]
fn a_pair_reaches_the_servers_that_a_node_has_from_elsewhere() {
    for origin in [Origin::Dhcp, Origin::Platform, Origin::KernelArgument, Origin::Default] {
        let site = site().seen("w1", |node| {
            (node.resolvers.origin, node.resolvers.value) = (origin, vec![old(53), old(2)]);
            (node.time_servers.origin, node.time_servers.value) =
                (origin, vec![Host::Address(old(53))]);
        });
        let ready = site.ready("192.168.1.53: 192.168.1.54");
        let settings = ready.config("w1", ConfigStage::Final).settings();
        assert_eq!(settings.nameservers, [old(54), old(2)]);
        assert_eq!(settings.ntp, [Host::Address(old(54))]);
    }
}

#[test]
fn a_pinned_lease_keeps_its_routes_and_search_domains() {
    let site = site().on_dhcp("w1").seen("w1", |node| {
        let destination = Some("172.16.0.0/12".parse().unwrap());
        let route = Route { destination, gateway: Some(old(2)), ..node.other_routes[0].clone() };
        node.other_routes.push(route);
        node.leased_domains = vec!["home.arpa".into()];
    });
    let ready = site.ready(MOVE);
    let config = ready.config("w1", ConfigStage::Final);
    assert_eq!(links(config), "eth0 192.168.10.111/24 via 192.168.10.1 via 192.168.10.2");
    assert!(
        ["172.16.0.0/12", "searchDomains", "home.arpa"]
            .iter()
            .all(|own| config.text().contains(own))
    );
}

#[test]
fn nts_is_tried_where_talos_would_use_it() {
    let with_the_default = |minor| {
        site().seen("", |node| {
            node.version = Version::v1(minor);
            node.time_servers.origin = Origin::Default;
            node.time_servers.value = vec!["time.cloudflare.com".parse().unwrap()];
        })
    };
    let is_nts: fn(&Step) -> bool = |step| match step {
        Step::TryServers { servers, .. } => servers.contains(&Servers::Nts),
        _ => matches!(step, Step::CheckNts { .. }),
    };
    let tries = |minor, mapping| with_the_default(minor).ready(mapping).nodes(is_nts).len();
    assert_eq!([tries(14, MOVE), tries(13, MOVE)], [4, 0]);
    assert_eq!(
        [tries(14, "nameservers: [192.168.1.54]"), tries(14, "ntp: [192.168.1.54]")],
        [1, 0]
    );
}
