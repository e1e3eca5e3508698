//! Earlier snapshots, so that an operator can ask about a window without Prometheus.
//!
//! They are kept compressed, and ever fewer of them as they age.

use std::io::{self, BufWriter, Read};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use vpapi_snapshot::{Query, Snapshot};

const LONGEST_NS: u64 = 24 * 3600 * 1_000_000_000;
const MOST_BYTES: usize = 16 << 20;
/// A snapshot that follows another within this time is not kept.
const SHORTEST_GAP_NS: u64 = 200_000_000;
/// Thinning leaves gaps of at most this part of their age.
const GAPS_IN_AGE: u64 = 4;
/// So many from before a window go with it, to show how things were.
const BASELINES: usize = 6;

/// Oldest first.
#[derive(Default)]
pub struct History(Vec<Kept>);

struct Kept {
    monotonic_ns: u64,
    deflated_json: Vec<u8>,
}

impl History {
    /// When the latest was taken.
    pub fn latest_ns(&self) -> Option<u64> {
        Some(self.0.last()?.monotonic_ns)
    }

    /// Keeps `snapshot`, without the counts of single vCPUs. Those are put back afterwards.
    pub fn add(&mut self, snapshot: &mut Snapshot) -> io::Result<()> {
        let now = snapshot.monotonic_ns;
        if self
            .latest_ns()
            .is_some_and(|latest| now < latest + SHORTEST_GAP_NS)
        {
            return Ok(());
        }
        let vcpus = snapshot.vms.iter_mut().flat_map(|vm| &mut vm.vcpus);
        let counts: Vec<_> = vcpus
            .map(|vcpu| (std::mem::take(&mut vcpu.events), vcpu.exits.take()))
            .collect();
        let deflated = deflate(snapshot);
        let vcpus = snapshot.vms.iter_mut().flat_map(|vm| &mut vm.vcpus);
        for (vcpu, counts) in vcpus.zip(counts) {
            (vcpu.events, vcpu.exits) = counts;
        }
        self.0.push(Kept {
            monotonic_ns: now,
            deflated_json: deflated?,
        });
        self.thin(now);
        Ok(())
    }

    fn thin(&mut self, now: u64) {
        for at in (1..self.0.len().saturating_sub(1)).rev() {
            let next_ns = self.0[at + 1].monotonic_ns;
            if (next_ns - self.0[at - 1].monotonic_ns) * GAPS_IN_AGE < now - next_ns {
                self.0.remove(at);
            }
        }
        let bytes = |all: &[Kept]| {
            all.iter()
                .map(|kept| kept.deflated_json.len())
                .sum::<usize>()
        };
        while let [_, second, ..] = &self.0[..]
            && (now - second.monotonic_ns > LONGEST_NS || bytes(&self.0) > MOST_BYTES)
        {
            self.0.remove(0);
        }
    }

    /// The lines of JSON that `query` asks for, before that of the snapshot at `now`.
    pub fn lines(&self, query: Query, now: u64) -> io::Result<Vec<u8>> {
        let mut lines = Vec::new();
        for kept in self.choose(query, now) {
            DeflateDecoder::new(&kept.deflated_json[..]).read_to_end(&mut lines)?;
            lines.push(b'\n');
        }
        Ok(lines)
    }

    fn choose(&self, query: Query, now: u64) -> Vec<&Kept> {
        let earlier = &self.0[..self.0.partition_point(|kept| kept.monotonic_ns < now)];
        let start = query.window_ns.and_then(|window_ns| {
            (0..earlier.len())
                .min_by_key(|&at| (now - earlier[at].monotonic_ns).abs_diff(window_ns))
        });
        let Some(start) = start else {
            return Vec::new();
        };
        let mut chosen = Vec::new();
        if query.explain {
            chosen.extend(
                earlier[..start]
                    .iter()
                    .step_by(start.div_ceil(BASELINES).max(1)),
            );
        }
        chosen.push(&earlier[start]);
        chosen
    }
}

fn deflate(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let mut writer = BufWriter::new(DeflateEncoder::new(Vec::new(), Compression::fast()));
    serde_json::to_writer(&mut writer, snapshot)?;
    let mut deflated = writer.into_inner()?.finish()?;
    deflated.shrink_to_fit();
    Ok(deflated)
}

#[test]
fn two_days_leave_few_snapshots_and_one_near_any_age() {
    const SECOND_NS: u64 = 1_000_000_000;
    let mut history = History::default();
    let now = 2 * LONGEST_NS;
    for monotonic_ns in (1..=now / SECOND_NS / 15).map(|step| step * 15 * SECOND_NS) {
        history.0.push(Kept {
            monotonic_ns,
            deflated_json: Vec::new(),
        });
        history.thin(monotonic_ns);
    }
    assert!(history.0.len() < 80, "{}", history.0.len());
    for window_ns in [60, 600, 3600, 20_000, 86_400].map(|seconds| seconds * SECOND_NS) {
        let query = Query {
            window_ns: Some(window_ns),
            explain: true,
        };
        let chosen = history.choose(query, now);
        let age_ns = now - chosen.last().unwrap().monotonic_ns;
        assert!(age_ns.abs_diff(window_ns) <= window_ns / 8 && chosen.len() <= BASELINES + 1);
    }
}
