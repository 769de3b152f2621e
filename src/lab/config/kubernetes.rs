//! What a config says about Kubernetes, in the main document or in the documents of 1.14.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::field::{Documents, Field, word};
use crate::lab::host::pki::{Key, Pair};
use crate::lab::host::yaml;

/// Flags by name. One with several values is repeated on the command line.
pub type Args = BTreeMap<String, Vec<String>>;
type Labels = BTreeMap<String, String>;

pub struct Kubernetes {
    /// A worker has the certificate, but not the key.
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
    /// If this is empty, the addresses follow from the service range.
    pub cluster_dns: Vec<IpAddr>,
    pub node: NodeMetadata,
    /// flanneld's extra arguments, if flannel is the CNI.
    pub flannel: Option<Vec<String>>,
    pub proxy: Option<Proxy>,
    pub has_core_dns: bool,
    pub inline_manifests: Vec<(String, Vec<Value>)>,
}

/// How service accounts' tokens are signed and checked.
pub struct Accounts {
    pub key: Key,
    /// New tokens name the first issuer.
    pub issuers: Vec<String>,
    pub audiences: Vec<String>,
}

/// What Talos puts on its Node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeMetadata {
    pub labels: Labels,
    pub annotations: Labels,
    /// `effect` or `value:effect`, by key.
    pub taints: Labels,
}

pub struct Proxy {
    pub args: Args,
    /// kube-proxy's config file, which it has only with a `KubeProxyConfig` document.
    pub file: Option<serde_json::Map<String, Value>>,
}

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

impl Kubernetes {
    pub fn read(documents: &Documents, endpoint: &str, is_control_plane: bool) -> Result<Self> {
        let main = &documents.main;
        let network = documents.either("KubeNetworkConfig", "cluster.network");
        let api_server = documents.either("KubeAPIServerConfig", "cluster.apiServer");
        let port = main.optional("cluster.controlPlane.localAPIServerPort")?;
        let prism = documents.either("KubePrismConfig", "machine.features.kubePrism");
        let has_prism = documents.first("KubePrismConfig").is_some() || prism.get("enabled")?;
        let manager = documents.either("KubeControllerManagerConfig", "cluster.controllerManager");
        let proxy = documents.either("KubeProxyConfig", "cluster.proxy");
        let proxy_file = documents.first("KubeProxyConfig").map(|proxy| proxy.get("config"));
        Ok(Self {
            authority: authority(documents)?,
            dns_domain: network.optional("dnsDomain")?.unwrap_or("cluster.local".into()),
            prism_port: has_prism.then_some(prism.optional("port")?.unwrap_or(7445)),
            api_port: api_server.optional("apiPort")?.or(port).unwrap_or(6443),
            cert_sans: [api_server.get::<Vec<_>>("certSANs")?, api_server.get("certExtraSANs")?]
                .concat(),
            accounts: Accounts::read(documents, endpoint)?,
            api_server_args: extra_args(&api_server)?,
            controller_manager_args: extra_args(&manager)?,
            node_mask_sizes: [
                network.optional("nodeCIDRMaskSizeIPv4")?.unwrap_or(24),
                network.optional("nodeCIDRMaskSizeIPv6")?.unwrap_or(64),
            ],
            cluster_dns: documents.either("KubeletConfig", "machine.kubelet").get("clusterDNS")?,
            node: NodeMetadata::read(documents, is_control_plane)?,
            flannel: flannel(documents)?,
            proxy: is_on(&proxy)?
                .then_some(Proxy { args: extra_args(&proxy)?, file: proxy_file.transpose()? }),
            has_core_dns: is_on(&documents.either("KubeCoreDNSConfig", "cluster.coreDNS"))?,
            inline_manifests: inline_manifests(documents)?,
        })
    }
}

impl Accounts {
    fn read(documents: &Documents, endpoint: &str) -> Result<Self> {
        let Some(document) = documents.first("KubeServiceAccountConfig") else {
            let key = documents.main.get::<String>("cluster.serviceAccount.key")?;
            let key = Key(String::from_utf8(BASE64_STANDARD.decode(key)?)?);
            let issuers = vec![endpoint.to_owned()];
            return Ok(Self { key, audiences: issuers.clone(), issuers });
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

impl NodeMetadata {
    fn read(documents: &Documents, is_control_plane: bool) -> Result<Self> {
        if let Some(node) = documents.first("KubeNodeConfig") {
            return Ok(Self {
                labels: node.get("labels")?,
                annotations: node.get("annotations")?,
                taints: node.get("taints")?,
            });
        }
        let main = &documents.main;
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

fn authority(documents: &Documents) -> Result<Pair> {
    let Some(document) = documents.first("KubeAPIServerCAConfig") else {
        return documents.main.at("cluster.ca").pair();
    };
    let accepted = document.get::<Vec<String>>("acceptedCAs")?.concat();
    let crt = document.optional("issuingCA.cert")?.unwrap_or(accepted);
    Ok(Pair { crt, key: Key(document.get("issuingCA.key")?) })
}

fn flannel(documents: &Documents) -> Result<Option<Vec<String>>> {
    if let Some(flannel) = documents.first("KubeFlannelCNIConfig") {
        return flannel.get("extraArgs").map(Some);
    }
    let cni = documents.main.at("cluster.network.cni");
    let is_flannel = documents.first("KubeNetworkConfig").is_none()
        && cni.optional::<String>("name")?.is_none_or(|name| name == "flannel");
    Ok(is_flannel.then_some(cni.get("flannel.extraArgs")?))
}

fn inline_manifests(documents: &Documents) -> Result<Vec<(String, Vec<Value>)>> {
    let listed = documents.main.items("cluster.inlineManifests")?;
    let own = documents.all("KubeInlineManifestConfig").map(|document| (document, "manifest"));
    let texts = listed.iter().map(|item| (item, "contents"));
    let read = |(item, key): (&Field, &str)| {
        // Talos accepts a config whose manifest is not YAML.
        let mut objects = yaml::documents(&item.get::<String>(key)?).unwrap_or_default();
        objects.retain(Value::is_object);
        Ok((item.require("name")?, objects))
    };
    texts.chain(own).map(read).collect()
}

fn is_on(section: &Field) -> Result<bool> {
    Ok(!section.get::<bool>("disabled")? && section.optional("enabled")? != Some(false))
}

fn extra_args(section: &Field) -> Result<Args> {
    let words = |value: Value| match value {
        Value::Array(values) => values.iter().map(word).collect(),
        one => vec![word(&one)],
    };
    let given: BTreeMap<String, Value> = section.get("extraArgs")?;
    Ok(given.into_iter().map(|(flag, value)| (flag, words(value))).collect())
}
