//! Admission webhooks that would lock a range move out. One that lives in the cluster and fails
//! closed cannot be reached once its own Service, or the pod network, is what is being replaced.

use std::collections::BTreeMap;

use ::kube::core::{Selector, SelectorExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;

use crate::clients::kube::{Client, Error, Filter, Resource};
use crate::kubernetes::facts::{Kind, Webhook};
use crate::model::{Id, Object};

const CONFIGURATIONS: [&str; 2] =
    ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

pub(super) async fn in_the_way(client: &Client) -> Result<Vec<Webhook>, Error> {
    let mut found = Vec::new();
    for kind in CONFIGURATIONS {
        let resource = Resource {
            api_version: "admissionregistration.k8s.io/v1".into(),
            ..Resource::core(kind, &format!("{}s", kind.to_lowercase()), false)
        };
        for configuration in client.list(&resource, Filter::default()).await? {
            for hook in configuration.items("/webhooks").iter().cloned().map(Object) {
                let guarded = guarded_by(client, &hook).await?.into_iter();
                let name = || format!("{} in {}", hook.0["name"], configuration.id());
                found.extend(guarded.map(|guards| Webhook { name: name(), guards }));
            }
        }
    }
    Ok(found)
}

async fn guarded_by(client: &Client, hook: &Object) -> Result<Vec<Kind>, Error> {
    let fails_closed = hook.text("/failurePolicy") != Some("Ignore");
    let home = hook.text("/clientConfig/service/namespace").filter(|_| fails_closed);
    let Some(home) = home else { return Ok(Vec::new()) };
    let mut kinds = Vec::new();
    if matches(hook, Kind::Node, &["CREATE", "UPDATE", "DELETE"]) {
        kinds.push(Kind::Node);
    }
    if matches(hook, Kind::Service, &["CREATE"]) {
        let name = hook.text("/clientConfig/service/name").unwrap_or_default().into();
        let service = Id { kind: "Service".into(), namespace: Some(home.into()), name };
        let namespace = Id { kind: "Namespace".into(), namespace: None, name: home.into() };
        let namespaces = Resource::core("Namespace", "namespaces", false);
        let guards_itself =
            selects(hook, "/namespaceSelector", client.find(&namespaces, &namespace).await?)
                && selects(
                    hook,
                    "/objectSelector",
                    client.find(&Kind::Service.resource(), &service).await?,
                );
        kinds.extend(guards_itself.then_some(Kind::Service));
    }
    Ok(kinds)
}

fn matches(hook: &Object, kind: Kind, operations: &[&str]) -> bool {
    let has = |list: &Value, wanted: &[&str]| {
        let mut listed = list.as_array().into_iter().flatten().filter_map(Value::as_str);
        listed.any(|word| ["*", "*/*"].contains(&word) || wanted.contains(&word))
    };
    hook.items("/rules").iter().any(|rule| {
        has(&rule["apiGroups"], &[""])
            && has(&rule["resources"], &[&kind.resource().plural])
            && has(&rule["operations"], operations)
            && (kind.resource().namespaced || rule["scope"] != "Namespaced")
    })
}

fn selects(hook: &Object, pointer: &str, object: Option<Object>) -> bool {
    let labels: BTreeMap<String, String> =
        object.and_then(|object| object.get("/metadata/labels")).unwrap_or_default();
    let selector = hook.get::<LabelSelector>(pointer).and_then(|own| Selector::try_from(own).ok());
    selector.is_none_or(|selector| selector.matches(&labels))
}
