//! Tells a version of four numbers from an address, by the text around it.

use super::lookalike::{last_word, names_version};

const VERSION_WORDS: [&str; 3] = ["versions", "semver", "release"];
const ADDRESS_WORDS: [&str; 12] = [
    "ip", "ips", "addr", "address", "host", "hosts", "server", "gateway", "dns", "node", "src",
    "dst",
];
const PACKAGE_MANAGERS: [&str; 12] =
    ["apt", "apk", "yum", "dnf", "zypper", "pip", "pip3", "npm", "yarn", "gem", "conda", "brew"];
const IMAGE_COMMANDS: [&str; 5] = ["docker", "podman", "crane", "crictl", "skopeo"];
const ARCHIVES: [&str; 7] = [".tgz", ".tar", ".zip", ".deb", ".rpm", ".whl", ".jar"];

/// `before` may have earlier lines too.
pub fn is_version(before: &str, value: &str, after: &str) -> bool {
    // A version has no prefix length, and is no IPv6 address.
    if value.contains(['/', ':']) {
        return false;
    }
    let (above, line) = before.rsplit_once('\n').unwrap_or(("", before));
    let label = label(line);
    if words(label).last().is_some_and(|word| ADDRESS_WORDS.contains(&word.as_str())) {
        return false;
    }
    // A variable of a Kubernetes container has its name on the line above.
    let variable = above.rsplit('\n').next().and_then(|above| above.split_once("name:"));
    let is_comparison = |sign: &&str| line.trim_end().ends_with(sign);
    is_version_label(label)
        || label == "value" && variable.is_some_and(|(_, name)| is_version_label(name))
        || [">=", "<=", "~>", "~="].iter().any(is_comparison)
        || follows_its_package(line, after)
}

/// The name that stands before the value, such as the `VERSION` of `VERSION ?= ` or of `${VERSION:-`.
fn label(line: &str) -> &str {
    let head = line.trim_end_matches(|c| " \t\"':=?-[<>~^!".contains(c));
    head.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).next().unwrap_or(head)
}

fn is_version_label(label: &str) -> bool {
    let mut words = words(label);
    words.pop_if(|word| ["constraint", "range"].contains(&word.as_str()));
    let is_version = |word: &String| names_version(word) || VERSION_WORDS.contains(&word.as_str());
    // Any other `ref`, as in `hostRef`, may well be an address.
    words.last().is_some_and(is_version) || words == ["ref"] || words == ["git", "ref"]
}

/// The words of `appVersion`, `APP_VERSION` or `tag2`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (previous, letter) in [' '].into_iter().chain(name.chars()).zip(name.chars()) {
        spaced.extend((previous.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(letter.to_ascii_lowercase());
    }
    let words = spaced.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    words.map(String::from).collect()
}

/// `app:1.2.3.4`, `app==1.2.3.4`, `org/app@1.2.3.4`, `app-1.2.3.4.tgz` and the like.
fn follows_its_package(line: &str, after: &str) -> bool {
    let word = last_word(line);
    let name = word.trim_end_matches([':', '=', '@', '-', '_', '/']);
    let (sign, head) = (&word[name.len()..], &line[..line.len() - word.len()]);
    let has = |commands: &[&str]| head.split([' ', '\t', '-']).any(|it| commands.contains(&it));
    // Without a variable, a scheme or an absolute path in front, a slash is that of a repository.
    let path = name.rsplit('=').next().unwrap_or(name);
    let path = path.split_once("://").map_or(path, |(_, rest)| rest);
    let in_repository = path.contains('/') && !path.starts_with('/');
    let is_installed = has(&PACKAGE_MANAGERS) && !name.starts_with('-') && !name.contains("://");
    name.ends_with(|c: char| c.is_ascii_alphanumeric())
        && match sign {
            "==" => true,
            "=" => is_installed && !name.contains(char::is_uppercase) && !name.contains('_'),
            "@" => in_repository && !name.contains("://") || is_installed,
            "-" | "_" => {
                ARCHIVES.iter().any(|ending| after.starts_with(ending))
                    || is_version_label(label(head))
            }
            "/" => ["/download", "/releases", "/tag", "/tags"].iter().any(|it| name.ends_with(it)),
            // `--add-host db:10.0.0.1` gives a container an address.
            ":" if line.to_lowercase().contains("add-host") => false,
            ":" => {
                let is_image = line.contains("image")
                    || head.trim_start().starts_with("FROM ")
                    || has(&IMAGE_COMMANDS) && !name.contains('=');
                in_repository || is_image && !name.contains("://")
            }
            _ => false,
        }
}
