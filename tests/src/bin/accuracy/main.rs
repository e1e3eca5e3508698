//! How far brokered readings are off, and how wide their bounds are.
//! usage: accuracy [bounds | multiplexing | stock]...

mod stock;

use anyhow::{Result, ensure};
use vpapi_tests::{
    Measured, NEIGHBOURS, Page, Place, Places, Scenario, asked_parts, median, table,
};

/// Each size, as a power of ten, and how many seeds it gets with each neighbour.
const SIZES: [(u32, u32); 6] = [(4, 10), (5, 10), (6, 12), (7, 14), (8, 4), (9, 1)];

const PARTS: [&str; 3] = ["bounds", "multiplexing", "stock"];

fn main() -> Result<()> {
    let wanted = asked_parts(&PARTS)?;
    if wanted("bounds") {
        bounds(&Places::boot(&["count"])?)?;
    }
    if wanted("multiplexing") {
        multiplexing(&Places::boot(&["count"])?)?;
    }
    if wanted("stock") {
        stock::print()?;
    }
    Ok(())
}

/// Holds brokered counts against their bounds in over 200 scenarios, and prints how wide those are.
fn bounds(lab: &Places) -> Result<()> {
    let own_cost = Scenario::own_cost(lab)?;
    let mut rows = table(
        &[
            "size",
            "neighbour",
            "runs",
            "exact",
            "median bounds of the others",
            "worst error",
        ],
        2,
    );
    let mut runs = 0;
    let mut outside = 0;
    let mut overcounted = 0;
    let mut large = Vec::new();
    for (power, seeds) in SIZES {
        for neighbour in NEIGHBOURS {
            eprintln!("10^{power} instructions beside {neighbour}");
            let scenarios = (0..seeds).map(|seed| Scenario {
                neighbour,
                power,
                seed: runs + seed,
            });
            let readings = scenarios
                .map(|scenario| scenario.run(lab, own_cost))
                .collect::<Result<Vec<_>>>()?;
            runs += seeds;
            for reading in readings.iter().filter(|reading| !reading.holds_truth()) {
                eprintln!("outside its bounds: {reading:?}");
                if reading.holds_a_possible_truth() {
                    overcounted += 1;
                } else {
                    outside += 1;
                }
            }
            let widths: Vec<_> = readings
                .iter()
                .filter(|reading| !reading.is_exact())
                .map(Measured::width)
                .collect();
            if power >= 7 {
                large.extend(&widths);
            }
            rows.add_row([
                format!("10^{power}"),
                neighbour.into(),
                seeds.to_string(),
                (readings.len() - widths.len()).to_string(),
                if widths.is_empty() {
                    String::new()
                } else {
                    format!("±{:.2}%", median(widths))
                },
                format!(
                    "{:.3}%",
                    readings
                        .iter()
                        .map(|reading| reading.error().abs())
                        .fold(0.0, f64::max)
                ),
            ]);
        }
    }
    println!("{rows}\n\nThe truth was outside the bounds in {outside} of {runs} scenarios.");
    println!(
        "In {overcounted} more, the PMU or the kernel's clock had added up to 20 instructions."
    );
    println!(
        "Preempted regions of 10^7 or more have median bounds of ±{:.2}%.\n",
        median(large)
    );
    ensure!(outside == 0, "bounds did not hold");
    Ok(())
}

/// What multiplexing twelve events costs, and how far it is off on steady and uneven work.
fn multiplexing(lab: &Places) -> Result<()> {
    const TWELVE: &str = "-m -e PAPI_TOT_INS,r1,r2,r3,r4,r5,PAPI_TOT_CYC,r6,r7,r9,ra,rb";
    let mut rows = table(
        &[
            "12 events multiplexed",
            "counted",
            "error",
            "with steal",
            "with phases",
            "slowdown",
        ],
        1,
    );
    let mut page = Page::read("docs/evidence.md")?;
    for place in Place::COUNTING {
        let run = |options: &str| lab.measure(place, &format!("count -n 1000000000 -i {options}"));
        let steady = run(TWELVE)?;
        let uncounted = run("-e perf::TASK-CLOCK")?;
        let stolen = lab
            .host
            .steal()
            .map_err(Into::into)
            .and_then(|_thief| run(TWELVE))?;
        let phases =
            |options: &str| lab.measure(place, &format!("count -n 150000000 -p {options}"));
        let phased = Measured {
            truth: phases("-e PAPI_TOT_INS")?[0].value,
            ..phases(TWELVE)?.remove(0)
        };
        let slowdown = 100.0 * (steady[12].value as f64 / uncounted[1].value as f64 - 1.0);
        let in_page = place.title().rsplit(" a ").next().unwrap_or_default();
        let stated = [
            100.0 * steady[0].share,
            stolen[0].error(),
            phased.error(),
            slowdown,
        ];
        for (column, figure) in (1..).zip(stated) {
            page.check(&[in_page], column, figure);
        }
        let errors = [
            steady[0].error(),
            stolen[0].error(),
            phased.error(),
            slowdown,
        ]
        .map(|percent| format!("{percent:+.2}%"));
        rows.add_row(
            [
                place.title().into(),
                format!("{:.0}%", 100.0 * steady[0].share),
            ]
            .into_iter()
            .chain(errors),
        );
    }
    println!("{rows}");
    page.finish()
}
