//! What a rewrite does to one file.

use std::path::Path;

use anyhow::{anyhow, bail, ensure};

use super::Output;
use crate::config::{self, ConfigError, YamlError};
use crate::files::edit::{self, Cause, Moved};
use crate::files::file::ReadError;
use crate::files::finding::{What, shown};
use crate::files::kind::Kind;
use crate::files::pins::{Evidence, Pins};
use crate::files::record::{self, Records};
use crate::files::replace::Replacement;
use crate::files::sops::Sops;
use crate::files::summary::Label;
use crate::files::walk::{Entry, Source};
use crate::files::{Finding, Request, TextFile, Unread, talos};
use crate::mapping::search::{Match, Matcher};
use crate::model::Digest;
use crate::model::text::NotText;

pub struct Rewriter<'a> {
    pub request: &'a Request<'a>,
    pub output: Output,
    pub matcher: Matcher<'a>,
    pub records: &'a Records,
    pub pins: &'a Pins<'a>,
}

#[derive(Default)]
pub struct Outcome<'a> {
    pub is_binary: bool,
    pub replacement: Option<Replacement>,
    /// Set where a second rewrite would change the file again.
    pub record: Option<record::Rewritten>,
    pub printed: String,
    /// How many values change.
    pub changes: usize,
    /// Those that are neither in a Talos config nor encrypted.
    pub moved: Vec<Moved>,
    pub remarks: Vec<(Label, String)>,
    pub left: Vec<(Finding, &'static str)>,
    pub unread: Option<Unread>,
    pub patched_as: Option<&'a str>,
    pub is_template: bool,
    pub evidence: Evidence,
}

impl Outcome<'_> {
    fn warn(&mut self, text: String) {
        self.remarks.push((Label::Warning, text));
    }
}

impl<'a> Rewriter<'a> {
    /// An error stops the whole rewrite.
    pub fn entry(&self, entry: &Entry) -> anyhow::Result<Outcome<'a>> {
        let path = &entry.path;
        let mut outcome = match (entry.source != Source::NameOnly).then(|| TextFile::read(path)) {
            None => Outcome::default(),
            Some(Ok(file)) => self.file(&file, entry.source)?,
            Some(Err(error)) if entry.source == Source::Named => return Err(error.into()),
            Some(Err(ReadError::NotText(NotText::Binary))) => {
                Outcome { is_binary: true, ..Outcome::default() }
            }
            Some(Err(error)) => {
                Outcome { unread: Some(Unread::new(path, error)), ..Outcome::default() }
            }
        };
        let names = Finding::in_name(&self.matcher, path).into_iter();
        outcome.left.splice(..0, names.map(|finding| (finding, Cause::Name.advice())));
        Ok(outcome)
    }

    fn file(&self, file: &TextFile, source: Source) -> anyhow::Result<Outcome<'a>> {
        let (path, old) = (file.path(), file.text());
        let (kind, is_rewritten) = (Kind::of(path, old), self.records.has(path, old));
        let mut outcome = Outcome::default();
        let (new, would_change_again) = match kind {
            Kind::Sops(format) => {
                self.encrypted(file, &Sops::new(path, format), is_rewritten, &mut outcome)?
            }
            Kind::Prose if source == Source::Found => {
                self.leave(path, old, Cause::Prose, false, &mut outcome);
                return Ok(outcome);
            }
            Kind::Prose | Kind::Template | Kind::Other => {
                let new = self.text(path, old, kind, source, is_rewritten, &mut outcome)?;
                outcome.unread = kind.encrypted_part(old).map(|cause| Unread::new(path, cause));
                outcome.evidence = self.pins.evidence(path, &new, old, is_rewritten);
                let would_change_again = new != old && self.is_ambiguous(&new);
                (new, would_change_again)
            }
        };
        if is_rewritten {
            let text = format!(
                "it was rewritten before and stays as it is; to rewrite it again, delete {}",
                record::FILE
            );
            outcome.remarks.push((Label::Note, text));
        } else if new == old
            && source == Source::Named
            && outcome.left.is_empty()
            && outcome.unread.is_none()
        {
            outcome.remarks.insert(0, (Label::Note, "the mapping changes nothing here".into()));
        }
        if new != old {
            outcome.record = would_change_again
                .then(|| record::Rewritten { before: Digest::of(old), after: Digest::of(&new) });
            outcome.replacement = Some(Replacement {
                path: path.to_owned(),
                old: Some(file.encode(old)),
                new: file.encode(&new),
            });
        }
        Ok(outcome)
    }

    /// Whether a text that is up to date has values that look old.
    fn is_ambiguous(&self, new: &str) -> bool {
        self.matcher.in_file(new).iter().any(|(_, found)| found.leftover.also_new)
    }

    /// Returns the new text.
    fn text(
        &self,
        path: &Path,
        old: &str,
        kind: Kind,
        source: Source,
        is_rewritten: bool,
        outcome: &mut Outcome<'a>,
    ) -> anyhow::Result<String> {
        let config = match (kind != Kind::Template).then(|| talos::parse(old)) {
            Some(Err(error)) if source == Source::Named => return Err(error.into()),
            Some(Err(error)) => {
                outcome.warn(format!(
                    "{error}; it is treated as text, without the checks for a Talos config"
                ));
                None
            }
            parsed => parsed.and_then(Result::ok).flatten(),
        };
        outcome.is_template = config.is_none() && talos::has_section(old, "machine:");
        if is_rewritten {
            ensure!(
                self.output != Output::Patch,
                "it was rewritten before; to rewrite it again, delete {}",
                record::FILE
            );
            self.leave(path, old, Cause::RewrittenBefore, true, outcome);
            outcome.printed.extend((self.output == Output::Text).then_some(old));
            return Ok(old.to_owned());
        }
        match config.map(|config| talos::Config::new(config, self.request)) {
            Some(Ok(config)) => return self.config(path, &config, outcome),
            Some(Err(error))
                if source == Source::Found
                    && matches!(
                        error.downcast_ref(),
                        Some(ConfigError::Yaml(YamlError::Uneditable { .. }))
                    ) =>
            {
                outcome.warn(format!("{error}; only its addresses are changed"));
            }
            Some(Err(error)) => return Err(error),
            None => {}
        }
        let edited = edit::edit(&self.matcher, old);
        outcome.printed = match self.output {
            Output::Text => edited.text.clone(),
            Output::Diff => edited.diff(old).to_string(),
            Output::Patch => bail!(
                "this is not a Talos machine config or patch, so there is no patch for it; use --diff"
            ),
            Output::Nothing => String::new(),
        };
        let left = edited.left.iter().map(|(line, leftover, cause)| {
            (Finding::new(path, What::InLine(*line, *leftover)), cause.advice())
        });
        outcome.left.extend(left);
        (outcome.changes, outcome.moved) = (edited.moved.len(), edited.moved);
        Ok(edited.text)
    }

    fn config(
        &self,
        path: &Path,
        config: &talos::Config<'a>,
        outcome: &mut Outcome<'a>,
    ) -> anyhow::Result<String> {
        let new = &config.rewrite.config;
        outcome.printed = match self.output {
            Output::Text => new.text().to_owned(),
            Output::Diff if *new != config.old => config::diff(&config.old, new).to_string(),
            Output::Patch => config.patch(&mut outcome.remarks)?.text().to_owned(),
            Output::Diff | Output::Nothing => String::new(),
        };
        outcome.remarks.extend(config.remarks(self.request.mapping));
        (outcome.changes, outcome.patched_as) = (config.rewrite.changes.len(), config.patched_as);
        self.leave(path, new.text(), Cause::NotInTalos, *new != config.old, outcome);
        Ok(new.text().to_owned())
    }

    /// Lists the old values that stay in `text`.
    fn leave(
        &self,
        path: &Path,
        text: &str,
        cause: Cause,
        is_rewritten: bool,
        outcome: &mut Outcome,
    ) {
        for (line, found) in self.matcher.in_file(text) {
            let leftover = found.leftover;
            let has_no_room = leftover.new.is_none() && !leftover.computed && cause != Cause::Prose;
            if !(is_rewritten && leftover.also_new) {
                let cause = if has_no_room { Cause::NoRoom } else { cause };
                outcome
                    .left
                    .push((Finding::new(path, What::InLine(line, leftover)), cause.advice()));
            }
        }
    }

    /// Returns the new file, and whether a second rewrite would change it again. Nothing that was
    /// decrypted is passed on, not even an address.
    fn encrypted(
        &self,
        file: &TextFile,
        sops: &Sops,
        is_rewritten: bool,
        outcome: &mut Outcome<'a>,
    ) -> anyhow::Result<(String, bool)> {
        let (path, old) = (file.path(), file.text());
        ensure!(
            matches!(self.output, Output::Diff | Output::Nothing),
            "it is encrypted, and is not printed; use --diff or --in-place"
        );
        let look =
            format!("`sops decrypt {} | reip rewrite MAPPING - --diff` says more", shown(path));
        let mut inner = Outcome::default();
        let changed = match sops.decrypt(old) {
            Ok(plain) => {
                let new =
                    self.text(path, &plain, Kind::Other, Source::Found, is_rewritten, &mut inner);
                let new = new.map_err(|_| {
                    anyhow!("the mapping cannot be applied to this encrypted config; {look}")
                })?;
                if new == plain {
                    Ok((old.to_owned(), plain))
                } else {
                    sops.change(old, &plain, &new)
                }
            }
            Err(error) => Err(error),
        };
        let (new, plain) = match changed {
            Ok(changed) => changed,
            Err(error) => {
                outcome.unread = Some(Unread::new(path, error));
                return Ok((old.to_owned(), false));
            }
        };
        if inner.remarks.iter().any(|(label, _)| *label == Label::Warning) {
            outcome.warn(format!("there are warnings about this encrypted config; {look}"));
        }
        let is_changed = new != old;
        let is_left =
            |found: &(u64, Match)| !((is_rewritten || is_changed) && found.1.leftover.also_new);
        if self.matcher.in_file(&plain).iter().any(is_left) {
            outcome.left.push((Finding::new(path, What::Encrypted), "change it with `sops edit`"));
        }
        if is_changed && self.output == Output::Diff {
            outcome.printed = "Encrypted values change.\n".into();
        }
        (outcome.changes, outcome.patched_as) =
            (if is_changed { inner.changes } else { 0 }, inner.patched_as);
        outcome.evidence = self.pins.evidence(path, &plain, old, is_rewritten);
        Ok((new, is_changed && self.is_ambiguous(&plain)))
    }
}
