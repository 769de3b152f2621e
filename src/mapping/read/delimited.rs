//! CSV, TSV and Markdown tables, cut into rows of cells.

use super::cell::Cell;
use super::draft::Draft;
use super::table::{Table, WIDEST};
use super::words;

pub fn read(draft: &mut Draft, delimiter: u8) {
    let text = draft.source.text();
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let (mut table, mut record, mut start) = (Table::default(), csv::StringRecord::new(), 0);
    // Valid text of any width gives the reader nothing to fail on.
    while reader.read_record(&mut record).unwrap_or(false) {
        let end = usize::try_from(reader.position().byte()).unwrap_or(text.len());
        let raw = text.get(start..end).unwrap_or_default();
        let mut cells = locate(&record, raw, start);
        if let Some((_, cell)) = record.iter().zip(&cells).find(|(f, _)| holds_rows(f, delimiter)) {
            let what = "this quoted cell runs on over other rows";
            draft.problems.add(&cell.span, what, "close the quote where the cell ends");
        } else if record.iter().skip(WIDEST).any(words::mentions_address) {
            let what = format!("this row has addresses beyond column {WIDEST}");
            draft.problems.add(&(start..end), what, "write one pair a row");
        } else if record
            .get(0)
            .is_some_and(|first| words::is_comment(first) || words::is_semicolon_comment(first))
        {
            table.comment(&cells);
        } else {
            drop_comment(&record, &mut cells);
            table.row(draft, cells);
        }
        start = end;
    }
    table.finish(draft);
}

/// The cells of a record, each with its place in the source.
fn locate(record: &csv::StringRecord, raw: &str, offset: usize) -> Vec<Cell> {
    let mut from = 0;
    let place = |field: &str| {
        // A doubled quote in the source is a single one in the field.
        let head = field.split('"').next().unwrap_or(field);
        let start = from + raw.get(from..).and_then(|rest| rest.find(head)).unwrap_or(0);
        from = raw.ceil_char_boundary(start + head.len() + 1);
        Cell::loose(field, offset + start..offset + start + head.len())
    };
    record.iter().take(WIDEST).map(place).collect()
}

/// Whether a quote that was never closed has swallowed the rows below it.
fn holds_rows(field: &str, delimiter: u8) -> bool {
    let cells = field.lines().skip(1).filter(|line| line.contains(char::from(delimiter)));
    let mut cells = cells.flat_map(|line| line.split(char::from(delimiter)));
    cells.any(|text| Cell::loose(text, 0..0).is_address())
}

/// Drops a remark that was typed after the last address, as in `a,b  # rack 2, left`.
fn drop_comment(record: &csv::StringRecord, cells: &mut [Cell]) {
    for (field, cell) in record.iter().zip(cells) {
        let bare = Cell::loose(words::without_comment(field), cell.span.clone());
        if bare.is_address() || bare.is_keep() {
            *cell = bare;
        }
    }
}
