//! What one vCPU counted between each entry into the guest and the next exit. No IO.

use smallvec::SmallVec;

use super::effort::Effort;

/// Runs kept for each vCPU. The newer half is always in full detail.
pub const CAPACITY: usize = 16_384;

/// One counter's part of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    pub count: u64,
    /// For how much of the run's guest time the counter is known to have been on the PMU.
    pub counted_ns: u64,
}

/// A stay in the guest, or several that were merged. Times are the host's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub start: u64,
    pub end: u64,
    /// Time in the guest: less than from start to end if the run was merged.
    pub guest_ns: u64,
    cells: SmallVec<[Cell; 2]>,
}

impl Run {
    pub fn cell(&self, slot: usize) -> Cell {
        self.cells.get(slot).copied().unwrap_or_default()
    }

    pub fn is_merged(&self) -> bool {
        self.guest_ns != self.end - self.start
    }

    /// Adds what `slot` counted in it.
    #[inline]
    pub fn credit(&mut self, slot: usize, count: u64) {
        let whole = (!self.is_merged()).then_some(self.guest_ns);
        let cell = self.cell_mut(slot);
        cell.count = cell.count.saturating_add(count);
        cell.counted_ns = whole.unwrap_or(cell.counted_ns);
    }

    #[inline]
    fn cell_mut(&mut self, slot: usize) -> &mut Cell {
        if self.cells.len() <= slot {
            self.cells.resize(slot + 1, Cell::default());
        }
        &mut self.cells[slot]
    }

    fn absorb(&mut self, next: &Self) {
        self.end = next.end;
        self.guest_ns += next.guest_ns;
        for (slot, theirs) in next.cells.iter().enumerate() {
            let ours = self.cell_mut(slot);
            ours.count += theirs.count;
            ours.counted_ns += theirs.counted_ns;
        }
    }
}

/// The runs of one vCPU, oldest first. Old ones get coarser, and none is forgotten.
#[derive(Debug)]
pub struct Timeline {
    runs: Vec<Run>,
    /// The start of the run that has not ended yet.
    open: Option<u64>,
    since: u64,
}

impl Timeline {
    /// A timeline that begins at `since`.
    pub fn new(since: u64) -> Self {
        Self {
            runs: Vec::new(),
            open: None,
            since,
        }
    }

    pub fn since(&self) -> u64 {
        self.since
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn open_since(&self) -> Option<u64> {
        self.open
    }

    /// The vCPU enters the guest. An open run ends here: its exit was not seen.
    pub fn enter(&mut self, time: u64) {
        if self.open.is_some() {
            self.exit(time);
        }
        self.open = Some(time.max(self.latest()));
    }

    /// The vCPU leaves the guest. If its entry was not seen, the run starts at the last exit.
    pub fn exit(&mut self, time: u64) {
        let start = self.open.take().unwrap_or(self.latest());
        let end = time.max(start + 1);
        self.runs.push(Run {
            start,
            end,
            guest_ns: end - start,
            cells: SmallVec::from_buf(Default::default()),
        });
    }

    /// Records were lost, so all from the latest entry to the next record is one run.
    pub fn blur(&mut self) {
        if self.open.is_none() {
            self.open = self.runs.pop().map(|run| run.start);
        }
    }

    /// The run that was entered at `entered`, once it has ended.
    #[inline]
    pub fn run_entered_at(&mut self, entered: u64) -> Option<&mut Run> {
        let index = match self.runs.last() {
            Some(last) if last.start == entered => self.runs.len() - 1,
            _ => self.first_ending_after(entered),
        };
        self.runs.get_mut(index)
    }

    /// The index of the first run that ends after `time`.
    pub fn first_ending_after(&self, time: u64) -> usize {
        self.runs.partition_point(|run| run.end <= time)
    }

    /// The exit before `time` and the entry after it, if the vCPU is known not to have run then.
    pub fn absence(&self, time: u64) -> Option<(u64, u64)> {
        let next = self.first_ending_after(time);
        let exit = self.runs[next.checked_sub(1)?].end;
        let entry = self.runs.get(next).map(|run| run.start).or(self.open)?;
        (time < entry).then_some((exit, entry))
    }

    fn latest(&self) -> u64 {
        self.runs.last().map_or(self.since, |run| run.end)
    }

    /// How many more runs it takes before it must be compacted.
    pub fn room(&self) -> usize {
        CAPACITY.saturating_sub(self.runs.len())
    }

    /// Merges the older half's runs in pairs. The exits at the sorted `pins` stay, if there is room.
    pub async fn compact(&mut self, pins: &[u64]) {
        let older = self.runs.len().saturating_sub(CAPACITY / 2);
        let pins = if pins.len() > CAPACITY / 8 { &[] } else { pins };
        let (mut pins, mut effort) = (pins.iter().peekable(), Effort::default());
        let mut gap = Gap {
            runs: &mut self.runs,
            start: 0,
            end: 0,
        };
        while gap.end < older {
            gap.runs.swap(gap.start, gap.end);
            (gap.start, gap.end) = (gap.start + 1, gap.end + 1);
            let (done, rest) = gap.runs.split_at_mut(gap.end);
            let run = &mut done[gap.start - 1];
            while pins.next_if(|&&pin| pin < run.end).is_some() {}
            if gap.end < older && pins.peek() != Some(&&run.end) {
                run.absorb(&rest[0]);
                gap.end += 1;
            }
            effort.spend(1).await;
        }
    }

    /// For how long the present will stay in full detail, at the recent rate of exits.
    pub fn detail_ns(&self) -> u64 {
        const RECENT: usize = 1024;
        match self.runs.len().checked_sub(RECENT) {
            Some(first) => (self.latest() - self.runs[first].start)
                .saturating_mul((CAPACITY / 2 / RECENT) as u64),
            None => u64::MAX,
        }
    }
}

/// Runs that others have absorbed. They go when this is dropped, also in mid-compaction.
struct Gap<'a> {
    runs: &'a mut Vec<Run>,
    start: usize,
    end: usize,
}

impl Drop for Gap<'_> {
    fn drop(&mut self) {
        self.runs.drain(self.start..self.end);
    }
}

#[cfg(test)]
mod tests {
    use super::super::effort::finish;
    use super::*;

    #[test]
    fn compaction_bounds_memory_and_keeps_totals_and_pins() {
        let (mut timeline, pin) = (Timeline::new(0), 1234 * 10 + 7);
        let runs = 10 * CAPACITY as u64;
        for run in 0..runs {
            timeline.enter(run * 10);
            timeline.exit(run * 10 + 7);
            timeline.run_entered_at(run * 10).unwrap().credit(1, run);
            if timeline.room() == 0 {
                let ((), slices) = finish(timeline.compact(&[pin]));
                assert!(slices > 4);
            }
            assert!(timeline.runs().len() < CAPACITY);
        }
        let sum = |of: fn(&Run) -> u64| timeline.runs().iter().map(of).sum::<u64>();
        assert_eq!(sum(|run| run.cell(1).count), runs * (runs - 1) / 2);
        assert_eq!(sum(|run| run.cell(1).counted_ns), runs * 7);
        assert_eq!(sum(|run| run.guest_ns), runs * 7);
        assert!(timeline.runs().iter().any(|run| run.end == pin));
        assert!(
            timeline
                .runs()
                .iter()
                .rev()
                .take(CAPACITY / 2)
                .all(|run| run.guest_ns == 7)
        );
    }

    #[test]
    fn lost_records_become_one_long_run() {
        let mut timeline = Timeline::new(0);
        timeline.enter(10);
        timeline.exit(20);
        timeline.blur();
        timeline.enter(900);
        timeline.run_entered_at(10).unwrap().credit(0, 555);
        let run = &timeline.runs()[0];
        assert_eq!(
            (timeline.runs().len(), run.start, run.end, run.cell(0).count),
            (1, 10, 900, 555)
        );
    }
}
