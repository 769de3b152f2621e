//! What each field of a machine config holds, from Talos 1.7 to 1.14.
//!
//! A field is known by its document's kind and the keys that lead to it, without list indices.
//! What is not listed is searched as free text, so a field that is new to us still moves.

use super::{Role, V1ALPHA1};
use crate::mapping::lookalike::{names_secret, names_version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Holds(Role, Shape),
    /// A name or a version. It may look like an address, but changing it changes what it means.
    Name,
    /// A URL that tokens carry and that is compared, never dialled.
    Issuer,
    Secret,
    Unlisted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// An address on a link, with or without its prefix length.
    Interface,
    /// An address, subnet, filter, host or `host:port`.
    Value,
    Url,
    Image,
    KernelArgument,
    FlannelArgument,
    Text,
}

pub const LINK_KINDS: [&str; 8] = [
    "LinkConfig",
    "VLANConfig",
    "BridgeConfig",
    "BondConfig",
    "DummyLinkConfig",
    "WireguardConfig",
    "VRFConfig",
    "VethConfig",
];
pub const VIP_KINDS: [&str; 2] = ["Layer2VIPConfig", "HCloudVIPConfig"];

const TEXT: Field = Field::Holds(Role::FreeText, Shape::Text);

const fn value(role: Role) -> Field {
    Field::Holds(role, Shape::Value)
}

const fn url(role: Role) -> Field {
    Field::Holds(role, Shape::Url)
}

pub fn of_value(kind: &str, keys: &[&str]) -> Field {
    let known = match keys {
        [.., last] if names_secret(last) => Some(Field::Secret),
        [.., "service-account-issuer" | "api-audiences"] => Some(Field::Issuer),
        [.., "kms", "endpoint"] => Some(url(Role::DiskUnlock)),
        _ if kind == V1ALPHA1 => v1alpha1(keys),
        _ if LINK_KINDS.contains(&kind) => link(keys.strip_prefix(&["peer"]).unwrap_or(keys)),
        _ => document(kind, keys),
    };
    match (known, keys) {
        (Some(TEXT) | None, [.., last]) if names_version(last) => {
            // Free text stays hidden in a diff, as a secret does.
            if known.is_some() { Field::Secret } else { Field::Name }
        }
        (None, [.., "image"]) => Field::Holds(Role::Registry, Shape::Image),
        _ => known.unwrap_or(Field::Unlisted),
    }
}

/// What the keys of the map at `keys` hold.
pub fn of_key(kind: &str, keys: &[&str]) -> Field {
    match (kind, keys) {
        (V1ALPHA1, ["machine", "registries", "mirrors" | "config"]) => value(Role::Registry),
        _ => Field::Unlisted,
    }
}

fn v1alpha1(keys: &[&str]) -> Option<Field> {
    match keys {
        ["machine", rest @ ..] => machine(rest),
        ["cluster", rest @ ..] => cluster(rest),
        _ => None,
    }
}

fn machine(keys: &[&str]) -> Option<Field> {
    Some(match keys {
        ["network", "interfaces", "vlans", rest @ ..] | ["network", "interfaces", rest @ ..] => {
            link(rest)?
        }
        ["network", "nameservers"] => value(Role::Resolver),
        ["network", "extraHostEntries", "ip"] => value(Role::HostEntry),
        ["network", "hostname" | "searchDomains"] | ["network", "extraHostEntries", "aliases"] => {
            Field::Name
        }
        ["network", "kubespan", "filters", _] => value(Role::KubeSpan),
        ["certSANs"] => value(Role::San),
        ["kubelet", rest @ ..] => kubelet(rest)?,
        ["time", "servers"] => value(Role::TimeServer),
        ["install", "extraKernelArgs"] => Field::Holds(Role::KernelArgument, Shape::KernelArgument),
        ["registries", "mirrors", _, "endpoints"] => url(Role::Registry),
        ["registries", "config", _, "auth", ..] => Field::Secret,
        ["logging", "destinations", "endpoint"] => url(Role::External),
        ["pods", .., "image"] => Field::Holds(Role::Registry, Shape::Image),
        ["env" | "pods" | "nodeLabels" | "nodeAnnotations" | "nodeTaints", ..] => TEXT,
        ["files", "content"] => TEXT,
        _ => return None,
    })
}

fn cluster(keys: &[&str]) -> Option<Field> {
    Some(match keys {
        ["id"] => Field::Secret,
        ["clusterName"] => Field::Name,
        ["controlPlane", "endpoint"] => url(Role::Endpoint),
        ["apiServer", "certSANs"] => value(Role::San),
        ["etcd", "advertisedSubnets" | "listenSubnets" | "subnet"] => value(Role::EtcdFilter),
        ["network", "podSubnets"] => value(Role::PodRange),
        ["network", "serviceSubnets"] => value(Role::ServiceRange),
        ["network", "cni", "flannel", "extraArgs"] => {
            Field::Holds(Role::Flag, Shape::FlannelArgument)
        }
        ["network", "cni", "urls"]
        | ["extraManifests"]
        | ["externalCloudProvider", "manifests"]
        | ["discovery", "registries", "service", "endpoint"] => url(Role::External),
        ["extraManifestHeaders", ..] => Field::Secret,
        ["inlineManifests", "contents"] => TEXT,
        [_, rest @ ..] => component(rest)?,
        _ => return None,
    })
}

/// A link, in the words of v1alpha1 or of the link documents.
fn link(keys: &[&str]) -> Option<Field> {
    Some(match keys.strip_prefix(&["wireguard"]).unwrap_or(keys) {
        ["addresses" | "cidr"] | ["addresses", "address"] => {
            Field::Holds(Role::NodeAddress, Shape::Interface)
        }
        ["routes", "network" | "destination" | "source"] => value(Role::Route),
        ["routes", "gateway"] => value(Role::Gateway),
        ["vip", "ip"] => value(Role::Vip),
        ["bond", "arpIPTarget"] | ["arpIpTargets" | "nsIp6Targets"] => value(Role::External),
        ["peers", "endpoint"] => value(Role::External),
        ["peers", "allowedIPs"] => value(Role::Route),
        ["deviceSelector", ..] | ["name" | "interface"] => Field::Name,
        _ => return None,
    })
}

fn kubelet(keys: &[&str]) -> Option<Field> {
    match keys {
        ["nodeIP", "validSubnets"] => Some(value(Role::KubeletFilter)),
        ["clusterDNS"] | ["extraConfig" | "config", "clusterDNS"] => Some(value(Role::ClusterDns)),
        _ => component(keys),
    }
}

/// What etcd, the kubelet and the control plane's pods have in common.
fn component(keys: &[&str]) -> Option<Field> {
    match keys {
        ["extraArgs", ..] => Some(Field::Holds(Role::Flag, Shape::Text)),
        ["env", ..] => Some(TEXT),
        _ => None,
    }
}

fn document(kind: &str, keys: &[&str]) -> Option<Field> {
    Some(match (kind, keys) {
        (_, ["name"]) if VIP_KINDS.contains(&kind) => value(Role::Vip),
        ("StaticHostConfig", ["name"]) => value(Role::HostEntry),
        ("StaticHostConfig", ["hostnames"])
        | ("HostnameConfig", ["hostname"])
        | ("NetworkRuleConfig", ["name"])
        | ("LinkAliasConfig", ["selector", "match"])
        | ("KubeClusterConfig", ["clusterName"])
        | ("KubePrismConfig", ["tlsServerName"])
        | ("ResolverConfig", ["nameservers", "tlsServerName"]) => Field::Name,
        ("ResolverConfig", ["nameservers", "address"]) => value(Role::Resolver),
        ("TimeSyncConfig", ["ntp", "servers"]) => value(Role::TimeServer),
        ("NetworkRuleConfig", ["ingress", "subnet" | "except"]) => value(Role::Firewall),
        ("BlackholeRouteConfig", ["name"])
        | ("RoutingRuleConfig", ["src" | "dst"])
        | ("BGPInstanceConfig", ["routerID" | "routeSource"] | ["importRoutes", "prefixes"]) => {
            value(Role::Route)
        }
        ("KubeSpanEndpointsConfig", ["extraAnnouncedEndpoints"])
        | ("KubeSpanConfig", ["filters", _]) => value(Role::KubeSpan),
        ("RegistryMirrorConfig" | "RegistryAuthConfig" | "RegistryTLSConfig", ["name"]) => {
            value(Role::Registry)
        }
        ("RegistryMirrorConfig", ["endpoints", "url"]) => url(Role::Registry),
        ("RegistryAuthConfig", ["username"]) | ("KubeExternalManifestConfig", ["headers", ..]) => {
            Field::Secret
        }
        ("EventSinkConfig" | "TCPProbeConfig", ["endpoint"])
        | ("BGPInstanceConfig", ["neighbors", "address"]) => value(Role::External),
        ("SideroLinkConfig", ["apiUrl"])
        | ("KmsgLogConfig" | "HTTPProbeConfig" | "KubeExternalManifestConfig", ["url"])
        | ("DiscoveryServiceConfig", ["endpoint"]) => url(Role::External),
        ("ImageVerificationConfig", ["rules", "keyless", "issuer"])
        | ("KubeServiceAccountConfig", ["issuer", "issuerURL"])
        | ("KubeServiceAccountConfig", ["accepted", "issuers" | "audiences"]) => Field::Issuer,
        ("KubeClusterConfig", ["endpoint"]) => url(Role::Endpoint),
        ("KubeAPIServerConfig", ["certExtraSANs"]) => value(Role::San),
        ("KubeNetworkConfig", ["podSubnets"]) => value(Role::PodRange),
        ("KubeNetworkConfig", ["serviceSubnets"]) => value(Role::ServiceRange),
        ("KubeFlannelCNIConfig", ["extraArgs"]) => Field::Holds(Role::Flag, Shape::FlannelArgument),
        ("KubeStaticPodConfig", ["pod", .., "image"]) => Field::Holds(Role::Registry, Shape::Image),
        ("KubeNodeConfig", ["labels" | "annotations" | "taints", ..])
        | ("KubeStaticPodConfig", ["pod", ..])
        | ("EnvironmentConfig", ["variables", ..]) => TEXT,
        ("KubeNodeConfig" | "KubeletConfig", _) => kubelet(keys)?,
        _ if kind.starts_with("Kube") => component(keys)?,
        _ => return None,
    })
}
