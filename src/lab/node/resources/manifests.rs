//! Bootstrap manifests, which travel as protobuf's own form of JSON.

use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::{Map, Value, json};

use super::Resources;
use super::kind::MANIFEST;
use crate::lab::node;
use crate::proto::resources::Manifest;
use crate::proto::resources::manifest::Item;

pub fn put(out: &mut Resources, manifests: &[node::Manifest]) {
    for node::Manifest { id, objects } in manifests {
        let items = objects.iter().map(|object| Item { object: object.as_object().map(fields) });
        out.put(MANIFEST, id, &Manifest { items: items.collect() }, json!(objects));
    }
}

fn fields(map: &Map<String, Value>) -> Struct {
    Struct { fields: map.iter().map(|(key, inner)| (key.clone(), value(inner))).collect() }
}

fn value(json: &Value) -> prost_types::Value {
    let kind = match json {
        Value::Null => Kind::NullValue(0),
        Value::Bool(truth) => Kind::BoolValue(*truth),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Array(items) => {
            Kind::ListValue(ListValue { values: items.iter().map(value).collect() })
        }
        Value::Object(map) => Kind::StructValue(fields(map)),
    };
    prost_types::Value { kind: Some(kind) }
}
