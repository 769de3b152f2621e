//! Files that are passed for a mapping by mistake. Most hold secrets, so none is quoted.

pub fn is_workbook(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0")
}

/// Says what the file is, if it is not a mapping. The words follow the file's name in a sentence.
pub fn recognise(text: &str) -> Option<String> {
    let keys: Vec<_> = text.lines().filter_map(top_level_key).collect();
    let has = |key| keys.contains(&key);
    let kind = if text.contains('\0') {
        "a binary file"
    } else if has("addresses") && !has("apiVersion") {
        return None;
    } else if has("contexts") && has("clusters") {
        "a kubeconfig"
    } else if has("contexts") {
        "a talosconfig"
    } else if has("trustdinfo") {
        "a Talos secrets bundle"
    } else if has("machine") || has("cluster") {
        "a Talos machine config"
    } else if has("apiVersion") {
        "a Talos or Kubernetes document"
    } else if text.contains("-----BEGIN ") {
        "a key or a certificate"
    } else {
        return None;
    };
    Some(format!(
        "looks like {kind}, not a mapping. A mapping has lines such as \
         `192.168.1.101: 192.168.10.1`; `reip init` drafts one"
    ))
}

fn top_level_key(line: &str) -> Option<&str> {
    let (key, value) = line.split_once(':')?;
    // `cluster: prod` could be a title; in the files above these keys open a block.
    let opens = matches!(value.trim_start().chars().next(), None | Some('#' | '{' | '['));
    (opens || key == "apiVersion").then_some(key)
}
