//! What vpapi costs, beside upstream PAPI and beside the floor.
//! usage: bench [calls | page | native | scaling | growth | jobs | programs | overhead]...

mod calls;
mod growth;
mod jobs;
mod overhead;
mod page;
mod real_programs;
mod scaling;

use anyhow::Result;
use vpapi_lab::Arch;
use vpapi_tests::{Page, Places, asked_parts, host_spec, slowdowns::PROGRAMS};

const PARTS: [&str; 8] = [
    "calls", "page", "native", "scaling", "growth", "jobs", "programs", "overhead",
];

fn main() -> Result<()> {
    let wanted = asked_parts(&PARTS)?;
    if wanted("growth") {
        growth::tenfold()?;
    }
    let programs = [&["cost", "elapsed", "floor", "scaling"][..], &PROGRAMS].concat();
    let boot = |arch| Places::boot_with(host_spec(arch, &programs)?);
    let mut labs = [boot(Arch::Amd64)?, boot(Arch::Arm64)?];
    let mut page = Page::read("docs/evidence.md")?;
    if wanted("calls") {
        calls::in_the_labs(&labs, &mut page)?;
    }
    if wanted("page") {
        page::beside_a_vpmu(&mut page)?;
    }
    if wanted("native") {
        calls::on_this_machine()?;
    }
    if wanted("scaling") {
        scaling::threads(&labs)?;
        scaling::regions()?;
    }
    if wanted("jobs") {
        jobs::slowdowns(&labs, &mut page)?;
    }
    if wanted("programs") {
        labs.iter().try_for_each(real_programs::under_stat)?;
    }
    if wanted("overhead") {
        labs.iter_mut().try_for_each(overhead::of_the_agent)?;
    }
    page.finish()
}
