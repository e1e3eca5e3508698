//! The table that `stat` prints.

use vpapi_snapshot::printable;

use super::rows;
use crate::advice::Advice;
use crate::hotspot_rows;
use crate::ledger::{self, Ledger};
use crate::record::names::*;
use crate::record::{Record, Run};
use crate::table::Table;

/// What the shares of one record's findings are of.
pub const WHOLE: &str = "the real time";
/// So many functions and calls are listed.
const LISTED: usize = 8;
const ALIGNMENTS: &str = "<>><<";
/// From this share of the real time, the cost of counting gets a warning.
const NOTICEABLE: f64 = 0.02;

pub fn summary(record: &Record, events: &[String], per_thread: bool) -> String {
    let runs = &record.runs;
    let unknown = |name: &str| runs.iter().find_map(|run| run.unknown.get(name));
    let whole = rows::whole(record, events);
    // One table, so that all groups are aligned alike.
    let all = Vec::from_iter(whole.groups.iter().flat_map(|group| group.1.clone()));
    let all = Table::of(ALIGNMENTS, &all).to_string();
    let mut table = String::new();
    let mut lines = all.split_inclusive('\n');
    for (title, rows) in &whole.groups {
        table += &format!("{title}\n");
        table.extend(lines.by_ref().take(rows.len()));
    }
    if let Some(ledger) = Ledger::of(record) {
        table += &format!(
            "Where the real time went\n{}",
            Table::of("<>>", &ledger.rows())
        );
        for sentence in ledger::verdict(record) {
            table += &format!("  {sentence}\n");
        }
    }
    if let Some(hotspots) = record.hotspots() {
        table += &format!(
            "Its functions, from {} samples of the real time\n{}",
            hotspots.samples,
            Table::of("<><", &hotspot_rows::functions(&hotspots, LISTED))
        );
    }
    if let Some(mut sites) = record.typical_run().map(hotspot_rows::mpi_sites)
        && sites.len() > 1
    {
        sites.truncate(1 + LISTED);
        table += &format!(
            "Its calls of MPI, summed over the ranks\n{}",
            Table::of("<>><", &sites)
        );
    }
    for (region, rows) in rows::regions(record, events) {
        table += &format!(
            "\nRegion {}:\n{}",
            printable(region),
            Table::of(ALIGNMENTS, &rows)
        );
    }
    if per_thread && let Some(run) = record.typical_run() {
        table += &threads(run);
    }
    let repeats = match runs.len() {
        1 => String::new(),
        count => format!(", mean of {count} runs with 95% intervals"),
    };
    let mut text = format!(
        "\n{}{repeats}:\n\n{table}",
        printable(&record.command.join(" "))
    );
    if let Some(run) = runs.iter().find(|run| run.status != 0) {
        text += &format!(
            "\nThe command failed, with status {}. The figures include that run.\n",
            run.status
        );
    }
    if let Some(ranks @ 1..) = runs.iter().map(|run| run.missing_ranks).max()
        && record.job.is_some()
    {
        text += &format!("\nThere are no figures from {ranks} of the ranks.\n");
    } else if let Some(ranks @ 1..) = runs.iter().map(|run| run.missing_ranks).max() {
        text += &format!(
            "\nThere are no regions from {ranks} of the ranks. For those on other machines, set PAPI_OUTPUT_DIRECTORY to a shared folder.\n"
        );
    }
    let share =
        |run: &Run| Some(run.values.get(COUNTING)?.number() / run.values.get(WALL)?.number());
    if runs
        .iter()
        .filter_map(share)
        .any(|share| share >= NOTICEABLE)
    {
        text += "\nCounting has slowed this command, since a vPMU is programmed anew at each context switch. A broker costs far less, and `-e ''` counts no events.\n";
    }
    let lack = events
        .iter()
        .map(String::as_str)
        .chain([STEAL])
        .find_map(unknown);
    if let Some(line) = whole.unknown_line() {
        let cause = lack.map_or(String::new(), |cause| format!(": {cause}"));
        text += &format!(
            "\n{}\n",
            printable(&format!("{line} See `vpapi doctor`{cause}"))
        );
    }
    text + &Advice::alone(record).text(WHOLE)
}

fn threads(run: &Run) -> String {
    let Some(busiest) = run.threads.first() else {
        return "\nNo thread was sampled.\n".into();
    };
    let total: f64 = run.threads.iter().map(|thread| thread.cpu_ns as f64).sum();
    format!(
        "\n{}  The busiest thread ran {:.2} times as long as the mean.\n",
        Table::of("<>>>>>", &rows::threads(run)),
        busiest.cpu_ns as f64 * run.threads.len() as f64 / total.max(1.0)
    )
}
