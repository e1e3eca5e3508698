/* A model of what the CPUs of a socket share, for a CPU with `sharing=on`.
 *
 * It has enough of AMD's cache and bandwidth monitoring for Linux's resctrl driver. There is no
 * cache: each load or store moves one line, and an RMID occupies the cache in proportion to the
 * lines that it has moved. Neighbours cost cycles, and no time. */
#include "qemu/osdep.h"
#include "qemu/timer.h"
#include "cpu.h"

enum { RMIDS = 256, SOCKETS = 2, LINE_BYTES = 64, CACHE_LINES = (16 << 20) / LINE_BYTES };
enum { QM_EVTSEL = 0xc8d, QM_CTR = 0xc8e, PQR_ASSOC = 0xc8f };
enum { OCCUPANCY = 1, TOTAL_TRAFFIC = 2, LOCAL_TRAFFIC = 3 };
/* How often the neighbours' cost is added. */
#define PERIOD_NS 2000000
/* What an access costs while the socket's other CPUs make one in each nanosecond. */
#define CONTENTION_NS 30

static uint64_t lines[SOCKETS][RMIDS];
static QEMUTimer *timer;

static uint64_t accesses(const uint64_t *totals)
{
    return totals[LAB_LOADS] + totals[LAB_STORES] + totals[LAB_LOAD_STORES];
}

static uint64_t busy_ns(const uint64_t *totals)
{
    return totals[LAB_INSTRUCTIONS] + totals[LAB_STALL_NS];
}

/* The growth of `figure` in one mode since the timer's previous run. */
static uint64_t recent(const LabState *lab, int mode, uint64_t figure(const uint64_t *))
{
    return figure(&lab->totals[mode * LAB_TOTALS]) - figure(&lab->earlier[mode * LAB_TOTALS]);
}

/* Gives each CPU's new accesses to the RMID that it runs under. */
static void count_lines(void)
{
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        LabState *lab = &X86_CPU(cpu)->env.lab;
        uint64_t all = 0;

        for (int mode = 0; mode < LAB_MODES; mode++) {
            all += accesses(&lab->totals[mode * LAB_TOTALS]);
        }
        lines[X86_CPU(cpu)->socket_id % SOCKETS][lab->association % RMIDS] += all - lab->lines;
        lab->lines = all;
    }
}

static uint64_t read_monitor(CPUX86State *env)
{
    const uint64_t *of_socket = lines[env_archcpu(env)->socket_id % SOCKETS];
    uint64_t own = of_socket[(env->lab.monitored >> 32) % RMIDS], all = 1;

    if ((env->lab.monitored & 0xff) != OCCUPANCY) {
        return own;
    }
    for (int rmid = 0; rmid < RMIDS; rmid++) {
        all += of_socket[rmid];
    }
    return MIN(own, (uint64_t)((double)own / all * CACHE_LINES));
}

bool lab_sharing_msr(CPUX86State *env, uint32_t msr, uint64_t *value, bool write)
{
    uint64_t *reg = msr == PQR_ASSOC ? &env->lab.association : &env->lab.monitored;

    if (!env->lab.sharing || msr < QM_EVTSEL || msr > PQR_ASSOC) {
        return false;
    }
    count_lines();
    if (!write) {
        *value = msr == QM_CTR ? read_monitor(env) : *reg;
    } else if (msr != QM_CTR) {
        *reg = *value;
    }
    return true;
}

void lab_sharing_cpuid(CPUX86State *env, uint32_t leaf, uint32_t index, uint32_t *registers[4])
{
    enum { HAS_MONITORING = 1 << 12, HAS_L3 = 2, HAS_ALL_EVENTS = 7 };

    if (env->lab.sharing && leaf == 7 && index == 0) {
        *registers[1] |= HAS_MONITORING;
    } else if (env->lab.sharing && leaf == 0xf && index < 2) {
        *registers[1] = index ? LINE_BYTES : RMIDS - 1;
        *registers[2] = index ? RMIDS - 1 : 0;
        *registers[3] = index ? HAS_ALL_EVENTS : HAS_L3;
    }
}

/* A CPU's stalls: for its accesses while others of its socket make theirs, and for all its
 * time while its core's other thread works. */
static void find_stalls(X86CPU *victim, uint64_t stalls[LAB_MODES])
{
    uint64_t others = 0, sibling_ns = 0;
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        X86CPU *other = X86_CPU(cpu);

        for (int mode = 0; mode < LAB_MODES; mode++) {
            if (other != victim && other->socket_id == victim->socket_id) {
                others += recent(&other->env.lab, mode, accesses);
                sibling_ns += (other->core_id == victim->core_id) * recent(&other->env.lab, mode, busy_ns);
            }
        }
    }
    for (int mode = 0; mode < LAB_MODES; mode++) {
        stalls[mode] = (recent(&victim->env.lab, mode, accesses) * others * CONTENTION_NS +
                        recent(&victim->env.lab, mode, busy_ns) * sibling_ns) / PERIOD_NS;
    }
}

static void on_timer(void *opaque)
{
    uint64_t stalls[64][LAB_MODES];
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        find_stalls(X86_CPU(cpu), stalls[cpu->cpu_index]);
    }
    CPU_FOREACH(cpu) {
        LabState *lab = &X86_CPU(cpu)->env.lab;

        for (int mode = 0; mode < LAB_MODES; mode++) {
            lab->totals[mode * LAB_TOTALS + LAB_STALL_NS] += stalls[cpu->cpu_index][mode];
        }
        memcpy(lab->earlier, lab->totals, sizeof lab->earlier);
    }
    timer_mod(timer, qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL) + PERIOD_NS);
}

/* No RMID is in use when a snapshot is taken, so the first run after one only catches up. */
void lab_sharing_init(CPUX86State *env)
{
    if (env->lab.sharing && !timer) {
        timer = timer_new_ns(QEMU_CLOCK_VIRTUAL, on_timer, NULL);
        timer_mod(timer, PERIOD_NS);
    }
}
