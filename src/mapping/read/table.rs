//! Rows of cells as pairs: finds the header among titles and notes, and never guesses a direction.

use std::ops::Range;

use super::cell::{self, Cell};
use super::draft::Draft;
use super::header::Header;
use super::lines;
use super::words::{self, Side};
use crate::mapping::Value;

/// The most columns that are read.
pub const WIDEST: usize = 100;

const NAME_THE_COLUMNS: &str = "put a header above the rows that calls the columns `old` and `new`";

#[derive(Debug, Default)]
pub struct Table {
    /// The last header that tells old from new.
    header: Option<Header>,
    /// Without one, the last row that could be a header all the same.
    unclear_header: Option<Vec<Cell>>,
    /// Rows with addresses but no pair. They are part of a title only if a header follows.
    preamble: Vec<Vec<Cell>>,
    /// Without a header: the old column of the first pair, and whether its row starts empty.
    first_pair: Option<(usize, bool)>,
    has_rows: bool,
}

impl Table {
    /// A header may be written as a comment, or start with a column called `#`.
    pub fn comment(&mut self, cells: &[Cell]) {
        if !self.has_rows && self.header.is_none() && !cells.iter().any(Cell::is_address) {
            self.header = Some(Header::read(cells)).filter(Header::has_pairs);
        }
    }

    pub fn row(&mut self, draft: &mut Draft, cells: Vec<Cell>) {
        // Empty rows, and the rules of tables drawn in text.
        if cells.iter().all(|cell| !cell.text.contains(char::is_alphanumeric)) {
            return;
        }
        if !cells.iter().any(Cell::is_address) {
            let header = Header::read(&cells);
            if header.has_pairs() {
                if self.has_rows && self.header.is_none() {
                    let what = "this header has rows of addresses above it";
                    draft.problems.add(&span(&cells), what, "move them below it, or remove them");
                }
                self.header = Some(header);
                self.preamble.drain(..).flatten().for_each(|cell| draft.skip(&cell));
                return;
            }
        }
        match &self.header {
            Some(header) => {
                self.has_rows = true;
                titled_row(draft, header, cells);
            }
            None => self.untitled_row(draft, cells),
        }
    }

    pub fn finish(self, draft: &mut Draft) {
        if let Some(row) = self.preamble.first() {
            not_a_pair(draft, &span(row));
        }
    }

    fn untitled_row(&mut self, draft: &mut Draft, cells: Vec<Cell>) {
        let values = cells.iter().enumerate().filter(|(_, c)| c.is_address() || c.is_keep());
        let values: Vec<_> = values.collect();
        let is_titled = |column| {
            let title = self.unclear_header.as_ref().and_then(|titles| titles.get(column));
            title.is_some_and(|title: &Cell| !title.is_empty())
        };
        match values[..] {
            [(left, old), (right, new)] => {
                // A row labelled "old" or "new" belongs to a table that has its pairs in columns.
                let turns =
                    |cell: &Cell| cell.text.contains(['<', '←']) || words::is_side(&cell.text);
                let is_indented = cells.first().is_some_and(Cell::is_empty);
                let (column, was_indented) = *self.first_pair.get_or_insert((left, is_indented));
                if is_titled(left) && is_titled(right) {
                    let titles = self.unclear_header.take().unwrap_or_default();
                    ambiguous(draft, &span(&titles));
                } else if cells.iter().take(right).any(turns) {
                    ambiguous(draft, &span(&cells));
                } else if column != left && is_indented != was_indented {
                    let what = "it is ambiguous whether a row that starts with an empty cell is a pair or a remark";
                    draft.problems.add(
                        &span(&cells),
                        what,
                        "put all pairs in the same columns, and start a remark with `#`",
                    );
                } else if new.is_address()
                    && cells.iter().take(left).any(|cell| words::names_a_list(&cell.text))
                {
                    lines::list_or_pair(draft, &span(&cells));
                } else {
                    draft.pair(old, new);
                    for (column, cell) in cells.iter().enumerate() {
                        let title =
                            self.unclear_header.as_ref().and_then(|titles| titles.get(column));
                        match column {
                            _ if column == left || column == right => {}
                            _ if column > right || title.is_some() => draft.skip_remark(cell),
                            _ => draft.skip(cell),
                        }
                    }
                }
                self.has_rows = true;
            }
            [_, _, _, ..] => ambiguous(draft, &span(&cells)),
            _ if self.has_rows && is_note(&cells, &cells.iter().collect::<Vec<_>>()) => {}
            _ if self.has_rows => not_a_pair(draft, &span(&cells)),
            _ if cells.iter().any(|cell| words::mentions_address(&cell.text)) => {
                self.preamble.push(cells);
            }
            _ if cells.iter().filter(|cell| !cell.is_empty()).count() > 1 => {
                self.unclear_header = Some(cells);
            }
            _ => {}
        }
    }
}

fn titled_row(draft: &mut Draft, header: &Header, mut cells: Vec<Cell>) {
    let whole = span(&cells);
    let lengths = [Side::Old, Side::New].map(|side| take_length(header, side, &mut cells));
    let absent = Cell::new("", whole.clone());
    let at = |column: usize| cells.get(column).unwrap_or(&absent);
    let columns = || header.pairs.iter().map(|(old, new)| (at(*old), at(*new)));
    let pairs: Vec<_> =
        columns().filter(|(old, new)| old.is_address() || new.is_address()).collect();

    for (index, cell) in cells.iter().enumerate().filter(|(index, _)| !header.is_paired(*index)) {
        let column = header.columns.get(index);
        let is_mask = column.is_some_and(|column| column.is_mask);
        let has_side = column.is_some_and(|column| column.side.is_some());
        if is_mask && cell.length().is_some() && !pairs.is_empty() {
            draft.stray_mask(cell);
        } else if has_side && cell.is_address() {
            let what = "it is ambiguous which column this address pairs with";
            let fix =
                "give its column a partner, as in `old gateway` and `new gateway`, or remove it";
            draft.problems.add(&cell.span, what, fix);
        } else if !pairs.is_empty() {
            draft.skip(cell);
        }
    }
    let masks = header.columns.iter().zip(&cells).filter(|(column, _)| column.is_mask);
    for (_, cell) in masks.filter(|(it, cell)| {
        !pairs.is_empty() && is_mistyped_mask(header.gives_length(it, Side::New), cell)
    }) {
        draft.problems.add(
            &cell.span,
            "this is not a netmask",
            "write it as 23 or as 255.255.254.0",
        );
    }
    match (&pairs[..], lengths) {
        ([], _) => {
            let fields: Vec<_> = columns().flat_map(<[_; 2]>::from).collect();
            if !is_note(&cells, &fields) {
                not_a_pair(draft, &whole);
            }
        }
        ([(old, new)], [from, to]) => {
            let (old, new) = (with_length(draft, old, from), with_length(draft, new, to));
            draft.pair(&old, &new);
        }
        (_, [from, to]) if to.is_some() && from != to => {
            let what = "it is ambiguous which address of this row the new mask is for";
            draft.problems.add(&whole, what, "write it with the address, as in 192.168.10.1/23");
        }
        _ => pairs.iter().for_each(|(old, new)| draft.pair(old, new)),
    }
}

/// Takes the prefix length out of the columns such as "New netmask" that agree on it.
fn take_length(header: &Header, side: Side, cells: &mut [Cell]) -> Option<u8> {
    let mut taken = None;
    for (column, cell) in header.columns.iter().zip(cells) {
        if let Some(length) = cell.length().filter(|_| header.gives_length(column, side))
            && *taken.get_or_insert(length) == length
        {
            cell.text.clear();
        }
    }
    taken
}

/// In a column that gives the new length, only a blank or a dash means that it stays.
fn is_mistyped_mask(is_new: bool, cell: &Cell) -> bool {
    let is_numeric = cell.text.starts_with(|c: char| c == '/' || c.is_ascii_digit());
    let is_blank = cell.is_keep() || cell.text.chars().all(|c| "-–—".contains(c));
    (is_numeric || is_new && !is_blank)
        && cell.length().is_none()
        && (!cell.is_address() || cell.text.starts_with("255."))
}

fn with_length(draft: &mut Draft, cell: &Cell, length: Option<u8>) -> Cell {
    let Some(length) = length else { return cell.clone() };
    match cell::value(&cell.text) {
        Ok(Value::Address(_)) => {
            return Cell::new(&format!("{}/{length}", cell.text), cell.span.clone());
        }
        Ok(Value::Subnet(net)) if net.prefix_len() == length => {}
        Ok(Value::Subnet(net)) => {
            let what = format!("{net} contradicts the mask /{length} in its row");
            draft.problems.add(&cell.span, what, "remove one of them");
        }
        _ => draft.note_unused(cell, format!("/{length}")),
    }
    cell.clone()
}

/// Whether a row without a pair is a heading or a footer, and not a pair gone wrong. `fields` are
/// its cells in which a pair would be.
fn is_note(cells: &[Cell], fields: &[&Cell]) -> bool {
    let first = cells.iter().find(|cell| !cell.is_empty());
    let is_footer = first.is_some_and(|cell| words::opens_footer(&cell.text));
    let is_heading = fields.iter().filter(|cell| !cell.is_empty()).count() < 2;
    (is_footer || is_heading) && !cells.iter().any(|cell| words::mentions_address(&cell.text))
}

fn span(cells: &[Cell]) -> Range<usize> {
    let mut filled = cells.iter().filter(|cell| !cell.is_empty()).map(|cell| cell.span.clone());
    let first = filled.next().unwrap_or_default();
    first.start..filled.next_back().unwrap_or(first).end
}

fn ambiguous(draft: &mut Draft, span: &Range<usize>) {
    draft.problems.add(span, "it is ambiguous which column is old and which new", NAME_THE_COLUMNS);
}

fn not_a_pair(draft: &mut Draft, span: &Range<usize>) {
    let fix = "give it an old and a new address, each alone in its cell, or start it with `#`";
    draft.problems.add(span, "this row is not a pair", fix);
}
