//! Draws `top`. Every text that comes from the agent goes through `printable`.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Length, Min},
        Layout, Rect,
    },
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Borders, Paragraph, Row, Table},
};
use unicode_width::UnicodeWidthStr;
use vpapi_snapshot::printable;

use super::{
    column::{Column, columns},
    details,
    state::State,
    table,
};

const KEYS: &str = "↑↓ select   Enter vCPUs   ←→ sort   r reverse   q quit   - not visible";
/// Steal beyond this percentage of one CPU is marked.
const MUCH_STEAL: f64 = 10.0;

pub fn draw(frame: &mut Frame, state: &mut State) {
    let rows = table::rows(state);
    let cursor = state.cursor(&rows);
    let vms = &state.latest.now.vms;
    let selected = rows
        .get(cursor)
        .and_then(|row| vms.iter().find(|vm| vm.id == row.vm));
    let lines = selected
        .map(|vm| details::vm(state, vm))
        .unwrap_or_default();
    let height = cells(lines.len() + 1).min(frame.area().height / 2);
    let [top, middle, bottom, help] =
        Layout::vertical([Length(2), Min(2), Length(height), Length(1)]).areas(frame.area());

    let safe = |text: &str| Line::from(printable(text).into_owned());
    let error = state.error.as_deref().unwrap_or_default();
    frame.render_widget(
        Paragraph::new(vec![safe(&details::host(state)).bold(), safe(error).red()]),
        top,
    );
    frame.render_widget(Line::from(KEYS).dim(), help);
    let Some(vm) = selected else {
        return frame.render_widget("No VM is running.", middle);
    };
    let block = Block::new()
        .borders(Borders::TOP)
        .title(safe(&format!("{} ", vm.identity.name)).bold());
    frame.render_widget(
        Paragraph::new(lines.iter().map(|line| safe(line)).collect::<Vec<_>>()).block(block),
        bottom,
    );
    state.scroll.select(Some(cursor));
    draw_table(frame, middle, state, &rows);
}

fn draw_table(frame: &mut Frame, area: Rect, state: &mut State, rows: &[table::Row]) {
    let columns = columns(&state.latest.now);
    let longest = rows.iter().map(|row| row.name.width()).max().unwrap_or(0);
    let width = |at: usize| match &columns[at] {
        Column::Name => cells(longest).min(area.width / 4).max(8),
        column => cells(column.heading().width() + 1).max(6),
    };
    // On a narrow screen, the columns scroll with the one that sorts.
    let sorted = columns
        .iter()
        .position(|column| *column == state.sort)
        .unwrap_or(0);
    let fits = |shown: &[usize]| {
        shown
            .iter()
            .map(|&at| usize::from(width(at)) + 1)
            .sum::<usize>()
            <= usize::from(area.width) + 1
    };
    let mut shown: Vec<_> = (0..columns.len()).collect();
    while shown.len() > 2 && !fits(&shown) {
        shown.remove(if shown.last() == Some(&sorted) {
            1
        } else {
            shown.len() - 1
        });
    }

    let align = |at: usize, text: String| {
        if at == 0 {
            Line::from(text)
        } else {
            Line::from(text).right_aligned()
        }
    };
    let arrow = if state.reversed == (sorted == 0) {
        "▼"
    } else {
        "▲"
    };
    let heading = shown.iter().map(|&at| {
        align(
            at,
            format!(
                "{}{}",
                if at == sorted { arrow } else { "" },
                columns[at].heading()
            ),
        )
    });
    let cell = |row: &table::Row, at: usize| match (&columns[at], row.values[at]) {
        (Column::Name, _) => align(at, row.name.clone()),
        (column @ (Column::Steal | Column::Victim), Some(value @ MUCH_STEAL..)) => {
            align(at, column.show(value)).red()
        }
        (column, Some(value)) => align(at, column.show(value)),
        (_, None) => align(at, "-".into()).dim(),
    };
    let rows = rows
        .iter()
        .map(|row| Row::new(shown.iter().map(|&at| cell(row, at))));
    let table = Table::new(rows, shown.iter().map(|&at| Length(width(at))))
        .header(Row::new(heading).bold())
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut state.scroll);
}

fn cells(count: usize) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}

#[cfg(test)]
mod tests {
    use ratatui::{Terminal, backend::TestBackend, crossterm::event::KeyCode};
    use serde_json::json;
    use vpapi_snapshot::{Agent, Snapshot};

    use super::*;

    /// After `seconds`, of which each VM has spent these percentages running and waiting.
    fn snapshot(seconds: u64) -> Snapshot {
        let hidden = json!({"not_visible": "no\x1b[2J meter"});
        let vm = |id: u64, name: &str, run: u64, steal: u64| {
            let time = json!({"run_ns": seconds * run * 10_000_000, "steal_ns": seconds * steal * 10_000_000});
            json!({"id": id, "pid": id, "name": name, "vmm": "qemu", "frozen": false, "vcpu_count": 1,
                "vcpus": [{"index": 0, "thread": id, "time": time, "events": []}],
                "time": time, "host_overhead_ns": 0, "exits": hidden, "throttled_ns": 0,
                "events": [], "disks": [], "nics": [], "energy_uj": hidden})
        };
        let vms = [vm(1, "hurt", 20, 45), vm(2, "a\"\n\x1b[31m", 75, 5)];
        let all = json!({"version": 1, "monotonic_ns": seconds * 1_000_000_000, "host": "h",
            "agent": Agent::default(), "energy": hidden, "vms": vms});
        serde_json::from_value(all).unwrap()
    }

    fn screen(keys: &[KeyCode], width: u16, height: u16) -> Vec<String> {
        let mut state = State::new(snapshot(10));
        state.update(vpapi_snapshot::Answer {
            earlier: Vec::new(),
            now: snapshot(12),
        });
        for &key in keys {
            state.press(key.into());
        }
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let frame = terminal.draw(|frame| draw(frame, &mut state)).unwrap();
        let lines = frame.buffer.content.chunks(width.into());
        let words = |line: String| line.split_whitespace().collect::<Vec<_>>().join(" ");
        lines
            .map(|line| words(line.iter().map(|cell| cell.symbol()).collect()))
            .collect()
    }

    #[test]
    fn rates_are_sorted_and_names_stay_text() {
        let lines = screen(&[], 120, 20);
        assert_eq!(lines[3], r#"a"\n\u{1b}[31m 1 75.0 5.0 0.0 0.0 - - - - - -"#);
        assert!(lines[4].starts_with("hurt 1 20.0 45.0"), "{lines:#?}");
        assert!(!lines.concat().contains(char::is_control));
    }

    #[test]
    fn keys_sort_by_steal_and_open_the_vcpus() {
        let lines = screen(&[KeyCode::Right, KeyCode::Enter], 120, 20);
        assert!(
            lines[2].contains("▼STEAL%") && lines[3].starts_with("hurt"),
            "{lines:#?}"
        );
        assert!(lines[4].starts_with("vCPU 0 - 20.0 45.0"), "{lines:#?}");
    }

    #[test]
    fn a_small_screen_keeps_the_column_that_sorts() {
        assert!(screen(&[KeyCode::Left; 3], 40, 10)[2].ends_with("▼TX/s"));
        assert_eq!(screen(&[], 1, 1).len(), 1);
    }
}
