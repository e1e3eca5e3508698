//! Counts instructions, or CPU time where nothing can count those.
//!
//!     cargo run -p vpapi --example count

fn main() -> vpapi::Result<()> {
    let mut set = vpapi::EventSet::new();
    if let Err(cause) = set.add("PAPI_TOT_INS") {
        eprintln!("{cause}");
        set.add("perf::TASK-CLOCK")?;
    }
    set.start()?;
    for i in 0..1_000_000 {
        std::hint::black_box(i);
    }
    let readings = set.read()?;

    for (event, reading) in set.events().zip(readings) {
        println!("{event}: {} from the {}", reading.value, reading.source);
    }
    Ok(())
}
