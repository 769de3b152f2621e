//! Mirror pods, which show the static pods in the API. Deleting one restarts nothing.

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::Kubelet;
use super::node::VERSION;
use crate::lab::host::Json;
use crate::lab::kubernetes::control_plane::StaticPod;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const MIRROR: &str = "kubernetes.io/config.mirror";

pub fn is_one(pod: &Value) -> bool {
    pod["metadata"]["annotations"][MIRROR].is_string()
}

impl Kubelet<'_> {
    /// A mirror belongs to the Node, so none is made while there is none.
    pub(super) async fn sync_mirrors(
        &self,
        node: Option<&Value>,
        mirrors: &[&Value],
    ) -> Result<()> {
        let mut unseen = Vec::from_iter(self.host.static_pods.lock().values().cloned());
        for mirror in mirrors {
            let metadata = &mirror["metadata"];
            let shown =
                unseen.iter().position(|(pod, _)| metadata["annotations"][MIRROR] == hash(pod));
            match shown.filter(|_| metadata["deletionTimestamp"].is_null()) {
                Some(at) => self.report_pod(mirror, &unseen.swap_remove(at).1).await?,
                None => self.remove(mirror).await?,
            }
        }
        let Some(node) = node else { return Ok(()) };
        for (pod, _) in unseen {
            self.ignore_refusal(self.api.create(PODS, &mirror(&pod, node)).await)?;
        }
        Ok(())
    }
}

fn hash(pod: &StaticPod) -> String {
    format!("{:.32}", hex::encode(digest(&SHA256, format!("{pod:?}").as_bytes())))
}

fn mirror(pod: &StaticPod, node: &Value) -> Value {
    let name = pod.component.name();
    let command = [&[format!("/usr/local/bin/{name}")], &pod.flags[..]].concat();
    json!({
        "metadata": {
            "name": format!("{name}-{}", node.name()),
            "labels": {"tier": "control-plane", "k8s-app": name, "component": name},
            "annotations": {
                MIRROR: hash(pod),
                "kubernetes.io/config.hash": hash(pod),
                "kubernetes.io/config.source": "http",
            },
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.uid(), "controller": true},
            ],
        },
        "spec": {
            "nodeName": node.name(),
            "hostNetwork": true,
            "priorityClassName": "system-cluster-critical",
            "tolerations": [{"effect": "NoExecute", "operator": "Exists"}],
            "containers": [{
                "name": name,
                "image": format!("registry.k8s.io/{name}:{VERSION}"),
                "command": command,
                "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            }],
        },
    })
}
