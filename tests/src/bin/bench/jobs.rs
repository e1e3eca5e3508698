//! What measuring costs jobs that switch and exit.

use anyhow::Result;
use vpapi_tests::slowdowns::*;
use vpapi_tests::{Page, Place, Places, table};

type Slowdown = fn(&Places) -> Result<f64>;

const ROWS: [(&str, Slowdown); 10] = [
    ("stat on 70 ms of barriers, brokered", |lab| {
        stat_on_barriers(&lab.plain, "--", 4000)
    }),
    ("the same for 2 s", |lab| {
        stat_on_barriers(&lab.plain, "--", 112_000)
    }),
    ("70 ms, with --count guest", |lab| {
        stat_on_barriers(&lab.plain, "--count guest", 4000)
    }),
    ("70 ms, with --count threads", |lab| {
        stat_on_barriers(&lab.plain, "--count threads", 4000)
    }),
    ("70 ms, with a vPMU and a broker", |lab| {
        stat_on_barriers(&lab.vpmu, "--", 4000)
    }),
    ("one thread's set in a pipe ping-pong, brokered", |lab| {
        set_in_ping_pong(lab, Place::Broker)
    }),
    ("the same on bare metal", |lab| {
        set_in_ping_pong(lab, Place::Bare)
    }),
    ("the same on a vPMU", |lab| {
        set_in_ping_pong(lab, Place::Vpmu)
    }),
    (
        "a brokered set, beside an exit every 10,000 instructions",
        set_beside_exits,
    ),
    (
        "stat's default figures in 500 short regions, against one event",
        stats_defaults_in_regions,
    ),
];

/// How each of those rows begins in the manual.
const IN_PAGE: [&str; 10] = [
    "Brokered vpapi stat, on",
    "The same for",
    "70 ms",
    "70 ms",
    "The same in",
    "One thread",
    "One thread",
    "One thread",
    "A brokered set",
    "The virtual time",
];

pub fn slowdowns(labs: &[Places], page: &mut Page) -> Result<()> {
    let archs = labs.iter().map(|lab| lab.host.arch().name());
    let header: Vec<_> = ["measuring slows a job by"]
        .into_iter()
        .chain(archs)
        .collect();
    let mut rows = table(&header, 1);
    for ((title, slowdown), in_page) in ROWS.into_iter().zip(IN_PAGE) {
        eprintln!("measuring: {title}");
        let cells = labs.iter().zip(1..).map(|(lab, column)| {
            let percent = slowdown(lab)?;
            page.check(&[in_page], column, percent);
            Ok(format!("{percent:+.1}%"))
        });
        rows.add_row(
            [Ok(title.into())]
                .into_iter()
                .chain(cells)
                .collect::<Result<Vec<_>>>()?,
        );
    }
    println!("\n{rows}");
    Ok(())
}
