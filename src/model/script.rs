//! The only two scripts that reip runs on a node. Both need `sh`, `grep`, `mv` and `sync`, and find the
//! node's `/var/lib` under `/host`.

use super::BootId;

pub const ETCD_FOLDER: &str = "/var/lib/etcd";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} cannot be part of a shell script")]
pub struct NotAWord(String);

/// The boot in which a script may run, and what makes its paths unique. Neither can hold a path or a command.
#[derive(Clone, Debug)]
struct Occasion {
    boot: String,
    label: String,
}

impl Occasion {
    fn new(boot: &BootId, label: &str) -> Result<Self, NotAWord> {
        let word = |text: &str| {
            let is_word = text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            if is_word { Ok(text.to_owned()) } else { Err(NotAWord(text.into())) }
        };
        Ok(Self { boot: word(boot.as_str())?, label: word(label)? })
    }

    /// In a later boot etcd may run, so the script does nothing there.
    fn command(&self, work: &str) -> Vec<String> {
        let script = format!("grep -q {} /proc/sys/kernel/random/boot_id && {work}", self.boot);
        vec!["/bin/sh".into(), "-c".into(), script]
    }
}

/// `mv` would put its source inside a folder that exists, and old releases of busybox have no `mv -T`.
fn rename(from: &str, to: &str) -> String {
    format!("[ ! -e /host{to} ] && mv /host{from} /host{to} && sync")
}

/// Renames etcd's data. A second run finds the new name taken, and does nothing.
#[derive(Clone, Debug)]
pub struct Move(Occasion);

impl Move {
    pub fn new(boot: &BootId, label: &str) -> Result<Self, NotAWord> {
        Occasion::new(boot, label).map(Self)
    }

    pub fn folder(&self) -> String {
        format!("{ETCD_FOLDER}-set-aside-{}", self.0.label)
    }

    pub fn command(&self) -> Vec<String> {
        self.0.command(&rename(&format!("{ETCD_FOLDER}/member"), &self.folder()))
    }
}

/// Takes an empty file of its own the way that etcd's data would go, and back under another name.
///
/// The file lies inside `member`, and so goes with the data. Beside `member`, Talos would take it for
/// data, and start a second cluster instead of joining.
#[derive(Clone, Debug)]
pub struct Proof(Occasion);

impl Proof {
    pub fn new(boot: &BootId, label: &str) -> Result<Self, NotAWord> {
        Occasion::new(boot, label).map(Self)
    }

    /// The folder and the name of the file that shows that all of the script has worked.
    pub fn receipt(&self) -> (String, String) {
        (format!("{ETCD_FOLDER}/member"), format!("reip-proof-{}", self.0.label))
    }

    pub fn command(&self) -> Vec<String> {
        let (member, name) = self.receipt();
        let (first, outside) = (format!("{member}/reip-proof"), format!("/var/lib/{name}"));
        let (out, back) = (rename(&first, &outside), rename(&outside, &format!("{member}/{name}")));
        self.0.command(&format!(": > /host{first} && {out} && {back}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_argument_turns_the_proof_into_a_move() {
        for word in ["", "-v", "../member", "x; mv a b", "$(mv a b)"] {
            assert!(Proof::new(&"1f".into(), word).is_err(), "{word}");
            assert!(Proof::new(&word.into(), "now").is_err(), "{word}");
        }
    }
}
