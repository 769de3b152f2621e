//! What a config says about Kubernetes, in the main document or in the documents of 1.14.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::field::Field;
use crate::lab::pki::{Key, Pair};
use crate::lab::yaml;

/// A document, and what it forbids in the main one.
const REPLACED: &[(&str, &str)] = &[
    ("KubeAPIServerConfig", "cluster.apiServer cluster.controlPlane.localAPIServerPort"),
    ("KubeAPIServerCAConfig", "cluster.ca"),
    ("KubeClusterConfig", "cluster.clusterName cluster.controlPlane.endpoint"),
    ("KubeControllerManagerConfig", "cluster.controllerManager"),
    ("KubeCoreDNSConfig", "cluster.coreDNS"),
    ("KubeFlannelCNIConfig", "cluster.network"),
    ("KubeNetworkConfig", "cluster.network"),
    ("KubePrismConfig", "machine.features.kubePrism"),
    ("KubeProxyConfig", "cluster.proxy"),
    ("KubeServiceAccountConfig", "cluster.serviceAccount"),
    ("KubeletConfig", "machine.kubelet"),
    (
        "KubeNodeConfig",
        "machine.kubelet.nodeIP machine.nodeLabels machine.nodeAnnotations machine.nodeTaints \
        cluster.allowSchedulingOnControlPlanes",
    ),
];

/// Flags by name. One with several values is repeated on the command line.
pub type Args = BTreeMap<String, Vec<String>>;
type Labels = BTreeMap<String, String>;

/// All of a config's documents, for settings that have two possible homes.
#[derive(Clone, Copy, Debug)]
pub struct Homes<'a> {
    main: &'a Field<'a>,
    documents: &'a [(String, Field<'a>)],
}

impl<'a> Homes<'a> {
    pub fn new(main: &'a Field<'a>, documents: &'a [(String, Field<'a>)]) -> Result<Self> {
        let homes = Self { main, documents };
        for (kind, keys) in REPLACED.iter().filter(|(kind, _)| homes.document(kind).is_some()) {
            for key in keys.split_whitespace() {
                ensure!(!main.at(key).is_set(), "{kind}: .{key} is already set in v1alpha1 config");
            }
        }
        Ok(homes)
    }

    pub fn document(self, kind: &str) -> Option<&'a Field<'a>> {
        self.documents.iter().find(|(has, _)| has == kind).map(|(_, document)| document)
    }

    /// The document of that kind, or else the section of the main one that it replaces.
    pub fn either(self, kind: &str, section: &str) -> Field<'a> {
        self.document(kind).cloned().unwrap_or_else(|| self.main.at(section))
    }
}

#[derive(Debug)]
pub struct Kubernetes {
    /// Without its key on a worker.
    pub authority: Pair,
    pub dns_domain: String,
    pub prism_port: Option<u16>,
    pub api_port: u16,
    pub cert_sans: Vec<String>,
    pub accounts: Accounts,
    pub api_server_args: Args,
    pub controller_manager_args: Args,
    /// For IPv4 and for IPv6. Only 1.14 has a setting for them.
    pub node_mask_sizes: [u8; 2],
    /// Empty where it follows from the service range.
    pub cluster_dns: Vec<IpAddr>,
    pub node: NodeMarks,
    /// flanneld's extra arguments, if flannel is the CNI.
    pub flannel: Option<Vec<String>>,
    pub proxy: Option<Proxy>,
    pub has_core_dns: bool,
    pub inline_manifests: Vec<(String, Vec<Value>)>,
}

/// How service accounts' tokens are signed and checked.
#[derive(Debug)]
pub struct Accounts {
    pub key: Key,
    /// The first signs.
    pub issuers: Vec<String>,
    pub audiences: Vec<String>,
}

/// What Talos puts on its Node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeMarks {
    pub labels: Labels,
    pub annotations: Labels,
    /// `effect` or `value:effect`, by key.
    pub taints: Labels,
}

#[derive(Debug)]
pub struct Proxy {
    pub args: Args,
    /// Set by the document, which has kube-proxy read a file.
    pub file: Option<serde_json::Map<String, Value>>,
}

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

impl Kubernetes {
    pub fn read(homes: Homes, endpoint: &str, is_control_plane: bool) -> Result<Self> {
        let main = homes.main;
        let network = homes.either("KubeNetworkConfig", "cluster.network");
        let api_server = homes.either("KubeAPIServerConfig", "cluster.apiServer");
        let port = main.optional("cluster.controlPlane.localAPIServerPort")?;
        let prism = homes.either("KubePrismConfig", "machine.features.kubePrism");
        let has_prism = homes.document("KubePrismConfig").is_some() || prism.get("enabled")?;
        let manager = homes.either("KubeControllerManagerConfig", "cluster.controllerManager");
        let proxy = homes.either("KubeProxyConfig", "cluster.proxy");
        let proxy_file = homes.document("KubeProxyConfig").map(|proxy| proxy.get("config"));
        Ok(Self {
            authority: authority(homes)?,
            dns_domain: network.optional("dnsDomain")?.unwrap_or("cluster.local".into()),
            prism_port: has_prism.then_some(prism.optional("port")?.unwrap_or(7445)),
            api_port: api_server.optional("apiPort")?.or(port).unwrap_or(6443),
            cert_sans: [api_server.get::<Vec<_>>("certSANs")?, api_server.get("certExtraSANs")?]
                .concat(),
            accounts: Accounts::read(homes, endpoint)?,
            api_server_args: extra_args(&api_server)?,
            controller_manager_args: extra_args(&manager)?,
            node_mask_sizes: [
                network.optional("nodeCIDRMaskSizeIPv4")?.unwrap_or(24),
                network.optional("nodeCIDRMaskSizeIPv6")?.unwrap_or(64),
            ],
            cluster_dns: homes.either("KubeletConfig", "machine.kubelet").get("clusterDNS")?,
            node: NodeMarks::read(homes, is_control_plane)?,
            flannel: flannel(homes)?,
            proxy: is_on(&proxy)?
                .then_some(Proxy { args: extra_args(&proxy)?, file: proxy_file.transpose()? }),
            has_core_dns: is_on(&homes.either("KubeCoreDNSConfig", "cluster.coreDNS"))?,
            inline_manifests: inline_manifests(homes)?,
        })
    }
}

impl Accounts {
    fn read(homes: Homes, endpoint: &str) -> Result<Self> {
        let Some(document) = homes.document("KubeServiceAccountConfig") else {
            let key = homes.main.get::<String>("cluster.serviceAccount.key")?;
            let key = Key(String::from_utf8(BASE64_STANDARD.decode(key)?)?);
            return Ok(Self {
                key,
                issuers: vec![endpoint.into()],
                audiences: vec![endpoint.into()],
            });
        };
        let signer = vec![document.require("issuer.issuerURL")?];
        let audiences: Vec<_> = document.get("accepted.audiences")?;
        Ok(Self {
            key: Key(document.require("issuer.privateKey")?),
            audiences: if audiences.is_empty() { signer.clone() } else { audiences },
            issuers: [signer, document.get("accepted.issuers")?].concat(),
        })
    }
}

impl NodeMarks {
    fn read(homes: Homes, is_control_plane: bool) -> Result<Self> {
        if let Some(node) = homes.document("KubeNodeConfig") {
            return Ok(Self {
                labels: node.get("labels")?,
                annotations: node.get("annotations")?,
                taints: node.get("taints")?,
            });
        }
        let main = homes.main;
        let mut marks = Self {
            labels: main.get("machine.nodeLabels")?,
            annotations: main.get("machine.nodeAnnotations")?,
            taints: main.get("machine.nodeTaints")?,
        };
        if is_control_plane {
            marks.labels.insert(CONTROL_PLANE.into(), String::new());
            if !main.get::<bool>("cluster.allowSchedulingOnControlPlanes")? {
                marks.taints.insert(CONTROL_PLANE.into(), "NoSchedule".into());
            }
        }
        Ok(marks)
    }
}

fn authority(homes: Homes) -> Result<Pair> {
    match (homes.document("KubeAPIServerCAConfig"), homes.main.at("cluster.ca")) {
        (Some(document), _) => {
            let accepted = document.get::<Vec<String>>("acceptedCAs")?.concat();
            Ok(Pair {
                crt: document.optional("issuingCA.cert")?.unwrap_or(accepted),
                key: Key(document.get("issuingCA.key")?),
            })
        }
        (None, pair) if pair.is_set() => Ok(Pair::from_config(pair.value)?),
        _ => Ok(Pair::default()),
    }
}

fn flannel(homes: Homes) -> Result<Option<Vec<String>>> {
    if let Some(flannel) = homes.document("KubeFlannelCNIConfig") {
        return flannel.get("extraArgs").map(Some);
    }
    let cni = homes.main.at("cluster.network.cni");
    let is_flannel = homes.document("KubeNetworkConfig").is_none()
        && cni.optional::<String>("name")?.is_none_or(|name| name == "flannel");
    Ok(is_flannel.then_some(cni.get("flannel.extraArgs")?))
}

fn inline_manifests(homes: Homes) -> Result<Vec<(String, Vec<Value>)>> {
    let listed = homes.main.items("cluster.inlineManifests")?;
    let documents = homes.documents.iter().filter(|(kind, _)| kind == "KubeInlineManifestConfig");
    let texts = listed.iter().map(|item| (item, "contents"));
    let read = |(item, key): (&Field, &str)| {
        // Talos accepts a config whose manifest is not YAML.
        let mut objects = yaml::documents(&item.get::<String>(key)?).unwrap_or_default();
        objects.retain(Value::is_object);
        Ok((item.require("name")?, objects))
    };
    texts.chain(documents.map(|(_, document)| (document, "manifest"))).map(read).collect()
}

fn is_on(section: &Field) -> Result<bool> {
    Ok(!section.get::<bool>("disabled")? && section.optional("enabled")? != Some(false))
}

fn extra_args(section: &Field) -> Result<Args> {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let words = |value: Value| match value {
        Value::Array(values) => values.iter().map(word).collect(),
        one => vec![word(&one)],
    };
    let given: BTreeMap<String, Value> = section.get("extraArgs")?;
    Ok(given.into_iter().map(|(flag, value)| (flag, words(value))).collect())
}
