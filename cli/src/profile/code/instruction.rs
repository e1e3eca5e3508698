//! What the decoders of both architectures give.

use crate::record::Kind;

/// What matters of one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Instruction {
    /// The kind of its floating-point arithmetic.
    pub float: Option<Kind>,
    pub accesses_memory: bool,
    pub stores: bool,
    /// An interrupt can come in the middle of it, as with `rep movs`.
    pub is_repeated: bool,
    pub is_branch: bool,
    /// It tells the CPU that this is a spin loop.
    pub is_pause: bool,
    /// It reads or writes a variable in the stack frame, as unoptimised code does with each.
    pub uses_frame: bool,
    /// It uses a register that only an optimiser allocates.
    pub is_optimised: bool,
}
