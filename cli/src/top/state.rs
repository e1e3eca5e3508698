//! What `top` has read, and how the user has chosen to see it.

use std::collections::HashSet;

use ratatui::widgets::TableState;
use vpapi_snapshot::{Answer, Snapshot, Vm};

use super::column::Column;

/// Two snapshots, from which rates are computed.
#[derive(Clone)]
pub struct SnapshotPair {
    pub before: Snapshot,
    pub now: Snapshot,
}

impl SnapshotPair {
    fn advance(&mut self, next: Snapshot) {
        self.before = std::mem::replace(&mut self.now, next);
    }

    /// The VM with this id, as it was and as it is.
    pub fn vm(&self, id: u64) -> Option<(&Vm, &Vm)> {
        let [before, now] =
            [&self.before, &self.now].map(|snapshot| snapshot.vms.iter().find(|vm| vm.id == id));
        // An agent that was restarted reuses the ids.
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
    if length_ns == 0 {
        return None;
    }
    let (before, now) = ends?;
    Some(total(now)?.checked_sub(total(before)?)? as f64 * 1e9 / length_ns as f64)
}

fn measured_ns(snapshot: &Snapshot) -> Option<u64> {
    Some(snapshot.energy.value()?.measured_ns)
}

pub struct State {
    /// The latest two snapshots.
    pub latest: SnapshotPair,
    /// The latest two that differ in energy, which moves in slower steps.
    pub energy: SnapshotPair,
    /// Why the snapshots have stopped coming.
    pub error: Option<String>,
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
        let sort = first.agent.tracing.map_or(Column::Run, |_| Column::Victim);
        let latest = SnapshotPair {
            before: first.clone(),
            now: first,
        };
        Self {
            energy: latest.clone(),
            latest,
            error: None,
            sort,
            reversed: false,
            expanded: HashSet::new(),
            selected: None,
            scroll: TableState::default(),
            quit: false,
        }
    }

    pub fn update(
        &mut self,
        Answer {
            mut earlier,
            now: next,
        }: Answer,
    ) {
        if measured_ns(&next) != measured_ns(&self.energy.now) {
            self.energy.advance(next.clone());
        }
        self.latest.advance(next);
        if let Some(start) = earlier.pop() {
            self.latest.before = start;
            if measured_ns(&self.latest.before) != measured_ns(&self.latest.now) {
                self.energy = self.latest.clone();
            }
        }
        self.error = None;
    }
}
