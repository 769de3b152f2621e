//! Lists what is left of the old network in files.

use std::io::{self, Read};

use super::finding::What;
use super::kind::Kind;
use super::pins::{Evidence, Pins, Verdict};
use super::pools::Pools;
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
    let records = Records::load(request, &records)?;
    let mut scanner = Scanner {
        matcher: Matcher::new(request.mapping),
        records,
        pins,
        evidence: Evidence::default(),
        pools: Pools::default(),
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
    let warnings = state_error.iter().map(ToString::to_string).chain(scanner.records.warnings);
    remarks.extend(warnings.map(|text| format!("warning: {text}\n")));
    scanner.pools.left_behind(request.mapping).map(Event::Found).for_each(&mut report);
    let Verdict { missing, caveat } = scanner.pins.judge(scanner.evidence);
    for need in missing {
        report(Event::Found(Finding::new(request.top(), What::Lacks(need))));
    }
    remarks.extend(caveat.map(|caveat| format!("note: {caveat}\n")));
    Ok(remarks)
}

struct Scanner<'a> {
    matcher: Matcher<'a>,
    records: Records<'a>,
    pins: Pins<'a>,
    evidence: Evidence,
    pools: Pools,
}

impl Scanner<'_> {
    fn read(
        &mut self,
        Entry { path, source, .. }: &Entry,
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
        let done = self.records.done(path, text);
        // What is not edited is not the repository's own, and says nothing about its configs.
        let (is_rewritten, is_own) = (done.is_some(), !matches!(source, Source::Listed(_)));
        let leftovers = |text: &str| {
            let mut found = self.matcher.in_file(text);
            found
                .retain(|(_, found)| !done.as_ref().is_some_and(|it| it.explains(&found.leftover)));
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
                    if is_own {
                        self.evidence.add(self.pins.evidence(path, &plain, text, is_rewritten));
                    }
                }
                Err(error) => report(Event::Unread(Unread::new(path, error))),
            },
            Kind::Template | Kind::Other => {
                if let Some(cause) = kind.encrypted_part(text) {
                    report(Event::Unread(Unread::new(path, cause)));
                }
                if is_own {
                    self.evidence.add(self.pins.evidence(path, text, text, is_rewritten));
                    self.pools.add(Pools::of(path, text));
                }
            }
        }
        Ok(content::Kind::Text)
    }
}
