//! The command's one layout of tables: no borders, and two spaces between columns.

use std::iter::repeat_n;

use unicode_width::UnicodeWidthStr;

use crate::text::printable;

/// Rows that each have a name, to the left, and then figures, to the right.
pub(crate) fn figures(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows = rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect());
    padded(rows.collect(), |column| column > 0)
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}

/// Rows of words that each end in free text, such as a command. A column with no entries is left
/// out.
pub(crate) fn listing<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let is_used = |&column: &usize| rows[1..].iter().any(|row| !row[column].is_empty());
    let columns: Vec<_> = (0..N - 1).filter(is_used).collect();
    let or_dash = |cell: &str| printable(if cell.is_empty() { "-" } else { cell });
    // The text stays out of the table, where one long command would pad every other.
    let words = rows.iter().map(|row| columns.iter().map(|&it| or_dash(&row[it])).collect());
    let lines = padded(words.collect(), |_| false).zip(&rows);
    lines.map(|(line, row)| line + &printable(&row[N - 1]) + "\n").collect()
}

fn padded(rows: Vec<Vec<String>>, is_right: fn(usize) -> bool) -> impl Iterator<Item = String> {
    let widest =
        |column| rows.iter().filter_map(|row| Some(row.get::<usize>(column)?.width())).max();
    let widths: Vec<_> = (0..).map_while(widest).collect();
    rows.into_iter().map(move |row| {
        let mut line = String::with_capacity(widths.iter().map(|width| width + 2).sum());
        for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
            let spare = width - cell.width();
            let before = if is_right(column) { spare } else { 0 };
            line.extend(
                repeat_n(' ', before).chain(cell.chars()).chain(repeat_n(' ', spare - before + 2)),
            );
        }
        line
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_what_a_terminal_shows() {
        let rows = [["", "GPUs"], ["東京", "8"], ["a\n", "1,024"]];
        let text = figures(rows.map(|row| row.map(String::from).to_vec()));
        assert_eq!(text, "       GPUs\n東京      8\na\\n   1,024\n");
    }

    #[test]
    fn a_listing_drops_empty_columns_and_never_wraps_its_text() {
        let long = "x".repeat(70_000);
        let rows = [["1", "", "", "true"], ["20", "", "0,1", &long]];
        let rows = rows.into_iter().map(|row| row.map(String::from));
        let text = listing(["job", "peak", "gpus", "command"], rows);
        assert_eq!(text, format!("job  gpus  command\n1    -     true\n20   0,1   {long}\n"));
    }
}
