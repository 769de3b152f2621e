//! Admission webhooks that run in the cluster cannot be reached while a range moves.
//!
//! One that fails closed would hold the move up, and so is not asked about what the move needs. One
//! that changes pods and fails open would let them start without their sidecars, and so fails closed.
//! Both changes are recorded in the webhook itself, so that any later reip can undo them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::Object;

const CONDITION: &str = "reip/range-move";
const CONDITION_IF_OPEN: &str = "reip/range-move-was-ignore";

fn hooks(configuration: &mut Object) -> impl Iterator<Item = &mut Value> {
    configuration.0.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten()
}

/// The namespaces in which the webhooks run that a range move has to deal with.
pub fn namespaces(configuration: &Object) -> impl Iterator<Item = &str> {
    let hooks = configuration.items("/webhooks").iter();
    hooks.filter_map(|hook| home(configuration.kind(), hook))
}

fn home<'a>(kind: &str, hook: &'a Value) -> Option<&'a str> {
    let has = |list: &Value, word: &str| {
        list.as_array().into_iter().flatten().any(|own| own == word || own == "*" || own == "*/*")
    };
    let makes_pods =
        |rule: &Value| has(&rule["resources"], "pods") && has(&rule["operations"], "CREATE");
    let changes_pods = kind.starts_with("Mutating")
        && hook["rules"].as_array().into_iter().flatten().any(makes_pods);
    let matters = changes_pods || hook["failurePolicy"] != "Ignore";
    hook["clientConfig"]["service"]["namespace"].as_str().filter(|_| matters)
}

/// `system` are the namespaces whose pods must start before any webhook can.
pub fn for_the_move(configuration: &Object, system: &BTreeSet<String>) -> Object {
    let (kind, mut changed) = (configuration.kind(), restored(configuration));
    let expression = format!(
        "!('system:masters' in request.userInfo.groups) && !(request.resource.resource in ['nodes', 'leases', 'servicecidrs']) \
         && !(has(request.namespace) && request.namespace in {})",
        json!(system)
    );
    for hook in hooks(&mut changed).filter(|hook| home(kind, hook).is_some()) {
        let name = if hook["failurePolicy"] == "Ignore" { CONDITION_IF_OPEN } else { CONDITION };
        let mut conditions = hook["matchConditions"].as_array().cloned().unwrap_or_default();
        conditions.push(json!({"name": name, "expression": expression}));
        (hook["failurePolicy"], hook["matchConditions"]) = ("Fail".into(), conditions.into());
    }
    changed
}

pub fn restored(configuration: &Object) -> Object {
    let mut restored = configuration.clone();
    for hook in hooks(&mut restored).filter_map(Value::as_object_mut) {
        let Some(Value::Array(conditions)) = hook.get_mut("matchConditions") else { continue };
        let was_open = conditions.iter().any(|own| own["name"] == CONDITION_IF_OPEN);
        conditions.retain(|own| own["name"] != CONDITION && own["name"] != CONDITION_IF_OPEN);
        if conditions.is_empty() {
            hook.shift_remove("matchConditions");
        }
        if was_open {
            hook.insert("failurePolicy".into(), "Ignore".into());
        }
    }
    restored
}
