//! What the kernel and the host cost: system calls, wake-ups and interruptions.

use std::hint::black_box;
use std::io::{self, PipeReader, PipeWriter, Read, Write, pipe};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::team::{Team, rate};

/// Makes the cheapest system call, and returns how often.
pub fn calls() -> usize {
    const CALLS: usize = 256;
    for _ in 0..CALLS {
        black_box(rustix::process::getppid());
    }
    CALLS
}

/// Half the round trip of a byte between two threads, on two CPUs if there are two.
pub fn wake_up_ns(all: &Team, slice: Duration) -> Result<f64> {
    let pair = Team {
        cpus: all.cpus.iter().copied().cycle().take(2).collect(),
    };
    let (asked, ask) = pipe()?;
    let (answered, answer) = pipe()?;
    let ends = [(true, answered, ask), (false, asked, answer)];
    let rates = pair.run(ends, |(is_asking, from, to)| {
        if is_asking {
            round_trips(from, to, slice)
        } else {
            echo(from, to).map(|()| 0.0)
        }
    })?;
    let per_second: f64 = rates.into_iter().sum::<io::Result<f64>>()?;
    Ok(1e9 / per_second / 2.0)
}

fn round_trips(mut from: PipeReader, mut to: PipeWriter, slice: Duration) -> io::Result<f64> {
    let mut outcome = Ok(());
    let per_second = rate(slice, || {
        outcome = to.write_all(&[0]).and_then(|()| from.read_exact(&mut [0]));
        1
    });
    outcome.map(|()| per_second)
}

fn echo(mut from: PipeReader, mut to: PipeWriter) -> io::Result<()> {
    while from.read(&mut [0])? > 0 {
        to.write_all(&[0])?;
    }
    Ok(())
}

/// The share of the time that a thread loses to interrupts, other tasks and the host. It reads the
/// clock in a loop, and sums the gaps.
pub fn noise_percent(slice: Duration) -> f64 {
    /// A gap is this long at least,
    const SHORTEST_GAP: Duration = Duration::from_micros(1);
    /// and as long as so many readings.
    const READINGS_IN_GAP: u32 = 10;
    let start = Instant::now();
    let mut previous = start;
    let mut shortest = slice;
    let mut lost = Duration::ZERO;
    while previous - start < slice {
        let now = Instant::now();
        let step = now - std::mem::replace(&mut previous, now);
        shortest = shortest.min(step);
        if step > SHORTEST_GAP.max(shortest * READINGS_IN_GAP) {
            lost += step;
        }
    }
    100.0 * lost.div_duration_f64(previous - start)
}
