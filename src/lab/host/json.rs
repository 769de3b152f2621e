//! Reads Kubernetes objects as plain JSON. A missing field reads as empty.

use serde_json::Value;

pub trait Json {
    fn json(&self) -> &Value;

    fn text(&self) -> &str {
        self.json().as_str().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.json().as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self.json()["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self.json()["metadata"]["namespace"].text()
    }

    fn uid(&self) -> &str {
        self.json()["metadata"]["uid"].text()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.json()["metadata"]["annotations"][key].as_str()
    }

    fn is_deleting(&self) -> bool {
        self.json()["metadata"]["deletionTimestamp"].is_string()
    }

    /// Whether this holds all of `part`. Lists must have the same length and order.
    fn covers(&self, part: &Value) -> bool {
        let json = self.json();
        match part {
            Value::Object(part) => part.iter().all(|(key, part)| json[key].covers(part)),
            Value::Array(part) => {
                json.list().len() == part.len()
                    && json.list().iter().zip(part).all(|(own, part)| own.covers(part))
            }
            part => json == part,
        }
    }
}

impl Json for Value {
    fn json(&self) -> &Value {
        self
    }
}
