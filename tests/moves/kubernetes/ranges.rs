//! A new pod range, and a new service range.

use ipnet::IpNet;

use super::*;
use crate::support::{in_lab, kill_when};
use crate::witness::{Witness, unattended};

const BARE_POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {containers: [{name: bare, image: bare}]}}";
const WITHOUT_SELECTOR: &str = "{apiVersion: v1, kind: Service, metadata: {name: nas}, spec: {ports: [{port: 2049}]}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: nas}, subsets: [{addresses: [{ip: 192.168.1.10}], ports: [{port: 2049}]}]}";

#[track_caller]
fn is_inside(range: &str, address: &str) -> bool {
    let address = address.split('/').next().unwrap().parse::<std::net::IpAddr>();
    address.is_ok_and(|address| range.parse::<IpNet>().unwrap().contains(&address))
}

/// A new ReplicaSet gets its pod only from a controller manager that runs.
#[track_caller]
fn the_controller_manager_runs(name: &str) {
    answer(&format!("create deployment {name} --image=probe"));
    eventually("its pod runs", || all(&format!("pods -l app={name}")).values().any(is_ready));
}

#[track_caller]
fn pods_are_in(range: &str, nodes: &BTreeMap<String, Value>) {
    every_pod_runs();
    let now = all("nodes");
    assert!(now.keys().eq(nodes.keys()));
    for ((name, node), before) in now.iter().zip(nodes.values()) {
        assert!(
            is_ready(node) && is_inside(range, text(node, "/spec/podCIDR")),
            "{name}: {}",
            node["spec"]
        );
        for kept in ["/metadata/labels", "/spec/taints", "/metadata/annotations/owner"] {
            assert_eq!(node.pointer(kept), before.pointer(kept), "{kept} of {name}");
        }
    }
    assert!(!answer("get pods -A -o wide").contains(if range.starts_with("10.200.") {
        " 10.244."
    } else {
        " 10.200."
    }));
    let pods = running("-A");
    for (name, pod) in pods.iter().filter(|(_, pod)| pod["spec"]["hostNetwork"] != true) {
        assert!(is_inside(range, text(pod, "/status/podIP")), "{name}: {}", pod["status"]);
    }
    assert!(pods.contains_key("bare"));
    for object in ["configmap kube-flannel-cfg", "daemonset kube-proxy"] {
        assert!(
            answer(&format!("-n kube-system get {object} -o yaml")).contains(range),
            "{object}"
        );
    }
}

#[test]
fn the_pod_range_widens_without_a_reboot_moves_through_kills_and_rolls_back() {
    in_lab("pod-range", |lab| {
        create(BARE_POD);
        for change in [
            "label node w1 rack=7",
            "annotate node w1 owner=storage",
            "taint node w1 slow=yes:PreferNoSchedule",
        ] {
            answer(change);
        }
        every_pod_runs();
        let (witness, nodes, boots) = (Witness::new(lab), all("nodes"), boot_ids(lab));

        std::fs::write("wider.yaml", "10.244.0.0/16: 10.244.0.0/15").unwrap();
        unattended(lab, &["apply", "wider.yaml"]).success();
        pods_are_in("10.244.0.0/15", &nodes);
        unattended(lab, &["rollback"]).success();
        assert_eq!((boot_ids(lab), uids(&all("nodes"))), (boots, uids(&nodes)));

        lab.reip(&["plan", &lab.mapping]).success().says("workloads will be down");
        killed_throughout(&["apply", &lab.mapping]);
        pods_are_in("10.200.0.0/16", &nodes);
        the_controller_manager_runs("moved");
        verifies_everything(lab);

        unattended(lab, &["rollback"]).success();
        pods_are_in("10.244.0.0/16", &nodes);
        witness.confirms_the_rollback();
    });
}

#[track_caller]
fn services_are_in(range: &str, before: &BTreeMap<String, Value>) -> BTreeMap<String, Value> {
    every_pod_runs();
    let (now, first) = (all("services -A"), range.split("0/").next().unwrap());
    assert!(now.keys().eq(before.keys()), "{:?}", now.keys());
    for ((name, service), before) in now.iter().zip(before.values()) {
        let address = text(service, "/spec/clusterIP");
        assert!(address == "None" || is_inside(range, address), "{name} at {address}");
        assert_eq!(service["spec"]["ports"], before["spec"]["ports"], "{name}");
    }
    let (api, dns) = (format!("{first}1"), format!("{first}10"));
    assert_eq!(
        ["kubernetes", "kube-dns"].map(|name| text(&now[name], "/spec/clusterIP")),
        [&api, &dns]
    );
    let pods = all("pods");
    for (name, pod) in &pods {
        let told = ["service-host", "resolvers"]
            .map(|key| text(pod, &format!("/metadata/annotations/lab.reip~1{key}")));
        assert_eq!(told, [&api, &dns], "{name}");
    }
    assert!(pods.contains_key("bare"));
    assert_eq!(text(&get("endpoints nas"), "/subsets/0/addresses/0/ip"), "192.168.1.10");
    let cidrs = all("servicecidrs");
    assert_eq!(
        Vec::from_iter(
            cidrs.iter().map(|(name, cidr)| (name.as_str(), text(cidr, "/spec/cidrs/0")))
        ),
        [("kubernetes", range)]
    );
    now
}

#[test]
fn the_service_range_rolls_back_from_half_way_and_moves_through_kills() {
    in_lab("service-range", |lab| {
        create(&format!("{BARE_POD}\n---\n{WITHOUT_SELECTOR}"));
        every_pod_runs();
        let (witness, services, boots) = (Witness::new(lab), all("services -A"), boot_ids(lab));
        let addresses = |services: &BTreeMap<String, Value>| {
            Vec::from_iter(services.values().map(|service| service["spec"]["clusterIP"].clone()))
        };

        // While `nas` is deleted and waits for its Endpoints.
        let is_recreating =
            |event: &Value| text(event, "/action").starts_with("recreating Service default/");
        let is_half_way = |event: &Value| {
            is_recreating(event) && {
                eventually("`nas` is recreated", || {
                    uids(&all("services"))
                        .get(&"nas".to_owned())
                        .is_some_and(|uid| *uid != text(&services["nas"], "/metadata/uid"))
                });
                true
            }
        };
        assert!(kill_when::<Runbook>(&["apply", &lab.mapping], is_half_way));
        unattended(lab, &["rollback"]).success();
        assert_eq!(addresses(&services_are_in("10.96.0.0/12", &services)), addresses(&services));
        witness.confirms_the_rollback();

        killed_throughout(&["apply", &lab.mapping]);
        services_are_in("172.20.0.0/16", &services);
        the_controller_manager_runs("moved");
        assert_eq!(boot_ids(lab), boots);
        verifies_everything(lab);
    });
}
