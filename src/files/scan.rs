//! Lists what is left of the old network in files.

use std::io::{self, Read};

use super::finding::What;
use super::kind::Kind;
use super::pins::{Evidence, Pins};
use super::record::Records;
use super::sops::Sops;
use super::walk::{Entry, Source, Tree};
use super::{Finding, Request, TextFile, Unread, file};
use crate::mapping::search::{Matcher, content};

/// What a scan comes across, in the order of the files' names.
#[derive(Debug)]
pub enum Event {
    Found(Finding),
    /// A text file has been read to its end.
    Scanned,
    /// The scan is incomplete.
    Unread(Unread),
}

/// Returns lines that say what was skipped on purpose, and what could not be judged.
pub fn scan(request: &Request, mut report: impl FnMut(Event)) -> anyhow::Result<String> {
    let Tree { entries, records, mut skipped, unread, .. } = Tree::of(request);
    let (pins, state_error) = Pins::new(request);
    let records = Records::load(request.roots, &records)?;
    let mut scanner = Scanner {
        matcher: Matcher::new(request.mapping),
        records,
        pins,
        evidence: Evidence::default(),
    };
    unread.into_iter().map(Event::Unread).for_each(&mut report);
    for entry in &entries {
        Finding::in_name(&scanner.matcher, &entry.path)
            .into_iter()
            .map(Event::Found)
            .for_each(&mut report);
        match (entry.source != Source::NameOnly).then(|| scanner.read(entry, &mut report)) {
            None => {}
            Some(Ok(content::Kind::Text)) => report(Event::Scanned),
            Some(Ok(content::Kind::Binary)) => drop(skipped.binary.insert(entry.path.clone())),
            Some(Err(error)) => {
                report(Event::Unread(Unread::new(&entry.path, file::ReadError::Io(error))))
            }
        }
    }
    let mut remarks = skipped.to_string();
    remarks.extend(state_error.map(|error| format!("warning: {error}\n")));
    if let Some(root) = request.first_folder() {
        for pin in scanner.pins.missing(root, &scanner.evidence) {
            report(Event::Found(Finding::new(root, What::Lacks(pin))));
        }
        remarks.extend(
            scanner.pins.caveat(&scanner.evidence).map(|caveat| format!("note: {caveat}\n")),
        );
    }
    Ok(remarks)
}

struct Scanner<'a> {
    matcher: Matcher<'a>,
    records: Records,
    pins: Pins<'a>,
    evidence: Evidence,
}

impl Scanner<'_> {
    fn read(
        &mut self,
        Entry { path, .. }: &Entry,
        report: &mut impl FnMut(Event),
    ) -> io::Result<content::Kind> {
        let (start, rest) = file::start_of(path)?;
        let mut found = |what| report(Event::Found(Finding::new(path, what)));
        let Ok(file) = TextFile::decode(path, &start) else {
            // What is too large or too damaged to be rewritten can still be searched.
            return content::scan(&self.matcher, start.chain(rest), |line, leftover| {
                found(What::InLine(line, leftover))
            });
        };
        let (text, kind) = (file.text(), Kind::of(path, file.text()));
        let is_rewritten = self.records.has(path, text);
        let leftovers = |text: &str| {
            let mut found = self.matcher.in_file(text);
            found.retain(|(_, found)| !(is_rewritten && found.leftover.also_new));
            found
        };
        let unencrypted = leftovers(text);
        unencrypted.iter().for_each(|(line, old)| found(What::InLine(*line, old.leftover)));
        match kind {
            Kind::Prose => {}
            Kind::Sops(format) => match Sops::new(path, format).decrypt(text) {
                Ok(plain) => {
                    if leftovers(&plain).len() > unencrypted.len() {
                        found(What::Encrypted);
                    }
                    self.evidence.add(self.pins.evidence(path, &plain, text, is_rewritten));
                }
                Err(error) => report(Event::Unread(Unread::new(path, error))),
            },
            Kind::Template | Kind::Other => {
                if let Some(cause) = kind.encrypted_part(text) {
                    report(Event::Unread(Unread::new(path, cause)));
                }
                self.evidence.add(self.pins.evidence(path, text, text, is_rewritten));
            }
        }
        Ok(content::Kind::Text)
    }
}
