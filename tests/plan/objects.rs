//! Which addresses of which products follow a move, and when.

use reip::clients::kube::Resource;
use reip::kubernetes::edits::Edit;
use reip::kubernetes::steps::KubernetesStep;
use reip::mapping::Mapping;
use reip::mapping::search::Matcher;
use reip::model::object::Object;
use reip::talos_move::plan::Strategy;
use reip::talos_move::runbook::Step;
use serde_json::{Value, json};

use crate::site::*;

pub fn edit(object: Value, mapping: &str) -> Option<Edit> {
    let (object, mapping) = (Object(object), Mapping::parse("test", mapping.as_bytes()).unwrap());
    let api_version = object.text("/apiVersion").unwrap_or("v1").into();
    let resource = Resource { api_version, ..Resource::core(object.kind(), "", true) };
    Edit::of(&resource, &object, &Matcher::new(&mapping))
}

fn daemon_set(name: &str, variable: &str) -> Value {
    let container = json!({"name": "main", "env": [{"name": "OTHER", "value": "STAYS.9"}, {"name": variable, "value": "MOVES.100"}]});
    let spec =
        json!({"template": {"spec": {"initContainers": [container], "containers": [container]}}});
    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec})
}

/// `MOVES` stands for that network, and `STAYS` for the old one.
fn on(network: &str, object: &Value) -> Value {
    object.to_string().replace("MOVES", network).replace("STAYS", "192.168.1").parse().unwrap()
}

#[test]
fn the_fields_of_each_product_move_and_move_back() {
    let config =
        |name, data| json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let annotations = json!({
        "metallb.universe.tf/loadBalancerIPs": "MOVES.201,MOVES.202", "lbipam.cilium.io/ips": "MOVES.203",
        "projectcalico.org/loadBalancerIPs": "[\"MOVES.204\"]", "kube-vip.io/loadbalancerIPs": "MOVES.205", "note": "STAYS.9",
    });
    for object in [
        daemon_set("cilium", "KUBERNETES_SERVICE_HOST"),
        daemon_set("kube-vip-ds", "address"),
        config(
            "cilium-config",
            json!({"ipv4-native-routing-cidr": "MOVES.0/24", "k8s-api-server-urls": "https://MOVES.101:6443", "a": "STAYS.9"}),
        ),
        config(
            "cilium-config",
            json!({"ipv4-native-routing-cidr": "MOVES.0/24", "k8s-api-server": "https://me:hunter2@STAYS.101"}),
        ),
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "cilium"}, "spec": {"template": {"spec": {"initContainers": [{
            "name": "config", "command": ["build-config", "--k8s-api-server-urls=https://MOVES.101:6443"],
            "env": [{"name": "WEBHOOK", "value": "http://STAYS.5/?token=hunter2"}],
        }]}}}}),
        config("kubernetes-services-endpoint", json!({"KUBERNETES_SERVICE_HOST": "MOVES.100"})),
        config(
            "kubevip",
            json!({"cidr-global": "MOVES.192/28", "range-web": "MOVES.210-MOVES.219"}),
        ),
        json!({"apiVersion": "metallb.io/v1beta1", "kind": "IPAddressPool", "spec": {"addresses": ["MOVES.200-MOVES.220"]}}),
        json!({"apiVersion": "cilium.io/v2", "kind": "CiliumLoadBalancerIPPool", "spec": {"blocks": [{"cidr": "MOVES.192/28"}, {"start": "MOVES.210", "stop": "MOVES.219"}]}}),
        json!({"kind": "Service", "metadata": {"annotations": annotations}, "spec": {"externalIPs": ["MOVES.230"], "loadBalancerIP": "MOVES.205"}}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "parameters": {"source": "//MOVES.20/share"}}),
    ] {
        let [old, new] = ["192.168.1", "192.168.10"].map(|network| Object(on(network, &object)));
        let edit = edit(old.0.clone(), "192.168.1.0/24: 192.168.10.0/24").unwrap();
        assert_eq!((edit.applied_to(&old), edit.back().applied_to(&new)), (new, old));
    }
}

#[test]
fn a_swap_is_made_once_and_somebody_elses_value_stays() {
    let service = |first, second| {
        Object(json!({"kind": "Service", "spec": {"externalIPs": [first, second]}}))
    };
    let edit =
        edit(service("10.0.0.1", "10.0.0.2").0, "10.0.0.1: 10.0.0.2\n10.0.0.2: 10.0.0.1").unwrap();
    assert!(!edit.is_due_in(&service("10.0.0.2", "10.0.0.1")));
    assert_eq!(edit.applied_to(&service("10.0.0.1", "10.0.0.7")), service("10.0.0.2", "10.0.0.7"));

    let elsewhere = Mapping::parse("test", b"10.0.0.0/24: 10.5.0.0/24").unwrap();
    let edit = edit.redirected(&Matcher::new(&elsewhere));
    assert_eq!(edit.applied_to(&service("10.0.0.2", "10.0.0.2")), service("10.5.0.1", "10.5.0.2"));
}

#[test]
fn the_cni_follows_the_api_before_the_workers_leave_the_old_network() {
    let cilium = on("192.168.1", &daemon_set("cilium", "KUBERNETES_SERVICE_HOST"));
    for strategy in [Strategy::ScaleDown, Strategy::Rolling, Strategy::Together] {
        let site = site().with_vip().with(|site| site.options.strategy = strategy);
        let ready =
            site.running(|it| it.leftovers.edits.extend(edit(cilium.clone(), MOVE))).ready(MOVE);
        let steps = ready.steps();
        let at = steps.iter().position(|step| {
            matches!(step, Step::Kubernetes(KubernetesStep::UpdateNetwork { .. }))
        });
        let rebooted = Vec::from_iter(
            steps[..at.unwrap()]
                .iter()
                .filter(|step| step.reboots())
                .filter_map(|step| step.node()),
        );
        assert!(
            !rebooted.is_empty() && rebooted.iter().all(|node| node.as_str() != "w1"),
            "{strategy}: {rebooted:?}"
        );
    }
}
