//! Moves after which the cluster would not work.

use reip::talos_move::inventory::{Origin, Sourced};

use super::{Case, check, fixed};
use crate::site::*;

const OLD_SUBNET: &str = "{subnet: 192.168.1.0/24}";

fn etcd(key: &str, subnet: &str) -> Site {
    site().configured("cp", &format!("cluster: {{etcd: {{{key}: [{subnet}]}}}}"))
}

fn patched(patches: [&str; 2]) -> Case {
    patches.map(|patch| site().patching("w1", patch).findings(MOVE))
}

fn with_endpoint(site: &Site, host: &str) -> Vec<reip::talos_move::plan::Finding> {
    site.findings(&format!("{MOVE}\nendpoint: https://{host}:6443"))
}

pub fn not_a_host() -> Case {
    [255, 254].map(|host| site().findings(&format!("192.168.1.111: 192.168.1.{host}")))
}

pub fn inside_cluster_range() -> Case {
    [111, 112].map(|octet| site().findings(&format!("192.168.1.0/24: 10.{octet}.0.0/24")))
}

pub fn shared_address() -> Case {
    let second = |host| {
        format!(
            "machine: {{network: {{interfaces: [{{interface: eth0, addresses: [192.168.10.{host}/24]}}]}}}}"
        )
    };
    [112, 113].map(|host| with_workers(2).patching("w1", &second(host)).findings(MOVE))
}

pub fn address_missing() -> Case {
    patched([&relink("eth0", "192.168.10.11/24"), &relink("eth0", "192.168.10.111/24")])
}

pub fn renames() -> Case {
    patched(["machine: {network: {hostname: worker}}", "machine: {network: {hostname: w1}}"])
}

pub fn off_link() -> Case {
    // The router serves DNS too, and one line fixes both.
    let site = site().configured("", "machine: {network: {nameservers: [192.168.1.1]}}");
    fixed(&site, ONE_BY_ONE.split_once('\n').unwrap().1, "192.168.10.254")
}

#[test]
fn a_vip_cannot_stay_behind() {
    check("OffLink", fixed(&site().with_vip(), ONE_BY_ONE, "192.168.10.100"));
}

#[test]
fn a_gateway_that_its_subnet_takes_out_of_reach_is_named_by_its_old_address() {
    let site = site().edited("", "192.168.1.1\n", "192.168.1.254\n").with(the_new_gateway_answers);
    let narrow = [101, 102, 103, 111].map(|host| format!("192.168.1.{host}: 192.168.10.{host}/25"));
    check("OffLink", fixed(&site, &format!("{MOVE}\n{}", narrow.join("\n")), "192.168.10.1"));
}

pub fn left_behind() -> Case {
    let servers =
        "machine: {network: {nameservers: [192.168.1.53]}, time: {servers: [192.168.1.53]}}";
    fixed(&site().configured("", servers), ONE_BY_ONE, "192.168.10.53")
}

#[test]
fn a_server_can_be_kept_only_if_a_route_leads_to_it() {
    let site = site().configured("", "machine: {time: {servers: [192.168.1.53]}}");
    let unrouted =
        site.clone().edited("", "        routes:\n          - gateway: 192.168.1.1\n", "");
    let mapping = format!("{MOVE}\n192.168.1.53: keep");
    check("LeftBehind", [unrouted.findings(&mapping), site.findings(&mapping)]);
    check("LeftBehind", fixed(&unrouted, &mapping, "192.168.10.53"));
}

#[test]
fn the_hosts_entry_of_the_endpoint_is_vital() {
    let entry = "machine: {network: {extraHostEntries: [{ip: 192.168.1.9, aliases: [k8s.test]}]}}";
    let site = site().edited("w1", "192.168.1.101:", "k8s.test:").configured("w1", entry);
    check("LeftBehind", fixed(&site, ONE_BY_ONE, "keep"));
}

#[test]
fn a_node_that_stays_needs_no_line_of_its_own() {
    let site = site().edited("w1", "192.168.1.1\n", "192.168.1.2\n");
    assert_eq!(site.findings("192.168.1.111: 192.168.10.11\n192.168.1.2: 192.168.10.1"), []);
}

pub fn still_named() -> Case {
    let site = site().configured("w1", "machine: {env: {https_proxy: 'http://192.168.1.10:3128'}}");
    fixed(&site, ONE_BY_ONE, "192.168.10.10")
}

pub fn inherited_server() -> Case {
    let resolvers = Sourced { value: vec![old(53)], origin: Origin::Platform };
    fixed(&site().seen("", |node| node.resolvers = resolvers.clone()), ONE_BY_ONE, "192.168.10.53")
}

pub fn dead_endpoint() -> Case {
    fixed(&site().with_kubernetes(), &format!("{MOVE}\nendpoint: https://192.168.10.111:6443"), "")
}

#[test]
fn a_patch_cannot_point_a_worker_at_where_a_control_plane_was() {
    let endpoint = |host| format!("cluster: {{controlPlane: {{endpoint: 'https://{host}:6443'}}}}");
    check("DeadEndpoint", patched([&endpoint(old(102)), &endpoint(new(102))]));
}

pub fn foreign_endpoint() -> Case {
    ["192.168.10.9", "192.168.10.103"].map(|host| with_endpoint(&site().with_kubernetes(), host))
}

pub fn blackholed() -> Case {
    // The new network is on the link, and so wins over a wider blackhole.
    ["192.168.10.96/28", "192.168.0.0/16"].map(|net| {
        let route = format!("apiVersion: v1alpha1\nkind: BlackholeRouteConfig\nname: {net}");
        site().configured("w1", &route).findings(MOVE)
    })
}

pub fn filter_matches_nothing() -> Case {
    fixed(&etcd("advertisedSubnets", "192.168.1.0/24"), ONE_BY_ONE, "")
}

#[test]
fn every_filter_must_match_the_new_address() {
    let kubelet = "machine: {kubelet: {nodeIP: {validSubnets: [192.168.1.0/24]}}}";
    let kubespan = |enabled| {
        let filter = "filters: {endpoints: [192.168.1.0/24]}";
        site().configured(
            "",
            &format!("machine: {{network: {{kubespan: {{enabled: {enabled}, {filter}}}}}}}"),
        )
    };
    for site in
        [etcd("listenSubnets", "192.168.1.0/24"), site().configured("", kubelet), kubespan(true)]
    {
        check("FilterMatchesNothing", fixed(&site, ONE_BY_ONE, ""));
    }
    assert_eq!(kubespan(false).findings(ONE_BY_ONE), []);
}

pub fn filter_chooses_other() -> Case {
    // Without filters the lowest address wins, and the storage network would then be the lower.
    [5, 20].map(|octet| {
        let link = format!("{{interface: eth1, addresses: [192.168.{octet}.3/24]}}");
        site()
            .configured("cp3", &format!("machine: {{network: {{interfaces: [{link}]}}}}"))
            .findings(MOVE)
    })
}

pub fn disconnected() -> Case {
    // The worker has its way back, but in the first case cp1 has none to it.
    let routed = site().edited("w1", "192.168.1.1\n", "192.168.1.2\n");
    let unrouted =
        routed.clone().edited("cp1", "        routes:\n          - gateway: 192.168.1.1\n", "");
    [unrouted, routed]
        .map(|site| site.findings("192.168.1.111: 192.168.10.11\n192.168.1.2: 192.168.10.1"))
}

pub fn locked_out() -> Case {
    fixed(&site().configured("cp", &rule("etcd", "2379-2380", OLD_SUBNET)), ONE_BY_ONE, "")
}

#[test]
fn an_api_server_on_another_port_is_checked_there() {
    let port = "cluster: {controlPlane: {localAPIServerPort: 7443}}";
    let site = site().with_kubernetes().configured("cp", port);
    let dead = site.findings(&format!("{MOVE}\nendpoint: https://192.168.10.111:7443"));
    assert!(dead[0].fix().text.contains("https://192.168.10.101:7443"), "{dead:?}");
    check(
        "LockedOut",
        fixed(&site.configured("cp", &rule("api", "7443", OLD_SUBNET)), ONE_BY_ONE, ""),
    );
}

#[test]
fn the_operator_can_be_locked_out_too() {
    let nodes = [101, 102, 103, 111, 250].map(|host| format!("{{subnet: 192.168.1.{host}/32}}"));
    let site = site().configured("w1", &rule("talos", "50000", &nodes.join(", ")));
    check("LockedOut", fixed(&site, ONE_BY_ONE, ""));
}

#[test]
fn a_firewall_that_a_patch_brings_is_checked() {
    let kubelet = |subnet| rule("kubelet", "10250", &format!("{{subnet: {subnet}}}"));
    check("LockedOut", patched([&kubelet("192.168.1.0/24"), &kubelet("192.168.10.0/24")]));
}

pub fn operator_unknown() -> Case {
    let site =
        site().configured("w1", &rule("talos", "50000", OLD_SUBNET)).with(the_new_gateway_answers);
    let behind_nat = site.clone().with(|site| site.operator = |_| Some(ip("172.17.0.2")));
    [behind_nat.findings(MOVE), site.findings(MOVE)]
}

pub fn no_route() -> Case {
    let site = site().with(|site| site.operator = |to| (to < new(0)).then(|| old(250)));
    [false, true].map(|carry| site.clone().with(|site| site.options.carry = carry).findings(MOVE))
}

#[test]
fn a_worker_that_is_reached_through_a_control_plane_needs_no_route() {
    let site = site().with(|site| site.operator = |to| (to != new(111)).then(|| new(250)));
    let forwarded = site.clone().seen("w1", |node| node.is_forwarded = true);
    check("NoRoute", [site.findings(MOVE), forwarded.findings(MOVE)]);
}

#[test]
fn a_tunnel_counts_where_a_rule_names_it() {
    let vxlan = rule("vxlan", "4789", OLD_SUBNET).replace("tcp", "udp");
    check("LockedOut", fixed(&site().configured("", &vxlan), ONE_BY_ONE, ""));
}

pub fn the_new_gateway_answers(site: &mut Site) {
    site.inventory.occupied.insert(new(1));
}

pub fn no_answer() -> Case {
    let routed = site().with(|site| site.operator = |_| Some(old(50)));
    [routed.findings(MOVE), routed.with(the_new_gateway_answers).findings(MOVE)]
}

pub fn proxied() -> Case {
    let site =
        site().with(|site| (site.inventory.access.is_proxied, site.operator) = (true, |_| None));
    [MOVE, "nameservers: [192.168.1.54]"].map(|mapping| site.findings(mapping))
}

pub fn untried() -> Case {
    ["eth1", "eth0"]
        .map(|link| site().patching("cp1", &relink(link, "192.168.10.101/24")).findings(MOVE))
}

pub fn keeps_members() -> Case {
    let site = etcd("advertisedSubnets", "192.168.1.0/24")
        .with_vip()
        .with(|site| site.options.may_choose_strategy = true);
    assert_eq!(site.plan(MOVE).options.strategy, reip::talos_move::plan::Strategy::Together);
    [site.findings(MOVE), site.with_kubernetes().findings(MOVE)]
}

pub fn cannot_leave() -> Case {
    // An etcd that listens on chosen addresses does not answer at the VIP.
    let site = etcd("advertisedSubnets", "192.168.1.0/24").with_vip();
    [site.findings(MOVE), site.with_kubernetes().findings(MOVE)]
}
