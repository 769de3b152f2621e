//! Talos's strategic merge patches: applying one, and writing one.

mod apply;
mod emit;

pub use emit::patch_between;

use super::V1ALPHA1;
use crate::model::yaml::{Node, Path, Step};

/// How Talos merges a patch's value into the one that is there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Merge {
    /// Maps merge, lists append, scalars overwrite.
    Usual,
    Replace,
    /// Items that agree in one of these keys merge; the others append.
    ByKey(&'static [&'static str]),
}

impl Merge {
    fn of(kind: &str, path: &Path) -> Self {
        match (kind, keys(path).as_slice()) {
            (V1ALPHA1, ["cluster", "network", "podSubnets" | "serviceSubnets"])
            | (V1ALPHA1, ["cluster", "apiServer", "auditPolicy"])
            | ("NetworkRuleConfig", ["ingress"] | ["portSelector", "ports"])
            | ("KubeNetworkConfig", ["podSubnets" | "serviceSubnets"])
            | ("BGPInstanceConfig", ["advertise" | "importRoutes" | "neighbors"])
            | ("KubeStaticPodConfig", ["pod"])
            | ("CRIBaseRuntimeSpecConfig", ["overrides"])
            | ("KubeAuditPolicyConfig" | "KubeAuthenticationConfig", ["configuration"])
            | ("KubeCredentialProviderConfig", ["configuration"])
            | (_, [.., "extraArgs", _]) => Self::Replace,
            (V1ALPHA1, ["machine", "network", "interfaces"]) => {
                Self::ByKey(&["interface", "deviceSelector"])
            }
            (V1ALPHA1, ["machine", "network", "interfaces", "vlans"]) => Self::ByKey(&["vlanId"]),
            (V1ALPHA1, ["cluster", "apiServer", "admissionControl"]) => Self::ByKey(&["name"]),
            ("ExtensionServiceConfig", ["configFiles"]) => Self::ByKey(&["mountPath"]),
            ("ImageVerificationConfig", ["rules"]) => Self::ByKey(&["image"]),
            _ => Self::Usual,
        }
    }
}

fn keys(path: &Path) -> Vec<&str> {
    let keys = path.steps.iter().filter_map(|step| match step {
        Step::Key(key) => Some(key.as_str()),
        Step::Index(_) => None,
    });
    keys.collect()
}

/// Whether `path` is an entry of a map from strings to strings, not a field with a type.
fn in_string_map(path: &Path) -> bool {
    const MAPS: [&str; 14] = [
        "annotations",
        "env",
        "extraArgs",
        "extraManifestHeaders",
        "headers",
        "labels",
        "nodeAnnotations",
        "nodeLabels",
        "nodeTaints",
        "params",
        "sysctls",
        "sysfs",
        "taints",
        "variables",
    ];
    matches!(keys(path).as_slice(), [.., map, _] if MAPS.contains(map))
}

/// Talos cannot tell an empty string or a zero from a value that the patch left out.
fn is_zero(value: &Node, path: &Path) -> bool {
    value.is_null()
        || value.text() == Some("")
        || (value.text() == Some("0") && !in_string_map(path))
}
