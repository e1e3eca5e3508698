//! Comparisons for a terminal, and for a spreadsheet.

use anyhow::Result;
use vpapi_snapshot::printable;

use super::comparison::{Comparison, Scope};
use super::words;
use crate::hotspot_rows;
use crate::record::names;
use crate::statistics::Change;
use crate::table::{Table, escape_formula};

/// So many functions are listed.
const FUNCTIONS: usize = 5;

pub fn terminal(comparison: &Comparison) -> String {
    let Comparison {
        baseline,
        other,
        runs: [a, b],
        ..
    } = comparison;
    let mut text = format!(
        "{} against {} ({b} and {a} runs)\n",
        printable(other),
        printable(baseline)
    );
    for warning in &comparison.warnings {
        text += &format!("warning: {}\n", printable(warning));
    }
    text += &format!("\nWhole run: {}\n", words::headline(&comparison.whole));
    text += &comparison.advice.text(words::EXTRA);
    if words::has_causes(&comparison.whole) {
        text += &where_the_time_went(comparison);
    }
    for (region, scope) in comparison.scopes() {
        if let Some(name) = region {
            text += &format!("\nRegion {}: {}\n", printable(name), words::headline(scope));
            if words::has_causes(scope) {
                text += &causes(scope);
            }
        }
    }
    text
}

fn where_the_time_went(comparison: &Comparison) -> String {
    let mut tables = Vec::new();
    // Beside a ledger, the causes add only what counts or the host can tell.
    if comparison.ledgers.is_none() || words::has_counted_causes(&comparison.whole) {
        let needs = words::advice(&comparison.whole).map(|advice| advice + "\n");
        tables.push(causes(&comparison.whole) + &needs.unwrap_or_default());
    }
    if let Some([baseline, other]) = &comparison.ledgers {
        tables.push(Table::of("<>>", &other.rows_against(baseline)).to_string());
    }
    if let Some(profiles) = &comparison.profiles {
        tables.push(
            Table::of(
                "<>><",
                &hotspot_rows::changed_functions(profiles, FUNCTIONS),
            )
            .to_string(),
        );
    }
    format!("\n{}", tables.join("\n"))
}

fn causes(scope: &Scope) -> String {
    let rows = words::shown_causes(scope).map(|(part, is_part)| {
        let mut cells = words::cause_cells(part, scope);
        cells[0].insert_str(0, if is_part { "  " } else { "" });
        cells
    });
    table("<>>>", words::CAUSE_HEADS, rows)
}

/// Every other figure of the whole run.
pub fn figures(comparison: &Comparison) -> String {
    let rows = words::figure_rows(&comparison.whole);
    format!("\n{}", table("<>>>><", words::FIGURE_HEADS, rows))
}

fn table<const N: usize>(
    alignments: &'static str,
    heads: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new(alignments);
    table.row(&heads);
    for cells in rows {
        table.row(&cells);
    }
    table.to_string()
}

/// One row for each figure and cause. What is unknown is empty.
pub fn csv(comparisons: &[Comparison]) -> Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record([
        "version",
        "baseline",
        "other",
        "region",
        "kind",
        "name",
        "baseline_mean",
        "other_mean",
        "difference",
        "margin",
    ])?;
    for comparison in comparisons {
        for (region, scope) in comparison.scopes() {
            let causes = scope
                .causes
                .iter()
                .map(|part| ("cause", part.cause.label(), part.ns));
            let parts = scope.causes.iter().flat_map(|cause| &cause.parts);
            let parts = parts.map(|part| ("part", part.cause.label(), part.ns));
            let figures = scope
                .figures
                .iter()
                .map(|(name, figure)| ("figure", name.as_str(), Some(figure.change)));
            for (kind, name, change) in [("figure", names::WALL, Some(scope.wall_ns))]
                .into_iter()
                .chain(causes)
                .chain(parts)
                .chain(figures)
            {
                let labels = [
                    "1",
                    &comparison.baseline,
                    &comparison.other,
                    region.unwrap_or_default(),
                    kind,
                    name,
                ];
                let numbers = |change: Change| {
                    [
                        Some(change.baseline),
                        Some(change.other),
                        Some(change.difference),
                        change.margin,
                    ]
                };
                let numbers = change.map(numbers).unwrap_or_default();
                let numbers = numbers
                    .map(|number| number.map_or(String::new(), |number| format!("{number:.1}")));
                csv.write_record(labels.map(escape_formula).into_iter().chain(numbers))?;
            }
        }
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}
