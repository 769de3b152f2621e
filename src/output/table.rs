//! Left-aligned columns.

use std::fmt;

use super::BOLD;

pub(crate) fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = std::iter::once(head.map(String::from)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    for (number, row) in rows.iter().enumerate() {
        let line: String =
            row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        let style = if number == 0 { BOLD } else { anstyle::Style::new() };
        writeln!(f, "{style}{}{style:#}", line.trim_end())?;
    }
    Ok(())
}
