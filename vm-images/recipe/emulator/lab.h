/* What the lab adds to each of QEMU's x86 CPUs. connect.py includes this in cpu.h. */
#ifndef LAB_H
#define LAB_H

#define LAB_COUNTERS 6
#define LAB_BRANCH_SITES 4096
/* Asks QEMU's main loop to look for a guest's interrupt to itself. x86 leaves this bit free. */
#define CPU_INTERRUPT_LAB_SELF_IPI CPU_INTERRUPT_TGT_EXT_0

/* The totals that translated code keeps. Each event of the PMU is a weighted sum of them. */
enum LabTotal {
    LAB_INSTRUCTIONS,
    LAB_STALL_NS, /* time beyond one nanosecond for each instruction */
    LAB_CONDITIONAL,
    LAB_CONDITIONAL_TAKEN,
    LAB_UNCONDITIONAL,
    LAB_MISPREDICTED,
    LAB_LOADS,
    LAB_STORES,
    LAB_LOAD_STORES, /* instructions that do both, and are in neither of the above */
    LAB_SIMD_INSTRUCTIONS,
    LAB_FP_ADDS, /* these four count lanes */
    LAB_FP_MULTIPLIES,
    LAB_FP_DIVIDES,
    LAB_FP_FUSED,
    LAB_TOTALS
};

/* The modes are numbered 2 * (in a guest) + (in user mode). */
#define LAB_MODES 4

typedef struct LabState {
    uint64_t totals[LAB_MODES * LAB_TOTALS];
    uint64_t control[LAB_COUNTERS];
    uint64_t value[LAB_COUNTERS];
    uint64_t sum[LAB_COUNTERS]; /* the counter's sum of totals when `value` was last updated */
    bool overflowed;
    QEMUTimer *timer;
    bool apicv;
    uint64_t nested_cr3, asid; /* of the guest whose nested page table is in the TLB */
    uint8_t was_taken[LAB_BRANCH_SITES]; /* the branch predictor */

    /* For sharing.c. */
    bool sharing;
    uint64_t association, monitored;          /* the registers PQR_ASSOC and QM_EVTSEL */
    uint64_t lines;                           /* the accesses that an RMID has been given */
    uint64_t earlier[LAB_MODES * LAB_TOTALS]; /* `totals` when neighbours' cost was last added */
} LabState;

struct CPUArchState;

void lab_pmu_init(struct CPUArchState *env);
/* Reads or writes a register, and says whether it is one of the PMU's. */
bool lab_pmu_msr(struct CPUArchState *env, uint32_t msr, uint64_t *value, bool write);
void lab_pmu_rdpmc(struct CPUArchState *env, uintptr_t return_address);

void lab_sharing_init(struct CPUArchState *env);
/* Reads or writes a register, and says whether it is one for monitoring. */
bool lab_sharing_msr(struct CPUArchState *env, uint32_t msr, uint64_t *value, bool write);
/* Adds monitoring to the answer of a cpuid, whose registers are eax to edx. */
void lab_sharing_cpuid(struct CPUArchState *env, uint32_t leaf, uint32_t index, uint32_t *registers[4]);

/* Takes a guest's wrmsr with no exit, if APICv would. */
bool lab_apicv_wrmsr(struct CPUArchState *env);
/* Whether a guest's interrupt to itself is waiting. If so, the main loop is told to look. */
bool lab_apicv_poll(struct CPUArchState *env);
/* Delivers that interrupt if the guest can take it, and says whether it did. */
bool lab_apicv_deliver(struct CPUArchState *env);

#endif
