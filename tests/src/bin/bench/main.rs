//! What vpapi costs, beside upstream PAPI and beside the floor.
//! usage: bench [calls | native | scaling | overhead]...

mod calls;
mod costs;
mod overhead;
mod scaling;

use anyhow::{Result, bail};
use vpapi_tests::Places;

const PARTS: [&str; 4] = ["calls", "native", "scaling", "overhead"];

fn main() -> Result<()> {
    let asked: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = asked.iter().find(|part| !PARTS.contains(&part.as_str())) {
        bail!("{unknown:?} is not one of {}", PARTS.join(", "));
    }
    let wanted = |part| asked.is_empty() || asked.iter().any(|asked| asked == part);
    let mut lab = Places::boot(&["cost", "count", "floor", "scaling"])?;
    if wanted("calls") {
        calls::in_the_lab(&lab)?;
    }
    if wanted("native") {
        calls::on_this_machine()?;
    }
    if wanted("scaling") {
        scaling::threads(&lab)?;
        scaling::regions()?;
    }
    if wanted("overhead") {
        overhead::of_the_agent(&mut lab)?;
    }
    Ok(())
}
