//! Which figures each part of the probe measures, and with what.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;

use super::kernels::{self, Width};
use super::memory::{self, Arrays, Chain};
use super::system;
use super::team::{Team, Timed, rate};
use crate::record::Description;
use crate::record::probe::*;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Clock,
    Arithmetic,
    Memory,
    Tlb,
    Exit,
    SystemCall,
    WakeUp,
    Noise,
}

/// Prepares figures that are timed in turn.
type Group<'a> = Box<dyn FnOnce() -> Result<Vec<Timed<'a>>> + 'a>;

/// Only one group has its memory at a time.
pub fn measurements<'a>(parts: &'a [Part], all: &'a Team, machine: &Description) -> Vec<Group<'a>> {
    let bytes = memory::working_set(machine);
    let mut groups: Vec<Group<'a>> = vec![Box::new(move || {
        let mut timed = Vec::new();
        for &part in parts {
            timed.extend(of_part(part, all, bytes)?);
        }
        Ok(timed)
    })];
    if parts.contains(&Part::Memory) && all.len() > 1 {
        groups.push(Box::new(move || {
            of_memory(all.clone(), bytes, [READ_ALL, TRIAD_ALL, LATENCY_ALL])
        }));
    }
    groups
}

fn of_part(part: Part, all: &Team, bytes: usize) -> Result<Vec<Timed<'_>>> {
    let per_second = |figure, batch: fn() -> usize| {
        Timed::new(figure, move |slice| all.first(1).rate(slice, batch))
    };
    let each = |figure, batch: fn() -> usize| {
        Timed::new(figure, move |slice| {
            Ok(1e9 / all.first(1).rate(slice, batch)?)
        })
    };
    Ok(match part {
        Part::Clock => vec![per_second(CLOCK, kernels::dependent_additions)],
        Part::Arithmetic => {
            let widths = Width::available();
            let mut timed = Vec::new();
            for (&width, figure) in widths.iter().zip(ARITHMETIC) {
                timed.push(Timed::new(figure, move |slice| {
                    all.first(1).rate(slice, || width.multiply_add())
                }));
            }
            if all.len() > 1 {
                let widest = Width::widest();
                timed.push(Timed::new(ARITHMETIC_ALL, move |slice| {
                    all.rate(slice, || widest.multiply_add())
                }));
            }
            timed
        }
        Part::Memory => of_memory(all.first(1), bytes, [READ, TRIAD, LATENCY])?,
        Part::Tlb => {
            let mut chains = [Chain::of_few_pages()?, Chain::of_many_pages()?];
            vec![Timed::new(TLB_MISS, move |slice| {
                let ns = all.first(1).run([&mut chains], |chains| {
                    chains.each_mut().map(|chain| {
                        chain.warm_up();
                        1e9 / rate(slice / 2, || chain.follow())
                    })
                })?;
                Ok(ns[0][1] - ns[0][0])
            })]
        }
        Part::Exit => Vec::from_iter(kernels::EXITS.map(|exits| each(EXIT, exits))),
        Part::SystemCall => vec![each(SYSTEM_CALL, system::calls)],
        Part::WakeUp => vec![Timed::new(WAKE_UP, |slice| system::wake_up_ns(all, slice))],
        Part::Noise => vec![Timed::new(NOISE, |slice| {
            Ok(all.first(1).run([slice], system::noise_percent)?[0])
        })],
    })
}

/// Each thread has memory of its own, which it touches first, so that it lies on the thread's node.
fn of_memory<'a>(
    team: Team,
    bytes: usize,
    [read, triad, latency]: [Figure; 3],
) -> Result<Vec<Timed<'a>>> {
    let each = bytes / team.len();
    let made = team.run(&team.cpus, |_| {
        anyhow::Ok((Arrays::new(each)?, Chain::of_bytes(each)?))
    })?;
    let memories = Rc::new(RefCell::new(made.into_iter().collect::<Result<Vec<_>>>()?));
    let total = |batch: fn(&mut (Arrays, Chain)) -> usize| {
        let team = team.clone();
        let memories = Rc::clone(&memories);
        move |slice| {
            let rates = team.run(memories.borrow_mut().iter_mut(), |memory| {
                rate(slice, || batch(memory))
            })?;
            anyhow::Ok(rates.iter().sum::<f64>())
        }
    };
    let loads = total(|(_, chain)| chain.follow());
    let threads = team.len() as f64;
    Ok(vec![
        Timed::new(read, total(|(arrays, _)| arrays.read())),
        Timed::new(triad, total(|(arrays, _)| arrays.triad())),
        Timed::new(latency, move |slice| Ok(1e9 * threads / loads(slice)?)),
    ])
}
