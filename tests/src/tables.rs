//! How the demo and the benchmarks print figures.

use comfy_table::{CellAlignment, Table, presets::NOTHING};

/// An empty table. Columns after the first `words` hold figures, and are aligned to the right.
pub fn table(header: &[&str], words: usize) -> Table {
    let mut table = Table::new();
    table.load_preset(NOTHING).set_header(header);
    table
        .column_iter_mut()
        .skip(words)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

/// `1234567` as `1,234,567`.
pub fn thousands(value: i64) -> String {
    let digits = value.unsigned_abs().to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    format!("{}{}", if value < 0 { "-" } else { "" }, groups.join(","))
}
