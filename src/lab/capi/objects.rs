//! The kinds in the lab, and what all stand-ins do with objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::scenario::{Cluster, Scenario};
use crate::lab::kube::Api;
use crate::lab::lock;

pub const CORE: &str = "cluster.x-k8s.io";
pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
pub const IPAM: &str = "ipam.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";
pub const GLOBAL_POOL: &str = "GlobalInClusterIPPool";

#[derive(Clone, Debug)]
pub struct Kind {
    pub group: &'static str,
    pub version: String,
    pub name: &'static str,
}

impl Kind {
    pub fn plural(&self) -> String {
        self.name.to_lowercase() + if self.name.ends_with('s') { "es" } else { "s" }
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    pub fn path(&self, namespace: &str) -> String {
        let scope =
            if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!("/apis/{}{scope}/{}", self.api_version(), self.plural())
    }
}

#[derive(Clone, Debug)]
pub struct Objects {
    pub api: Api,
    pub kinds: Vec<Kind>,
    /// The kinds that have changed since the lab last listed them.
    stale: Arc<Mutex<BTreeSet<String>>>,
}

impl Objects {
    pub fn new(api: Api, Scenario { core, proxmox, clusters, .. }: &Scenario) -> Self {
        let served: [(_, &str, &[_]); 7] = [
            (CORE, core, &["Cluster", "MachineDeployment", "MachineSet", "Machine"]),
            (CONTROL_PLANE, core, &["KubeadmControlPlane"]),
            (CONTROL_PLANE, "v1alpha3", &["TalosControlPlane"]),
            (IPAM, core, &["IPAddress", "IPAddressClaim"]),
            (IPAM, "v1alpha2", &["InClusterIPPool", GLOBAL_POOL]),
            (
                INFRASTRUCTURE,
                proxmox,
                &["ProxmoxCluster", "ProxmoxMachineTemplate", "ProxmoxMachine"],
            ),
            (
                INFRASTRUCTURE,
                "v1beta1",
                &["OpenStackCluster", "OpenStackMachineTemplate", "OpenStackMachine"],
            ),
        ];
        let kinds = served.into_iter().flat_map(|(group, version, names)| {
            names.iter().map(move |name| Kind { group, version: version.into(), name })
        });
        // A provider that no cluster uses is not installed.
        let is_installed = |kind: &Kind| {
            let is_its =
                |cluster: &Cluster| kind.name.starts_with(&format!("{:?}", cluster.provider));
            kind.group != INFRASTRUCTURE || clusters.iter().any(is_its)
        };
        Self { api, kinds: kinds.filter(is_installed).collect(), stale: Arc::default() }
    }

    pub fn kind(&self, name: &str) -> Result<&Kind> {
        self.kinds.iter().find(|kind| kind.name == name).with_context(|| format!("no kind {name}"))
    }

    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        let mut list = self.api.get(&self.kind(kind)?.path("")).await?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    /// Takes note of everyone's writes, for ever.
    pub async fn watch(&self) {
        let watches = self.kinds.iter().map(async |kind| {
            loop {
                let note = |_: &_| lock(&self.stale).extend([kind.name.into()]);
                let _ = self.api.watch(&(kind.path("") + "?"), note).await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        join_all(watches).await;
    }

    pub fn has_news(&self) -> bool {
        !lock(&self.stale).is_empty()
    }

    /// Lists again what has changed, or was never listed.
    pub async fn refresh(&self, world: &mut Snapshot) -> Result<()> {
        let stale = std::mem::take(&mut *lock(&self.stale));
        // Faults are set on clusters, and must be in force before whatever is written after them.
        let is_stale = |kind: &str| stale.contains(kind) || kind == "Cluster" && !stale.is_empty();
        world.0.retain(|kind, _| !is_stale(kind));
        let missing = self.kinds.iter().filter(|kind| !world.0.contains_key(kind.name));
        let lists = missing.map(async |kind| anyhow::Ok((kind.name, self.list(kind.name).await?)));
        let lists = try_join_all(lists).await?;
        world.0.extend(lists);
        Ok(())
    }

    fn for_writing(&self, kind: &str) -> Result<&Kind> {
        lock(&self.stale).insert(kind.into());
        self.kind(kind)
    }

    pub async fn create(&self, kind: &str, metadata: Value, spec: Value) -> Result<Value> {
        let kind = self.for_writing(kind)?;
        let object = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "spec": spec});
        self.api.create(&kind.path(namespace(&object)), &object).await
    }

    pub async fn patch(&self, object: &Value, patch: Value) -> Result<()> {
        self.api.patch(&self.path(object)?, &patch).await.map(drop)
    }

    /// Writes nothing if these fields are so already.
    pub async fn set_status(&self, object: &Value, status: Value) -> Result<()> {
        if status
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, value)| object["status"][key] == *value)
        {
            return Ok(());
        }
        self.api
            .patch(&(self.path(object)? + "/status"), &json!({"status": status}))
            .await
            .map(drop)
    }

    pub async fn set_finalizer(&self, object: &Value, finalizer: &str, wanted: bool) -> Result<()> {
        if has_finalizer(object, finalizer) == wanted {
            return Ok(());
        }
        let present = items(&object["metadata"]["finalizers"]);
        let others = present.iter().map(text).filter(|name| *name != finalizer);
        let finalizers: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
        let version = &object["metadata"]["resourceVersion"];
        self.patch(
            object,
            json!({"metadata": {"finalizers": finalizers, "resourceVersion": version}}),
        )
        .await
    }

    pub async fn delete(&self, object: &Value) -> Result<()> {
        self.api.delete(&self.path(object)?).await.map(drop)
    }

    fn path(&self, object: &Value) -> Result<String> {
        Ok(format!(
            "{}/{}",
            self.for_writing(text(&object["kind"]))?.path(namespace(object)),
            name(object)
        ))
    }

    /// Whether references name a group and no version, and rollout settings have their own section.
    pub fn is_v1beta2(&self) -> bool {
        self.kind("Machine").is_ok_and(|kind| kind.version == "v1beta2")
    }

    /// A reference as the core kinds write it.
    pub fn reference(&self, kind: &str, name: &str) -> Result<Value> {
        let kind = self.kind(kind)?;
        Ok(match self.is_v1beta2() {
            true => json!({"apiGroup": kind.group, "kind": kind.name, "name": name}),
            false => json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": name}),
        })
    }
}

#[derive(Debug, Default)]
pub struct Snapshot(BTreeMap<&'static str, Vec<Value>>);

impl Snapshot {
    pub fn all(&self, kind: &str) -> &[Value] {
        self.0.get(kind).map_or(&[], Vec::as_slice)
    }

    /// Looks in the namespace of `beside`, unless the kind is global.
    pub fn find(&self, beside: &Value, kind: &str, wanted: &str) -> Option<&Value> {
        let is_near =
            |object: &Value| kind == GLOBAL_POOL || namespace(object) == namespace(beside);
        self.all(kind).iter().find(|object| name(object) == wanted && is_near(object))
    }

    pub fn follow(&self, beside: &Value, reference: &Value) -> Option<&Value> {
        self.find(beside, text(&reference["kind"]), text(&reference["name"]))
    }

    pub fn owned_by<'a>(
        &'a self,
        kind: &str,
        owner: &'a Value,
    ) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.all(kind).iter().filter(|object| controller(object)["uid"] == owner["metadata"]["uid"])
    }

    pub fn cluster_of(&self, object: &Value) -> Option<&Value> {
        self.find(object, "Cluster", text(&object["metadata"]["labels"][CLUSTER_LABEL]))
    }

    /// By its own annotation, or through its cluster.
    pub fn is_paused(&self, object: &Value) -> bool {
        annotation(object, "cluster.x-k8s.io/paused").is_some()
            || self.cluster_of(object).is_some_and(|cluster| cluster["spec"]["paused"] == true)
    }
}

pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";

/// The metadata of something that `owner` makes and controls.
pub fn child(owner: &Value, child_name: &str) -> Value {
    let cluster = owner["metadata"]["labels"][CLUSTER_LABEL].as_str().unwrap_or(name(owner));
    json!({
        "name": child_name, "namespace": namespace(owner), "labels": {CLUSTER_LABEL: cluster},
        "ownerReferences": [{
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner),
            "uid": owner["metadata"]["uid"], "controller": true,
        }],
    })
}

pub fn controller(object: &Value) -> &Value {
    &object["metadata"]["ownerReferences"][0]
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn created(object: &Value) -> Timestamp {
    text(&object["metadata"]["creationTimestamp"]).parse().unwrap_or_default()
}

pub fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    items(&object["metadata"]["finalizers"]).iter().any(|name| name == finalizer)
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
