//! The kind of code at a sampled address.
//!
//! A timer's interrupt comes when an instruction has retired, so a sample has the address of the one
//! after the instruction that took the time. Its neighbours tell spinning and unoptimised code.

mod arm;
mod instruction;
mod x86;

use object::Architecture;
use rustc_hash::FxHashMap;

use self::instruction::Instruction;
use super::elf::Elf;
use super::symbols::Symbols;
use crate::record::Kind;

/// So many bytes are decoded on each side of an address.
const REACH: u64 = 128;
/// So many instructions on each side are neighbours,
const NEIGHBOURS: usize = 12;
/// and a spin loop has its pause within so many.
const SPIN_LOOP: usize = 6;

#[derive(Default)]
pub struct Classifier {
    files: FxHashMap<usize, Option<(Elf, Architecture)>>,
    known: FxHashMap<(usize, u64, bool), Kind>,
}

impl Classifier {
    /// `None` where the sample is of a state, and not of code. An address that `is_exact` is that of
    /// the instruction itself.
    pub fn kind_at(
        &mut self,
        image: usize,
        offset: u64,
        is_exact: bool,
        symbols: &Symbols<'_>,
    ) -> Option<Kind> {
        if symbols.is_stand_in(image) {
            return None;
        }
        let file = self.files.entry(image).or_insert_with(|| {
            let elf = symbols.code(image)?;
            let architecture = elf.architecture()?;
            Some((elf, architecture))
        });
        let decode = || {
            let (elf, architecture) = file.as_ref()?;
            let start = offset.saturating_sub(REACH);
            let bytes = elf.bytes(start..offset.checked_add(REACH)?)?;
            let (before, after) = bytes.split_at_checked(usize::try_from(offset - start).ok()?)?;
            let [mut window, later] = match architecture {
                Architecture::X86_64 => [x86::ending_at(before), x86::decode(after).0],
                Architecture::Aarch64 => [arm::decode(before), arm::decode(after)],
                _ => return None,
            };
            let is_within = is_exact || later.first().is_some_and(|next| next.is_repeated);
            let culprit = window.len().checked_sub(usize::from(!is_within))?;
            window.extend(later);
            classify(&window, culprit)
        };
        let known = self.known.entry((image, offset, is_exact));
        Some(*known.or_insert_with(|| decode().unwrap_or(Kind::UnreadCode)))
    }
}

/// The kind of the instruction at `index`.
fn classify(window: &[Instruction], index: usize) -> Option<Kind> {
    let culprit = window.get(index)?;
    let around = |reach| &window[index.saturating_sub(reach)..window.len().min(index + reach + 1)];
    if around(SPIN_LOOP)
        .iter()
        .any(|instruction| instruction.is_pause)
    {
        return Some(Kind::Spinning);
    }
    let neighbours = around(NEIGHBOURS);
    let count = |has: fn(&Instruction) -> bool| neighbours.iter().filter(|one| has(one)).count();
    if 8 * count(|one| one.uses_frame) >= neighbours.len() && count(|one| one.is_optimised) == 0 {
        return Some(Kind::Unoptimised);
    }
    // Where arithmetic is dense and few results are stored, its operands come from a cache, and
    // their loads are part of it.
    let floats = count(|one| one.float.is_some());
    let is_dense = 5 * floats >= 2 * neighbours.len() && 4 * count(|one| one.stores) <= floats;
    let widest = neighbours.iter().filter_map(|one| one.float).max();
    Some(match (culprit.float, widest) {
        (Some(kind), _) if is_dense || !culprit.accesses_memory => kind,
        (None, Some(kind)) if is_dense => kind,
        _ if culprit.accesses_memory => Kind::Memory,
        _ if culprit.is_branch => Kind::Branch,
        _ => Kind::OtherCode,
    })
}
