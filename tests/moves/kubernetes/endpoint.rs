//! The cluster endpoint moves with the nodes.

use super::*;
use crate::support::{in_lab, spawn};
use crate::witness::{Witness, calls, unattended};

const KINDS: [&str; 6] = [
    "nodes",
    "deployments -A",
    "services -A",
    "configmaps -n default",
    "secrets -n default",
    "daemonsets -A",
];

struct Before {
    token: String,
    objects: Vec<BTreeMap<String, Value>>,
}

impl Before {
    fn now() -> Self {
        every_pod_runs();
        Self { token: answer("create token default").trim().into(), objects: KINDS.map(all).into() }
    }

    /// kubectl gets here only if the operator's kubeconfig has followed.
    #[track_caller]
    fn finds_it_on(&self, network: &str) {
        let endpoint = format!("https://{network}.100:6443");
        assert_eq!(
            answer("config view --minify -o jsonpath={.clusters[0].cluster.server}"),
            endpoint
        );
        for (kind, before) in KINDS.iter().zip(&self.objects) {
            assert_eq!(uids(&all(kind)), uids(before), "the {kind}");
        }
        for (name, node) in all("nodes") {
            let announced =
                text(&node, "/metadata/annotations/flannel.alpha.coreos.com~1public-ip");
            let own = text(&node, "/status/addresses/0/address");
            assert!(is_ready(&node) && own.starts_with(&format!("{network}.")), "{name} at {own}");
            assert_eq!((announced, &node["spec"]["unschedulable"]), (own, &Value::Null), "{name}");
        }
        assert!(
            answer("-n kube-system get configmap kubeconfig-in-cluster -o yaml")
                .contains(&endpoint)
        );
        every_pod_runs();

        let authority = answer(
            "config view --raw --minify -o jsonpath={.clusters[0].cluster.certificate-authority-data}",
        );
        let user = format!("{{name: pod, user: {{token: {}}}}}", self.token);
        let config = format!(
            "clusters: [{{name: lab, cluster: {{server: '{endpoint}', certificate-authority-data: {authority}}}}}]\n\
             users: [{user}]\ncontexts: [{{name: pod, context: {{cluster: lab, user: pod}}}}]\ncurrent-context: pod\n"
        );
        std::fs::write("pod.yaml", config).unwrap();
        assert!(
            answer("--kubeconfig pod.yaml auth whoami")
                .contains("system:serviceaccount:default:default")
        );
    }
}

#[test]
fn the_vip_moves_and_rolls_back_and_an_old_token_works_throughout() {
    moves_and_rolls_back(unbroken);
}

#[test]
fn the_vip_moves_through_kills() {
    moves_and_rolls_back(killed_throughout);
}

fn moves_and_rolls_back(carry_out: fn(&[&str])) {
    in_lab("kubernetes", |lab| {
        let (witness, before) = (Witness::new(lab), Before::now());
        carry_out(&["apply", &lab.mapping]);
        witness.confirms_the_move();
        before.finds_it_on("192.168.10");
        verifies_everything(lab);
        lab.reip(&["plan", &lab.mapping]).success().says("Nothing to do");

        unattended(lab, &["rollback"]).success();
        witness.confirms_the_rollback();
        before.finds_it_on("192.168.1");
    });
}

#[test]
fn flannel_is_restarted_on_a_node_that_somebody_has_moved_live() {
    in_lab("pod-range", |lab| {
        every_pod_runs();
        let (old, new) = ("192.168.1.111", "192.168.1.112");
        let shows = |pointer| text(&get("node w1"), pointer).to_owned();
        let announced = || shows("/metadata/annotations/flannel.alpha.coreos.com~1public-ip");
        std::fs::write("w1.yaml", lab.config(old).replace(old, new)).unwrap();
        let apply =
            ["-e", "192.168.1.101", "-n", old, "apply-config", "-m", "no-reboot", "-f", "w1.yaml"];
        // Its reply may be lost with the address.
        let _applying = spawn(tool("talosctl").args(apply));
        eventually("its kubelet has followed", || shows("/status/addresses/0/address") == new);
        assert_eq!(announced(), old);

        unattended(lab, &["rescue"]).success().says("restart the CNI's pod");
        assert_eq!(announced(), new);
        assert!(!calls(lab).iter().any(|call| call.contains("Reboot")));

        let claim = "kube-proxy and the CNI run with the new addresses";
        lab.reip(&["verify"]).success().says(&format!("ok {claim}"));
        answer(&format!("annotate --overwrite node w1 flannel.alpha.coreos.com/public-ip={old}"));
        lab.reip(&["verify"]).says(&format!("unproven {claim} (Node w1 is announced at {old}"));
    });
}
