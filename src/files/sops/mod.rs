//! Reads and changes encrypted files through `sops`. Plain text passes only through pipes.
//!
//! `sops edit` would put plain text into a file, and `sops encrypt` would choose the recipients
//! anew. `sops set` does neither, and leaves the other values' lines as they are.

mod changes;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, thread};

use encoding_rs::UTF_8;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::model::yaml::Yaml;
use changes::{Change, keeps_the_rest};

pub const VALUE_MARK: &str = "ENC[AES256_GCM,data:";
const NEXT_DOCUMENT: &str = "\n---\n";
/// Since sops 3.11, this keeps a value off the command line.
const FROM_STDIN: &str = "--value-stdin";
/// What sops exits with when no key opens the file.
const NO_KEY: i32 = 128;

/// sops may ask for a passphrase or a touch, so only one runs at a time.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Yaml,
    Json,
    Dotenv,
    Ini,
    /// Any other file, which sops encrypts as one value.
    Binary,
}

/// sops's own messages are never shown, since they may quote what it decrypted.
#[derive(Debug, thiserror::Error)]
pub enum SopsError {
    #[error("is encrypted, and `sops` is not on the PATH; install it and run this again")]
    Missing,
    #[error("is encrypted, and sops has no key for it; provide the key and run this again")]
    NoKey,
    #[error("is encrypted, and sops cannot read it; `sops decrypt` says why")]
    Unreadable,
    #[error("is encrypted, and this sops is too old to change it; install sops 3.11 or later")]
    TooOld,
    #[error("is encrypted, and `sops set` cannot make this change; make it with `sops edit`")]
    Unchanged,
    #[error(
        "is encrypted, and `sops set` would drop a comment or respell a value beside the address; \
         change it with `sops edit`"
    )]
    Lossy,
    #[error(
        "is encrypted, and holds bytes that are not UTF-8 text, which `sops set` would damage; \
         change it with `sops edit`"
    )]
    NotUtf8,
    #[error("is encrypted, and sops could not be run: {0}")]
    Io(#[from] io::Error),
}

impl Format {
    /// `None` unless sops has encrypted the file. It is known by its MAC, whatever it is called.
    pub fn of(ending: &str, text: &str) -> Option<Self> {
        let keys = text.match_indices(VALUE_MARK).filter_map(|(start, _)| text.get(..start));
        let keys = keys.map(|head| head.trim_end_matches([' ', '"', '\'', ':', '=']));
        let mac = keys
            .filter_map(|key| key.rsplit([' ', '\n', '"']).next())
            .filter(|key| ["mac", "sops_mac"].contains(key))
            .last()?;
        let is_one_value = || {
            let fields = serde_json::from_str::<serde_json::Map<_, _>>(text).unwrap_or_default();
            ending != "json"
                && fields.len() == 2
                && fields.get("data").is_some_and(Value::is_string)
        };
        Some(match text.trim_start().starts_with('{') {
            true if is_one_value() => Self::Binary,
            true => Self::Json,
            false if mac == "sops_mac" => Self::Dotenv,
            false if text.contains("\n[sops]") => Self::Ini,
            false => Self::Yaml,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Yaml => "yaml",
            Self::Json => "json",
            Self::Dotenv => "dotenv",
            Self::Ini => "ini",
            Self::Binary => "binary",
        }
    }

    /// The form in which its plain text is read.
    fn plain(self) -> Self {
        if matches!(self, Self::Dotenv | Self::Ini) { Self::Json } else { self }
    }

    fn documents(self, text: &str) -> Vec<&str> {
        if self == Self::Yaml { text.split(NEXT_DOCUMENT).collect() } else { vec![text] }
    }

    fn values(self, plain: &str) -> Result<Vec<Value>, SopsError> {
        let parse = |document: &str| match self {
            Self::Yaml => {
                let options = serde_saphyr::options! {
                    strict_booleans: true,
                    ignore_binary_tag_for_string: true,
                    with_snippet: false,
                };
                serde_saphyr::from_str_with_options(&format!("{document}\n"), options).ok()
            }
            Self::Binary => Some(json!({"data": document})),
            Self::Json | Self::Dotenv | Self::Ini => serde_json::from_str(document).ok(),
        };
        self.documents(plain)
            .into_iter()
            .map(parse)
            .collect::<Option<_>>()
            .ok_or(SopsError::Unchanged)
    }
}

pub struct Sops {
    format: Format,
    /// The nearest `.sops.yaml`, which may say how to indent.
    config: Option<PathBuf>,
}

impl Sops {
    pub fn new(path: &Path, format: Format) -> Self {
        let path = path.canonicalize().unwrap_or_default();
        let config = path
            .ancestors()
            .map(|folder| folder.join(".sops.yaml"))
            .find(|config| config.is_file());
        Self { format, config }
    }

    pub fn decrypt(&self, encrypted: &str) -> Result<String, SopsError> {
        let copy = copy_of(encrypted)?;
        let plain = self.run("decrypt", self.format.plain(), &[copy.path().as_os_str()], "")?;
        // Whatever is not UTF-8 can be searched, and gets the mark that `set` refuses. sops itself
        // uses that mark when it writes JSON.
        Ok(match UTF_8.decode(&plain) {
            (_, encoding, _) if encoding == UTF_8 => String::from_utf8_lossy(&plain).into_owned(),
            (text, ..) => format!("{text}{}", char::REPLACEMENT_CHARACTER),
        })
    }

    /// Makes a file that decrypts to `old` decrypt to the values of `new`. Returns the new file and
    /// its plain text, in which comments are as they were.
    pub fn change(
        &self,
        encrypted: &str,
        old: &str,
        new: &str,
    ) -> Result<(String, String), SopsError> {
        let (before, wanted) = (old, new);
        let (old, new) = (self.format.values(old)?, self.format.values(new)?);
        let encrypted = encrypted.replace("\r\n", "\n");
        // `sops set` reaches only the first document, so each is changed as a file of its own.
        let mut documents = Vec::new();
        for (document, (old, new)) in
            self.format.documents(&encrypted).into_iter().zip(old.iter().zip(&new))
        {
            let changes = Change::between(old, new);
            documents.push(self.set(document, &changes)?.trim_end_matches('\n').to_owned());
        }
        let mut changed = documents.join(NEXT_DOCUMENT) + "\n";
        // The MAC covers all documents, and setting any value renews it.
        if documents.len() > 1 && old != new {
            changed = self.set(&changed, new.first().and_then(Change::idle).as_slice())?;
        }
        let plain = self.decrypt(&changed).map_err(|_| SopsError::Unchanged)?;
        if !keeps_the_rest(before, wanted, &plain) {
            Err(SopsError::Lossy)
        } else if self.format.values(&plain)? != new {
            Err(SopsError::Unchanged)
        } else {
            Ok((changed, plain))
        }
    }

    /// The MAC does not hold for a single document. `decrypt` checks it before and afterwards.
    fn set(&self, encrypted: &str, changes: &[Change]) -> Result<String, SopsError> {
        if !changes.iter().all(Change::is_text) {
            return Err(SopsError::NotUtf8);
        }
        let copy = copy_of(encrypted)?;
        let yaml = (self.format == Format::Yaml).then(|| Yaml::parse(encrypted.to_owned()));
        let yaml = yaml.and_then(Result::ok);
        for change in changes {
            let place = change.place(yaml.as_ref());
            let arguments = [
                "--ignore-mac".as_ref(),
                FROM_STDIN.as_ref(),
                copy.path().as_os_str(),
                place.as_ref(),
            ];
            if self.run("set", self.format, &arguments, &change.value.to_string()).is_err() {
                let help = self.run("set", self.format, &["--help".as_ref()], "");
                let is_new = help.is_ok_and(|it| String::from_utf8_lossy(&it).contains(FROM_STDIN));
                return Err(if is_new { SopsError::Unchanged } else { SopsError::TooOld });
            }
        }
        Ok(fs::read_to_string(copy.path())?)
    }

    fn run(
        &self,
        verb: &str,
        output: Format,
        arguments: &[&OsStr],
        input: &str,
    ) -> Result<Vec<u8>, SopsError> {
        let _guard = ONE_AT_A_TIME.lock();
        let mut command = Command::new("sops");
        command
            .args(self.config.iter().flat_map(|config| ["--config".as_ref(), config.as_os_str()]));
        command.args([verb, "--input-type", self.format.name(), "--output-type", output.name()]);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => SopsError::Missing,
            _ => SopsError::Io(error),
        })?;
        let stdin = child.stdin.take();
        let output = thread::scope(|scope| {
            // If sops stops reading, its exit status says so.
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
            child.wait_with_output()
        })?;
        match output.status.code() {
            Some(0) => Ok(output.stdout),
            Some(NO_KEY) => Err(SopsError::NoKey),
            _ => Err(SopsError::Unreadable),
        }
    }
}

fn copy_of(encrypted: &str) -> io::Result<NamedTempFile> {
    let mut copy = NamedTempFile::new()?;
    copy.write_all(encrypted.as_bytes())?;
    Ok(copy)
}
