//! The manifests for a config: Talos's names and labels, and every field that holds an address.

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::lab::config::{Args, Config, Proxy};
use crate::lab::host::{commas, nth, yaml};
use crate::lab::kubernetes::access::Server;
use crate::lab::kubernetes::control_plane::merge;
use crate::lab::node::Manifest;

const RBAC: &str = "rbac.authorization.k8s.io";
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub fn all(config: &Config) -> Result<Vec<Manifest>> {
    let kubernetes = &config.kubernetes;
    let proxy = kubernetes.proxy.as_ref().map(|proxy| kube_proxy(config, proxy)).transpose()?;
    let own = [
        ("05-flannel", kubernetes.flannel.as_ref().map(|args| flannel(config, args))),
        ("10-kube-proxy", proxy),
        ("11-core-dns", kubernetes.has_core_dns.then(|| core_dns(config))),
        ("11-core-dns-svc", kubernetes.has_core_dns.then(|| vec![dns_service(config)])),
        ("11-kube-config-in-cluster", Some(vec![kubeconfig(config)])),
        ("11-talos-node-rbac-template", Some(node_rights())),
    ];
    let own = own.into_iter().filter_map(|(id, objects)| Some((id.to_owned(), objects?)));
    let inline = kubernetes.inline_manifests.iter();
    let inline = inline.map(|(name, objects)| (format!("99-{name}"), objects.clone()));
    Ok(own.chain(inline).map(|(id, objects)| Manifest { id, objects }).collect())
}

fn flannel(config: &Config, extra_args: &[String]) -> Vec<Value> {
    let range = |v4| config.cluster.pod_subnets.iter().find(|range| range.addr().is_ipv4() == v4);
    let mut net = json!({});
    match range(true) {
        Some(range) => net["Network"] = json!(range),
        None => net["EnableIPv4"] = false.into(),
    }
    if let Some(range) = range(false) {
        net["IPv6Network"] = json!(range);
        net["EnableIPv6"] = true.into();
    }
    net["Backend"] = json!({"Type": "vxlan", "Port": 4789});
    let cni = json!({"name": "cbr0", "cniVersion": "1.0.0", "plugins": [{"type": "flannel"}]});
    let data = json!({"cni-conf.json": format!("{cni:#}"), "net-conf.json": format!("{net:#}")});
    let mut settings = object("v1", "ConfigMap", "kube-flannel-cfg", json!({"data": data}));
    settings["metadata"]["labels"] = json!({"k8s-app": "flannel", "tier": "node"});

    let mut env = vec![from_field("POD_NAME", "metadata.name")];
    if let Some(port) = config.kubernetes.prism_port {
        env.push(json!({"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"}));
        env.push(json!({"name": "KUBERNETES_SERVICE_PORT", "value": port.to_string()}));
    }
    let args = ["--ip-masq", "--kube-subnet-mgr"].into_iter();
    let container = json!({
        "name": "kube-flannel",
        "image": "ghcr.io/siderolabs/flannel:v0.27.4",
        "command": ["/opt/bin/flanneld"],
        "args": Vec::from_iter(args.chain(extra_args.iter().map(String::as_str))),
        "env": env,
    });
    let mounts = [("flannel-cfg", "kube-flannel-cfg", "/etc/kube-flannel/")];
    let rules = json!([
        {"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]},
    ]);
    vec![
        role("flannel", rules),
        binding("flannel", "flannel", account_subject("flannel")),
        object("v1", "ServiceAccount", "flannel", json!({})),
        settings,
        daemon_set("kube-flannel", "flannel", pod("flannel", container, &mounts)),
    ]
}

fn kube_proxy(config: &Config, proxy: &Proxy) -> Result<Vec<Value>> {
    let arg = |flag: &str, value: &str| (flag.to_owned(), vec![value.to_owned()]);
    let (ranges, kubeconfig) = (commas(&config.cluster.pod_subnets), "/etc/kubernetes/kubeconfig");
    let mut objects = Vec::new();
    let mut mounts = vec![("kubeconfig", "kubeconfig-in-cluster", "/etc/kubernetes")];
    let mut open = Args::from([arg("hostname-override", "$(NODE_NAME)")]);
    let file_name;
    let fixed = if let Some(mut file) = proxy.file.clone() {
        file.insert("clientConnection".into(), json!({"kubeconfig": kubeconfig}));
        file.entry("clusterCIDR").or_insert(ranges.into());
        file.entry("mode").or_insert("nftables".into());
        let text = yaml::write(&file.into(), &[]);
        let sum = hex::encode(digest(&SHA256, text.as_bytes()));
        file_name = format!("kube-proxy-config-{sum:.16}");
        objects.push(object("v1", "ConfigMap", &file_name, json!({"data": {"config.conf": text}})));
        mounts.push(("config", &file_name, "/var/lib/kube-proxy"));
        arg("config", "/var/lib/kube-proxy/config.conf")
    } else {
        open.extend([
            arg("cluster-cidr", &ranges),
            arg("conntrack-max-per-core", "0"),
            arg("proxy-mode", "nftables"),
        ]);
        arg("kubeconfig", kubeconfig)
    };
    let mut command = vec!["/usr/local/bin/kube-proxy".to_owned()];
    command.extend(merge(Args::from([fixed]), open, &[], &proxy.args)?);
    let container = json!({
        "name": "kube-proxy",
        "image": "registry.k8s.io/kube-proxy:v1.34.2",
        "command": command,
        "env": [from_field("NODE_NAME", "spec.nodeName"), from_field("POD_IP", "status.podIP")],
    });
    objects.extend([
        daemon_set("kube-proxy", "kube-proxy", pod("kube-proxy", container, &mounts)),
        object("v1", "ServiceAccount", "kube-proxy", json!({})),
        binding("kube-proxy", "system:node-proxier", account_subject("kube-proxy")),
    ]);
    Ok(objects)
}

fn kubeconfig(config: &Config) -> Value {
    let Server(server) = Server::prism(config).unwrap_or_else(|| Server::endpoint(config));
    let text = format!(
        "apiVersion: v1
clusters:
- cluster:
    certificate-authority: {ACCOUNT}/ca.crt
    server: {server}
  name: local
contexts:
- context:
    cluster: local
    user: service-account
  name: local
current-context: local
kind: Config
users:
- name: service-account
  user:
    tokenFile: {ACCOUNT}/token
"
    );
    object("v1", "ConfigMap", "kubeconfig-in-cluster", json!({"data": {"kubeconfig": text}}))
}

fn core_dns(config: &Config) -> Vec<Value> {
    let domain = &config.kubernetes.dns_domain;
    let corefile = format!(
        ".:53 {{\n    ready\n    kubernetes {domain} in-addr.arpa ip6.arpa\n    forward . /etc/resolv.conf\n    cache 30\n}}\n"
    );
    let container = json!({
        "name": "coredns",
        "image": "registry.k8s.io/coredns/coredns:v1.13.2",
        "args": ["-conf", "/etc/coredns/Corefile"],
    });
    let mut pod = pod("coredns", container, &[("config-volume", "coredns", "/etc/coredns")]);
    pod["dnsPolicy"] = "Default".into();
    pod["tolerations"] = json!([
        {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"},
    ]);
    let labels = json!({"k8s-app": "kube-dns"});
    let spec = json!({"spec": {
        "replicas": 2,
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }});
    let mut deployment = object("apps/v1", "Deployment", "coredns", spec);
    deployment["metadata"]["labels"] = dns_labels();
    let rules = json!([{"apiGroups": [""], "resources": ["services"], "verbs": ["list", "watch"]}]);
    vec![
        object("v1", "ServiceAccount", "coredns", json!({})),
        role("system:coredns", rules),
        binding("system:coredns", "system:coredns", account_subject("coredns")),
        object("v1", "ConfigMap", "coredns", json!({"data": {"Corefile": corefile}})),
        deployment,
    ]
}

fn dns_service(config: &Config) -> Value {
    let addresses =
        Vec::from_iter(config.cluster.service_subnets.iter().map(|range| nth(*range, 10)));
    let families =
        Vec::from_iter(addresses.iter().map(|ip| if ip.is_ipv4() { "IPv4" } else { "IPv6" }));
    let port = |name, port, protocol| json!({"name": name, "port": port, "protocol": protocol, "targetPort": port});
    let spec = json!({"spec": {
        "clusterIP": addresses.first(),
        "clusterIPs": addresses,
        "ipFamilies": families,
        "ipFamilyPolicy": if addresses.len() > 1 { "RequireDualStack" } else { "SingleStack" },
        "ports": [port("dns", 53, "UDP"), port("dns-tcp", 53, "TCP"), port("metrics", 9153, "TCP")],
        "selector": {"k8s-app": "kube-dns"},
    }});
    let mut service = object("v1", "Service", "kube-dns", spec);
    service["metadata"]["labels"] = dns_labels();
    service
}

fn dns_labels() -> Value {
    json!({"k8s-app": "kube-dns", "kubernetes.io/name": "CoreDNS"})
}

fn node_rights() -> Vec<Value> {
    let name = "system:talos-nodes";
    let rules = json!([
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["get", "list", "watch"]},
    ]);
    let nodes = json!({"apiGroup": RBAC, "kind": "Group", "name": "system:nodes"});
    vec![binding(name, name, nodes), role(name, rules)]
}

/// In `kube-system`, unless its kind is for the whole cluster.
pub fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    rest["apiVersion"] = api_version.into();
    rest["kind"] = kind.into();
    rest["metadata"]["name"] = name.into();
    if !kind.starts_with("Cluster") {
        rest["metadata"]["namespace"] = "kube-system".into();
    }
    rest
}

/// `mounts` are a volume's name, its ConfigMap and its folder.
fn pod(account: &str, mut container: Value, mounts: &[(&str, &str, &str)]) -> Value {
    container["volumeMounts"] =
        mounts.iter().map(|(name, _, at)| json!({"name": name, "mountPath": at})).collect();
    let volumes =
        mounts.iter().map(|(name, map, _)| json!({"name": name, "configMap": {"name": map}}));
    json!({
        "containers": [container],
        "priorityClassName": "system-cluster-critical",
        "serviceAccountName": account,
        "volumes": Value::from_iter(volumes),
    })
}

fn daemon_set(name: &str, app: &str, mut pod: Value) -> Value {
    pod["hostNetwork"] = true.into();
    pod["tolerations"] = json!([
        {"effect": "NoSchedule", "operator": "Exists"},
        {"effect": "NoExecute", "operator": "Exists"},
    ]);
    let labels = json!({"k8s-app": app, "tier": "node"});
    let rest = json!({
        "metadata": {"labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        // Talos's are written from Go types, with their empty status.
        "status": {"currentNumberScheduled": 0, "desiredNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0},
    });
    object("apps/v1", "DaemonSet", name, rest)
}

fn role(name: &str, rules: Value) -> Value {
    object(&format!("{RBAC}/v1"), "ClusterRole", name, json!({"rules": rules}))
}

fn binding(name: &str, role: &str, subject: Value) -> Value {
    let role = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": role});
    let rest = json!({"roleRef": role, "subjects": [subject]});
    object(&format!("{RBAC}/v1"), "ClusterRoleBinding", name, rest)
}

fn account_subject(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": name, "namespace": "kube-system"})
}

fn from_field(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}
