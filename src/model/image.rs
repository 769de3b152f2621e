//! The name of a container image.

use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
pub struct Image(String);

impl FromStr for Image {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
        let expected = "expected the name of an image, such as docker.io/library/busybox:1.37";
        is_name.then(|| Self(text.into())).ok_or(expected)
    }
}

impl Image {
    /// Talos takes the kubelet from here unless the config names an image. The tag depends on its release.
    pub const DEFAULT_KUBELET: &str = "ghcr.io/siderolabs/kubelet";

    /// The newest default kubelet among the images that Talos itself has pulled.
    pub fn default_kubelet(system: &[Self]) -> Option<&Self> {
        let version = |image: &Self| {
            let tag = image.0.strip_prefix(Self::DEFAULT_KUBELET)?.strip_prefix(":v")?;
            tag.split('.').map(|part| part.parse::<u32>().ok()).collect::<Option<Vec<_>>>()
        };
        system.iter().filter(|image| version(image).is_some()).max_by_key(|image| version(image))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether both names mean one image. containerd lists each under its full name.
    pub fn is(&self, other: &Self) -> bool {
        self.in_full() == other.in_full()
    }

    fn in_full(&self) -> String {
        let (name, digest) = self.0.split_once('@').unzip();
        let name = name.unwrap_or(&self.0);
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (name, tag) = tagged.unwrap_or((name, "latest"));
        let is_registry = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) = name
            .split_once('/')
            .filter(|(first, _)| is_registry(first))
            .unwrap_or(("docker.io", name));
        let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
        let version = digest.map_or(format!(":{tag}"), |digest| format!("@{digest}"));
        format!("{registry}/{library}{path}{version}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(name: &str) -> Image {
        name.parse().unwrap()
    }

    #[test]
    fn a_short_name_means_one_registry() {
        assert!(image("busybox").is(&image("docker.io/library/busybox:latest")));
        assert!(image("nas:5000/tools:1@sha256:ab").is(&image("nas:5000/tools@sha256:ab")));
        assert!(!image("busybox").is(&image("example.test/busybox:latest")));
        assert!(["", "a b", "-x"].iter().all(|name| name.parse::<Image>().is_err()));
    }

    #[test]
    fn the_default_kubelet_comes_from_talos_own_registry() {
        let tags =
            ["v1.9.0", "v1.34.3"].map(|tag| image(&format!("{}:{tag}", Image::DEFAULT_KUBELET)));
        let system = [&tags[..], &[image("example.test/siderolabs/kubelet:v1.35.0")]].concat();
        assert_eq!(Image::default_kubelet(&system), Some(&tags[1]));
    }
}
