//! The command lines that Talos derives from a config, less those for audit, encryption,
//! aggregation and admission settings.

use anyhow::{Result, ensure};

use super::secrets::FOLDER;
use crate::lab::config::{Args, Config};
use crate::lab::host::commas;
use crate::lab::scenario::Version;

/// Talos runs all controllers. To save time, the lab runs only these.
const CONTROLLERS: &str = "daemonset deployment disruption endpoints endpointslice \
    garbage-collector namespace node-ipam node-lifecycle pod-garbage-collector replicaset \
    service-cidr serviceaccount serviceaccount-token statefulset";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    pub fn flags(self, config: &Config, talos: Version) -> Result<Vec<String>> {
        let file = |name| format!("{FOLDER}/{}/{name}", self.name());
        match self {
            Self::ApiServer => api_server(config, file),
            Self::ControllerManager => controller_manager(config, talos, file),
            Self::Scheduler => Ok(vec![format!("--config={}", file("scheduler-config.yaml"))]),
        }
    }

    /// Flags that only the process gets, to save time. None of them affects an address.
    pub fn shortcuts(self) -> &'static [&'static str] {
        match self {
            Self::ApiServer => &[
                "--watch-cache=false",
                "--enable-priority-and-fairness=false",
                "--runtime-config=resource.k8s.io/v1=false,flowcontrol.apiserver.k8s.io/v1=false",
                "--feature-gates=DynamicResourceAllocation=false",
            ],
            Self::ControllerManager => &[
                "--secure-port=0",
                "--kube-api-qps=200",
                "--kube-api-burst=200",
                "--leader-elect-lease-duration=7s",
                "--leader-elect-renew-deadline=6s",
                "--leader-elect-retry-period=1s",
                "--node-monitor-period=1s",
                "--node-monitor-grace-period=20s",
            ],
            Self::Scheduler => &[],
        }
    }
}

fn api_server(config: &Config, file: impl Fn(&'static str) -> String) -> Result<Vec<String>> {
    let kubernetes = &config.kubernetes;
    let fixed = args([
        ("client-ca-file", file("ca.crt")),
        ("etcd-cafile", file("etcd-client-ca.crt")),
        ("etcd-certfile", file("etcd-client.crt")),
        ("etcd-keyfile", file("etcd-client.key")),
        ("etcd-servers", "https://127.0.0.1:2379".into()),
        ("service-account-key-file", file("service-account.key")),
        ("service-account-signing-key-file", file("service-account.key")),
        ("tls-cert-file", file("apiserver.crt")),
        ("tls-private-key-file", file("apiserver.key")),
    ]);
    let mut open = args([
        ("advertise-address", "$(POD_IP)".into()),
        ("allow-privileged", "true".into()),
        ("anonymous-auth", "false".into()),
        ("authorization-mode", "Node,RBAC".into()),
        ("bind-address", "0.0.0.0".into()),
        ("enable-admission-plugins", "NodeRestriction".into()),
        ("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname".into()),
        ("profiling", "false".into()),
        ("secure-port", kubernetes.api_port.to_string()),
        ("service-cluster-ip-range", commas(&config.cluster.service_subnets)),
    ]);
    open.insert("api-audiences".into(), kubernetes.accounts.audiences.clone());
    open.insert("service-account-issuer".into(), kubernetes.accounts.issuers.clone());
    let additive = ["enable-admission-plugins", "feature-gates", "authorization-mode"];
    merge(fixed, open, &additive, &kubernetes.api_server_args)
}

fn controller_manager(
    config: &Config,
    talos: Version,
    file: impl Fn(&'static str) -> String,
) -> Result<Vec<String>> {
    let (cluster, kubernetes) = (&config.cluster, &config.kubernetes);
    let fixed = args([
        ("root-ca-file", file("ca.crt")),
        ("service-account-private-key-file", file("service-account.key")),
    ]);
    let mut open = args([
        ("allocate-node-cidrs", "true".into()),
        ("bind-address", "127.0.0.1".into()),
        ("cluster-cidr", commas(&cluster.pod_subnets)),
        ("configure-cloud-routes", "false".into()),
        (
            "controllers",
            commas(CONTROLLERS.split_whitespace().map(|name| format!("{name}-controller"))),
        ),
        ("kubeconfig", file("kubeconfig")),
        ("leader-elect", "true".into()),
        ("profiling", "false".into()),
        ("service-cluster-ip-range", commas(&cluster.service_subnets)),
        ("use-service-account-credentials", "true".into()),
    ]);
    for range in cluster.pod_subnets.iter().filter(|_| talos.minor >= 14) {
        let [v4, v6] = kubernetes.node_mask_sizes;
        let (family, size) = if range.addr().is_ipv4() { (4, v4) } else { (6, v6) };
        open.insert(format!("node-cidr-mask-size-ipv{family}"), vec![size.to_string()]);
    }
    let additive = ["service-cluster-ip-range", "controllers"];
    merge(fixed, open, &additive, &kubernetes.controller_manager_args)
}

fn args<const N: usize>(pairs: [(&str, String); N]) -> Args {
    pairs.into_iter().map(|(flag, value)| (flag.into(), vec![value])).collect()
}

/// An extra argument may not name a `fixed` flag, adds to an `additive` one, and replaces any other.
pub fn merge(fixed: Args, mut open: Args, additive: &[&str], extra: &Args) -> Result<Vec<String>> {
    for (flag, values) in extra {
        ensure!(!fixed.contains_key(flag), "extra arg {flag:?} is not allowed");
        let own = open.entry(flag.clone()).or_default();
        *own = if additive.contains(&flag.as_str()) {
            let mut all = Vec::new();
            for item in own.iter().chain(values).flat_map(|value| value.split(',')).map(str::trim) {
                if !all.contains(&item) {
                    all.push(item);
                }
            }
            vec![commas(all)]
        } else {
            values.clone()
        };
    }
    open.extend(fixed);
    let each = open.iter().flat_map(|(flag, values)| values.iter().map(move |value| (flag, value)));
    Ok(each.map(|(flag, value)| format!("--{flag}={value}")).collect())
}
