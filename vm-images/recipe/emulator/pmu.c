/* A model of AMD's core PMU, for Linux's own driver: six counters of 48 bits for each CPU, the
 * user/OS and host/guest filters, overflow interrupts, and some of Zen 2's events. */
#include "qemu/osdep.h"
#include "qemu/timer.h"
#include "cpu.h"
#include "exec/exec-all.h"
#include "hw/i386/apic.h"
#include "migration/vmstate.h"
#include "sysemu/cpu-timers.h"
#include "tcg/helper-tcg.h"

#define VALUE_MASK ((1ULL << 48) - 1)
/* An overflow interrupt comes up to this late. */
#define SKID_NS 200
/* No event counts faster: 8 lanes of a fused multiply-add, which is two operations, in 2 ns. */
#define FASTEST_PER_NS 8

enum { USER = 1 << 16, OS = 1 << 17, INTERRUPT = 1 << 20, ENABLE = 1 << 22 };
enum { GUEST_ONLY = 1, HOST_ONLY = 2 };
/* Each control register is followed by its counter. The first four also have older addresses. */
enum { CORE_CONTROL = 0xc0010200, LEGACY_CONTROL = 0xc0010000, LEGACY_VALUE = 0xc0010004 };

/* An event is the sum of its rows. A row with a unit mask needs that bit. Others count nothing. */
static const struct {
    uint16_t event;
    uint8_t unit_mask, weight, total;
} rows[] = {
    {0xc0, 0, 1, LAB_INSTRUCTIONS},
    {0x76, 0, 2, LAB_INSTRUCTIONS}, /* cycles, at 2 GHz */
    {0x76, 0, 2, LAB_STALL_NS},
    {0xc2, 0, 1, LAB_CONDITIONAL}, /* branches */
    {0xc2, 0, 1, LAB_UNCONDITIONAL},
    {0xc3, 0, 1, LAB_MISPREDICTED},
    {0xc4, 0, 1, LAB_CONDITIONAL_TAKEN}, /* taken branches */
    {0xc4, 0, 1, LAB_UNCONDITIONAL},
    {0xd1, 0, 1, LAB_CONDITIONAL},
    {0x29, 1, 1, LAB_LOADS},
    {0x29, 2, 1, LAB_STORES},
    {0x29, 4, 1, LAB_LOAD_STORES},
    {0x40, 0, 1, LAB_LOADS}, /* accesses to the data cache */
    {0x40, 0, 1, LAB_STORES},
    {0x40, 0, 1, LAB_LOAD_STORES},
    {0xcb, 4, 1, LAB_SIMD_INSTRUCTIONS},
    {0x03, 1, 1, LAB_FP_ADDS},
    {0x03, 2, 1, LAB_FP_MULTIPLIES},
    {0x03, 4, 1, LAB_FP_DIVIDES},
    {0x03, 8, 2, LAB_FP_FUSED},
};

static bool counts_in(uint64_t control, int mode)
{
    int side = control >> 40 & 3;
    return control & ENABLE && control & (mode & 1 ? USER : OS) &&
           side != (mode & 2 ? HOST_ONLY : GUEST_ONLY);
}

/* What a counter with this control word would have counted since power-on. */
static uint64_t sum_of_totals(const LabState *pmu, uint64_t control)
{
    uint64_t event = (control & 0xff) | (control >> 24 & 0xf00), sum = 0;
    for (int i = 0; i < ARRAY_SIZE(rows); i++) {
        if (rows[i].event != event || rows[i].unit_mask & ~(control >> 8)) {
            continue;
        }
        for (int mode = 0; mode < LAB_MODES; mode++) {
            if (counts_in(control, mode)) {
                sum += rows[i].weight * pmu->totals[mode * LAB_TOTALS + rows[i].total];
            }
        }
    }
    return sum;
}

static void update(LabState *pmu, int i)
{
    uint64_t sum = sum_of_totals(pmu, pmu->control[i]);
    uint64_t value = pmu->value[i] + sum - pmu->sum[i];
    pmu->overflowed |= value > VALUE_MASK && pmu->control[i] & INTERRUPT;
    pmu->value[i] = value & VALUE_MASK;
    pmu->sum[i] = sum;
}

/* Sets the timer to the earliest time at which a counter can overflow. */
static void set_timer(LabState *pmu)
{
    uint64_t soonest = pmu->overflowed ? 1 : VALUE_MASK;
    for (int i = 0; i < LAB_COUNTERS; i++) {
        update(pmu, i);
        if (pmu->control[i] & ENABLE && pmu->control[i] & INTERRUPT) {
            uint64_t left = pmu->overflowed ? 0 : VALUE_MASK + 1 - pmu->value[i];
            soonest = MIN(soonest, MAX(SKID_NS, left / FASTEST_PER_NS));
        }
    }
    timer_mod_anticipate(pmu->timer, qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL) + soonest);
}

static void on_timer(void *opaque)
{
    CPUX86State *env = opaque;
    for (int i = 0; i < LAB_COUNTERS; i++) {
        update(&env->lab, i);
    }
    if (env->lab.overflowed) {
        env->lab.overflowed = false;
        lab_apic_deliver_overflow(env_archcpu(env)->apic_state);
    }
    set_timer(&env->lab);
}

bool lab_pmu_msr(CPUX86State *env, uint32_t msr, uint64_t *value, bool write)
{
    LabState *pmu = &env->lab;
    uint32_t core = msr - CORE_CONTROL, legacy = msr - LEGACY_CONTROL;
    bool is_core = core < 2 * LAB_COUNTERS;
    /* A host that runs in real time has no PMU. */
    if (!icount_enabled() || (!is_core && legacy >= 8)) {
        return false;
    }
    int i = is_core ? core / 2 : legacy % 4;
    bool is_value = is_core ? core % 2 : msr >= LEGACY_VALUE;
    uint64_t *reg = is_value ? &pmu->value[i] : &pmu->control[i];

    update(pmu, i);
    if (write) {
        *reg = is_value ? *value & VALUE_MASK : *value;
        pmu->sum[i] = sum_of_totals(pmu, pmu->control[i]);
        set_timer(pmu);
    } else {
        *value = *reg;
    }
    return true;
}

void lab_pmu_rdpmc(CPUX86State *env, uintptr_t return_address)
{
    uint32_t i = env->regs[R_ECX];
    if (i >= LAB_COUNTERS) {
        raise_exception_ra(env, EXCP0D_GPF, return_address);
    }
    update(&env->lab, i);
    env->regs[R_EAX] = (uint32_t)env->lab.value[i];
    env->regs[R_EDX] = env->lab.value[i] >> 32;
}

static const VMStateDescription snapshot = {
    .name = "lab-pmu",
    .version_id = 1,
    .fields = (VMStateField[]) {
        VMSTATE_UINT64_ARRAY(totals, LabState, LAB_MODES * LAB_TOTALS),
        VMSTATE_UINT64_ARRAY(control, LabState, LAB_COUNTERS),
        VMSTATE_UINT64_ARRAY(value, LabState, LAB_COUNTERS),
        VMSTATE_UINT64_ARRAY(sum, LabState, LAB_COUNTERS),
        VMSTATE_BOOL(overflowed, LabState),
        VMSTATE_TIMER_PTR(timer, LabState),
        VMSTATE_UINT8_ARRAY(was_taken, LabState, LAB_BRANCH_SITES),
        VMSTATE_END_OF_LIST()
    }
};

void lab_pmu_init(CPUX86State *env)
{
    env->lab.timer = timer_new_ns(QEMU_CLOCK_VIRTUAL, on_timer, env);
    vmstate_register(NULL, VMSTATE_INSTANCE_ID_ANY, &snapshot, &env->lab);
}
