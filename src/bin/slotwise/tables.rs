//! The command's one layout of tables: no borders, and two spaces between columns.

use comfy_table::{CellAlignment, Table, presets};

use crate::text::printable;

/// Rows that each have a name, to the left, and then figures, to the right.
pub(crate) fn figures(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = table_of(rows);
    table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    table.lines().map(|line| format!("{}\n", line.trim_end())).collect()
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
    let or_dash = |cell: &str| if cell.is_empty() { "-".to_owned() } else { cell.to_owned() };
    // The text stays out of the table, where one long command would pad every other.
    let words = rows.iter().map(|row| columns.iter().map(|&it| or_dash(&row[it])).collect());
    let table = table_of(words);
    let lines = table.lines().zip(&rows);
    lines.map(|(line, row)| format!("{line}{}\n", printable(&row[N - 1]))).collect()
}

fn table_of(rows: impl IntoIterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table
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
