"""Connects this folder's C files to the source of QEMU 7.2, which is the current folder."""

import re
from pathlib import Path

X86 = "target/i386/"
TRANSLATOR = X86 + "tcg/translate.c"
SYSTEM = X86 + "tcg/sysemu/"
ARM = "target/arm/"
ROUND_ROBIN = "accel/tcg/tcg-accel-ops-rr.c"
CLOCK_STATE = """
#include "qemu/seqlock.h"
#include "sysemu/cpu-timers.h"
#include "softmmu/timers-state.h"
"""


def edit(path: str, pattern: str, replacement: str) -> None:
    """Replaces the first match, which must exist."""
    text, found = re.subn(pattern, replacement, Path(path).read_text(), count=1, flags=re.S)
    if not found:
        raise SystemExit(f"vpapi-lab: QEMU's {path} has nothing like {pattern}")
    Path(path).write_text(text)


def before(path: str, pattern: str, text: str) -> None:
    edit(path, f"(?={pattern})", text + "\n")


def after(path: str, pattern: str, text: str) -> None:
    edit(path, f"({pattern})", rf"\1\n{text}")


def state() -> None:
    before(SYSTEM + "meson.build", "'svm_helper", "'pmu.c', 'apicv.c', 'sharing.c',")
    before(X86 + "cpu.h", "typedef struct CPUArchState", '#include "tcg/sysemu/lab.h"')
    after(X86 + "cpu.h", "end_reset_fields;", "LabState lab;")
    after(SYSTEM + "tcg-cpu.c", r"X86_CPU\(cs\);", "lab_pmu_init(&cpu->env);")


def pmu() -> None:
    edit(X86 + "cpu.c", r"(define TCG_EXT3_FEATURES \()", r"\1CPUID_EXT3_PERFCORE | ")
    overflow = "void lab_apic_deliver_overflow(DeviceState *apic)"
    before("include/hw/i386/apic.h", "void apic_deliver_nmi", overflow + ";")
    before("hw/intc/apic.c", "#define foreach_apic",
           overflow + " { apic_local_deliver(APIC(apic), APIC_LVT_PERFORM); }")

    # QEMU's rdpmc only ever raises an exception.
    edit(X86 + "helper.h", r"DEF_HELPER_FLAGS_1\(rdpmc.*?\)", "DEF_HELPER_1(rdpmc, void, env)")
    edit(X86 + "tcg/misc_helper.c", r"G_NORETURN (void helper_rdpmc.*?_RDPMC.*?;).*?\n}",
         r"\1 lab_pmu_rdpmc(env, GETPC()); }")
    edit(TRANSLATOR, r"(gen_helper_rdpmc.*?;).*?;", r"\1")

    for helper, write in ("wrmsr", "true"), ("rdmsr", "false"):
        after(SYSTEM + "misc_helper.c", rf"void helper_{helper}.*?\n    default:",
              f"if (lab_pmu_msr(env, env->regs[R_ECX], &val, {write})) break;")
    # A write sets a timer, and only an instruction that may do IO can read the clock.
    before(TRANSLATOR, r"gen_helper_wrmsr\(cpu_env", "gen_io_start();")


def counting() -> None:
    before(TRANSLATOR, r"static void set_cc_op\(", '#include "sysemu/count.c.inc"')
    edit(TRANSLATOR, r"(if \(disas_insn\(dc.*?{)",
         r"lab_begin_insn(); \1 lab_end_insn(dc, cpu->env_ptr);")
    before(TRANSLATOR, r"/\* now check op code", "insn.opcode = b; insn.modrm_at = s->pc;")
    # The legacy encoding of the two longer maps has no floating-point arithmetic.
    before(X86 + "tcg/decode-new.c.inc", r"if \(decode.e.special == X86_SPECIAL_MMX",
           "lab_note_simd(s, decode_func == decode_0F38 ? 2 : "
           "decode.e.gen == gen_VADD || decode.e.gen == gen_VSUB || decode.e.gen == gen_VMUL || "
           "decode.e.gen == gen_VDIV || decode.e.gen == gen_VSQRT, decode.b);")
    after(TRANSLATOR, r"\*gen_jz_ecx_string\(.*?gen_set_label\(l2\);", "lab_gen_end_of_rep(s);")
    for branch, not_taken in (r"void gen_jcc\(", r"gen_jcc1\(.*?;"), (r"/\* jcxz", r"label\(l2\);"):
        after(TRANSLATOR, f"{branch}.*?{not_taken}", "lab_gen_outcome(s, false);")
        after(TRANSLATOR, rf"{branch}.*?gen_set_label\(l1\);", "lab_gen_outcome(s, true);")


def apicv() -> None:
    after(X86 + "cpu.c", r"Property x86_cpu_properties\[\] = {",
          'DEFINE_PROP_BOOL("apicv", X86CPU, env.lab.apicv, false),')
    after(SYSTEM + "misc_helper.c", r"void helper_wrmsr.*?env_cpu\(env\);",
          "if (lab_apicv_wrmsr(env)) return;")
    after(SYSTEM + "svm_helper.c", r"void helper_vmrun.*?\|= HF2_GIF_MASK;", "lab_apicv_poll(env);")
    edit(SYSTEM + "seg_helper.c", r"(x86_cpu_pending_interrupt.*?return) false",
         r"\1 lab_apicv_deliver(env)")
    # A guest does not halt while its interrupt waits.
    after(SYSTEM + "misc_helper.c", r"void helper_hlt.*?{",
          "if (lab_apicv_poll(env)) { env->eip += next_eip_addend; "
          "env->hflags &= ~HF_INHIBIT_IRQ_MASK; do_pause(env); }")


def sharing() -> None:
    after(X86 + "cpu.c", r"Property x86_cpu_properties\[\] = {",
          'DEFINE_PROP_BOOL("sharing", X86CPU, env.lab.sharing, false),')
    # Linux learns of an AMD core's threads from this extension.
    edit(X86 + "cpu.c", r"(define TCG_EXT3_FEATURES \()", r"\1CPUID_EXT3_TOPOEXT | ")
    after(SYSTEM + "tcg-cpu.c", r"X86_CPU\(cs\);", "lab_sharing_init(&cpu->env);")
    after(X86 + "tcg/misc_helper.c", r"cpu_x86_cpuid\(.*?;",
          "lab_sharing_cpuid(env, env->regs[R_EAX], env->regs[R_ECX], "
          "(uint32_t *[]){&eax, &ebx, &ecx, &edx});")
    for helper, write in ("wrmsr", "true"), ("rdmsr", "false"):
        after(SYSTEM + "misc_helper.c", rf"void helper_{helper}.*?\n    default:",
              f"if (lab_sharing_msr(env, env->regs[R_ECX], &val, {write})) break;")


def svm_faults() -> None:
    # QEMU leaves an injected interrupt pending after it has delivered it. If a timer or a pause
    # ends the run before the next exit, the guest takes it again, even with interrupts disabled.
    after(SYSTEM + "svm_helper.c", r"do_interrupt_x86_hardirq\(env, vector, 1\);",
          "cs->exception_index = -1;")
    # It does not tell KVM of a guest's xsetbv. Linux 6.1 then hangs in a guest, and 7 panics.
    after(X86 + "tcg/fpu_helper.c", r"void helper_xsetbv.*?uint64_t ena;",
          "cpu_svm_check_intercept_param(env, 0x8d /* XSETBV */, 0, GETPC());")


def stale_breakpoints() -> None:
    """Linux patches its code by way of an int3. Where CPUs run at once, one may translate that int3
    just as another replaces it, and keep the translation. The kernel would then panic."""
    helper = X86 + "tcg/excp_helper.c"
    after(helper, '#include "cpu.h"', '#include "exec/cpu_ldst.h"')
    after(helper, r"void helper_raise_interrupt.*?{", """
        if (intno == EXCP03_INT3 && next_eip_addend == 1 &&
            cpu_ldub_code(env, env->segs[R_CS].base + env->eip) != 0xcc) {
            tb_flush(env_cpu(env));
            cpu_loop_exit(env_cpu(env));
        }""")


def graviton() -> None:
    """`evt=on` gives a Neoverse N1 FEAT_EVT, as the real one has. Guests then read CTR_EL0."""
    after(ARM + "cpu.h", "bool has_pmu;", "bool lab_evt;")
    after(ARM + "cpu.c", r"Property arm_cpu_properties\[\] = {",
          'DEFINE_PROP_BOOL("evt", ARMCPU, lab_evt, false),')
    before(ARM + "cpu.c", r"    /\* If we needed to query the host kernel",
           "cpu->isar.id_aa64mmfr2 = "
           "FIELD_DP64(cpu->isar.id_aa64mmfr2, ID_AA64MMFR2, EVT, 2 * cpu->lab_evt);")


def link() -> None:
    before("hw/misc/meson.build", "softmmu_ss.add", "softmmu_ss.add(files('link.c'))")
    # A snapshot lacks the timer that an arm64 host ticks on, and that of its PMU.
    after(ARM + "machine.c", r"VMSTATE_TIMER_PTR\(gt_timer\[GTIMER_VIRT\], ARMCPU\),",
          "VMSTATE_TIMER_PTR(gt_timer[GTIMER_HYP], ARMCPU), VMSTATE_TIMER_PTR(pmu_timer, ARMCPU),")


def no_real_time() -> None:
    """Removes each way in which real time, or QEMU's other threads, reach the instruction clock."""
    # The CPUs' own thread skips idle time. The main loop would do that whenever it happens to run.
    edit("util/main-loop.c", r"icount_start_warp_timer\(\);", "")
    edit("util/qemu-timer.c", r"icount_start_warp_timer\(\);", "")
    edit(ROUND_ROBIN, r"qemu_notify_event\(\);", "")
    before(ROUND_ROBIN, '#include "tcg-accel-ops.h"', CLOCK_STATE)
    after(ROUND_ROBIN, r"void rr_wait_io_event.*?rr_stop_kick_timer\(\);", """
        int64_t idle_ns = qemu_clock_deadline_ns_all(QEMU_CLOCK_VIRTUAL, QEMU_TIMER_ATTR_ALL);
        if (icount_enabled() && !cpu_is_stopped(first_cpu) && idle_ns >= 0) {
            qatomic_add(&timers_state.qemu_icount_bias, idle_ns);
            break;
        }""")
    # So the main loop need not hear of the clock, and its timers need not end the CPUs' turn.
    budgets = "accel/tcg/tcg-accel-ops-icount.c"
    edit(budgets, r"qemu_clock_notify\(QEMU_CLOCK_VIRTUAL\);", "")
    edit(budgets, r"deadline = qemu_soonest_timeout\(.*?;", "")
    # The TLB is resized by the time that has passed, and its size decides what is walked again.
    after("accel/tcg/cputlb.c", '#include "tb-hash.h"', CLOCK_STATE + """
        #define get_clock_realtime() (use_icount ? timers_state.qemu_icount * 4 : get_clock())""")


def spinning() -> None:
    """A hint that a CPU spins gives the next CPU its turn. With one CPU, that only takes time."""
    edit(TRANSLATOR, r"(goto do_xchg_reg_eax;\s*}\s*if \(prefixes & PREFIX_REPZ)",
         r"\1 && CPU_NEXT(first_cpu)")
    for hint in "YIELD", "WFE":
        edit(ARM + "translate-a64.c", rf"(/\* {hint} \*/.*?if \()", r"\1CPU_NEXT(first_cpu) && ")


def arm_tlb() -> None:
    """QEMU empties its whole TLB at each system call, entry and exit. Linux needs less."""
    helper = ARM + "helper.c"
    guest = "ARMMMUIdxBit_E10_1 | ARMMMUIdxBit_E10_1_PAN | ARMMMUIdxBit_E10_0"
    flush_guest = f"tlb_flush_by_mmuidx(env_cpu(env), {guest});"
    # With page table isolation, a process has two ASIDs that differ in their lowest bit. They map
    # no address differently. Another process has another TTBR0, the register with opc2 0.
    changed = "(raw_read(env, ri) ^ value) >> (ri->opc2 == 0 ? 0 : 49)"
    edit(helper, r"(void vmsa_ttbr_write.*?if \().*?}", rf"\1{changed}) {flush_guest}")
    edit(helper, r"(void vmsa_tcr_ttbr_el2_write.*?if \()extract64.*?16\)", rf"\1{changed}")
    edit(helper, r"(void vmsa_tcr_el12_write.*?{).*?tlb_flush.*?;",
         rf"\1 if (raw_read(env, ri) != value) {flush_guest}")
    # While the host runs, with HCR_TGE, nothing uses a guest's translations.
    after(ARM + "cpu.h", "bool has_pmu;", "uint64_t lab_guest_hcr;")
    edit(helper, r"if \(\(env->cp15.hcr_el2 (\^ value\) &\s*\(HCR_VM.*?\))\) {",
         r"if (!(value & HCR_TGE) && (cpu->lab_guest_hcr \1) { cpu->lab_guest_hcr = value;")


def x86_tlb() -> None:
    """Likewise, the nested page table's entries stay until KVM changes the table or the ASID."""
    svm = SYSTEM + "svm_helper.c"
    flush_nested = r"tlb_flush_by_mmuidx\(cs, 1 << MMU_NESTED_IDX\);"
    edit(X86 + "helper.c", r"(void cpu_x86_update_cr3.*?)tlb_flush\(.*?;",
         r"\1tlb_flush_by_mmuidx(env_cpu(env), (1 << MMU_PHYS_IDX) - 1);")
    edit(svm, rf"(void do_vmexit.*?){flush_nested}", r"\1")
    before(svm, flush_nested,
           "if (env->lab.nested_cr3 != env->nested_cr3 || env->lab.asid != asid)")
    after(svm, flush_nested, "env->lab.nested_cr3 = env->nested_cr3; env->lab.asid = asid;")


def jump_cache() -> None:
    """The cache from addresses to translated code outlives the TLB. An entry from before the
    latest flush is used if its address still leads to the same page."""
    header = "accel/tcg/tb-jmp-cache.h"
    edit(header, r"(struct CPUJumpCache {)(.*?\*tb;)", r"\1 uint64_t flushes; \2 uint64_t flushes;")
    after(header, r"tb_jmp_cache_set.*?{", "jc->array[hash].flushes = jc->flushes;")
    edit("accel/tcg/cputlb.c", r"tcg_flush_jmp_cache\(cpu\);",
         "if (cpu->tb_jmp_cache) cpu->tb_jmp_cache->flushes++;")
    edit("accel/tcg/cpu-exec.c", r"(tb_cflags\(tb\) == cflags\)\) {)\s*return tb;", r"""\1
        if (likely(jc->array[hash].flushes == jc->flushes)) return tb;
        if (tb_page_addr1(tb) == -1 && tb_page_addr0(tb) == get_page_addr_code(cpu->env_ptr, pc)) {
            jc->array[hash].flushes = jc->flushes;
            return tb;
        }""")


def countdown() -> None:
    include = '#include "hw/misc/countdown.c.inc"'
    before(TRANSLATOR, r"static void set_cc_op\(", include)
    before(TRANSLATOR, r"lab_begin_insn\(\);", "lab_gen_countdown(dc, cpu->env_ptr);")
    before(ARM + "translate-a64.c", r"static void aarch64_tr_translate_insn", include)
    before(ARM + "translate-a64.c", r"    s->is_nonstreaming = false;",
           "lab_gen_countdown(s, env, insn);")


for connect in (state, pmu, counting, apicv, sharing, svm_faults, stale_breakpoints, graviton,
                link, no_real_time, spinning, arm_tlb, x86_tlb, jump_cache, countdown):
    connect()
