//! Walks one tree in key order, and checks on the way that it is a tree and in order.

use super::page::{Element, Page};
use super::{Bucket, Database, Fault};

/// Every branch has two children or more, so no real tree comes near this.
const DEEPEST: usize = 40;

#[derive(Debug)]
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub is_bucket: bool,
}

/// Ends after the first fault.
#[derive(Debug)]
pub struct Cursor<'a> {
    database: &'a Database,
    path: Vec<Page>,
    visited: Vec<bool>,
    /// The last entry's key. Keys are never empty.
    last: Vec<u8>,
    /// What the branches above promise that the next key is at least.
    floor: Vec<u8>,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(database: &'a Database, bucket: &Bucket) -> Result<Self, Fault> {
        let (path, visited, last, floor) = Default::default();
        let mut cursor = Self { database, path, visited, last, floor };
        match bucket {
            Bucket::Paged(root) => cursor.descend(*root)?,
            Bucket::Inline(bytes) => cursor.path.push(Page::inline(bytes)?),
        }
        Ok(cursor)
    }

    fn descend(&mut self, id: u64) -> Result<(), Fault> {
        let (page, pages) = Page::read(self.database, id)?;
        let pages = pages.start as usize..pages.end as usize;
        self.visited.resize(self.visited.len().max(pages.end), false);
        let visited = self.visited.get_mut(pages).unwrap_or_default();
        if visited.contains(&true) || self.path.len() == DEEPEST {
            return Err(Fault::Damaged("its pages do not form a tree"));
        }
        visited.fill(true);
        self.path.push(page);
        Ok(())
    }

    fn advance(&mut self) -> Result<Option<Entry>, Fault> {
        while let Some(page) = self.path.last_mut() {
            match page.next(self.database)? {
                None => drop(self.path.pop()),
                Some(Element::Child { first_key, page }) => {
                    self.check_order(&first_key)?;
                    self.floor = first_key;
                    self.descend(page)?;
                }
                Some(Element::Entry(entry)) => {
                    self.check_order(&entry.key)?;
                    self.last.clone_from(&entry.key);
                    return Ok(Some(entry));
                }
            }
        }
        Ok(None)
    }

    fn check_order(&self, key: &[u8]) -> Result<(), Fault> {
        let in_order = *key > *self.last && *key >= *self.floor;
        if in_order { Ok(()) } else { Err(Fault::Damaged("its keys are out of order")) }
    }
}

impl Iterator for Cursor<'_> {
    type Item = Result<Entry, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().inspect_err(|_| self.path.clear()).transpose()
    }
}
