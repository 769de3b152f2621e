//! What the titles of a table say about its columns.

use super::cell::Cell;
use super::words::{self, Side};

#[derive(Debug)]
pub struct Column {
    pub side: Option<Side>,
    /// Its title speaks of a netmask or a prefix length.
    pub is_mask: bool,
    pub is_titled: bool,
    /// The title without its side and without "IP" or "address": `gateway` in "Old gateway IP".
    topic: Vec<String>,
    /// Whether the title leaves no doubt that the column holds addresses.
    is_plain: bool,
}

#[derive(Debug)]
pub struct Header {
    pub columns: Vec<Column>,
    /// An old column and the new one that goes with it.
    pub pairs: Vec<(usize, usize)>,
}

impl Column {
    fn read(title: &Cell) -> Self {
        let words = words::of_title(&title.text);
        let rest = || words.iter().filter(|word| words::side(word).is_none());
        Self {
            side: words::side_of_title(&words),
            is_mask: words.iter().any(|word| words::is_mask(word)),
            is_titled: !title.is_empty(),
            topic: rest().filter(|word| !words::is_filler(word)).cloned().collect(),
            is_plain: rest().next().is_none() || rest().any(|word| words::is_address_noun(word)),
        }
    }
}

impl Header {
    pub fn read(titles: &[Cell]) -> Self {
        let mut header = Self { columns: titles.iter().map(Column::read).collect(), pairs: vec![] };
        if header.columns.iter().all(|column| column.side.is_none()) {
            return header;
        }
        let (old, new) = (Some(Side::Old), Some(Side::New));
        // "Old IP" and "New IP"; then "IP" and "New IP"; then "From" and "New IP (VLAN 20)".
        header.join(old, new, |a, b| a.topic == b.topic);
        let same = |a: &Column, b: &Column| a.topic == b.topic && a.is_plain && b.is_plain;
        header.join(None, new, same);
        header.join(old, None, same);
        let plain = |side| header.free(side).filter(|(_, column)| column.is_plain).count();
        if plain(old) == 1 && plain(new) == 1 {
            header.join(old, new, |a, b| a.is_plain && b.is_plain);
        }
        header
    }

    pub fn has_pairs(&self) -> bool {
        !self.pairs.is_empty()
    }

    pub fn is_paired(&self, column: usize) -> bool {
        self.pairs.iter().any(|(old, new)| column == *old || column == *new)
    }

    /// A plain "Netmask" is for this side if the other side has a column of its own.
    pub fn gives_length(&self, column: &Column, side: Side) -> bool {
        let sides = || self.columns.iter().filter(|it| it.is_mask).filter_map(|it| it.side);
        let is_implied = || sides().next().is_some() && sides().all(|other| other != side);
        column.is_mask && column.side.map_or_else(is_implied, |own| own == side)
    }

    /// The titled columns of one side that have no partner.
    pub fn free(&self, side: Option<Side>) -> impl Iterator<Item = (usize, &Column)> {
        let columns = self.columns.iter().enumerate();
        columns.filter(move |(index, c)| c.side == side && c.is_titled && !self.is_paired(*index))
    }

    fn join(
        &mut self,
        old: Option<Side>,
        new: Option<Side>,
        fit: impl Fn(&Column, &Column) -> bool,
    ) {
        let mut news: Vec<_> = self.free(new).collect();
        let partner = |(index, old)| {
            let position = news.iter().position(|(_, new)| fit(old, new))?;
            Some((index, news.remove(position).0))
        };
        let found: Vec<_> = self.free(old).filter_map(partner).collect();
        self.pairs.extend(found);
    }
}
