//! One update of `top` as plain text.

use std::time::SystemTime;

use super::{column::columns, state::State, table::rows};
use crate::{human, table::Table};

pub fn text(state: &State) -> String {
    let now = &state.latest.now;
    let columns = columns(now);
    let mut table = Table::new(format!("<{}", ">".repeat(columns.len() - 1)));
    table.row(&Vec::from_iter(
        columns.iter().map(|column| column.heading()),
    ));
    for row in rows(state) {
        let values = columns.iter().zip(row.values).skip(1);
        let cells =
            values.map(|(column, value)| value.map_or("-".into(), |value| column.show(value)));
        table.row(&Vec::from_iter([row.name].into_iter().chain(cells)));
    }
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    let window = human::window(
        now.monotonic_ns
            .saturating_sub(state.latest.before.monotonic_ns),
    );
    format!("{time}, over {window}:\n{table}")
}
