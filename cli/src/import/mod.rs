//! Reading measurements: our run records and MPI summaries, PAPI's high-level reports and `perf stat`'s output.

mod decode;
pub mod high_level;
pub mod mpi;
mod perf;
pub mod rank_files;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use self::decode::Input;
pub use self::perf::kind_of_core;
use crate::record::probe::{self, Probe};
use crate::record::{FORMAT, Record, VERSION};

/// The kind of a file shows within this many bytes.
const HEAD_BYTES: u64 = 1 << 20;

/// Reads a file or folder of any kind that `compare` knows. Each of its runs has a real time.
pub fn read(path: &Path) -> Result<Record> {
    if path.is_dir() {
        return high_level::runs(path).map(Record::of);
    }
    let record = parse(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(rank_files::with_other_ranks(path, record))
}

#[derive(Deserialize)]
struct Head {
    format: Option<String>,
    version: Option<serde_json::Value>,
}

/// The record of `vpapi probe` at `path`. `None` for anything else.
pub fn probe(path: &Path) -> Result<Option<Probe>> {
    /// No probe is larger.
    const MAX_BYTES: u64 = 64 << 10;

    let read = || {
        let file = path.metadata()?;
        if !file.is_file() || file.len() > MAX_BYTES {
            return Ok(None);
        }
        let input = Input::open(path)?;
        match input.json::<Head>() {
            Ok(head) if head.format.as_deref() == Some(probe::FORMAT) => {
                let version = head.version.unwrap_or_default();
                ensure!(
                    version == probe::VERSION,
                    "it is a probe of version {version}, and this vpapi reads version {}",
                    probe::VERSION
                );
                input.json().map(Some)
            }
            _ => Ok(None),
        }
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse(path: &Path) -> Result<Record> {
    let input = Input::open(path)?;
    if high_level::is_report(&input) {
        let run = high_level::one(&input, path)?;
        ensure!(run.has_real_time(), "it has no region");
        return Ok(Record::of(vec![run]));
    }
    input.must_be_small()?;
    let head = input.text(HEAD_BYTES)?;
    let is_content = |line: &&str| !line.is_empty() && !line.starts_with('#');
    let mut lines = head.split(['\r', '\n']).map(str::trim);
    let first = lines.find(is_content).context("it is empty")?;
    let record = if !first.starts_with('{') || perf::is_output(&head, first) {
        Record::of(perf::runs(&input.text(u64::MAX)?)?)
    } else {
        let head: Head = input.json()?;
        match (head.format.as_deref(), head.version) {
            (Some(FORMAT), Some(version)) if version == VERSION => input.json()?,
            (Some(mpi::FORMAT), Some(version)) if version == VERSION => {
                Record::of(vec![input.json::<mpi::Summary>()?.into_run()])
            }
            (Some(format @ (FORMAT | mpi::FORMAT)), version) => {
                bail!(
                    "it is {} of version {}, and this vpapi reads version {VERSION}",
                    if format == FORMAT {
                        "a run record"
                    } else {
                        "an MPI summary"
                    },
                    version.unwrap_or_default()
                )
            }
            (Some(probe::FORMAT), _) => {
                bail!("it is a probe: compare it with another probe, or give both after --probes")
            }
            _ => bail!(
                "it is JSON, but not a run record, an MPI summary, a report of PAPI's or the output of perf stat"
            ),
        }
    };
    ensure!(!record.runs.is_empty(), "it holds no run");
    for (run, number) in record.runs.iter().zip(1..) {
        ensure!(
            run.has_real_time(),
            "run {number} has no real time; for perf stat, add -e duration_time"
        );
    }
    Ok(record)
}
