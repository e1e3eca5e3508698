//! Builds and boots the usual labs, so that the tests find their snapshots.
//!
//! That keeps only one core busy, so `make test` runs it while it builds vpapi.

use anyhow::Result;
use vpapi_lab::Arch;
use vpapi_tests::Places;

fn main() -> Result<()> {
    let arm64 = std::thread::spawn(|| Places::prepare(Arch::Arm64));
    Places::prepare(Arch::Amd64)?;
    arm64.join().expect("the thread does not panic")
}
