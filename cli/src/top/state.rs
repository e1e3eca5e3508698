//! What `top` knows, and what the keys do to it.

use std::collections::HashSet;

use ratatui::{
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
    widgets::TableState,
};
use vpapi_snapshot::{Snapshot, Vm};

use super::table::{self, Column, Row};

/// Two snapshots, and so rates.
#[derive(Clone)]
pub struct Span {
    pub before: Snapshot,
    pub now: Snapshot,
}

impl Span {
    fn advance(&mut self, next: Snapshot) {
        self.before = std::mem::replace(&mut self.now, next);
    }

    /// The VM with this id, as it was and as it is.
    pub fn vm(&self, id: u64) -> Option<(&Vm, &Vm)> {
        let [before, now] =
            [&self.before, &self.now].map(|snapshot| snapshot.vms.iter().find(|vm| vm.id == id));
        // Another agent gives out the same ids.
        before
            .zip(now)
            .filter(|(before, now)| before.pid == now.pid)
    }

    /// How fast `total` grew, per second.
    pub fn rate<T>(
        &self,
        ends: Option<(&T, &T)>,
        total: impl Fn(&T) -> Option<u64>,
    ) -> Option<f64> {
        per_second(
            ends,
            total,
            self.now
                .monotonic_ns
                .checked_sub(self.before.monotonic_ns)?,
        )
    }

    /// The watts behind a total of microjoules.
    pub fn watts<T>(
        &self,
        ends: Option<(&T, &T)>,
        total: impl Fn(&T) -> Option<u64>,
    ) -> Option<f64> {
        let length = measured_ns(&self.now)?.checked_sub(measured_ns(&self.before)?)?;
        Some(per_second(ends, total, length)? / 1e6)
    }
}

fn per_second<T>(
    ends: Option<(&T, &T)>,
    total: impl Fn(&T) -> Option<u64>,
    length_ns: u64,
) -> Option<f64> {
    let (before, now) = ends.filter(|_| length_ns > 0)?;
    Some(total(now)?.checked_sub(total(before)?)? as f64 * 1e9 / length_ns as f64)
}

fn measured_ns(snapshot: &Snapshot) -> Option<u64> {
    Some(snapshot.energy.value()?.measured_ns)
}

pub struct State {
    /// The latest two snapshots.
    pub span: Span,
    /// The latest two that differ in energy, which moves in slower steps.
    pub energy: Span,
    /// Why the snapshots have stopped coming.
    pub trouble: Option<String>,
    pub sort: Column,
    pub reversed: bool,
    /// The VMs whose vCPUs are shown.
    pub expanded: HashSet<u64>,
    /// The VM under the cursor, and its vCPU. The cursor follows it as the order changes.
    pub selected: Option<(u64, Option<u32>)>,
    pub scroll: TableState,
    pub quit: bool,
}

impl State {
    pub fn new(first: Snapshot) -> Self {
        let span = Span {
            before: first.clone(),
            now: first,
        };
        Self {
            energy: span.clone(),
            span,
            trouble: None,
            sort: Column::Run,
            reversed: false,
            expanded: HashSet::new(),
            selected: None,
            scroll: TableState::default(),
            quit: false,
        }
    }

    pub fn update(&mut self, next: Snapshot) {
        if measured_ns(&next) != measured_ns(&self.energy.now) {
            self.energy.advance(next.clone());
        }
        self.span.advance(next);
        self.trouble = None;
    }

    /// The place of the cursor among `rows`.
    pub fn cursor(&self, rows: &[Row]) -> usize {
        let at = |wanted| {
            rows.iter()
                .position(|row| Some((row.vm, row.vcpu)) == wanted)
        };
        at(self.selected)
            .or(at(self.selected.map(|(vm, _)| (vm, None))))
            .unwrap_or(0)
    }

    pub fn press(&mut self, key: KeyEvent) {
        let rows = table::rows(self);
        let cursor = self.cursor(&rows);
        let mut select = |at: usize| {
            self.selected = rows.get(at).or(rows.last()).map(|row| (row.vm, row.vcpu));
        };
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => self.quit = true,
            KeyCode::Char('q') | KeyCode::Esc => self.quit = true,
            KeyCode::Up | KeyCode::Char('k') => select(cursor.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => select(cursor + 1),
            KeyCode::PageUp => select(cursor.saturating_sub(10)),
            KeyCode::PageDown => select(cursor + 10),
            KeyCode::Home => select(0),
            KeyCode::End => select(usize::MAX),
            KeyCode::Left | KeyCode::Char('<') => self.move_sort(-1),
            KeyCode::Right | KeyCode::Char('>') => self.move_sort(1),
            KeyCode::Char('r') => self.reversed = !self.reversed,
            KeyCode::Enter | KeyCode::Char(' ') => {
                select(cursor);
                if let Some((vm, _)) = self.selected
                    && !self.expanded.remove(&vm)
                {
                    self.expanded.insert(vm);
                }
            }
            _ => {}
        }
    }

    fn move_sort(&mut self, step: isize) {
        let columns = table::columns(&self.span.now);
        let at = columns
            .iter()
            .position(|column| *column == self.sort)
            .unwrap_or(0);
        self.sort =
            columns[(at + columns.len()).saturating_add_signed(step) % columns.len()].clone();
    }
}
