//! Aligned columns for a terminal, in which other people's text stays text.

use std::fmt;

use unicode_width::UnicodeWidthStr;
use vpapi_snapshot::printable;

pub struct Table {
    /// `<` or `>` for each column.
    alignments: &'static str,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(alignments: &'static str) -> Self {
        Self {
            alignments,
            rows: Vec::new(),
        }
    }

    pub fn row(&mut self, cells: &[&str]) {
        self.rows.push(
            cells
                .iter()
                .map(|cell| printable(cell).into_owned())
                .collect(),
        );
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.rows
                .iter()
                .filter_map(|row| Some(row.get(column)?.width()))
                .max()
        };
        let widths: Vec<_> = (0..self.alignments.len()).filter_map(width).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, width), alignment) in row.iter().zip(&widths).zip(self.alignments.chars()) {
                let padding = " ".repeat(width - cell.width());
                line.extend(if alignment == '>' {
                    ["  ", &padding, cell]
                } else {
                    ["  ", cell, &padding]
                });
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// A value of the figure `name`: a duration if that ends in `_ns`, and otherwise a whole number.
pub fn figure(name: &str, value: f64) -> String {
    if name.ends_with("_ns") {
        return duration(value);
    }
    let mut digits = format!("{:.0}", value.abs());
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    if value <= -0.5 {
        format!("-{digits}")
    } else {
        digits
    }
}

pub fn duration(ns: f64) -> String {
    match ns.abs() {
        ..0.5 => "0 s".to_owned(),
        ..1e3 => format!("{ns:.0} ns"),
        ..1e6 => format!("{:.1} us", ns / 1e3),
        ..1e9 => format!("{:.1} ms", ns / 1e6),
        _ => format!("{:.3} s", ns / 1e9),
    }
}

#[test]
fn figures_are_grouped_or_given_a_unit() {
    let shown = [999.0, 1000.0, -1_234_567.0].map(|value| figure("faults", value));
    assert_eq!(shown, ["999", "1,000", "-1,234,567"]);
    assert_eq!(figure("wall_ns", 1_500_000.0), "1.5 ms");
}
