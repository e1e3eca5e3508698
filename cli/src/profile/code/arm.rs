//! AArch64 instructions, through yaxpeax. It does not decode SVE.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, Operand, SIMDSizeCode};

use super::instruction::Instruction;
use crate::record::Kind;

/// The number that stands for the stack pointer as a base, and those that only an optimiser allocates.
const STACK_POINTER: u16 = 31;
const OPTIMISERS: std::ops::RangeInclusive<u16> = 20..=28;

pub(super) fn decode(bytes: &[u8]) -> Vec<Instruction> {
    let one = |word| InstDecoder::default().decode(&mut U8Reader::new(word));
    let all = bytes.chunks_exact(4).map(one);
    all.map(|decoded| decoded.as_ref().map(describe).unwrap_or_default())
        .collect()
}

fn describe(decoded: &a64::Instruction) -> Instruction {
    use Opcode::*;
    let base = decoded.operands.iter().find_map(|operand| match *operand {
        Operand::RegRegOffset(base, ..)
        | Operand::RegPreIndex(base, ..)
        | Operand::RegPostIndex(base, _)
        | Operand::RegPostIndexReg(base, _) => Some(base),
        _ => None,
    });
    let is_arithmetic = matches!(
        decoded.opcode,
        FADD | FADDP
            | FSUB
            | FMUL
            | FNMUL
            | FDIV
            | FSQRT
            | FMIN
            | FMAX
            | FMINNM
            | FMAXNM
            | FMLA
            | FMLS
            | FMADD
            | FMSUB
            | FNMADD
            | FNMSUB
    );
    let width = match decoded.operands[0] {
        Operand::SIMDRegisterElements(SIMDSizeCode::Q, ..) => Kind::Float128,
        _ => Kind::ScalarFloat,
    };
    // Hints 1 and 2 are `yield` and `wfe`.
    let is_yield = matches!(
        decoded.operands,
        [Operand::ControlReg(0), Operand::Immediate(1 | 2), ..]
    );
    let is_optimisers = |operand: &Operand| matches!(operand, Operand::Register(_, number) if OPTIMISERS.contains(number));
    Instruction {
        float: is_arithmetic.then_some(width),
        accesses_memory: base.is_some(),
        stores: matches!(decoded.opcode, STR | STUR | STP | STNP | ST1),
        is_repeated: false,
        is_branch: matches!(
            decoded.opcode,
            B | BL | BR | BLR | RET | Bcc(_) | CBZ | CBNZ | TBZ | TBNZ
        ),
        is_pause: decoded.opcode == ISB || (decoded.opcode == HINT && is_yield),
        uses_frame: base == Some(STACK_POINTER) && matches!(decoded.opcode, LDR | LDRSW | STR),
        is_optimised: decoded.operands.iter().any(is_optimisers),
    }
}

#[test]
fn instructions_are_told_apart_as_the_assembler_wrote_them() {
    // fadd d0, d1, d2; fmla v0.2d, v1.2d, v2.2d; ldr w0, [sp, #12]; yield; ret
    let words = [
        0x1e62_2820,
        0x4e62_cc20,
        0xb940_0fe0,
        0xd503_203f,
        0xd65f_03c0,
    ];
    let found = decode(words.map(u32::to_le_bytes).as_flattened());
    assert_eq!(
        [found[0].float, found[1].float],
        [Some(Kind::ScalarFloat), Some(Kind::Float128)]
    );
    assert!(found[2].uses_frame && found[3].is_pause && found[4].is_branch);
}
