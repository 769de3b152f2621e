//! Thousands of objects, written straight into the lab's etcd: the API server would take a minute
//! to admit them, and lists them just the same.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use etcd_client::{Client, Txn, TxnOp};
use serde_json::{Value, json};

/// In every ConfigMap, and in no pair of the scenario's mapping.
pub const COMMON: &str = "172.16.0.1";

const NEAR_MISSES: &str = "192.168.1.1010 1192.168.1.101 v192.168.1.101 192.168.1.101.5 \
    1.192.168.1.101 192.168.11.101 192.168.1.10 192.168.0.0/16 192.168.1.101a talos-192-168-1-101 \
    101.1.168.192.in-addr.arpa fd00:11::5 fd00:1:1::5 afd00:1::5\n";

/// Every 499th, which in time hits every kind and both ends of a page.
pub fn is_planted(number: usize) -> bool {
    number.is_multiple_of(499)
}

/// About 1 kB, in one of ten namespaces.
pub fn object(number: usize) -> Value {
    let planted = if is_planted(number) { "server=192.168.1.101:443" } else { "" };
    let text = format!("{NEAR_MISSES}{}\n{COMMON} {planted}", "with some other words ".repeat(24));
    let mut object = match number % 5 {
        0 => json!({"kind": "Secret", "data": {"a": BASE64_STANDARD.encode(text)}}),
        1 => json!({"kind": "Pod", "spec": {"containers": [{"name": "a", "args": [text]}]}}),
        _ => json!({"kind": "ConfigMap", "data": {"a": text}}),
    };
    object["apiVersion"] = "v1".into();
    object["metadata"] = json!({"name": format!("crowd-{number}"), "namespace": format!("team-{}", number / 7 % 10)});
    object
}

pub fn add(numbers: Range<usize>) {
    let put = |number: &usize| {
        let object = object(*number);
        let [kind, namespace, name] = ["/kind", "/metadata/namespace", "/metadata/name"]
            .map(|pointer| object.pointer(pointer).and_then(Value::as_str).unwrap());
        let key = format!("/registry/{}s/{namespace}/{name}", kind.to_lowercase());
        TxnOp::put(key, object.to_string(), None)
    };
    with_etcd(async |etcd| {
        for batch in numbers.collect::<Vec<_>>().chunks(128) {
            etcd.txn(Txn::new().and_then(batch.iter().map(put).collect::<Vec<_>>())).await.unwrap();
        }
    });
}

pub fn with_etcd(work: impl AsyncFnOnce(&mut Client)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        work(&mut Client::connect(["http://127.0.0.1:2379"], None).await.unwrap()).await;
    });
}
