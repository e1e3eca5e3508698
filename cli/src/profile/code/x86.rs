//! x86-64 instructions, through iced.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use super::instruction::Instruction;
use crate::record::Kind;

/// How the mnemonics of floating-point arithmetic begin, after AVX's `v`.
const ARITHMETIC: [&str; 17] = [
    "add", "sub", "mul", "div", "sqrt", "min", "max", "rcp", "rsqrt", "hadd", "hsub", "dp",
    "round", "fmadd", "fmsub", "fnmadd", "fnmsub",
];

/// The instructions at the start of `bytes`, and whether they fill it exactly.
pub(super) fn decode(bytes: &[u8]) -> (Vec<Instruction>, bool) {
    let mut factory = InstructionInfoFactory::new();
    let mut instructions = Vec::new();
    for decoded in Decoder::new(64, bytes, DecoderOptions::NONE) {
        if decoded.is_invalid() {
            return (instructions, false);
        }
        instructions.push(describe(&decoded, &mut factory));
    }
    (instructions, true)
}

/// The instructions that end with `bytes`. Their lengths vary, but a decoder that starts in the
/// middle of one falls into step within a few.
pub(super) fn ending_at(bytes: &[u8]) -> Vec<Instruction> {
    let mut tries = (0..bytes.len()).map(|start| decode(&bytes[start..]));
    tries.find(|(_, fits)| *fits).unwrap_or_default().0
}

fn describe(decoded: &iced_x86::Instruction, factory: &mut InstructionInfoFactory) -> Instruction {
    let info = factory.info(decoded);
    let is_branch = decoded.flow_control() != FlowControl::Next;
    let accesses_memory = !info.used_memory().is_empty() && !is_branch;
    let optimisers = Register::R10..=Register::R15;
    let mut registers = info
        .used_registers()
        .iter()
        .map(|used| used.register().full_register());
    Instruction {
        float: float(decoded),
        accesses_memory,
        stores: info
            .used_memory()
            .iter()
            .any(|used| used.access() != OpAccess::Read),
        is_repeated: decoded.has_rep_prefix() && decoded.is_string_instruction(),
        is_branch,
        is_pause: [Mnemonic::Pause, Mnemonic::Tpause, Mnemonic::Umwait]
            .contains(&decoded.mnemonic()),
        uses_frame: accesses_memory
            && decoded.memory_base() == Register::RBP
            && decoded.memory_index() == Register::None
            && decoded.memory_displacement64().cast_signed() < 0,
        is_optimised: registers.any(|register| optimisers.contains(&register)),
    }
}

fn float(decoded: &iced_x86::Instruction) -> Option<Kind> {
    let mnemonic = format!("{:?}", decoded.mnemonic()).to_ascii_lowercase();
    let name = mnemonic.trim_start_matches('v');
    let first = (decoded.op0_kind() == OpKind::Register).then(|| decoded.op0_register());
    if first.is_some_and(Register::is_st) {
        return Some(Kind::ScalarFloat);
    }
    if !ARITHMETIC.iter().any(|start| name.starts_with(start)) {
        return None;
    }
    match (&name[name.len() - 2..], first?.size()) {
        ("ss" | "sd" | "sh", _) => Some(Kind::ScalarFloat),
        ("ps" | "pd" | "ph", 16) => Some(Kind::Float128),
        ("ps" | "pd" | "ph", 32) => Some(Kind::Float256),
        ("ps" | "pd" | "ph", 64) => Some(Kind::Float512),
        _ => None,
    }
}

#[test]
fn instructions_are_told_apart_as_the_assembler_wrote_them() {
    let one = |bytes: &[u8]| decode(bytes).0[0];
    // addsd xmm0, xmm1; mulpd xmm0, xmm1; vfmadd231pd with ymm, and with zmm; paddd xmm0, xmm1
    let code: [&[u8]; 5] = [
        &[0xf2, 0x0f, 0x58, 0xc1],
        &[0x66, 0x0f, 0x59, 0xc1],
        &[0xc4, 0xe2, 0xf5, 0xb8, 0xc2],
        &[0x62, 0xf2, 0xf5, 0x48, 0xb8, 0xc2],
        &[0x66, 0x0f, 0xfe, 0xc1],
    ];
    let kinds = code.map(|bytes| one(bytes).float);
    assert_eq!((&kinds[..4], kinds[4]), (&Kind::FLOAT.map(Some)[..], None));
    // mov eax, [rbp-4]; lea rax, [rbp-4]; pause
    assert!(one(&[0x8b, 0x45, 0xfc]).uses_frame);
    assert!(!one(&[0x48, 0x8d, 0x45, 0xfc]).accesses_memory);
    assert!(
        ending_at(&[0x45, 0xfc, 0xf3, 0x90])
            .last()
            .unwrap()
            .is_pause
    );
}
