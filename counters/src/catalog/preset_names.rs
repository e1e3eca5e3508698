//! PAPI's presets: the portable event names, with the codes that its ABI gives them.
//!
//! ```
//! use vpapi_counters::catalog::PresetName;
//!
//! let preset = PresetName::find("papi_tot_ins").unwrap();
//! assert_eq!((preset.name, preset.code), ("PAPI_TOT_INS", 0x8000_0032));
//! ```

/// A preset, whether or not this machine can count it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PresetName {
    /// Such as `PAPI_TOT_INS`.
    pub name: &'static str,
    /// Its event code in `papi.h`.
    pub code: u32,
    /// What it counts.
    pub description: &'static str,
}

impl PresetName {
    /// The preset called `name`, in any letter case.
    pub fn find(name: &str) -> Option<&'static Self> {
        PRESET_NAMES
            .iter()
            .find(|preset| preset.name.eq_ignore_ascii_case(name.trim()))
    }

    /// The preset with this event code.
    pub fn from_code(code: u32) -> Option<&'static Self> {
        PRESET_NAMES.get(code.checked_sub(FIRST_CODE)? as usize)
    }
}

const FIRST_CODE: u32 = 0x8000_0000;

const fn preset(index: u32, name: &'static str, description: &'static str) -> PresetName {
    PresetName {
        name,
        code: FIRST_CODE | index,
        description,
    }
}

/// Every preset, in the order of their codes.
#[rustfmt::skip]
pub static PRESET_NAMES: &[PresetName] = &[
    preset(0, "PAPI_L1_DCM", "Misses in L1 for data"),
    preset(1, "PAPI_L1_ICM", "Misses in L1 for instructions"),
    preset(2, "PAPI_L2_DCM", "Misses in L2 for data"),
    preset(3, "PAPI_L2_ICM", "Misses in L2 for instructions"),
    preset(4, "PAPI_L3_DCM", "Misses in L3 for data"),
    preset(5, "PAPI_L3_ICM", "Misses in L3 for instructions"),
    preset(6, "PAPI_L1_TCM", "Misses in L1 for data or instructions"),
    preset(7, "PAPI_L2_TCM", "Misses in L2 for data or instructions"),
    preset(8, "PAPI_L3_TCM", "Misses in L3 for data or instructions"),
    preset(9, "PAPI_CA_SNP", "Snoop requests"),
    preset(10, "PAPI_CA_SHR", "Requests to own a cache line that others share"),
    preset(11, "PAPI_CA_CLN", "Requests to own a cache line that is clean"),
    preset(12, "PAPI_CA_INV", "Requests to invalidate a cache line"),
    preset(13, "PAPI_CA_ITV", "Requests for a cache line that another cache must supply"),
    preset(14, "PAPI_L3_LDM", "Loads that missed L3"),
    preset(15, "PAPI_L3_STM", "Stores that missed L3"),
    preset(16, "PAPI_BRU_IDL", "Cycles with no work in the branch units"),
    preset(17, "PAPI_FXU_IDL", "Cycles with no work in the integer units"),
    preset(18, "PAPI_FPU_IDL", "Cycles with no work in the floating-point units"),
    preset(19, "PAPI_LSU_IDL", "Cycles with no work in the load and store units"),
    preset(20, "PAPI_TLB_DM", "TLB misses on data"),
    preset(21, "PAPI_TLB_IM", "TLB misses on instruction fetches"),
    preset(22, "PAPI_TLB_TL", "TLB misses of any kind"),
    preset(23, "PAPI_L1_LDM", "Loads that missed L1"),
    preset(24, "PAPI_L1_STM", "Stores that missed L1"),
    preset(25, "PAPI_L2_LDM", "Loads that missed L2"),
    preset(26, "PAPI_L2_STM", "Stores that missed L2"),
    preset(27, "PAPI_BTAC_M", "Misses in the cache of branch targets"),
    preset(28, "PAPI_PRF_DM", "Data prefetches that missed the cache"),
    preset(29, "PAPI_L3_DCH", "Hits in L3 for data"),
    preset(30, "PAPI_TLB_SD", "TLB entries invalidated by another CPU"),
    preset(31, "PAPI_CSR_FAL", "Conditional stores that failed"),
    preset(32, "PAPI_CSR_SUC", "Conditional stores that succeeded"),
    preset(33, "PAPI_CSR_TOT", "Conditional stores tried"),
    preset(34, "PAPI_MEM_SCY", "Cycles lost waiting for memory"),
    preset(35, "PAPI_MEM_RCY", "Cycles lost waiting for a memory read"),
    preset(36, "PAPI_MEM_WCY", "Cycles lost waiting for a memory write"),
    preset(37, "PAPI_STL_ICY", "Cycles that issued nothing"),
    preset(38, "PAPI_FUL_ICY", "Cycles that issued at full width"),
    preset(39, "PAPI_STL_CCY", "Cycles that retired nothing"),
    preset(40, "PAPI_FUL_CCY", "Cycles that retired at full width"),
    preset(41, "PAPI_HW_INT", "Interrupts taken"),
    preset(42, "PAPI_BR_UCN", "Branches without a condition"),
    preset(43, "PAPI_BR_CN", "Branches with a condition"),
    preset(44, "PAPI_BR_TKN", "Conditional branches that jumped"),
    preset(45, "PAPI_BR_NTK", "Conditional branches that fell through"),
    preset(46, "PAPI_BR_MSP", "Conditional branches predicted wrongly"),
    preset(47, "PAPI_BR_PRC", "Conditional branches predicted rightly"),
    preset(48, "PAPI_FMA_INS", "Fused multiply-add instructions retired"),
    preset(49, "PAPI_TOT_IIS", "Instructions sent to execution, retired or not"),
    preset(50, "PAPI_TOT_INS", "Instructions retired"),
    preset(51, "PAPI_INT_INS", "Integer instructions retired"),
    preset(52, "PAPI_FP_INS", "Floating-point instructions retired"),
    preset(53, "PAPI_LD_INS", "Loads retired"),
    preset(54, "PAPI_SR_INS", "Stores retired"),
    preset(55, "PAPI_BR_INS", "Branches retired"),
    preset(56, "PAPI_VEC_INS", "Vector instructions retired"),
    preset(57, "PAPI_RES_STL", "Cycles lost waiting for any resource"),
    preset(58, "PAPI_FP_STAL", "Cycles lost in the floating-point units"),
    preset(59, "PAPI_TOT_CYC", "Processor cycles"),
    preset(60, "PAPI_LST_INS", "Loads and stores retired"),
    preset(61, "PAPI_SYC_INS", "Synchronising instructions retired"),
    preset(62, "PAPI_L1_DCH", "Hits in L1 for data"),
    preset(63, "PAPI_L2_DCH", "Hits in L2 for data"),
    preset(64, "PAPI_L1_DCA", "Accesses to L1 for data"),
    preset(65, "PAPI_L2_DCA", "Accesses to L2 for data"),
    preset(66, "PAPI_L3_DCA", "Accesses to L3 for data"),
    preset(67, "PAPI_L1_DCR", "Reads from L1 for data"),
    preset(68, "PAPI_L2_DCR", "Reads from L2 for data"),
    preset(69, "PAPI_L3_DCR", "Reads from L3 for data"),
    preset(70, "PAPI_L1_DCW", "Writes to L1 for data"),
    preset(71, "PAPI_L2_DCW", "Writes to L2 for data"),
    preset(72, "PAPI_L3_DCW", "Writes to L3 for data"),
    preset(73, "PAPI_L1_ICH", "Hits in L1 for instructions"),
    preset(74, "PAPI_L2_ICH", "Hits in L2 for instructions"),
    preset(75, "PAPI_L3_ICH", "Hits in L3 for instructions"),
    preset(76, "PAPI_L1_ICA", "Accesses to L1 for instructions"),
    preset(77, "PAPI_L2_ICA", "Accesses to L2 for instructions"),
    preset(78, "PAPI_L3_ICA", "Accesses to L3 for instructions"),
    preset(79, "PAPI_L1_ICR", "Reads from L1 for instructions"),
    preset(80, "PAPI_L2_ICR", "Reads from L2 for instructions"),
    preset(81, "PAPI_L3_ICR", "Reads from L3 for instructions"),
    preset(82, "PAPI_L1_ICW", "Writes to L1 for instructions"),
    preset(83, "PAPI_L2_ICW", "Writes to L2 for instructions"),
    preset(84, "PAPI_L3_ICW", "Writes to L3 for instructions"),
    preset(85, "PAPI_L1_TCH", "Hits in L1 for data or instructions"),
    preset(86, "PAPI_L2_TCH", "Hits in L2 for data or instructions"),
    preset(87, "PAPI_L3_TCH", "Hits in L3 for data or instructions"),
    preset(88, "PAPI_L1_TCA", "Accesses to L1 for data or instructions"),
    preset(89, "PAPI_L2_TCA", "Accesses to L2 for data or instructions"),
    preset(90, "PAPI_L3_TCA", "Accesses to L3 for data or instructions"),
    preset(91, "PAPI_L1_TCR", "Reads from L1 for data or instructions"),
    preset(92, "PAPI_L2_TCR", "Reads from L2 for data or instructions"),
    preset(93, "PAPI_L3_TCR", "Reads from L3 for data or instructions"),
    preset(94, "PAPI_L1_TCW", "Writes to L1 for data or instructions"),
    preset(95, "PAPI_L2_TCW", "Writes to L2 for data or instructions"),
    preset(96, "PAPI_L3_TCW", "Writes to L3 for data or instructions"),
    preset(97, "PAPI_FML_INS", "Floating-point multiplications retired"),
    preset(98, "PAPI_FAD_INS", "Floating-point additions retired"),
    preset(99, "PAPI_FDV_INS", "Floating-point divisions retired"),
    preset(100, "PAPI_FSQ_INS", "Floating-point square roots retired"),
    preset(101, "PAPI_FNV_INS", "Floating-point reciprocals retired"),
    preset(102, "PAPI_FP_OPS", "Floating-point operations of any precision"),
    preset(103, "PAPI_SP_OPS", "Single-precision operations, one for each vector lane"),
    preset(104, "PAPI_DP_OPS", "Double-precision operations, one for each vector lane"),
    preset(105, "PAPI_VEC_SP", "Single-precision vector instructions retired"),
    preset(106, "PAPI_VEC_DP", "Double-precision vector instructions retired"),
    preset(107, "PAPI_REF_CYC", "Cycles at the processor's fixed reference rate"),
    preset(108, "PAPI_HP_OPS", "Half-precision operations, one for each vector lane"),
    preset(109, "PAPI_VEC_HP", "Half-precision vector instructions retired"),
];
