/* Event codes. papi.h includes this file.
 *
 * The top two bits of a code give its kind. A preset's code is fixed. A native event's code is
 * handed out when its name is first seen, and holds until PAPI_shutdown. */
#include "papi.h" /* For a program that includes this file alone. */

#ifndef VPAPI_EVENT_DEFS_H
#define VPAPI_EVENT_DEFS_H

#define PAPI_PRESET_MASK ((int)0x80000000)
#define PAPI_NATIVE_MASK ((int)0x40000000)
#define PAPI_UE_MASK ((int)0xC0000000)
#define PAPI_PRESET_AND_MASK 0x7FFFFFFF
#define PAPI_NATIVE_AND_MASK 0xBFFFFFFF
#define PAPI_UE_AND_MASK 0x3FFFFFFF

#define PAPI_MAX_PRESET_EVENTS 128
#define PAPI_MAX_USER_EVENTS 50
#define USER_EVENT_OPERATION_LEN 512

#define IS_PRESET(code) (((code) & PAPI_UE_MASK) == PAPI_PRESET_MASK)
#define IS_NATIVE(code) (((code) & PAPI_UE_MASK) == PAPI_NATIVE_MASK)
#define IS_USER_DEFINED(code) (((code) & PAPI_UE_MASK) == PAPI_UE_MASK)

#define PAPI_L1_DCM  (PAPI_PRESET_MASK | 0)   /* Misses in L1 for data */
#define PAPI_L1_ICM  (PAPI_PRESET_MASK | 1)   /* Misses in L1 for instructions */
#define PAPI_L2_DCM  (PAPI_PRESET_MASK | 2)   /* Misses in L2 for data */
#define PAPI_L2_ICM  (PAPI_PRESET_MASK | 3)   /* Misses in L2 for instructions */
#define PAPI_L3_DCM  (PAPI_PRESET_MASK | 4)   /* Misses in L3 for data */
#define PAPI_L3_ICM  (PAPI_PRESET_MASK | 5)   /* Misses in L3 for instructions */
#define PAPI_L1_TCM  (PAPI_PRESET_MASK | 6)   /* Misses in L1 for data or instructions */
#define PAPI_L2_TCM  (PAPI_PRESET_MASK | 7)   /* Misses in L2 for data or instructions */
#define PAPI_L3_TCM  (PAPI_PRESET_MASK | 8)   /* Misses in L3 for data or instructions */
#define PAPI_CA_SNP  (PAPI_PRESET_MASK | 9)   /* Snoop requests */
#define PAPI_CA_SHR  (PAPI_PRESET_MASK | 10)  /* Requests to own a cache line that others share */
#define PAPI_CA_CLN  (PAPI_PRESET_MASK | 11)  /* Requests to own a cache line that is clean */
#define PAPI_CA_INV  (PAPI_PRESET_MASK | 12)  /* Requests to invalidate a cache line */
#define PAPI_CA_ITV  (PAPI_PRESET_MASK | 13)  /* Requests for a cache line that another cache must supply */
#define PAPI_L3_LDM  (PAPI_PRESET_MASK | 14)  /* Loads that missed L3 */
#define PAPI_L3_STM  (PAPI_PRESET_MASK | 15)  /* Stores that missed L3 */
#define PAPI_BRU_IDL (PAPI_PRESET_MASK | 16)  /* Cycles with no work in the branch units */
#define PAPI_FXU_IDL (PAPI_PRESET_MASK | 17)  /* Cycles with no work in the integer units */
#define PAPI_FPU_IDL (PAPI_PRESET_MASK | 18)  /* Cycles with no work in the floating-point units */
#define PAPI_LSU_IDL (PAPI_PRESET_MASK | 19)  /* Cycles with no work in the load and store units */
#define PAPI_TLB_DM  (PAPI_PRESET_MASK | 20)  /* TLB misses on data */
#define PAPI_TLB_IM  (PAPI_PRESET_MASK | 21)  /* TLB misses on instruction fetches */
#define PAPI_TLB_TL  (PAPI_PRESET_MASK | 22)  /* TLB misses of any kind */
#define PAPI_L1_LDM  (PAPI_PRESET_MASK | 23)  /* Loads that missed L1 */
#define PAPI_L1_STM  (PAPI_PRESET_MASK | 24)  /* Stores that missed L1 */
#define PAPI_L2_LDM  (PAPI_PRESET_MASK | 25)  /* Loads that missed L2 */
#define PAPI_L2_STM  (PAPI_PRESET_MASK | 26)  /* Stores that missed L2 */
#define PAPI_BTAC_M  (PAPI_PRESET_MASK | 27)  /* Misses in the cache of branch targets */
#define PAPI_PRF_DM  (PAPI_PRESET_MASK | 28)  /* Data prefetches that missed the cache */
#define PAPI_L3_DCH  (PAPI_PRESET_MASK | 29)  /* Hits in L3 for data */
#define PAPI_TLB_SD  (PAPI_PRESET_MASK | 30)  /* TLB entries invalidated by another CPU */
#define PAPI_CSR_FAL (PAPI_PRESET_MASK | 31)  /* Conditional stores that failed */
#define PAPI_CSR_SUC (PAPI_PRESET_MASK | 32)  /* Conditional stores that succeeded */
#define PAPI_CSR_TOT (PAPI_PRESET_MASK | 33)  /* Conditional stores tried */
#define PAPI_MEM_SCY (PAPI_PRESET_MASK | 34)  /* Cycles lost waiting for memory */
#define PAPI_MEM_RCY (PAPI_PRESET_MASK | 35)  /* Cycles lost waiting for a memory read */
#define PAPI_MEM_WCY (PAPI_PRESET_MASK | 36)  /* Cycles lost waiting for a memory write */
#define PAPI_STL_ICY (PAPI_PRESET_MASK | 37)  /* Cycles that issued nothing */
#define PAPI_FUL_ICY (PAPI_PRESET_MASK | 38)  /* Cycles that issued at full width */
#define PAPI_STL_CCY (PAPI_PRESET_MASK | 39)  /* Cycles that retired nothing */
#define PAPI_FUL_CCY (PAPI_PRESET_MASK | 40)  /* Cycles that retired at full width */
#define PAPI_HW_INT  (PAPI_PRESET_MASK | 41)  /* Interrupts taken */
#define PAPI_BR_UCN  (PAPI_PRESET_MASK | 42)  /* Branches without a condition */
#define PAPI_BR_CN   (PAPI_PRESET_MASK | 43)  /* Branches with a condition */
#define PAPI_BR_TKN  (PAPI_PRESET_MASK | 44)  /* Conditional branches that jumped */
#define PAPI_BR_NTK  (PAPI_PRESET_MASK | 45)  /* Conditional branches that fell through */
#define PAPI_BR_MSP  (PAPI_PRESET_MASK | 46)  /* Conditional branches predicted wrongly */
#define PAPI_BR_PRC  (PAPI_PRESET_MASK | 47)  /* Conditional branches predicted rightly */
#define PAPI_FMA_INS (PAPI_PRESET_MASK | 48)  /* Fused multiply-add instructions retired */
#define PAPI_TOT_IIS (PAPI_PRESET_MASK | 49)  /* Instructions sent to execution, retired or not */
#define PAPI_TOT_INS (PAPI_PRESET_MASK | 50)  /* Instructions retired */
#define PAPI_INT_INS (PAPI_PRESET_MASK | 51)  /* Integer instructions retired */
#define PAPI_FP_INS  (PAPI_PRESET_MASK | 52)  /* Floating-point instructions retired */
#define PAPI_LD_INS  (PAPI_PRESET_MASK | 53)  /* Loads retired */
#define PAPI_SR_INS  (PAPI_PRESET_MASK | 54)  /* Stores retired */
#define PAPI_BR_INS  (PAPI_PRESET_MASK | 55)  /* Branches retired */
#define PAPI_VEC_INS (PAPI_PRESET_MASK | 56)  /* Vector instructions retired */
#define PAPI_RES_STL (PAPI_PRESET_MASK | 57)  /* Cycles lost waiting for any resource */
#define PAPI_FP_STAL (PAPI_PRESET_MASK | 58)  /* Cycles lost in the floating-point units */
#define PAPI_TOT_CYC (PAPI_PRESET_MASK | 59)  /* Processor cycles */
#define PAPI_LST_INS (PAPI_PRESET_MASK | 60)  /* Loads and stores retired */
#define PAPI_SYC_INS (PAPI_PRESET_MASK | 61)  /* Synchronising instructions retired */
#define PAPI_L1_DCH  (PAPI_PRESET_MASK | 62)  /* Hits in L1 for data */
#define PAPI_L2_DCH  (PAPI_PRESET_MASK | 63)  /* Hits in L2 for data */
#define PAPI_L1_DCA  (PAPI_PRESET_MASK | 64)  /* Accesses to L1 for data */
#define PAPI_L2_DCA  (PAPI_PRESET_MASK | 65)  /* Accesses to L2 for data */
#define PAPI_L3_DCA  (PAPI_PRESET_MASK | 66)  /* Accesses to L3 for data */
#define PAPI_L1_DCR  (PAPI_PRESET_MASK | 67)  /* Reads from L1 for data */
#define PAPI_L2_DCR  (PAPI_PRESET_MASK | 68)  /* Reads from L2 for data */
#define PAPI_L3_DCR  (PAPI_PRESET_MASK | 69)  /* Reads from L3 for data */
#define PAPI_L1_DCW  (PAPI_PRESET_MASK | 70)  /* Writes to L1 for data */
#define PAPI_L2_DCW  (PAPI_PRESET_MASK | 71)  /* Writes to L2 for data */
#define PAPI_L3_DCW  (PAPI_PRESET_MASK | 72)  /* Writes to L3 for data */
#define PAPI_L1_ICH  (PAPI_PRESET_MASK | 73)  /* Hits in L1 for instructions */
#define PAPI_L2_ICH  (PAPI_PRESET_MASK | 74)  /* Hits in L2 for instructions */
#define PAPI_L3_ICH  (PAPI_PRESET_MASK | 75)  /* Hits in L3 for instructions */
#define PAPI_L1_ICA  (PAPI_PRESET_MASK | 76)  /* Accesses to L1 for instructions */
#define PAPI_L2_ICA  (PAPI_PRESET_MASK | 77)  /* Accesses to L2 for instructions */
#define PAPI_L3_ICA  (PAPI_PRESET_MASK | 78)  /* Accesses to L3 for instructions */
#define PAPI_L1_ICR  (PAPI_PRESET_MASK | 79)  /* Reads from L1 for instructions */
#define PAPI_L2_ICR  (PAPI_PRESET_MASK | 80)  /* Reads from L2 for instructions */
#define PAPI_L3_ICR  (PAPI_PRESET_MASK | 81)  /* Reads from L3 for instructions */
#define PAPI_L1_ICW  (PAPI_PRESET_MASK | 82)  /* Writes to L1 for instructions */
#define PAPI_L2_ICW  (PAPI_PRESET_MASK | 83)  /* Writes to L2 for instructions */
#define PAPI_L3_ICW  (PAPI_PRESET_MASK | 84)  /* Writes to L3 for instructions */
#define PAPI_L1_TCH  (PAPI_PRESET_MASK | 85)  /* Hits in L1 for data or instructions */
#define PAPI_L2_TCH  (PAPI_PRESET_MASK | 86)  /* Hits in L2 for data or instructions */
#define PAPI_L3_TCH  (PAPI_PRESET_MASK | 87)  /* Hits in L3 for data or instructions */
#define PAPI_L1_TCA  (PAPI_PRESET_MASK | 88)  /* Accesses to L1 for data or instructions */
#define PAPI_L2_TCA  (PAPI_PRESET_MASK | 89)  /* Accesses to L2 for data or instructions */
#define PAPI_L3_TCA  (PAPI_PRESET_MASK | 90)  /* Accesses to L3 for data or instructions */
#define PAPI_L1_TCR  (PAPI_PRESET_MASK | 91)  /* Reads from L1 for data or instructions */
#define PAPI_L2_TCR  (PAPI_PRESET_MASK | 92)  /* Reads from L2 for data or instructions */
#define PAPI_L3_TCR  (PAPI_PRESET_MASK | 93)  /* Reads from L3 for data or instructions */
#define PAPI_L1_TCW  (PAPI_PRESET_MASK | 94)  /* Writes to L1 for data or instructions */
#define PAPI_L2_TCW  (PAPI_PRESET_MASK | 95)  /* Writes to L2 for data or instructions */
#define PAPI_L3_TCW  (PAPI_PRESET_MASK | 96)  /* Writes to L3 for data or instructions */
#define PAPI_FML_INS (PAPI_PRESET_MASK | 97)  /* Floating-point multiplications retired */
#define PAPI_FAD_INS (PAPI_PRESET_MASK | 98)  /* Floating-point additions retired */
#define PAPI_FDV_INS (PAPI_PRESET_MASK | 99)  /* Floating-point divisions retired */
#define PAPI_FSQ_INS (PAPI_PRESET_MASK | 100) /* Floating-point square roots retired */
#define PAPI_FNV_INS (PAPI_PRESET_MASK | 101) /* Floating-point reciprocals retired */
#define PAPI_FP_OPS  (PAPI_PRESET_MASK | 102) /* Floating-point operations of any precision */
#define PAPI_SP_OPS  (PAPI_PRESET_MASK | 103) /* Single-precision operations, one for each vector lane */
#define PAPI_DP_OPS  (PAPI_PRESET_MASK | 104) /* Double-precision operations, one for each vector lane */
#define PAPI_VEC_SP  (PAPI_PRESET_MASK | 105) /* Single-precision vector instructions retired */
#define PAPI_VEC_DP  (PAPI_PRESET_MASK | 106) /* Double-precision vector instructions retired */
#define PAPI_REF_CYC (PAPI_PRESET_MASK | 107) /* Cycles at the processor's fixed reference rate */
#if PAPIX_SINCE(7, 3)
#define PAPI_HP_OPS  (PAPI_PRESET_MASK | 108) /* Half-precision operations, one for each vector lane */
#define PAPI_VEC_HP  (PAPI_PRESET_MASK | 109) /* Half-precision vector instructions retired */
#define PAPI_END     (PAPI_PRESET_MASK | 110) /* One past the last preset */
#else
#define PAPI_END     (PAPI_PRESET_MASK | 108) /* One past the last preset */
#endif

/* The presets' places in that list. */
enum {
    PAPI_L1_DCM_idx, PAPI_L1_ICM_idx, PAPI_L2_DCM_idx, PAPI_L2_ICM_idx, PAPI_L3_DCM_idx,
    PAPI_L3_ICM_idx, PAPI_L1_TCM_idx, PAPI_L2_TCM_idx, PAPI_L3_TCM_idx, PAPI_CA_SNP_idx,
    PAPI_CA_SHR_idx, PAPI_CA_CLN_idx, PAPI_CA_INV_idx, PAPI_CA_ITV_idx, PAPI_L3_LDM_idx,
    PAPI_L3_STM_idx, PAPI_BRU_IDL_idx, PAPI_FXU_IDL_idx, PAPI_FPU_IDL_idx, PAPI_LSU_IDL_idx,
    PAPI_TLB_DM_idx, PAPI_TLB_IM_idx, PAPI_TLB_TL_idx, PAPI_L1_LDM_idx, PAPI_L1_STM_idx,
    PAPI_L2_LDM_idx, PAPI_L2_STM_idx, PAPI_BTAC_M_idx, PAPI_PRF_DM_idx, PAPI_L3_DCH_idx,
    PAPI_TLB_SD_idx, PAPI_CSR_FAL_idx, PAPI_CSR_SUC_idx, PAPI_CSR_TOT_idx, PAPI_MEM_SCY_idx,
    PAPI_MEM_RCY_idx, PAPI_MEM_WCY_idx, PAPI_STL_ICY_idx, PAPI_FUL_ICY_idx, PAPI_STL_CCY_idx,
    PAPI_FUL_CCY_idx, PAPI_HW_INT_idx, PAPI_BR_UCN_idx, PAPI_BR_CN_idx, PAPI_BR_TKN_idx,
    PAPI_BR_NTK_idx, PAPI_BR_MSP_idx, PAPI_BR_PRC_idx, PAPI_FMA_INS_idx, PAPI_TOT_IIS_idx,
    PAPI_TOT_INS_idx, PAPI_INT_INS_idx, PAPI_FP_INS_idx, PAPI_LD_INS_idx, PAPI_SR_INS_idx,
    PAPI_BR_INS_idx, PAPI_VEC_INS_idx, PAPI_RES_STL_idx, PAPI_FP_STAL_idx, PAPI_TOT_CYC_idx,
    PAPI_LST_INS_idx, PAPI_SYC_INS_idx, PAPI_L1_DCH_idx, PAPI_L2_DCH_idx, PAPI_L1_DCA_idx,
    PAPI_L2_DCA_idx, PAPI_L3_DCA_idx, PAPI_L1_DCR_idx, PAPI_L2_DCR_idx, PAPI_L3_DCR_idx,
    PAPI_L1_DCW_idx, PAPI_L2_DCW_idx, PAPI_L3_DCW_idx, PAPI_L1_ICH_idx, PAPI_L2_ICH_idx,
    PAPI_L3_ICH_idx, PAPI_L1_ICA_idx, PAPI_L2_ICA_idx, PAPI_L3_ICA_idx, PAPI_L1_ICR_idx,
    PAPI_L2_ICR_idx, PAPI_L3_ICR_idx, PAPI_L1_ICW_idx, PAPI_L2_ICW_idx, PAPI_L3_ICW_idx,
    PAPI_L1_TCH_idx, PAPI_L2_TCH_idx, PAPI_L3_TCH_idx, PAPI_L1_TCA_idx, PAPI_L2_TCA_idx,
    PAPI_L3_TCA_idx, PAPI_L1_TCR_idx, PAPI_L2_TCR_idx, PAPI_L3_TCR_idx, PAPI_L1_TCW_idx,
    PAPI_L2_TCW_idx, PAPI_L3_TCW_idx, PAPI_FML_INS_idx, PAPI_FAD_INS_idx, PAPI_FDV_INS_idx,
    PAPI_FSQ_INS_idx, PAPI_FNV_INS_idx, PAPI_FP_OPS_idx, PAPI_SP_OPS_idx, PAPI_DP_OPS_idx,
    PAPI_VEC_SP_idx, PAPI_VEC_DP_idx, PAPI_REF_CYC_idx,
#if PAPIX_SINCE(7, 3)
    PAPI_HP_OPS_idx, PAPI_VEC_HP_idx,
#endif
    PAPI_END_idx
};

#endif
