//! Intel's cores. A code is the counter mask, unit mask and event number.

use perf_event_open_sys::bindings::PERF_COUNT_HW_REF_CPU_CYCLES;

use super::table::Code::{self, Generic, Raw};
use super::table::{BRANCHES, Table};

const REFERENCE_CYCLES: Code = Generic("REF-CYCLES", PERF_COUNT_HW_REF_CPU_CYCLES);
const LLC_REFERENCES: Code = Raw(0x4f2e);
const LLC_MISSES: Code = Raw(0x412e);
const LOADS: Code = Raw(0x81d0);
const STORES: Code = Raw(0x82d0);
const L1D_REPLACEMENTS: Code = Raw(0x0151);
const L3_LOAD_MISSES: Code = Raw(0x20d1);
const OFFCORE_DEMAND_READS: Code = Raw(0x01b0);
const OFFCORE_READS: Code = Raw(0x08b0);
const NOT_TAKEN: Code = Raw(0x10c4);

/// `L2_RQSTS`. The mask's upper three bits choose hits or misses, and the others who asked.
const fn l2(mask: u64) -> Code {
    Raw(mask << 8 | 0x24)
}
const L2_CODE_READS: Code = l2(0xe4);
const L2_CODE_MISSES: Code = l2(0x24);
const L2_DATA_READS: Code = l2(0xe1);
const L2_OWNERSHIP: Code = l2(0xe2);
const L2_OWNERSHIP_MISSES: Code = l2(0x22);
/// Reads and requests for ownership, without the instruction fetches of mask 0xe7.
const L2_DATA: Code = l2(0xe3);

/// `FP_ARITH_INST_RETIRED`. From bit 0, the mask has double and single precision for scalars
/// and for 128, 256 and 512 bits. Bits with equal lanes share a counter, so that every
/// operation fits in five. A fused multiply-add counts twice.
const fn arithmetic(mask: u64) -> Code {
    Raw(mask << 8 | 0xc7)
}

#[rustfmt::skip]
pub const ARCHITECTURAL: Table = &[
    (&["REF_CYC"], &[(1, REFERENCE_CYCLES)]),
    (&["BR_INS"], &[(1, BRANCHES)]),
];

/// What performance and efficiency cores number alike.
#[rustfmt::skip]
pub const MEMORY: Table = &[
    (&["LD_INS"], &[(1, LOADS)]),
    (&["SR_INS"], &[(1, STORES)]),
    (&["LST_INS"], &[(1, LOADS), (1, STORES)]),
    (&["L3_TCA"], &[(1, LLC_REFERENCES)]),
    (&["L3_TCM"], &[(1, LLC_MISSES)]),
];

#[rustfmt::skip]
pub const BIG_CORE: Table = &[
    (&["SP_OPS"], &[(1, arithmetic(0x02)), (4, arithmetic(0x08)), (8, arithmetic(0x20)), (16, arithmetic(0x80))]),
    (&["DP_OPS"], &[(1, arithmetic(0x01)), (2, arithmetic(0x04)), (4, arithmetic(0x10)), (8, arithmetic(0x40))]),
    (&["FP_OPS"], &[(1, arithmetic(0x03)), (2, arithmetic(0x04)), (4, arithmetic(0x18)), (8, arithmetic(0x60)), (16, arithmetic(0x80))]),
    (&["FP_INS"], &[(1, arithmetic(0xff))]),
    (&["VEC_INS"], &[(1, arithmetic(0xfc))]),
    (&["VEC_SP"], &[(1, arithmetic(0xa8))]),
    (&["VEC_DP"], &[(1, arithmetic(0x54))]),

    (&["L1_DCM"], &[(1, L1D_REPLACEMENTS)]),
    (&["L1_TCM"], &[(1, L1D_REPLACEMENTS), (1, L2_CODE_READS)]),
    (&["L1_ICM", "L2_ICA", "L2_ICR"], &[(1, L2_CODE_READS)]),
    (&["L1_LDM", "L2_DCR"], &[(1, L2_DATA_READS)]),
    (&["L1_STM", "L2_DCW", "L2_TCW"], &[(1, L2_OWNERSHIP)]),
    (&["L2_ICH"], &[(1, l2(0xc4))]),
    (&["L2_TCR"], &[(1, L2_DATA_READS), (1, L2_CODE_READS)]),
    (&["L2_LDM"], &[(1, l2(0x21))]),
    (&["L2_TCM"], &[(1, LLC_REFERENCES)]),
    (&["L2_ICM", "L3_ICA", "L3_ICR"], &[(1, L2_CODE_MISSES)]),
    (&["L2_STM", "L3_DCW", "L3_TCW"], &[(1, L2_OWNERSHIP_MISSES)]),
    (&["L3_TCR"], &[(1, LLC_REFERENCES), (-1, L2_OWNERSHIP_MISSES)]),
    (&["L3_LDM"], &[(1, L3_LOAD_MISSES)]),
    (&["BR_NTK"], &[(1, NOT_TAKEN)]),
];

const SKYLAKE_CONDITIONAL: Code = Raw(0x01c4);
const SKYLAKE_MISPREDICTED: Code = Raw(0x01c5);

#[rustfmt::skip]
pub const SKYLAKE: Table = &[
    (&["BR_CN"], &[(1, SKYLAKE_CONDITIONAL)]),
    (&["BR_UCN"], &[(1, BRANCHES), (-1, SKYLAKE_CONDITIONAL)]),
    (&["BR_TKN"], &[(1, SKYLAKE_CONDITIONAL), (-1, NOT_TAKEN)]),
    (&["BR_MSP"], &[(1, SKYLAKE_MISPREDICTED)]),
    (&["BR_PRC"], &[(1, SKYLAKE_CONDITIONAL), (-1, SKYLAKE_MISPREDICTED)]),

    (&["L2_DCA"], &[(1, L2_DATA)]),
    (&["L2_TCA"], &[(1, L2_DATA), (1, L2_CODE_READS)]),
    (&["L2_DCM", "L3_DCA"], &[(1, LLC_REFERENCES), (-1, L2_CODE_MISSES)]),
    (&["L3_DCR"], &[(1, OFFCORE_DEMAND_READS)]),
    (&["CA_SHR"], &[(1, OFFCORE_READS)]),
    (&["CA_CLN"], &[(1, Raw(0x04b0))]),
    (&["PRF_DM"], &[(1, l2(0x38))]),
    // Page walks that loads, stores and fetches started.
    (&["TLB_DM"], &[(1, Raw(0x0108)), (1, Raw(0x0149))]),
    (&["TLB_IM"], &[(1, Raw(0x0185))]),

    (&["RES_STL"], &[(1, Raw(0x01a2))]),
    (&["MEM_WCY"], &[(1, Raw(0x08a2))]),
    // Cycles with four slots undelivered, or with four delivered by either decoder.
    (&["STL_ICY"], &[(1, Raw(0x0400_019c))]),
    (&["FUL_ICY"], &[(1, Raw(0x0400_1879)), (1, Raw(0x0400_2479))]),
    // Cycles that retired less than one micro-operation, or at least four.
    (&["STL_CCY"], &[(1, Raw(0x0180_01c2))]),
    (&["FUL_CCY"], &[(1, Raw(0x0400_01c2))]),
];

const CONDITIONAL: Code = Raw(0x11c4);
const MISPREDICTED: Code = Raw(0x11c5);

#[rustfmt::skip]
pub const SINCE_ICE_LAKE: Table = &[
    (&["BR_CN"], &[(1, CONDITIONAL)]),
    (&["BR_UCN"], &[(1, BRANCHES), (-1, CONDITIONAL)]),
    (&["BR_TKN"], &[(1, Raw(0x01c4))]),
    (&["BR_MSP"], &[(1, MISPREDICTED)]),
    (&["BR_PRC"], &[(1, CONDITIONAL), (-1, MISPREDICTED)]),
];

#[rustfmt::skip]
pub const ICE_LAKE: Table = &[
    (&["L2_DCA"], &[(1, L2_DATA)]),
    (&["L2_TCA"], &[(1, L2_DATA), (1, L2_CODE_READS)]),
    (&["L2_DCM", "L3_DCA"], &[(1, LLC_REFERENCES), (-1, L2_CODE_MISSES)]),
    (&["L3_DCR"], &[(1, OFFCORE_DEMAND_READS)]),
    (&["CA_SHR"], &[(1, OFFCORE_READS)]),
    // Page walks that were completed.
    (&["TLB_DM"], &[(1, Raw(0x0e08)), (1, Raw(0x0e49))]),
    (&["TLB_IM"], &[(1, Raw(0x0e85))]),
];

#[rustfmt::skip]
pub const GOLDEN_COVE: Table = &[
    (&["L2_DCA"], &[(1, L1D_REPLACEMENTS)]),
    (&["L2_TCA"], &[(1, L1D_REPLACEMENTS), (1, L2_CODE_READS)]),
    // Requests that leave the core moved to event 0x21, and page walks to 0x11 to 0x13.
    (&["L2_DCM", "L3_DCA", "CA_SHR"], &[(1, Raw(0x0821))]),
    (&["L3_DCR"], &[(1, Raw(0x0121))]),
    (&["TLB_DM"], &[(1, Raw(0x0e12)), (1, Raw(0x0e13))]),
    (&["TLB_IM"], &[(1, Raw(0x0e11))]),
    // Half-precision instructions: scalar, and on vectors of 128, 256 and 512 bits.
    (&["HP_OPS"], &[(1, Raw(0x01cf)), (8, Raw(0x04cf)), (16, Raw(0x08cf)), (32, Raw(0x10cf))]),
    (&["VEC_HP"], &[(1, Raw(0x04cf)), (1, Raw(0x08cf)), (1, Raw(0x10cf))]),
];
